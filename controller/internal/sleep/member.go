package sleep

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
)

// sleepRequestTimeout is how long a request from `kubectl lull sleep` waits on one member for the rest of its group to be
// quiet. That member's own traffic does not count meanwhile.
const sleepRequestTimeout = 10 * time.Second

func (s *Snapshot) grouped() bool { return s.Settings.Group != "" }

// waitForGroup is the verdict on a member that is quiet, but may not fall asleep yet.
func (d *decider) waitForGroup() blockers.Verdict {
	switch none := (api.Ref{}); {
	case d.group.NeededBy != none:
		return blockers.New(api.ReasonNeeded, "It is quiet, but %s calls it, and stays up while the rest of group %s sleeps.",
			d.group.NeededBy.Target(), d.Settings.Group)
	case d.group.Awaits != none:
		return blockers.New(api.ReasonGrouped,
			"It is quiet, and sleeps once the pods of %s have gone, since that worker may call it until then.", d.group.Awaits.Target())
	}
	return blockers.New(api.ReasonGrouped,
		"It is quiet, and sleeps with its group. `kubectl get sleepgroup %s -n %s` shows what keeps that awake.",
		d.Settings.Group, d.Ref.Namespace)
}

// requestWaitsForGroup reports whether to keep a request for sleep on a member that is not falling asleep itself. While the others
// are, the request stays until traffic comes. Without it the member would be Active for the rest of its idle-after, and wake them.
func (d *decider) requestWaitsForGroup(decision *Decision) bool {
	waits := decision.quiet && decision.Reason != api.ReasonWouldIdle || blockers.StaysUp(decision.Reason)
	switch age := d.requestAge(); {
	case !d.grouped() || !waits:
		return false
	case d.group.Sleeping && age > 0: // the request's time is rounded down to a second, and a sample's transit adds a little
		return d.now.Sub(d.Clock.LastActive()) > age-time.Second-d.Metering.Interval/4
	default:
		return age < sleepRequestTimeout && !d.group.Sleeping
	}
}

// meterForGroup has the sidecars ignore the calls of the other members.
func (r *Reconciler) meterForGroup(ctx context.Context, s *Snapshot) error {
	controllers, err := r.View.Controllers(ctx)
	s.Metering.Grouped, s.Metering.Inside, s.Metering.InsideServices = true, s.group.Inside, s.group.InsideServices
	s.Metering.Relays = workload.Addrs(slices.Concat(controllers, s.Placeholders[:min(len(s.Placeholders), tuning.MaxInsidePods)])...)
	return err
}

func reportOf(s *Snapshot, d *Decision, u *Memory, calls []v1alpha1.Call) memberReport {
	if !s.grouped() {
		return memberReport{}
	}
	drowsy, _ := u.Phase.(Drowsy)
	report := memberReport{
		Group: s.Settings.Group, State: d.State, ReadyToStop: drowsy.ReadyToStop, Stopped: d.Reason == api.ReasonStopped,
		DryRun:   s.Settings.DryRun,
		Wakeable: blockers.Wakeable(s.Subject), Stateful: s.Kind.Stateful,
		Worker: blockers.Worker(s.Subject), WayIn: s.wayIn.IsValid(), Unsure: unsure(s, d, u, time.Now()),
		Runs: s.Metered(), Pods: len(s.Pods), Addrs: workload.Addrs(s.Pods...), IdleAfter: s.Settings.IdleAfter, Stale: s.stale,
		Usage: d.usage, Shrunk: d.Shrunk, ShrinkAfter: s.Settings.ShrinkAfter,
	}
	if d.State == v1alpha1.Asleep {
		report.StopBy = stopBy(s, u.Since)
	} else if !d.quiet {
		report.Why = d.Verdict
	}
	for _, service := range s.Services {
		for _, text := range service.Spec.ClusterIPs {
			if addr, err := netip.ParseAddr(text); err == nil { // a headless one has "None"
				report.ClusterIPs = append(report.ClusterIPs, addr)
			}
		}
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

// unsure reports whether a member is awake only because this leader has just begun to hear from it. Were that taken for activity,
// each election would wake every group that has a member up.
func unsure(s *Snapshot, d *Decision, u *Memory, now time.Time) bool {
	return d.State == v1alpha1.Awake && (d.Reason == api.ReasonActive || d.Reason == api.ReasonStarting) && s.Settings.IdleAfter > 0 &&
		now.Sub(u.FirstSeen) < s.Metering.Freshness()+tuning.FenceTTL && now.Sub(u.Clock.QuietSince()) >= s.Settings.IdleAfter
}

// stopBy gives the latest deletion deadline of the pods of a member at zero. An operator may never delete some, so
// its time runs from the sleep.
func stopBy(s *Snapshot, asleepSince time.Time) (deadline time.Time) {
	if !s.Kind.PlainPods && len(s.Pods) > 0 {
		deadline = asleepSince
	}
	for _, pod := range s.Pods {
		if pod.DeletionTimestamp != nil {
			deadline = later(deadline, pod.DeletionTimestamp.Time)
		}
	}
	return deadline
}
