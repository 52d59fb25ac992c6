package workload

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
)

// Owns reports whether the pod is one of the workload's.
func (w *Workload) Owns(pod *corev1.Pod) bool { return w.Kind.adapter.owns(w, pod) }

// Pods lists the workload's pods by name, terminating ones included and finished ones left out.
func (v *View) Pods(ctx context.Context, w *Workload) ([]*corev1.Pod, error) {
	pods, err := v.listPods(ctx, client.InNamespace(w.Ref.Namespace), w.Kind.adapter.mayOwn(w))
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !w.Owns(pod) }), err
}

// PodsOf is Pods, by the workload's name.
func (v *View) PodsOf(ctx context.Context, ref api.Ref) ([]*corev1.Pod, error) {
	w, err := v.Workload(ctx, ref)
	if err != nil {
		return nil, err
	}
	return v.Pods(ctx, w)
}

// Controllers lists the pods of the controller itself.
func (v *View) Controllers(ctx context.Context) ([]*corev1.Pod, error) {
	return v.listPods(ctx, client.InNamespace(v.Namespace), client.MatchingLabels(ComponentLabels))
}

// IsController reports whether one of the controller's pods has this address. A stopping pod does not count, because the cache may still
// show it when a client has got its address.
func (v *View) IsController(ctx context.Context, addr netip.Addr) bool {
	pod := v.PodByIP(ctx, addr)
	if pod == nil || pod.DeletionTimestamp != nil || pod.Namespace != v.Namespace {
		return false
	}
	controllers, _ := v.Controllers(ctx) // an error is "none known"
	return slices.ContainsFunc(controllers, func(controller *corev1.Pod) bool { return controller.Name == pod.Name })
}

// WebhookReady reports whether a new pod is likely to get its sidecar.
func (v *View) WebhookReady(ctx context.Context) bool {
	pods, _ := v.listPods(ctx, client.InNamespace(v.Namespace),
		client.MatchingLabels{"app.kubernetes.io/name": "lull", "app.kubernetes.io/component": "webhook"})
	return slices.ContainsFunc(pods, Ready)
}

// Replaced lists the pods that Lull has taken from the workload because they have no sidecar. The workload's Sleeper owns them.
func (v *View) Replaced(ctx context.Context, ref api.Ref) ([]*corev1.Pod, error) {
	return v.listPods(ctx, client.InNamespace(ref.Namespace), client.MatchingFields{byOwner: ownerKey(ref.SleeperName())},
		client.MatchingLabels{api.Replaced: "true"})
}

// PodByIP returns the pod that has this address of its own, or nil.
func (v *View) PodByIP(ctx context.Context, addr netip.Addr) *corev1.Pod {
	pods, _ := v.listPods(ctx, client.MatchingFields{byIP: addr.Unmap().String()}) // an error is "none known"
	if len(pods) == 0 {
		return nil
	}
	// While an address passes from one pod to the next, the cache can show both.
	return slices.MaxFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
}

func (v *View) listPods(ctx context.Context, options ...client.ListOption) ([]*corev1.Pod, error) {
	var list corev1.PodList
	if err := v.Cache.List(ctx, &list, append(options, shared)...); err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	pods := slices.DeleteFunc(pointers(list.Items), Finished)
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return pods, nil
}

