package stats

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"lull.dev/lull/api"
	"lull.dev/lull/certs"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
)

// Sidecars learn the controller's address, and the CAs that they verify it with, from two annotations of their pod. The
// kubelet mirrors those into the sidecar's volume. The chart's ConfigMap has the same annotations, and the webhook copies them
// from there to new pods.

// Objects of the chart, in Lull's namespace.
const (
	serviceName   = "lull-controller"
	statsPortName = "stats"
)

// CertificateConfig is what SetupCertificate needs.
type CertificateConfig struct {
	Certs     certs.Options
	Namespace string
	// Owner is the chart's ConfigMap.
	Owner    metav1.OwnerReference
	Election *runtime.Election
	Log      *zap.Logger
}

// SetupCertificate adds two things to the manager: the rotation of the controller's certificate, with its readiness check, and
// the reconciler that keeps pods' annotations current. The stats listener takes its certificate from the result.
func SetupCertificate(mgr manager.Manager, config CertificateConfig) (*certs.Rotator, error) {
	direct, err := certs.NewClient(mgr.GetConfig())
	if err != nil {
		return nil, fmt.Errorf("make the certificate's client: %w", err)
	}
	s := &sidecars{client: mgr.GetClient(), namespace: config.Namespace, log: config.Log}
	rotator, err := certs.New(certs.Config{
		Options: config.Certs, Client: direct, Namespace: config.Namespace, Part: serviceName,
		DNSName: protocol.ControllerName, Audience: s, Owner: config.Owner, Log: config.Log,
	})
	if err != nil {
		return nil, err
	}
	err = errors.Join(mgr.Add(rotator), mgr.AddReadyzCheck("certificate", rotator.Ready),
		runtime.OnChange(context.Background(), mgr.GetCache(), &corev1.Pod{}, s.podChanged))
	if err != nil {
		return nil, err
	}

	named := func(name string) builder.Predicates {
		return builder.WithPredicates(predicate.NewPredicateFuncs(func(o client.Object) bool {
			return o.GetNamespace() == config.Namespace && o.GetName() == name
		}))
	}
	republish := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		rotator.Recheck()
		return s.all(ctx)
	})
	return rotator, builder.ControllerManagedBy(mgr).Named("trust").
		For(&corev1.Pod{}, builder.WithPredicates(predicate.NewPredicateFuncs(injected), predicate.AnnotationChangedPredicate{})).
		Watches(&corev1.ConfigMap{}, republish, named(workload.ConfigMapName)).
		Watches(&corev1.Service{}, republish, named(serviceName)).
		WatchesRawSource(runtime.OnElected(config.Election, s.all)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, ReconciliationTimeout: time.Minute}).
		Complete(runtime.LeaderOnly(config.Election, reconcile.Reconciler(s)))
}

// injected is also true for placeholders, which have the same volume as a sidecar.
func injected(pod client.Object) bool {
	return pod.GetLabels()[api.Injected] == "true" || pod.GetLabels()[api.Role] == api.RolePlaceholder
}

// sidecars are the clients that must trust the controller's certificate. They are its certs.Audience.
type sidecars struct {
	client    client.Client
	namespace string
	log       *zap.Logger

	// held caches the distinct CA bundles that the pods have. Listing every pod is costly, so it is read again only when stale
	// is set.
	mu    sync.Mutex
	held  sets.Set[string]
	stale atomic.Bool
}

func (s *sidecars) source(ctx context.Context) (*corev1.ConfigMap, error) {
	source := &corev1.ConfigMap{}
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: workload.ConfigMapName}, source); err != nil {
		return nil, fmt.Errorf("read ConfigMap %s/%s: %w", s.namespace, workload.ConfigMapName, err)
	}
	return source, nil
}

