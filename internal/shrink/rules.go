package shrink

import (
	"cmp"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/workload"
)

// After is the quiet time after which a workload that is still up shrinks. It is zero for never.
func After(set *settings.Settings) time.Duration { return cmp.Or(set.ShrinkAfter, set.IdleAfter) }

// Hold gives what keeps a workload at its full size however quiet it is: its owner's word, or traffic that Lull cannot measure. Any
// other blocker only keeps it from going to zero. The setting shrink is left to Plan, since it holds no other member of a group.
func Hold(s *workload.Subject, now time.Time) blockers.Verdict {
	switch timed := blockers.ForNow(s, now); {
	case s.OptedOut:
		return blockers.New(api.ReasonOptedOut, "It is marked %s=false.", api.Enabled)
	case len(s.Problems) > 0:
		return blockers.New(api.ReasonInvalidSetting, "One of its settings is invalid.")
	case After(&s.Settings) == 0:
		return blockers.New(api.ReasonSleepDisabled, "%sidle-after is never.", api.Prefix)
	case s.Settings.DryRun:
		return blockers.New(api.ReasonWouldIdle, "%sdry-run is set.", api.Prefix)
	case timed.Found() && timed.Reason != api.ReasonNeeded:
		return timed
	case !s.Suspended() && s.RollingOut(s.Pods):
		return blockers.New(api.ReasonRollingOut, "A rollout is under way.")
	}
	return blockers.Unmeasurable(s)
}

// Use is what a container uses now.
type Use struct{ Millicores, Bytes int64 }

// Usage is that of one pod, by container name.
type Usage map[string]Use

// Input is all that sizing one pod reads.
type Input struct {
	Settings  *settings.Settings
	HPA       *autoscalingv2.HorizontalPodAutoscaler
	Namespace Namespace
	// Usage is nil where the metrics API has given none. NoMetricsAPI says that the cluster has no such API at all.
	Usage        Usage
	NoMetricsAPI bool
	// Worker says that no Service leads to the workload, so that only its use of CPU can show that it is at work.
	Worker bool
}

func cannot(format string, args ...any) blockers.Verdict {
	return blockers.New(api.ReasonCannotShrink, format, args...)
}

// claimed says what else goes by the pod's request for a resource, or writes it.
func (in *Input) claimed(name corev1.ResourceName) blockers.Verdict {
	if in.Namespace.VPA != "" {
		return cannot("VerticalPodAutoscaler %s sets its requests, and would evict a pod that has others.", in.Namespace.VPA)
	}
	if in.HPA != nil && dividesBy(in.HPA, name) {
		return cannot("HorizontalPodAutoscaler %s divides its use of %s by the request, so a lower one would add replicas. "+
			"A target of the type AverageValue would not.", in.HPA.Name, name)
	}
	return blockers.Verdict{}
}

func dividesBy(hpa *autoscalingv2.HorizontalPodAutoscaler, name corev1.ResourceName) bool {
	if len(hpa.Spec.Metrics) == 0 { // Kubernetes then goes by the utilization of CPU.
		return name == corev1.ResourceCPU
	}
	return slices.ContainsFunc(hpa.Spec.Metrics, func(m autoscalingv2.MetricSpec) bool {
		return m.Resource != nil && m.Resource.Name == name && m.Resource.Target.AverageUtilization != nil ||
			m.ContainerResource != nil && m.ContainerResource.Name == name && m.ContainerResource.Target.AverageUtilization != nil
	})
}

// barred says why a pod must keep its requests for a resource.
func (in *Input) barred(pod *corev1.Pod, name corev1.ResourceName) blockers.Verdict {
	switch claimed := in.claimed(name); {
	case claimed.Found():
		return claimed
	case pod.Spec.Resources != nil:
		return cannot("Its pods set spec.resources, and Lull resizes only containers.")
	case guaranteed(pod) && name == corev1.ResourceMemory:
		return cannot("Its pods are Guaranteed, so a lower request for memory would need a lower limit, at which the app could be killed.")
	case guaranteed(pod) && in.Settings.Given["shrink"] == "":
		return cannot("Its pods are Guaranteed, so their CPU limit would have to fall with the request. To allow that, set %sshrink: cpu.",
			api.Prefix)
	case in.Usage != nil:
	case !in.NoMetricsAPI:
		return cannot("The metrics API does not say what its pods use at rest.")
	case name == corev1.ResourceMemory || guaranteed(pod) || in.Worker:
		return cannot("Lull must know how much %s it uses, and the cluster serves no metrics API. Install metrics-server.", name)
	}
	return blockers.Verdict{}
}

// guaranteed works out the QoS class of a pod that the API server has yet to give one.
func guaranteed(pod *corev1.Pod) bool {
	if pod.Status.QOSClass != "" {
		return pod.Status.QOSClass == corev1.PodQOSGuaranteed
	}
	return !slices.ContainsFunc(containers(pod), func(c *corev1.Container) bool {
		return slices.ContainsFunc(resizable, func(name corev1.ResourceName) bool {
			limit := c.Resources.Limits[name]
			return limit.IsZero() || !limit.Equal(c.Resources.Requests[name])
		})
	})
}

func restarts(c *corev1.Container, name corev1.ResourceName) bool {
	return slices.Contains(c.ResizePolicy, corev1.ContainerResizePolicy{ResourceName: name, RestartPolicy: corev1.RestartContainer})
}

// MustRestore says why a shrunk pod must have its requests back, though its workload is still quiet.
func MustRestore(pod *corev1.Pod, in Input) blockers.Verdict {
	for _, q := range RecordOf(pod).Requests {
		if claimed := in.claimed(q.Resource); claimed.Found() {
			return claimed
		}
		// When a node runs short of memory, it first evicts the pods that use more than they request.
		if q.Resource == corev1.ResourceMemory && in.Usage[q.Container].Bytes > q.Shrunk.Value()/10*9 {
			return cannot("Pod %s has come close to its lowered request for memory.", pod.Name)
		}
	}
	return blockers.Verdict{}
}
