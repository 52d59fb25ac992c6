package sleep

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/shrink"
	"lull.dev/lull/internal/workload"
)

// recallShrink lets a new leader leave a shrunk workload as it is.
func recallShrink(status *v1alpha1.SleeperStatus) shrinkMemory {
	if status.State != v1alpha1.Shrunk || status.LastActivity == nil || status.Since == nil {
		return shrinkMemory{}
	}
	return shrinkMemory{
		QuietFrom: status.LastActivity.Time.Add(settings.MinIdleAfter / 2), Setting: status.Settings["shrink"],
		Shrunk: true, Since: status.Since.Time,
	}
}

// showShrink adds light sleep to a status. It gives the condition Shrunk, and the Events.
func showShrink(before, status *v1alpha1.SleeperStatus, s *Snapshot, d *Decision) (condition blockers.Verdict, events []blockers.Verdict) {
	if d.restoring.Found() {
		events = append(events, d.restoring)
	}
	if condition = d.resizeHeldUp; d.Shrunk {
		var saved corev1.ResourceList
		for _, pod := range resizablePods(s.Subject) {
			if shrink.Lowered(pod) {
				saved = workload.AddRequests(saved, shrink.RecordOf(pod).Saves(pod))
			}
		}
		condition = blockers.New(api.ReasonShrunk, "It is quiet, so its pods request %s less. They go on serving, "+
			"and the first traffic restores that.", describeRequests(saved))
	}
	if d.Shrunk && d.State != v1alpha1.Drowsy {
		if status.State = v1alpha1.Shrunk; !s.limits.oldNodes {
			status.NewPods = cmp.Or(sizeOfNewPods(s), before.NewPods)
		}
		if d.Reason == api.ReasonActive {
			status.Reason = api.ReasonShrunk
		}
	}
	if was := meta.FindStatusCondition(before.Conditions, v1alpha1.ConditionShrunk); condition.Found() &&
		(was == nil || was.Reason != string(condition.Reason)) {
		events = append(events, condition)
	}
	return condition, events
}

func describeRequests(requests corev1.ResourceList) string {
	parts := []string{fmt.Sprint(requests.Cpu(), " CPU")}
	if memory := requests.Memory(); !memory.IsZero() {
		parts = append(parts, fmt.Sprint(memory, " of memory"))
	}
	return strings.Join(parts, " and ")
}

// sizeOfNewPods takes the first shrunk pod for all. Quiet replicas use much the same.
func sizeOfNewPods(s *Snapshot) *v1alpha1.PodSize {
	for _, pod := range resizablePods(s.Subject) {
		if sizes, revision := shrink.RecordOf(pod).Sizes(), api.Revision(pod.Labels); sizes != nil && revision != "" {
			return &v1alpha1.PodSize{Revision: revision, Requests: sizes}
		}
	}
	return nil
}

// countShrink brings the savings of light sleep up to date.
func countShrink(savings *v1alpha1.Savings, s *Snapshot, now time.Time) {
	givenBack := shrink.GivenBack(resizablePods(s.Subject))
	if current := savings.CurrentShrink; current != nil && !equality.Semantic.DeepEqual(current.Requests, givenBack) {
		savings.Shrunk, savings.CurrentShrink = savings.ShrunkTotal(now), nil
	}
	if savings.CurrentShrink == nil && len(givenBack) > 0 {
		savings.CurrentShrink = &v1alpha1.Shrink{Since: stamp(now), Requests: givenBack}
	}
}
