package plan

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/shrink"
	"lull.dev/lull/internal/workload"
)

// requestsOf gives what its pods request at their full size, or will after a wake.
func requestsOf(w *Workload) corev1.ResourceList {
	s := w.Subject
	pods := w.livePods()
	switch savings := w.Status.Savings; {
	case s.Suspended() && savings != nil && savings.Current != nil:
		return savings.Current.Requests
	case s.Suspended():
		return workload.Requests(&s.Template.Spec, s.PreviousScale())
	case len(pods) == 0:
		return workload.Requests(&s.Template.Spec, s.Replicas)
	case s.Kind.Scalable:
		return workload.Requests(&shrink.Original(pods[0]).Spec, s.Replicas)
	}
	return workload.Requests(&shrink.Original(pods[0]).Spec, int32(len(pods)))
}

func (w *Workload) livePods() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(w.Subject.Pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// shrinkable gives the most that its pods could give back while they run. Only the controller reads what they use, so that is taken to
// be nothing, unless they are shrunk already.
func (n *Namespace) shrinkable(ctx context.Context, w, present *Workload) (total corev1.ResourceList) {
	s := w.Subject
	if s.RunBy != (api.Ref{}) || w.leftAlone() && s.Owner == nil || !s.Enabled {
		return nil
	}
	// The controller knows of obstacles that are not seen here, such as a missing metrics API. Another shrink may get past them.
	if c := meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionShrunk); c != nil && c.Reason == string(api.ReasonCannotShrink) &&
		(present == nil || present.Subject.Settings.Given["shrink"] == s.Settings.Given["shrink"]) {
		return nil
	}
	pods := slices.DeleteFunc(w.livePods(), func(pod *corev1.Pod) bool { return !shrink.Supported(pod) })
	if len(pods) == 0 {
		return nil
	}
	limits, _ := shrink.ReadNamespace(ctx, n.objects, w.Ref.Namespace) // What the user may not read, the controller reports.
	for _, pod := range pods {
		in := shrink.Input{Settings: &s.Settings, HPA: s.HPA, Namespace: limits.For(w.Ref, s.Metered()), Usage: shrink.Usage{}}
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			in.Usage[container.Name] = shrink.Use{}
		}
		record, _ := shrink.Plan(pod, in)
		if !record.Empty() && shrink.Recorded(pod) && (present == nil || present.Subject.Settings.Shrink == s.Settings.Shrink) {
			record = shrink.RecordOf(pod)
		}
		total = workload.AddRequests(total, record.Saves(pod))
	}
	return total
}

// shrinks reports whether a workload that does not go to zero gives some of its requests back. A group does so as one.
func (f Forecast) shrinks(w *Workload) bool {
	if len(w.shrinkable) == 0 || w.Share == 0 {
		return false
	}
	unit := []*Workload{w}
	if group := w.group(); group != "" {
		unit = slices.DeleteFunc(slices.Clone(f.Workloads), func(other *Workload) bool { return other.group() != group || other.atZero() })
	}
	return !slices.ContainsFunc(unit, f.keepsFullSize)
}

func (f Forecast) keepsFullSize(w *Workload) bool {
	s := w.Subject
	hold := shrink.Hold(s, f.n.now)
	switch hold.Reason {
	case api.ReasonHeldAwake, api.ReasonAwakeHours, api.ReasonRollingOut: // These pass.
		hold = blockers.Unmeasurable(s)
	}
	for _, reason := range []api.Reason{api.ReasonPaused, api.ReasonInvalidSetting, api.ReasonSidecarMissing, api.ReasonStatsMissing} {
		hold = cmp.Or(hold, w.Blocker(reason))
	}
	if hold.Found() || w.leftAlone() && len(w.WithoutSidecar()) > 0 || f.unproved(w) != nil {
		return true
	}
	return slices.ContainsFunc(w.Status.Callers, func(a v1alpha1.Activity) bool {
		return Steady(&a, f.n.now) && a.Every.Duration < shrink.After(&s.Settings) && w.counts(&a) && f.lasts(w, &a)
	})
}
