package sleep

import (
	"cmp"
	"time"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/tuning"
)

const drowsyRecheck = 400 * time.Millisecond

// fallAsleep takes the next steps towards zero. The activator is routed to before any pod leaves, and no pod
// is stopped before it has left and then reported that nothing reached it. In any other order a client
// could be refused, or cut off.
func (d *decider) fallAsleep() Decision {
	decision := Decision{
		Recheck: drowsyRecheck, quiet: true,
		Verdict: blockers.New(api.ReasonFallingAsleep, "It is quiet, so its Services are being handed to the activator. "+
			"Any traffic calls this off."),
	}
	if d.PlaceholderFor != "" {
		decision.Message = "It is quiet, so its Services are being handed to a placeholder pod. Any traffic calls this off."
	}
	drowsy, begun := d.Phase.(Drowsy)
	if d.routes.Blocked.Pending() {
		return d.giveUp(d.routes.Blocked)
	}
	if d.routes.Refusing.Pending() {
		return d.giveUp(d.routes.Refusing)
	}
	if !begun {
		d.Phase = Drowsy{Step: Publishing, Since: d.now, StepSince: d.now, QuietFrom: d.quietFrom(), From: d.Phase}
		d.Drained = nil
		return decision
	}
	awaited := d.advance(&drowsy)
	if !awaited.Pending() {
		d.LastSleep.At = d.now
		return d.scaleToZero()
	}
	if awaited == itsTurn { // The group limits that wait, so it does not count as a stall.
		drowsy.Since = d.now
	}
	if d.now.Sub(drowsy.Since) > d.stallLimit()+2*d.Grace+d.stale {
		return d.giveUp(awaited)
	}
	d.Phase = drowsy
	if left := drowsy.GraceLeft(d.graceOf(drowsy.Step), d.now); drowsy.AwaitsNodes() && left > 0 {
		decision.Recheck = min(decision.Recheck, left)
	}
	if drowsy.Step == AwaitingSamples {
		decision.Orders.Barrier = drowsy.Barrier
	}
	return decision
}

func (d *decider) giveUp(awaited routing.Wait) Decision {
	d.Stall.Awaited, d.Stall.Until = awaited.String(), d.now.Add(d.stallLimit())
	if awaited.NeedsOrdinaryBackend() && d.mayUsePlaceholder {
		d.Stall.NeedsOrdinaryBackend, d.Stall.Until = true, d.now.Add(d.Settings.IdleAfter/2)
		d.Stall.Awaited += ". The next try is with a placeholder"
	} else if awaited.Unfit() {
		d.Stall.Until = d.now.Add(tuning.UnfitNetworkBackoff)
		d.Stall.Awaited += ". The next try is in " + shortDuration(tuning.UnfitNetworkBackoff) + ", or on `kubectl lull sleep`"
	}
	return d.stayUp(d.stalled(), min(d.Metering.Freshness(), restingRecheck))
}

func (d *decider) stallLimit() time.Duration {
	if d.routes.LoadBalanced {
		return tuning.LoadBalancedStallLimit
	}
	return tuning.StallLimit
}

// quietFrom is the time after which activity calls off a sleep that begins now.
func (d *decider) quietFrom() time.Time {
	if d.sleepRequested() {
		// The time that a sample takes to arrive makes old activity look a little newer.
		return d.now.Add(d.Metering.Interval / 4)
	}
	// New activity would lie a whole quiet time after the last. A shift of less than half of that is only jitter in the samples.
	return d.quietSince().Add(d.quietTime() / 2)
}

// quietTime is how long the workload must be quiet before it begins to fall asleep. A long drain, as for DNS caches, starts early
// so that the pods still stop at about idle-after.
func (d *decider) quietTime() time.Duration {
	return d.Settings.IdleAfter - min(max(d.stale, d.group.Stale), d.Settings.IdleAfter/2)
}

