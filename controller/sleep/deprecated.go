package sleep

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/internal/route"
	"lull.dev/lull/controller/internal/suspend"
	"lull.dev/lull/controller/internal/unit"
	"lull.dev/lull/internal/wire"
)

// This file keeps the released form of the state machine's input and memory. It only converts.

// Decide takes one step. Keep the Memory that it returns, except where ScaleToZero then fails.
//
// Deprecated: run a Reconciler.
func Decide(s Snapshot, m Memory, now time.Time) (Decision, Memory) {
	s.routes = route.Progress{
		Publishing: route.For(s.Routing.Publishing), Withdrawing: route.For(s.Routing.Withdrawing), Confirming: route.For(s.Routing.Confirming),
		LoadBalanced: s.Routing.LoadBalanced,
	}
	decision, next := decide(s, m.unit(), now)
	return decision, memoryOf(next)
}

// StillDecided reports whether a scale-down that met a conflict may be tried again on the live workload.
//
// Deprecated: run a Reconciler.
func StillDecided(marked, live *cluster.Workload) bool {
	return suspend.OnlyStatusChanged(marked, live)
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
	NotDrowsy          = Step(unit.NotDrowsy)
	Publishing         = Step(unit.Publishing)
	AwaitingProxies    = Step(unit.AwaitingProxies)
	Draining           = Step(unit.Draining)
	AwaitingWithdrawal = Step(unit.AwaitingWithdrawal)
	AwaitingSamples    = Step(unit.AwaitingSamples)
)

// Memory is what Decide remembers of a workload.
type Memory struct {
	State                                   v1alpha1.State
	Since, FirstSeen                        time.Time
	LastActive, SurelyActive, NotIdleBefore time.Time
	Reported                                map[string]reported
	Peer                                    *wire.Peer
	Fence                                   string
	FenceSeen, HeldSince, WakingSince       time.Time
	Step                                    Step
	StepSince, DrowsySince, QuietFrom       time.Time
	Drained                                 []string
	Barrier                                 uint64
	SleptAt                                 time.Time
	SleptScale                              int32
	SleptRequests                           corev1.ResourceList
	Backoff                                 *v1alpha1.Backoff
	Stall                                   string
	StallUntil                              time.Time

	unattended    bool
	probedAt      time.Time
	sleptTemplate string
}

type reported unit.Report

// NeedsConfirming reports whether the next decision would read Routing.Confirming, which costs a dial.
func (m Memory) NeedsConfirming(grace time.Duration, now time.Time) bool {
	drowsy, _ := m.unit().Phase.(unit.Drowsy)
	return drowsy.AwaitsProof(grace, now)
}

func (m Memory) unit() unit.Unit {
	u := unit.Unit{
		Since: m.Since, FirstSeen: m.FirstSeen, HeldSince: m.HeldSince, ProbedAt: m.probedAt, Drained: m.Drained, Backoff: m.Backoff,
		Clock:     unit.Clock{Certain: m.SurelyActive, Reported: map[string]unit.Report{}, Peer: m.Peer, Restarted: m.NotIdleBefore},
		Fence:     unit.Fence{Value: m.Fence, Seen: m.FenceSeen},
		LastSleep: unit.Sleep{At: m.SleptAt, Replicas: m.SleptScale, Requests: m.SleptRequests, Template: m.sleptTemplate},
		Stall:     unit.Stall{Awaited: m.Stall, Until: m.StallUntil},
	}
	for uid, report := range m.Reported {
		u.Clock.Reported[uid] = unit.Report(report)
	}
	switch {
	case m.State == v1alpha1.Asleep:
		u.Phase = unit.Asleep{ScaledUp: m.WakingSince}
	case m.State == v1alpha1.Unmanaged:
		u.Phase = unit.Unmanaged{}
	case !m.WakingSince.IsZero():
		u.Phase = unit.Waking{Since: m.WakingSince, Unattended: m.unattended}
	case m.State != "":
		u.Phase = unit.Awake{}
	}
	if m.Step != NotDrowsy {
		u.Phase = unit.Drowsy{Step: unit.Step(m.Step), Since: m.DrowsySince, StepSince: m.StepSince, QuietFrom: m.QuietFrom, From: u.Phase, Barrier: m.Barrier}
	}
	return u
}

func memoryOf(u unit.Unit) Memory {
	drowsy, _ := u.Phase.(unit.Drowsy)
	wake, _ := u.Wake()
	m := Memory{
		State: u.State(), Since: u.Since, FirstSeen: u.FirstSeen, HeldSince: u.HeldSince, probedAt: u.ProbedAt, Drained: u.Drained,
		LastActive: u.Clock.LastActive(), SurelyActive: u.Clock.Certain, NotIdleBefore: u.Clock.Restarted, Peer: u.Clock.Peer, Reported: map[string]reported{},
		Fence: u.Fence.Value, FenceSeen: u.Fence.Seen, WakingSince: wake.Since, unattended: wake.Unattended,
		Step: Step(drowsy.Step), StepSince: drowsy.StepSince, DrowsySince: drowsy.Since, QuietFrom: drowsy.QuietFrom, Barrier: drowsy.Barrier,
		SleptAt: u.LastSleep.At, SleptScale: u.LastSleep.Replicas, SleptRequests: u.LastSleep.Requests, sleptTemplate: u.LastSleep.Template,
		Backoff: u.Backoff, Stall: u.Stall.Awaited, StallUntil: u.Stall.Until,
	}
	for uid, report := range u.Clock.Reported {
		m.Reported[uid] = reported(report)
	}
	return m
}
