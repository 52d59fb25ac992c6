package sleep

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/protocol"
)

const (
	// maxCalls bounds a workload's learned dependencies.
	maxCalls = 32
	// callExpiry is how many wakes in a row may pass without a call before the call is forgotten. A need at the start
	// is forgotten after as many wakes without a sign of it.
	callExpiry = 3
)

// learn adds the calls that the pods have newly reported to those that are known.
func (r *Reconciler) learn(ctx context.Context, t *tracked, s *Snapshot) {
	reported := map[string]int{}
	for _, pod := range s.Pods {
		uid := string(pod.UID)
		calls := s.Samples[uid].Called()
		reported[uid] = len(calls)
		for _, call := range newCalls(pod, calls, t.reportedCalls[uid]) {
			for _, callee := range r.View.Behind(ctx, s.Ref.Namespace, call.Addr) {
				if callee != s.Ref && callee != s.Metered() {
					t.noteCall(v1alpha1.Call{Workload: callee.Target(), AtStart: call.AtStart})
				}
			}
		}
	}
	t.reportedCalls = reported
}

// newCalls gives what a pod's report adds to the calls that it had reported before. A pod reports calls only in its first minutes,
// so an app that has crashed did so as it started. It may have lacked any of its callees, and all count as needed at the start.
func newCalls(pod *corev1.Pod, calls []protocol.Call, before int) []protocol.Call {
	crashed := pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.RestartCount > 0 && c.Name != api.SidecarContainer
	})
	if !crashed {
		return calls[min(before, len(calls)):]
	}
	calls = slices.Clone(calls)
	for i := range calls {
		calls[i].AtStart = true
	}
	return calls
}

// noteCall records a call that has been seen. AtStart outlasts a few wakes without a crash, since starting the callee first is what
// prevents the crash. It does not last for ever, since the crash may have had another cause.
func (t *tracked) noteCall(call v1alpha1.Call) {
	t.calls = slices.Clone(t.calls) // a status may share them
	i, known := slices.BinarySearchFunc(t.calls, call, func(a, b v1alpha1.Call) int { return cmp.Compare(a.Workload, b.Workload) })
	if !known {
		if len(t.calls) < maxCalls {
			t.calls = slices.Insert(t.calls, i, call)
		}
		delete(t.member.plainStarts, call.Workload)
		return
	}
	if t.member.plainStarts == nil {
		t.member.plainStarts = map[string]int32{}
	}
	// Sleeps is above zero only the first time that a wake shows the call.
	plain := t.member.plainStarts[call.Workload] + t.calls[i].Sleeps
	if call.AtStart || plain >= callExpiry || !t.calls[i].AtStart {
		t.calls[i] = call
		delete(t.member.plainStarts, call.Workload)
	} else {
		t.calls[i].Sleeps, t.member.plainStarts[call.Workload] = 0, plain
	}
}

// agedCalls gives the calls as they are after one more sleep.
func agedCalls(calls []v1alpha1.Call) (left []v1alpha1.Call) {
	for _, call := range calls {
		if call.Sleeps++; call.Sleeps <= callExpiry {
			left = append(left, call)
		}
	}
	return left
}
