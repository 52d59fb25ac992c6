package sleep

import (
	"maps"
	"time"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/internal/timing"
)

const drowsyRecheck = 400 * time.Millisecond

// fallAsleep takes the next steps towards zero. The activator is routed to before any pod leaves, and no pod
// is stopped before it has left and then reported that nothing reached it. In any other order a client
// could be refused, or cut off.
func (d *decider) fallAsleep() Decision {
	decision := Decision{
		State: v1alpha1.Drowsy, Recheck: drowsyRecheck,
		Verdict: verdict(api.ReasonFallingAsleep, "It is quiet, so its Services are being handed to the activator. Any traffic calls this off."),
	}
	if d.Step == NotDrowsy {
		d.DrowsySince, d.Drained = d.now, nil
		d.enter(Publishing)
		return decision
	}
	awaited := d.advance()
	if awaited == "" {
		d.SleptAt, d.SleptScale = d.now, d.Replicas
		return d.asleep(ScaleToZero, d.marks(d.Replicas))
	}
	limit := timing.StallLimit
	if d.Routing.LoadBalanced {
		limit = timing.LoadBalancedStallLimit
	}
	if d.now.Sub(d.DrowsySince) > limit+2*d.Grace {
		d.Stall, d.StallUntil, d.Step = awaited, d.now.Add(limit), NotDrowsy
		why, recheck := d.whyAwake()
		if !why.Found() {
			why = verdict(api.ReasonRoutingStalled, "It could not fall asleep safely. It waited in vain for %s.", awaited)
		}
		return Decision{State: v1alpha1.Awake, Verdict: why, Recheck: recheck}
	}
	if d.Step == AwaitingSamples {
		decision.Orders.Barrier = d.Barrier
	}
	return decision
}

func (d *decider) enter(step Step) { d.Step, d.StepSince = step, d.now }

// advance moves on as far as it can, and says what it then waits for. Nothing means that it may scale down.
func (d *decider) advance() (awaited string) {
	if d.Routing.Publishing != "" {
		d.Drained = nil
		d.enter(Publishing)
		return d.Routing.Publishing
	}
	if d.Step == Publishing {
		d.enter(AwaitingProxies)
	}
	if d.Step == AwaitingProxies {
		// Half will do: a proxy hears of the activator before it hears that the pods have left.
		if d.now.Sub(d.StepSince) < d.Grace/2 {
			return "proxies to route to the activator"
		}
		d.enter(Draining)
	}
	d.Drained = nil
	for _, pod := range d.Pods {
		d.Drained = append(d.Drained, string(pod.UID))
	}
	if d.Routing.Withdrawing != "" {
		d.enter(Draining)
		return d.Routing.Withdrawing
	}
	if d.Step == Draining {
		d.enter(AwaitingWithdrawal)
	}
	if d.Step == AwaitingWithdrawal {
		if d.now.Sub(d.StepSince) < d.Grace {
			return "proxies to stop routing to the pods"
		}
		if d.Routing.Confirming != "" {
			return d.Routing.Confirming
		}
		d.Barrier = d.Nonce
		d.enter(AwaitingSamples)
	}
	for _, pod := range d.witnesses() {
		if sample := d.Samples[string(pod.UID)]; sample.Barrier != d.Barrier || !sample.Draining {
			return "a last sample from pod " + pod.Name
		}
	}
	if d.Unobserved { // a rollout may be about to begin
		return "its controller to see its latest change"
	}
	return ""
}

// NeedsConfirming reports whether the next decision would read Routing.Confirming, which costs a dial.
func (m Memory) NeedsConfirming(grace time.Duration, now time.Time) bool {
	return m.Step == AwaitingWithdrawal && now.Sub(m.StepSince) >= grace
}

// StillDecided reports whether a scale-down that met a conflict may be tried again on the live workload:
// only its status has changed since it was marked.
func StillDecided(marked, live *cluster.Workload) bool {
	return live.UID == marked.UID && live.Generation == marked.Generation && live.Replicas == marked.Replicas &&
		maps.Equal(live.Annotations, marked.Annotations)
}
