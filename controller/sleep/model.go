// Package sleep decides when a workload sleeps, takes it through the steps, and explains itself in the
// workload's Sleeper and Events. Decide is the whole state machine, and is pure; the Reconciler reads for
// it and writes for it.
package sleep

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/stats"
	"lull.dev/lull/internal/wire"
)

// Snapshot is all that one decision reads.
type Snapshot struct {
	*cluster.Subject
	Paused bool
	// Obstacle is what rules out sleep: the function of that name, and then what only the cluster can tell.
	Obstacle Verdict
	Metering wire.Metering
	// Samples are the latest, by pod UID.
	Samples map[string]stats.Observed
	// Held counts the connections that wait in any replica.
	Held int
	// Writer is read only when a sleeping workload turns out to have replicas.
	Writer cluster.ReplicasWriter
	// Routing is read only while the workload is drowsy.
	Routing Routing
	// Grace is the time that proxies get to follow a change of EndpointSlices.
	Grace time.Duration
	// Nonce is random, and not zero.
	Nonce uint64
}

// Routing says where the workload's Services send new connections. Each text is what is still awaited, and
// is empty once that has happened.
type Routing struct {
	// Publishing awaits the activator in every slice and NEG.
	Publishing string
	// Withdrawing awaits the pods' leaving them.
	Withdrawing string
	// Confirming awaits a connection to each ClusterIP that arrives at the activator.
	Confirming string
	// LoadBalanced says that NEGs are involved, which take minutes where proxies take seconds.
	LoadBalanced bool
}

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

// Memory is what the leader remembers of a workload. Losing it costs time, never safety.
type Memory struct {
	State v1alpha1.State
	// Since is when State last changed, and FirstSeen when this memory began.
	Since, FirstSeen time.Time

	// LastActive is the latest of SurelyActive and of what each pod, by UID, has Reported.
	LastActive, SurelyActive time.Time
	Reported                 map[string]reported
	Peer                     *wire.Peer
	// NotIdleBefore restarts the quiet time for a cause that is not traffic, such as a pod that is starting.
	NotIdleBefore time.Time

	// Fence is the value of api.WokenAt, unchanged since FenceSeen.
	Fence     string
	FenceSeen time.Time

	// HeldSince is zero while no connection waits.
	HeldSince time.Time

	// WakingSince is zero once a pod has been ready.
	WakingSince time.Time
	// Unattended says that no client has asked for the wake in progress.
	Unattended bool
	// ProbedAt is when the kubelet was last asked to probe.
	ProbedAt time.Time

	Step                   Step
	StepSince, DrowsySince time.Time
	// QuietFrom is the time after which any activity calls the sleep off.
	QuietFrom time.Time
	Drained   []string
	Barrier   uint64

	// SleptAt and SleptScale describe the last scale-down.
	SleptAt    time.Time
	SleptScale int32
	// SleptRequests are those of the pods that it removed, and SleptTemplate is the hash of the template since.
	SleptRequests corev1.ResourceList
	SleptTemplate string

	Backoff    *v1alpha1.Backoff
	Stall      string
	StallUntil time.Time
}

// reported is the last activity according to one run of a sidecar.
type reported struct {
	boot   uint64
	active time.Time
}

// Action is the write that a decision asks for.
type Action uint8

// The actions.
const (
	NoAction Action = iota
	// Wake goes through package wake.
	Wake
	// Annotate writes Decision.Annotations.
	Annotate
	// ScaleToZero writes Decision.Annotations, and then scales down with the resourceVersion of that write.
	ScaleToZero
)

// Decision is what should be true of a workload now.
type Decision struct {
	State v1alpha1.State
	Verdict
	Action      Action
	Annotations map[string]string
	// WakeCause ends the sentence "Scaled from 0 to N because".
	WakeCause string
	Orders    wire.Orders
	// Awaited says that a client waits for a pod, so probes are worth hurrying. Probe has the pods whose kubelet is to run them now.
	Awaited bool
	Probe   []*corev1.Pod
	// Delete is a pod that its StatefulSet will not remove by itself.
	Delete *corev1.Pod
	// Notice is an Event about a moment, where the Verdict is about a state.
	Notice Verdict
	// Recheck is the longest that this decision may stand.
	Recheck time.Duration
}
