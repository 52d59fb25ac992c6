package workload

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
)

// Kubernetes calls a pod ready only if all its containers are, so a broken sidecar takes a sound app out of its Services.
// The activator then stands in those Services, and leads past the sidecar to the app.

func sidecarStatus(pod *corev1.Pod) *corev1.ContainerStatus {
	for i := range pod.Status.ContainerStatuses {
		if s := &pod.Status.ContainerStatuses[i]; s.Name == api.SidecarContainer {
			return s
		}
	}
	return nil
}

// SidecarFailure says why the pod's sidecar does not run, or nothing.
func SidecarFailure(pod *corev1.Pod) string {
	if s := sidecarStatus(pod); s != nil {
		return containerFailure(pod, s)
	}
	return ""
}

// Bypassed reports whether the app can take connections, though its sidecar does not run.
func Bypassed(pod *corev1.Pod) bool { return SidecarFailure(pod) != "" && readyButForSidecar(pod) }

// NeedsBypass is Bypassed, and also covers the moment from the sidecar's restart until it is ready.
func NeedsBypass(pod *corev1.Pod) bool {
	s := sidecarStatus(pod)
	return s != nil && !s.Ready && (s.RestartCount > 0 || s.State.Terminated != nil || SidecarFailure(pod) != "") && readyButForSidecar(pod)
}

// Serving reports whether the pod is ready, or would be but for a load balancer's readiness gate.
func Serving(pod *corev1.Pod) bool {
	s := sidecarStatus(pod)
	return Ready(pod) || s != nil && s.Ready && readyButForSidecar(pod)
}

// MayBeDrained reports whether only its sidecar keeps the pod from being ready.
func MayBeDrained(pod *corev1.Pod) bool {
	return !Ready(pod) && sidecarStatus(pod) != nil && readyButForSidecar(pod)
}

// PassedProbes reports whether the kubelet has found each of a new pod's own containers ready by a probe. The sidecar then has no
// reason to be unready, but the kubelet often takes another second to say so.
func PassedProbes(pod *corev1.Pod, now time.Time) bool {
	unprobed := func(c corev1.Container) bool { return c.ReadinessProbe == nil && c.Name != api.SidecarContainer }
	s := sidecarStatus(pod)
	return s != nil && s.State.Running != nil && NotYetReady(pod, now) && readyButForSidecar(pod) &&
		!slices.ContainsFunc(pod.Spec.Containers, unprobed)
}

func readyButForSidecar(pod *corev1.Pod) bool {
	// An init container that has ended well counts as ready too.
	unready := func(s corev1.ContainerStatus) bool { return !s.Ready && s.Name != api.SidecarContainer }
	closed := func(gate corev1.PodReadinessGate) bool {
		return !api.BalancerGate(string(gate.ConditionType)) && !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == gate.ConditionType && c.Status == corev1.ConditionTrue
		})
	}
	return pod.DeletionTimestamp == nil && !slices.ContainsFunc(pod.Status.ContainerStatuses, unready) &&
		!slices.ContainsFunc(pod.Status.InitContainerStatuses, unready) && !slices.ContainsFunc(pod.Spec.ReadinessGates, closed)
}
