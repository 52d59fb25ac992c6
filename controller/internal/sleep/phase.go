package sleep

import (
	"time"

	"lull.dev/lull/api/v1alpha1"
)

// Phase is one of the types below. Each holds only its own fields.
type Phase interface{ State() v1alpha1.State }

// Unmanaged is the phase of a workload that Lull leaves alone.
type Unmanaged struct{}

// Awake is the phase of a workload that has pods, or is about to have them.
type Awake struct{}

// Drowsy is the phase of a workload on its way to zero.
type Drowsy struct {
	Step             Step
	Since, StepSince time.Time
	// QuietFrom is the time after which any activity calls the sleep off, and From is the phase that it then returns to.
	QuietFrom time.Time
	From      Phase
	// Drains is the sum of the pods' Sample.Drains at the start of AwaitingWithdrawal.
	Drains uint64
	// ReadyToStop says that no route leads to the pods any longer. Only the last samples are left, and in a group the member's
	// turn.
	ReadyToStop bool
	// Barrier is the number that a pod's last sample must repeat, which proves that the sample was taken after the drain.
	Barrier uint64
}

// Asleep is the phase of a workload at zero.
type Asleep struct {
	// ScaledUp is when it was seen to have replicas again, while the decision on that is put off.
	ScaledUp time.Time
	// Unreachable is since when one of its routes has not led to the activator.
	Unreachable time.Time
}

// Waking is the phase of a workload that has been scaled up, and has had no ready pod since.
type Waking struct {
	Since time.Time
	// Unattended says that no client has asked for it.
	Unattended bool
	// CauseUnknown says that it has timed out, and that nothing has shown why so far.
	CauseUnknown bool
}

// State implements Phase.
func (Unmanaged) State() v1alpha1.State { return v1alpha1.Unmanaged }

// State implements Phase.
func (Awake) State() v1alpha1.State { return v1alpha1.Awake }

// State implements Phase.
func (Drowsy) State() v1alpha1.State { return v1alpha1.Drowsy }

// State implements Phase.
func (Asleep) State() v1alpha1.State { return v1alpha1.Asleep }

// State implements Phase.
func (Waking) State() v1alpha1.State { return v1alpha1.Waking }

// Step is how far a workload has got in falling asleep.
type Step uint8

// The steps, in order.
const (
	NotDrowsy Step = iota
	Publishing
	AwaitingProxies
	Draining
	AwaitingWithdrawal
	AwaitingSamples
)

func (s Step) String() string {
	return [...]string{"none", "publishing", "awaiting proxies", "draining", "awaiting withdrawal", "awaiting samples"}[s]
}

// Enter starts a step.
func (d *Drowsy) Enter(step Step, now time.Time) {
	d.Step = step
	d.StepSince = now
	if step != AwaitingSamples {
		d.ReadyToStop, d.Barrier = false, 0
	}
}

// AwaitsNodes reports whether the step is a wait for the nodes to follow a change, which was seen at StepSince.
func (d *Drowsy) AwaitsNodes() bool { return d.Step == AwaitingProxies || d.Step == AwaitingWithdrawal }

// GraceLeft is what remains of the time that proxies get in a step that AwaitsNodes. For the activator's arrival half the grace
// will do: a proxy hears of that before it hears that the pods have left.
func (d *Drowsy) GraceLeft(grace time.Duration, now time.Time) time.Duration {
	if d.Step == AwaitingProxies {
		grace /= 2
	}
	return d.StepSince.Add(grace).Sub(now)
}

// AwaitsTrial reports whether the stand-in has been published for the grace period, so that it is time to probe the Services.
func (d *Drowsy) AwaitsTrial(grace time.Duration, now time.Time) bool {
	return d.Step == AwaitingProxies && d.GraceLeft(grace, now) <= 0
}

// AwaitsProof reports whether the pods have been out of the Services for the grace period, so that it is time to check by
// dialling.
func (d *Drowsy) AwaitsProof(grace time.Duration, now time.Time) bool {
	return d.Step == AwaitingWithdrawal && d.GraceLeft(grace, now) <= 0
}
