package harness

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
)

// Workload is a handle on a workload whose pods are labelled app=<name>. The methods that read or write the
// object itself serve Deployments and StatefulSets; the rest serve any kind.
type Workload struct {
	api.Ref
	// Service is as it was created, or nil.
	Service *corev1.Service

	env *Env
}

// Deploy creates a Deployment of the app and its Service, and waits until the Service accepts connections.
func (e *Env) Deploy(name string, options ...Option) *Workload {
	e.T.Helper()
	spec := NewSpec(name, options...)
	return e.launch(spec, "Deployment", spec.Deployment())
}

// DeployStatefulSet is Deploy for a StatefulSet.
func (e *Env) DeployStatefulSet(name string, options ...Option) *Workload {
	e.T.Helper()
	spec := NewSpec(name, options...)
	return e.launch(spec, "StatefulSet", spec.StatefulSet())
}

// Workload returns a handle on a workload that was made in another way, with the Service of the same name if any.
func (e *Env) Workload(kind, name string) *Workload {
	e.T.Helper()
	w := &Workload{Ref: api.Ref{Namespace: e.Namespace, Kind: kind, Name: name}, env: e}
	service := &corev1.Service{}
	err := e.Client.Get(e.Ctx, e.Key(name), service)
	e.Must(client.IgnoreNotFound(err))
	if err == nil {
		w.Service = service
	}
	return w
}

func (e *Env) launch(spec *Spec, kind string, object client.Object) *Workload {
	e.T.Helper()
	w := &Workload{Ref: api.Ref{Namespace: e.Namespace, Kind: kind, Name: spec.Name}, Service: spec.Service, env: e}
	if w.Service != nil {
		e.Create(w.Service)
	}
	e.Create(object)
	if spec.noWait {
		return w
	}
	e.Eventually(w.Target()+" to be ready", func() error {
		s, err := w.scale()
		if n := spec.Replicas; err != nil || s.Wanted == 0 || s == (scale{n, n, n, n}) { // on a busy node it can sleep before it is seen
			return err
		}
		return fmt.Errorf("it has %+v", s)
	})
	if w.Service != nil && spec.Replicas > 0 && w.Service.Spec.ClusterIP != corev1.ClusterIPNone {
		if port := w.Service.Spec.Ports[0]; port.Protocol == corev1.ProtocolTCP {
			e.WaitListening(w.Addr(port.Name))
		}
	}
	return w
}

// WaitListening waits until address accepts a connection. It sends nothing, so it neither wakes nor keeps awake.
func (e *Env) WaitListening(address string) {
	e.T.Helper()
	e.Eventually(address+" to accept connections", func() error {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Addr is the ClusterIP and number of the named port of a Service that has been created.
func Addr(service *corev1.Service, port string) string {
	for _, p := range service.Spec.Ports {
		if p.Name == port {
			return net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(int(p.Port)))
		}
	}
	panic(fmt.Sprintf("Service %s has no port named %q", service.Name, port))
}

// Addr is the ClusterIP and number of the named port of the workload's Service.
func (w *Workload) Addr(port string) string { return Addr(w.Service, port) }

// URL is path at the ClusterIP's http port.
func (w *Workload) URL(path string) string { return "http://" + w.Addr("http") + path }

// ClusterURL is path at the Service's DNS name, for a pod to call.
func (w *Workload) ClusterURL(path string) string {
	return fmt.Sprintf("http://%s.%s.svc.cluster.local%s", w.Service.Name, w.Namespace, path)
}

func (w *Workload) empty() (client.Object, client.ObjectList) {
	meta := metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}
	switch w.Kind {
	case "Deployment":
		return &appsv1.Deployment{ObjectMeta: meta}, &appsv1.DeploymentList{}
	case "StatefulSet":
		return &appsv1.StatefulSet{ObjectMeta: meta}, &appsv1.StatefulSetList{}
	}
	panic("the harness cannot read a " + w.Kind)
}

// Object reads the *appsv1.Deployment or *appsv1.StatefulSet.
func (w *Workload) Object() client.Object {
	w.env.T.Helper()
	object, _ := w.empty()
	w.env.Must(w.env.Client.Get(w.env.Ctx, w.env.Key(w.Name), object))
	return object
}

type scale struct{ Wanted, Present, Ready, Updated int32 }

func scaleOf(object runtime.Object) scale {
	switch o := object.(type) {
	case *appsv1.Deployment:
		if o.Status.ObservedGeneration < o.Generation {
			o.Status.UpdatedReplicas = 0
		}
		return scale{*o.Spec.Replicas, o.Status.Replicas, o.Status.ReadyReplicas, o.Status.UpdatedReplicas}
	case *appsv1.StatefulSet:
		if o.Status.ObservedGeneration < o.Generation {
			o.Status.UpdatedReplicas = 0
		}
		return scale{*o.Spec.Replicas, o.Status.Replicas, o.Status.ReadyReplicas, o.Status.UpdatedReplicas}
	}
	return scale{}
}

func (w *Workload) scale() (scale, error) {
	object, _ := w.empty()
	if err := w.env.Client.Get(w.env.Ctx, w.env.Key(w.Name), object); err != nil {
		return scale{}, err
	}
	return scaleOf(object), nil
}

// Replicas reads spec.replicas.
func (w *Workload) Replicas() int32 {
	w.env.T.Helper()
	return scaleOf(w.Object()).Wanted
}

// Scale sets the replica count, as a person would.
func (w *Workload) Scale(n int32) {
	w.env.T.Helper()
	object, _ := w.empty()
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, n)
	w.env.Must(w.env.Client.Patch(w.env.Ctx, object, client.RawPatch(client.Merge.Type(), patch)))
}

