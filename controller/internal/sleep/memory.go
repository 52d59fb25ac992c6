package sleep

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"lull.dev/lull/api/v1alpha1"
)

// Memory is what the leader remembers of a workload between decisions. Losing it delays a sleep, but is never unsafe. It has only
// values, so the result of a decision that is not carried out can simply be dropped.
type Memory struct {
	// Phase is nil until the first decision.
	Phase Phase
	// Since is when the Phase's State last changed, and FirstSeen when this memory began.
	Since, FirstSeen time.Time
	Clock            quietClock
	Fence            Fence

	// The fields below are kept when the phase changes.

	// HeldSince is zero while no connection waits.
	HeldSince time.Time
	// ProbedAt is when the kubelet was last asked to probe.
	ProbedAt time.Time
	// Drained are the UIDs of the pods that are told to stay out of their Services.
	Drained   []string
	LastDrain lastDrain
	LastSleep lastSleep
	// Backoff and Stall each put the next sleep off.
	Backoff *v1alpha1.Backoff
	Stall   Stall
	Data    Data
	Shrink  shrinkMemory
	// Replacement tracks the replacing of a pod that has no sidecar.
	Replacement Replacement
}

// Fence is the value of api.WokenAt, which a wake writes last so that a scale-down decided before it meets a conflict. Seen is
// when that value first appeared.
type Fence struct {
	Value string
	Seen  time.Time
}

// lastDrain is the latest order to drain.
type lastDrain struct {
	At   time.Time
	Pods []string
}

// lastSleep describes a scale-down.
type lastSleep struct {
	At       time.Time
	Replicas int32
	// Pods is how many it removed. That exceeds Replicas where an operator decides their number.
	Pods int32
	// Requests are those of the pods that it removed, and Template is the hash of the template since.
	Requests corev1.ResourceList
	Template string
	// SlowStopReported says that an Event has named a pod which outlived its own grace period.
	SlowStopReported bool
	// ZeroUndone says that a stale zero has been undone since. A second zero is meant.
	ZeroUndone bool
}

// Replacement follows the replacing of one pod.
type Replacement struct {
	// Began is when the latest attempt began. Failures counts the earlier ones whose new pod had no sidecar either.
	Began    time.Time
	Failures int
	// Pod is empty once it has been taken from the workload, or the attempt has been given up.
	Pod types.UID
	// RouteChanged is when the stand-in was seen in the Services, and later when the pod was seen to have left them.
	RouteChanged time.Time
}

// Stall describes a sleep that was given up: what it waited for, and when the next may begin.
type Stall struct {
	Awaited string
	Until   time.Time
	// NeedsOrdinaryBackend says that the network would not lead clients to the activator.
	NeedsOrdinaryBackend bool
}

// State is empty until the first decision.
func (u *Memory) State() v1alpha1.State {
	if u.Phase == nil {
		return ""
	}
	return u.Phase.State()
}

// Step is NotDrowsy in every other phase.
func (u *Memory) Step() Step {
	drowsy, _ := u.Phase.(Drowsy)
	return drowsy.Step
}

// Wake gives the wake that has had no ready pod yet. A failed wake stays pending while the workload falls asleep again.
func (u *Memory) Wake() (wake Waking, pending bool) {
	if drowsy, is := u.Phase.(Drowsy); is {
		wake, pending = drowsy.From.(Waking)
		return wake, pending
	}
	wake, pending = u.Phase.(Waking)
	return wake, pending
}

// Data is what is known of the data that only the pods hold.
type Data struct {
	// Loss explains what a sleep would lose, as last seen. It outlasts traffic, so that one finding is announced once.
	Loss string
	// Pod is the UID of the pod that has that data. A new leader does not know it.
	Pod string

	Inspection Inspection
	// LastOrder is the number of the latest inspection, which the next must not repeat.
	LastOrder uint64
}

// Inspection is the sidecars' order to look at their volumes. It ends with the first decision that has no need of it.
type Inspection struct {
	Order               uint64
	OrderedAt, NeededAt time.Time
	// Request is the person's request that it serves, and Barrier the last samples that it follows. Each may be empty.
	Request string
	Barrier uint64
	// Repeat says that an earlier answer stands until this one comes.
	Repeat bool
}
