// Package group has the workloads of a group sleep and wake as one. Each member takes its own steps, with its own routes and fence,
// and reports how far it is; decide says how far all may go. Nothing of that is stored, so a leader that finds a group half asleep
// wakes it.
package group

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/limits"
	"lull.dev/lull/internal/obstacle"
	"lull.dev/lull/internal/timing"
)

// Report is what a workload says of itself after each decision.
type Report struct {
	// Group is empty for one that is no member.
	Group string
	State v1alpha1.State
	// Why is its own reason to be awake. With none, it is quiet.
	Why obstacle.Verdict
	// Poised says that only the last samples are left of its sleep.
	Poised bool
	// Stopped members neither wake with the others nor keep them awake.
	Stopped, DryRun bool
	// Wakeable says that a client can wake it, and Stateful that it is likelier to be called than to call.
	Wakeable, Stateful bool
	// Runs is the workload that has its pods.
	Runs api.Ref
	// Calls and CalledBy are by what has been learned, and by depends-on.
	Calls, CalledBy []api.Ref
	Pods            int
	Addrs           []netip.Addr
	// Stale is how long its drain lasts beyond a proxy's grace.
	Stale time.Duration
}

// Orders are what the group asks of one member. The zero value has it stay as it is.
type Orders struct {
	// Wake says that it must not be at zero.
	Wake bool
	// Rest says that all are quiet, so that it may drain, and Stop that it may then go to zero.
	Rest, Stop bool
	// DryRun has it only report that it would.
	DryRun bool
	// Stale is the longest of any member's.
	Stale  time.Duration
	Inside []netip.Addr
}

type member struct {
	ref api.Ref
	Report
}

// situation is all that one decision reads.
type situation struct {
	members []member
	// job is one that runs, as Kind/name, and ownJob says that a member CronJob has one that does.
	job    string
	ownJob bool
	// scheduled says that a member CronJob is not suspended.
	scheduled bool
	cronJobs  int
	now       time.Time
}

// outcome is a decision.
type outcome struct {
	state  v1alpha1.State
	keptBy string
	why    obstacle.Verdict
	// suspend says that the CronJobs are to be suspended, and resume that they are to run. With neither they stay as they are.
	suspend, resume bool
	orders          map[api.Ref]Orders
	// stopping is since when the members have been going to zero. It is all that one decision leaves to the next.
	stopping time.Time
}

func (s situation) any(is func(member) bool) bool {
	return slices.ContainsFunc(s.members, func(m member) bool { return !m.Stopped && is(m) })
}

func asleep(m member) bool { return m.State == v1alpha1.Asleep }
func up(m member) bool     { return !asleep(m) }

func decide(s situation, stopping time.Time) outcome {
	o := outcome{orders: map[api.Ref]Orders{}}
	o.keptBy, o.why = s.keeper()
	quiet, running := !o.why.Found(), s.any(up)
	switch {
	case !quiet || !running || s.job != "":
	case !stopping.IsZero():
		o.stopping = stopping
	case !s.any(asleep) && !s.scheduled && !s.any(func(m member) bool { return !m.Poised }):
		o.stopping = s.now
	}
	common := Orders{DryRun: s.any(func(m member) bool { return m.DryRun })}
	common.Wake = running && o.stopping.IsZero() || s.ownJob || o.keptBy == "" && o.why.Found()
	halfAsleep := common.Wake && s.any(asleep)
	// The CronJobs go first, or one that runs often would never leave a gap.
	o.suspend = quiet && !halfAsleep && !common.DryRun
	waking := halfAsleep || s.any(func(m member) bool { return m.State == v1alpha1.Waking && m.Why.Reason != api.ReasonWakeTimedOut })
	o.resume = !o.suspend && !waking
	common.Rest = quiet && !halfAsleep && s.job == "" && (!s.scheduled || common.DryRun || !o.stopping.IsZero())
	for _, m := range s.members {
		common.Stale = max(common.Stale, m.Stale)
	}
	var called map[api.Ref]bool
	if !o.stopping.IsZero() && s.now.Sub(o.stopping) < timing.CallerStop {
		called = s.stillCalled()
	}
	for _, m := range s.members {
		orders := common
		orders.Stop = !o.stopping.IsZero() && !called[m.ref]
		o.orders[m.ref] = orders
	}

	switch {
	case waking:
		o.state, o.keptBy, o.why = v1alpha1.Waking, "", obstacle.New(api.ReasonWaking, "Connections are held until its members are ready.")
	case !quiet:
		o.state = v1alpha1.Awake
	case s.job != "" && running:
		o.state, o.keptBy, o.why = v1alpha1.Awake, s.job, obstacle.New(api.ReasonJobRunning, "It sleeps once that Job has ended.")
	case common.DryRun && running:
		o.state, o.why = v1alpha1.Awake, obstacle.New(api.ReasonWouldIdle, "It is quiet, and would sleep but for a member's dry-run.")
	case running || slices.ContainsFunc(s.members, func(m member) bool { return m.Pods > 0 }):
		o.state, o.why = v1alpha1.Drowsy, obstacle.New(api.ReasonFallingAsleep, "Callers stop before those that they call. Traffic from outside calls this off.")
	case !s.any(asleep):
		o.state, o.why = v1alpha1.Asleep, obstacle.New(api.ReasonStopped, "All its workloads are marked %sstopped.", api.Prefix)
	default:
		o.state, o.why = v1alpha1.Asleep, obstacle.New(api.ReasonIdled, "A connection from outside to any member wakes them all.")
	}
	return o
}