// Set changes lull.dev/name on the workload; "" removes it.
func (w *Workload) Set(name, value string) {
	w.env.T.Helper()
	object, _ := w.empty()
	w.env.Edit(object, func() {
		annotations := object.GetAnnotations()
		if annotations == nil {
			annotations = map[string]string{}
		}
		if annotations[api.Prefix+name] = value; value == "" {
			delete(annotations, api.Prefix+name)
		}
		object.SetAnnotations(annotations)
	})
}

// EditPod changes the pod template, which starts a rollout.
func (w *Workload) EditPod(change func(*corev1.PodTemplateSpec)) {
	w.env.T.Helper()
	object, _ := w.empty()
	w.env.Edit(object, func() {
		switch o := object.(type) {
		case *appsv1.Deployment:
			change(&o.Spec.Template)
		case *appsv1.StatefulSet:
			change(&o.Spec.Template)
		}
	})
}

func (w *Workload) pods() ([]corev1.Pod, error) {
	var list corev1.PodList
	err := w.env.Client.List(w.env.Ctx, &list, client.InNamespace(w.Namespace), client.MatchingLabels{"app": w.Name})
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Labels[api.Role] != "" }), err
}

// Pods lists the workload's pods, without those that are being deleted.
func (w *Workload) Pods() []corev1.Pod {
	w.env.T.Helper()
	pods, err := w.pods()
	w.env.Must(err)
	return slices.DeleteFunc(pods, terminating)
}

func terminating(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// PodReady reports whether the pod's Ready condition is true.
func PodReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// HasSidecar reports whether the webhook has injected the pod.
func HasSidecar(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == api.SidecarContainer })
}

// Slices lists a Service's EndpointSlices that have this manager, such as api.ManagedByActivator.
func (e *Env) Slices(service, managedBy string) []discoveryv1.EndpointSlice {
	e.T.Helper()
	var list discoveryv1.EndpointSliceList
	e.Must(e.Client.List(e.Ctx, &list, client.InNamespace(e.Namespace),
		client.MatchingLabels{discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: managedBy}))
	return list.Items
}

// ActivatorSlices lists the slices by which Lull routes the workload's Service to the activator.
func (w *Workload) ActivatorSlices() []discoveryv1.EndpointSlice {
	w.env.T.Helper()
	return w.env.Slices(w.Service.Name, api.ManagedByActivator)
}

// PodSlices lists the slices that Kubernetes keeps for the workload's Service.
func (w *Workload) PodSlices() []discoveryv1.EndpointSlice {
	w.env.T.Helper()
	return w.env.Slices(w.Service.Name, "endpointslice-controller.k8s.io")
}

// WaitWithdrawn waits until the workload's Service sends the activator no new connections.
func (w *Workload) WaitWithdrawn() {
	w.env.T.Helper()
	w.env.Eventually("the activator to leave Service "+w.Service.Name, func() error {
		published := slices.ContainsFunc(w.ActivatorSlices(), func(s discoveryv1.EndpointSlice) bool {
			return slices.ContainsFunc(s.Endpoints, func(e discoveryv1.Endpoint) bool { return *e.Conditions.Ready })
		})
		return Expect(!published, "it is still published")
	})
}