// Publish writes the bundle and the address to the ConfigMap. Every replica does, so that the webhook has
// them before there is a leader.
func (s *sidecars) Publish(ctx context.Context, bundle []byte) error {
	source, err := s.source(ctx)
	if err != nil {
		return err
	}
	service := &corev1.Service{}
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: serviceName}, service); err != nil {
		return fmt.Errorf("read Service %s/%s: %w", s.namespace, serviceName, err)
	}
	for _, port := range service.Spec.Ports {
		if port.Name == statsPortName {
			return s.annotate(ctx, source, string(bundle), net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(int(port.Port))))
		}
	}
	return fmt.Errorf("the Service %s/%s has no port named %s", s.namespace, serviceName, statsPortName)
}

// Bundles returns what the ConfigMap and the pods hold.
func (s *sidecars) Bundles(ctx context.Context) ([][]byte, error) {
	source, err := s.source(ctx)
	if err != nil {
		return nil, err
	}
	held, err := s.podBundles(ctx)
	if err != nil {
		return nil, err
	}
	var bundles [][]byte
	for bundle := range held.Union(sets.New(source.Annotations[api.ControllerCA])) {
		bundles = append(bundles, []byte(bundle))
	}
	return bundles, nil
}

func (s *sidecars) podBundles(ctx context.Context) (sets.Set[string], error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stale.Swap(false) && s.held != nil {
		return s.held, nil
	}
	s.held = nil
	pods, err := s.pods(ctx)
	if err != nil {
		return nil, err
	}
	s.held = sets.New[string]()
	for _, pod := range pods {
		s.held.Insert(bundleOf(pod))
	}
	// A pod with no bundle yet says nothing about which CAs are trusted: it will get the ConfigMap's.
	return s.held.Delete(""), nil
}

func (s *sidecars) podChanged(old, current *corev1.Pod) {
	if bundleOf(old) != bundleOf(current) {
		s.stale.Store(true)
	}
}

// bundleOf is empty for a pod that has no sidecar to use it.
func bundleOf(pod *corev1.Pod) string {
	if pod == nil || !injected(pod) || !workload.Live(pod) {
		return ""
	}
	return pod.Annotations[api.ControllerCA]
}

// pods returns the cache's own objects, which must not be changed.
func (s *sidecars) pods(ctx context.Context) ([]*corev1.Pod, error) {
	var all []*corev1.Pod
	for _, marked := range []client.MatchingLabels{{api.Injected: "true"}, {api.Role: api.RolePlaceholder}} {
		var pods corev1.PodList
		if err := s.client.List(ctx, &pods, marked, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("list injected pods: %w", err)
		}
		for i := range pods.Items {
			all = append(all, &pods.Items[i])
		}
	}
	return all, nil
}

func (s *sidecars) all(ctx context.Context) []reconcile.Request {
	pods, err := s.pods(ctx)
	if err != nil && ctx.Err() == nil {
		s.log.Error("Cannot find the sidecars", zap.Error(err))
	}
	requests := make([]reconcile.Request, len(pods))
	for i, pod := range pods {
		requests[i].NamespacedName = client.ObjectKeyFromObject(pod)
	}
	return requests
}

// Reconcile copies the ConfigMap's annotations to one pod.
func (s *sidecars) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	source, err := s.source(ctx)
	if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	bundle, address := source.Annotations[api.ControllerCA], source.Annotations[api.ControllerAddress]
	pod := &corev1.Pod{}
	if err := s.client.Get(ctx, request.NamespacedName, pod); err != nil || bundle == "" || !injected(pod) || !workload.Live(pod) {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return reconcile.Result{}, client.IgnoreNotFound(s.annotate(ctx, pod, bundle, address))
}

func (s *sidecars) annotate(ctx context.Context, object client.Object, bundle, address string) error {
	annotations := object.GetAnnotations()
	if annotations[api.ControllerCA] == bundle && annotations[api.ControllerAddress] == address {
		return nil
	}
	patch := client.MergeFrom(object.DeepCopyObject().(client.Object))
	object.SetAnnotations(labels.Merge(annotations, labels.Set{api.ControllerCA: bundle, api.ControllerAddress: address}))
	if err := s.client.Patch(ctx, object, patch); err != nil {
		return fmt.Errorf("write the controller's address and CA to %s: %w", client.ObjectKeyFromObject(object), err)
	}
	return nil
}