// keeper gives the one thing that keeps the group awake. What will not pass by itself comes before traffic.
func (s situation) keeper() (by string, why obstacle.Verdict) {
	switch {
	case len(s.members)+s.cronJobs > limits.GroupMembers:
		return "", obstacle.New(api.ReasonOverLimit, "It has more than %d members. Split it.", limits.GroupMembers)
	case s.any(func(member) bool { return true }) && !slices.ContainsFunc(s.members, func(m member) bool { return m.Wakeable }):
		return "", obstacle.New(api.ReasonNoService, "No Service leads to any member, so nothing could wake it.")
	}
	rank := func(m member) int {
		if m.Stopped || asleep(m) || !m.Why.Found() {
			return 0
		}
		return cmp.Or(map[api.Reason]int{api.ReasonStarting: 1, api.ReasonActive: 2, api.ReasonBusy: 3}[m.Why.Reason], 4)
	}
	if first := slices.MaxFunc(s.members, func(a, b member) int { return rank(a) - rank(b) }); rank(first) > 0 {
		return first.ref.Target(), first.Why
	}
	return "", obstacle.Verdict{}
}

// stillCalled are the members that must wait for another's pods to go. Those that call each other stop together.
func (s situation) stillCalled() map[api.Ref]bool {
	calls := map[api.Ref][]api.Ref{}
	for _, from := range s.members {
		for _, to := range s.members {
			if slices.Contains(from.Calls, to.ref) || slices.Contains(from.Calls, to.Runs) || slices.Contains(to.CalledBy, from.ref) {
				calls[from.ref] = append(calls[from.ref], to.ref)
			}
		}
	}
	// Not every call has been seen, so one with no state is taken to call all that have some, unless those are known to call it.
	known := s.closure(calls)
	for _, from := range s.members {
		for _, to := range s.members {
			if !from.Stateful && to.Stateful && !known[to.ref][from.ref] {
				calls[from.ref] = append(calls[from.ref], to.ref)
			}
		}
	}
	reach, called := s.closure(calls), map[api.Ref]bool{}
	for _, from := range s.members {
		for to := range reach[from.ref] {
			called[to] = called[to] || (from.Pods > 0 || up(from)) && !reach[to][from.ref]
		}
	}
	return called
}

// closure gives all that each member calls, directly or not.
func (s situation) closure(calls map[api.Ref][]api.Ref) map[api.Ref]map[api.Ref]bool {
	reach := map[api.Ref]map[api.Ref]bool{}
	for _, m := range s.members {
		seen := map[api.Ref]bool{}
		for queue := slices.Clone(calls[m.ref]); len(queue) > 0; queue = queue[1:] {
			if next := queue[0]; !seen[next] {
				seen[next], queue = true, append(queue, calls[next]...)
			}
		}
		reach[m.ref] = seen
	}
	return reach
}
