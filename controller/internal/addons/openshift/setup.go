package openshift

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/workload"
)

const (
	byService = "service"
	// A worker spends its time waiting for the API server, and one slow Service must not delay the rest.
	workers = 16
	// Clients may be waiting, so the backoff stays well short of the time for which they are held.
	firstRetry, slowestRetry = 100 * time.Millisecond, 30 * time.Second
)

// Deps are what an Unidler shares with the rest of the controller.
type Deps struct {
	Election *runtime.Election
	View     *workload.View
	Events   record.EventRecorder
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Setup adds an Unidler to the manager, with watches of its own on NeedPods Events and on the metadata of
// Endpoints.
func Setup(mgr manager.Manager, deps Deps) (*Unidler, error) {
	watched, err := newCache(mgr)
	if err != nil {
		return nil, fmt.Errorf("watch for OpenShift's idling: %w", err)
	}
	u := &Unidler{
		writer: mgr.GetClient(), live: deps.View.Live, watched: watched, events: deps.Events, now: time.Now,
		scaler:  scaler{deps.View.Clients, mgr.GetRESTMapper()},
		leading: func() bool { return deps.Election.Leadership().Leading() },
		signals: map[types.NamespacedName]signal{}, warned: map[types.NamespacedName]string{},
	}
	onEvent := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, e *corev1.Event) []reconcile.Request { return signalled(e) })
	return u, builder.ControllerManagedBy(mgr).Named("openshift").
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			NewQueue:                runtime.FairRequestQueue,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](firstRetry, slowestRetry),
		}).
		Watches(&corev1.Service{}, u.onAnnotations()).
		WatchesRawSource(source.Kind[client.Object](watched, metadataOf("Endpoints"), u.onAnnotations())).
		WatchesRawSource(source.Kind(watched, &corev1.Event{}, onEvent)).
		WatchesRawSource(source.Func(u.takeQueue)).
		WatchesRawSource(runtime.OnElected(deps.Election,
			func(ctx context.Context) []reconcile.Request { return u.all(ctx, deps.View.Cache) })).
		Complete(u)
}

func newCache(mgr manager.Manager) (cache.Cache, error) {
	watched, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), DefaultTransform: trim,
		ByObject: map[client.Object]cache.ByObject{&corev1.Event{}: {Field: fields.OneTermEqualSelector("reason", NeedPods)}},
	})
	if err != nil {
		return nil, err
	}
	if err := watched.IndexField(context.Background(), &corev1.Event{}, byService, serviceKeys); err != nil {
		return nil, err
	}
	// Asked for now, so that it is filled before anything calls Idled.
	if _, err := watched.GetInformer(context.Background(), metadataOf("Endpoints")); err != nil {
		return nil, err
	}
	return watched, mgr.Add(startFirst{watched})
}

// startFirst has the manager fill the cache before it starts any controller.
type startFirst struct{ cache.Cache }

func (s startFirst) GetCache() cache.Cache { return s.Cache }

func trim(cached any) (any, error) {
	switch o := cached.(type) {
	case *corev1.Event:
		o.ManagedFields = nil
	case *metav1.PartialObjectMetadata:
		o.ObjectMeta = metav1.ObjectMeta{
			Namespace: o.Namespace, Name: o.Name, ResourceVersion: o.ResourceVersion,
			Annotations: idlingAnnotations(o),
		}
	}
	return cached, nil
}

func idlingAnnotations(object client.Object) map[string]string {
	if !annotated(object.GetAnnotations()) {
		return nil
	}
	kept := maps.Clone(object.GetAnnotations())
	maps.DeleteFunc(kept, func(key, _ string) bool { return !strings.HasPrefix(key, prefix) })
	return kept
}

// signalled names the Service that an Event asks pods for. The API server sees to it that an Event is in
// the namespace of its object, except for an object that has none.
func signalled(e *corev1.Event) []reconcile.Request {
	about := e.InvolvedObject
	if e.Reason != NeedPods || about.Kind != "Service" || about.Namespace != e.Namespace || about.Name == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: types.NamespacedName{Namespace: about.Namespace, Name: about.Name}}}
}

func serviceKeys(object client.Object) []string {
	var keys []string
	for _, request := range signalled(object.(*corev1.Event)) {
		keys = append(keys, request.String())
	}
	return keys
}

// onAnnotations follows the idling annotations of Services and Endpoints.
func (u *Unidler) onAnnotations() handler.EventHandler {
	notice := func(q queue, object client.Object, changed bool) {
		if key := client.ObjectKeyFromObject(object); changed {
			q.Add(reconcile.Request{NamespacedName: key})
			u.observers.Notify(key)
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) {
			notice(q, e.Object, annotated(e.Object.GetAnnotations()))
		},
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			notice(q, e.ObjectNew, !maps.Equal(idlingAnnotations(e.ObjectOld), idlingAnnotations(e.ObjectNew)))
		},
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) {
			u.warnOnce(&corev1.ObjectReference{Namespace: e.Object.GetNamespace(), Name: e.Object.GetName()}, "")
			notice(q, e.Object, annotated(e.Object.GetAnnotations()))
		},
	}
}

// takeQueue lets Wake reach the controller's queue, and adds what it was asked before.
func (u *Unidler) takeQueue(_ context.Context, q queue) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.enqueue = func(key types.NamespacedName) { q.Add(reconcile.Request{NamespacedName: key}) }
	for key := range u.signals {
		u.enqueue(key)
	}
	return nil
}

// all names what a new leader must look at: every Service with annotations, on it or on its Endpoints.
func (u *Unidler) all(ctx context.Context, services client.Reader) []reconcile.Request {
	var list corev1.ServiceList
	_ = services.List(ctx, &list, client.UnsafeDisableDeepCopy) // A filled cache fails only once this replica has stopped leading.
	var requests []reconcile.Request
	for i := range list.Items {
		key, endpoints := client.ObjectKeyFromObject(&list.Items[i]), metadataOf("Endpoints")
		if annotated(list.Items[i].Annotations) || u.watched.Get(ctx, key, endpoints) == nil && annotated(endpoints.Annotations) {
			requests = append(requests, reconcile.Request{NamespacedName: key})
		}
	}
	return requests
}
