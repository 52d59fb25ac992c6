package sleep

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/internal/group"
	"lull.dev/lull/controller/internal/unit"
	"lull.dev/lull/internal/kinds"
	"lull.dev/lull/internal/limits"
	"lull.dev/lull/internal/obstacle"
)

// requestPatience is how long a member's request for sleep waits for the rest of its group to be quiet. Its own traffic does not
// count meanwhile.
const requestPatience = 10 * time.Second

func (s *Snapshot) grouped() bool { return s.Settings.Group != "" }

// waitForGroup is the verdict on a member that is quiet while its group is not.
func (d *decider) waitForGroup() Verdict {
	return verdict(api.ReasonGrouped, "It is quiet, and sleeps with its group. `kubectl get sleepgroup %s -n %s` shows what keeps that awake.",
		d.Settings.Group, d.Ref.Namespace)
}

// meterForGroup has the sidecars overlook the calls of the other members.
func (r *Reconciler) meterForGroup(ctx context.Context, s *Snapshot) error {
	controllers, err := r.View.Controllers(ctx)
	s.Metering.Grouped, s.Metering.Inside = true, s.group.Inside
	s.Metering.Relays = cluster.Addrs(slices.Concat(controllers, s.Placeholders[:min(len(s.Placeholders), limits.InsidePods)])...)
	return err
}

func reportOf(s *Snapshot, d *Decision, u *unit.Unit, calls []v1alpha1.Call) group.Report {
	if !s.grouped() {
		return group.Report{}
	}
	drowsy, _ := u.Phase.(unit.Drowsy)
	report := group.Report{
		Group: s.Settings.Group, State: d.State, Poised: drowsy.Poised, Stopped: d.Reason == api.ReasonStopped, DryRun: s.Settings.DryRun,
		Wakeable: obstacle.Wakeable(s.Subject), Stateful: s.Kind == kinds.StatefulSet || s.Patched() && s.Metered().Kind != kinds.Deployment.Kind,
		Runs: s.Metered(), Pods: len(s.Pods), Addrs: cluster.Addrs(s.Pods...), Stale: s.stale,
	}
	if !d.quiet && d.State != v1alpha1.Asleep {
		report.Why = obstacle.Verdict(d.Verdict)
	}
	for _, call := range calls {
		ref, _ := api.ParseTarget(s.Ref.Namespace, call.Workload)
		report.Calls = append(report.Calls, ref)
	}
	for _, dependent := range s.GroupDependents {
		report.CalledBy = append(report.CalledBy, dependent.Ref)
	}
	return report
}

const (
	// maxCalls bounds a workload's learned dependencies.
	maxCalls = 32
	// callFades is how many wakes in a row can pass without a call before it is forgotten.
	callFades = 3
)

// learn adds the calls that the pods have newly reported to those that are known.
func (r *Reconciler) learn(ctx context.Context, t *tracked, s *Snapshot) {
	heard := map[string]int{}
	for _, pod := range s.Pods {
		// An app that has crashed in its start may have done so for want of any of them.
		crashed := t.unit.State() == v1alpha1.Waking && slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.RestartCount > 0 && c.Name != api.SidecarContainer
		})
		uid := string(pod.UID)
		calls := s.Samples[uid].Called()
		if heard[uid] = len(calls); !crashed {
			calls = calls[min(t.heardCalls[uid], len(calls)):]
		}
		for _, call := range calls {
			for _, callee := range r.View.Behind(ctx, s.Ref.Namespace, call.Addr) {
				if callee != s.Ref && callee != s.Metered() {
					t.calls = withCall(t.calls, v1alpha1.Call{Workload: callee.Target(), AtStart: call.AtStart || crashed})
				}
			}
		}
	}
	t.heardCalls = heard
}

// withCall leaves its argument alone, which a status may share.
func withCall(calls []v1alpha1.Call, call v1alpha1.Call) []v1alpha1.Call {
	calls = slices.Clone(calls)
	i, known := slices.BinarySearchFunc(calls, call, func(a, b v1alpha1.Call) int { return cmp.Compare(a.Workload, b.Workload) })
	if known {
		calls[i].AtStart, calls[i].Sleeps = calls[i].AtStart || call.AtStart, 0
	} else if len(calls) < maxCalls {
		calls = slices.Insert(calls, i, call)
	}
	return calls
}

// faded gives the calls as they are after one more sleep.
func faded(calls []v1alpha1.Call) (left []v1alpha1.Call) {
	for _, call := range calls {
		if call.Sleeps++; call.Sleeps <= callFades {
			left = append(left, call)
		}
	}
	return left
}