func (d *decider) stalled() blockers.Verdict {
	return blockers.New(api.ReasonRoutingStalled, "It could not fall asleep safely, and Lull will try again. It waited in vain for %s.",
		d.Stall.Awaited)
}

// advance moves on as far as it can, and says what it then waits for. Nothing means that it may scale down.
func (d *decider) advance(drowsy *Drowsy) routing.Wait {
	if d.routes.Publishing.Pending() {
		d.Drained = nil
		drowsy.Enter(Publishing, d.now)
		return d.routes.Publishing
	}
	if drowsy.Step == Publishing {
		drowsy.Enter(AwaitingProxies, d.now)
	}
	if drowsy.Step == AwaitingProxies {
		if !drowsy.AwaitsTrial(d.Grace, d.now) {
			return routing.ProxiesToLearn
		}
		// A node that lags would hold the sleep up later, with the pods drained for nothing.
		if lagging := cmp.Or(d.nodes.Covering(drowsy.StepSince), d.routes.Trying); lagging.Pending() {
			return lagging
		}
		drowsy.Enter(Draining, d.now)
	}
	if d.Kind.Drainable {
		if awaited := d.drainPods(drowsy); awaited.Pending() {
			return awaited
		}
	}
	if drowsy.ReadyToStop = true; d.grouped() && !d.group.Stop {
		drowsy.Barrier = 0
		return itsTurn
	}
	if drowsy.Barrier == 0 {
		drowsy.Barrier = d.Nonce
		drowsy.Enter(AwaitingSamples, d.now)
	}
	for _, pod := range d.meteredPods() {
		if d.Samples[string(pod.UID)].Barrier != drowsy.Barrier {
			return routing.WaitFor("a last sample from pod " + pod.Name)
		}
	}
	if awaited := d.awaitInspection(drowsy.Barrier); awaited.Pending() {
		return awaited
	}
	if d.Unobserved { // A rollout may be about to begin.
		return routing.WaitFor("its controller to see its latest change")
	}
	return routing.Wait{}
}

// drainPods takes the pods out of their Services, and says what is still awaited before no proxy sends clients to them.
func (d *decider) drainPods(drowsy *Drowsy) routing.Wait {
	d.Drained = nil
	drains, undrained := d.countDrains()
	if drowsy.Step > Draining && (undrained.Pending() || drains != drowsy.Drains) {
		// A late order has ended a drain for a moment. The pod may be on its way back into the slices, though none shows it yet.
		drowsy.Enter(Publishing, d.now)
		return routing.WaitFor("its pods to drain without a break")
	}
	for _, pod := range d.Pods {
		d.Drained = append(d.Drained, string(pod.UID))
	}
	if awaited := cmp.Or(d.routes.Withdrawing, undrained); awaited.Pending() {
		drowsy.Enter(Draining, d.now)
		return awaited
	}
	if drowsy.Step == Draining {
		drowsy.Enter(AwaitingWithdrawal, d.now)
		drowsy.Drains = drains
	}
	if drowsy.Step == AwaitingWithdrawal {
		if !drowsy.AwaitsProof(d.graceOf(drowsy.Step), d.now) {
			return routing.ProxiesToFollow
		}
		if lagging := cmp.Or(d.nodes.Covering(drowsy.StepSince), d.routes.Confirming); lagging.Pending() {
			return lagging
		}
		drowsy.Enter(AwaitingSamples, d.now)
	}
	return routing.Wait{}
}

// countDrains sums the drains that the pods have begun, and names a pod that is not in one.
func (d *decider) countDrains() (drains uint64, undrained routing.Wait) {
	for _, pod := range d.meteredPods() {
		sample := d.Samples[string(pod.UID)]
		if drains += sample.Drains; !sample.Draining {
			undrained = routing.WaitFor("pod " + pod.Name + " to drain")
		}
	}
	return drains, undrained
}

var itsTurn = routing.WaitFor("its turn in its group")