// Candidates names the workloads that the pod may belong to.
func (v *View) Candidates(pod *corev1.Pod) []api.Ref {
	if ref, ok := api.ParseTarget(pod.Namespace, pod.Annotations[api.Target]); ok {
		return []api.Ref{ref}
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	var refs []api.Ref
	for _, kind := range v.Kinds.All() {
		if owner != nil && (owner.Kind == kind.Kind || owner.Kind == "ReplicaSet" && !kind.Ordinals) {
			refs = append(refs, api.Ref{Namespace: pod.Namespace, Kind: kind.Kind, Name: ownerName(pod)})
		}
	}
	return refs
}

// Identify finds the workload of a pod that has proved its name and UID. The pod's own annotation only
// says where to look.
func (v *View) Identify(ctx context.Context, namespace, podName, podUID string) (api.Ref, *corev1.Pod, error) {
	key, pod := client.ObjectKey{Namespace: namespace, Name: podName}, &corev1.Pod{}
	if err := v.Cache.Get(ctx, key, pod, shared); err != nil || string(pod.UID) != podUID {
		pod = &corev1.Pod{}
		if err := v.Live.Get(ctx, key, pod); err != nil {
			return api.Ref{}, nil, fmt.Errorf("read pod %s: %w", key, err)
		}
	}
	if string(pod.UID) != podUID {
		return api.Ref{}, nil, fmt.Errorf("pod %s has been replaced", key)
	}
	for _, ref := range v.Candidates(pod) {
		w, err := v.Workload(ctx, ref)
		if client.IgnoreNotFound(err) != nil {
			return api.Ref{}, nil, err
		}
		if err == nil && w.Owns(pod) {
			return w.Metered(), pod, nil // the webhook names an operator's object if that owns the workload which it runs
		}
	}
	return api.Ref{}, nil, fmt.Errorf("pod %s belongs to no workload that Lull manages", key)
}

// Finished reports whether the pod has ended for good, as an evicted one has.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Ready reports whether the pod is ready and not terminating.
func Ready(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Addrs gives the pods' IP addresses. It leaves out pods that have finished or use the host's network.
func Addrs(pods ...*corev1.Pod) (addrs []netip.Addr) {
	for _, pod := range pods {
		for _, text := range ownAddresses(pod) {
			if addr, err := netip.ParseAddr(text); err == nil {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

// PodTime reads an annotation that holds a time. It is zero where there is none.
func PodTime(pod *corev1.Pod, key string) (at time.Time) {
	if text := pod.Annotations[key]; text != "" {
		at, _ = time.Parse(time.RFC3339, text)
	}
	return at
}

// HasContainer reports whether the spec has a container or an init container of this name.
func HasContainer(spec *corev1.PodSpec, name string) bool {
	for _, containers := range [][]corev1.Container{spec.Containers, spec.InitContainers} {
		for i := range containers {
			if containers[i].Name == name {
				return true
			}
		}
	}
	return false
}

// Ports lists the ports that a Service's named target port is resolved over.
func Ports(spec *corev1.PodSpec) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for _, containers := range [][]corev1.Container{spec.Containers, spec.InitContainers} {
		for i := range containers {
			for _, port := range containers[i].Ports {
				if containers[i].Name != api.SidecarContainer || port.Name != "" { // The sidecar repeats a port only for Prometheus's sake.
					ports = append(ports, port)
				}
			}
		}
	}
	return ports
}

// failedPulls are the reasons for which a container waits for an image that the node cannot get.
var failedPulls = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError",
	"RegistryUnavailable"}

// failedWaits are the reasons for which a container waits that time alone is unlikely to mend.
var failedWaits = append([]string{"CrashLoopBackOff", "CreateContainerConfigError", "CreateContainerError", "RunContainerError"},
	failedPulls...)

// PullFailed reports whether the container waits for an image that the node cannot get.
func PullFailed(s *corev1.ContainerStatus) bool {
	return s.State.Waiting != nil && slices.Contains(failedPulls, s.State.Waiting.Reason)
}

// PodFailure says why the pod cannot start. It is empty for a pod that is merely slow.
func PodFailure(pod *corev1.Pod) string { return cmp.Or(AppFailure(pod), SidecarFailure(pod)) }

// AppFailure says why the pod cannot be scheduled, or why one of the app's containers cannot start.
func AppFailure(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable {
			return fmt.Sprintf("pod %s: %s: %.300s", pod.Name, c.Reason, c.Message)
		}
	}
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if failure := containerFailure(pod, &s); failure != "" && s.Name != api.SidecarContainer {
			return failure
		}
	}
	return ""
}

func containerFailure(pod *corev1.Pod, s *corev1.ContainerStatus) string {
	if waiting := s.State.Waiting; waiting != nil && slices.Contains(failedWaits, waiting.Reason) {
		return fmt.Sprintf("pod %s, container %s: %s: %.300s", pod.Name, s.Name, waiting.Reason, waiting.Message)
	}
	if ended := s.State.Terminated; ended != nil && !s.Ready && (ended.ExitCode != 0 || s.RestartCount > 0) {
		return fmt.Sprintf("pod %s, container %s: CrashLoopBackOff: it exits with code %d (%s)", pod.Name, s.Name, ended.ExitCode, ended.Reason)
	}
	return ""
}

// StartFailure says why the workload's pods cannot start, or nothing.
func StartFailure(w *Workload, pods []*corev1.Pod) string {
	for _, pod := range pods {
		if failure := PodFailure(pod); failure != "" && pod.DeletionTimestamp == nil {
			return failure
		}
	}
	return fmt.Sprintf("%.400s", w.Failure)
}
