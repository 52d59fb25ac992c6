package sleep

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/netpol"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/shrink"
	"lull.dev/lull/internal/workload"
)

// Snapshot is all that one decision reads.
type Snapshot struct {
	*workload.Subject
	Paused bool
	// Blocker is the first thing that rules out sleep, whatever the traffic.
	Blocker  blockers.Verdict
	Metering protocol.Metering
	// Samples are the latest, by pod UID.
	Samples map[string]stats.Observed
	// Held counts the connections that wait in any replica.
	Held int
	// Writer is read only when a sleeping workload turns out to have replicas, or one that has just woken to have none.
	Writer workload.ReplicasWriter
	// Grace is the time that proxies get to follow a change of EndpointSlices.
	Grace time.Duration
	// Nonce is a random number other than zero, by which an order to the sidecars is matched with its answer.
	Nonce uint64

	// routes are read only while the workload is drowsy or asleep, and nodes while it is drowsy.
	routes routing.Progress
	nodes  routing.Proof
	// mayUsePlaceholder says that the workload has no placeholder, but is allowed one.
	mayUsePlaceholder bool
	// stale is how long clients may use a pod's address after it has left, where that exceeds a proxy's grace.
	stale time.Duration
	group groupOrders
	// wayIn is the peer outside the cluster to which a member keeps a connection, as a tunnel does.
	wayIn netip.AddrPort

	// stoppingDependent depends on the workload, and is at zero but still has pods.
	stoppingDependent api.Ref
	// operatorJobs are the backups and the like for which an operator needs the pods.
	operatorJobs []workload.OperatorJob
	// cpu is what the metrics API has shown.
	cpu cpuHistory
	use podUse
	// limits are read only once the pods are to be shrunk. ownLimits is what they mean for this workload.
	limits    limits
	ownLimits shrink.Namespace
	// operatedHPA is that of the workload by which an operator runs the pods. It is read with the limits.
	operatedHPA *autoscalingv2.HorizontalPodAutoscaler
	refusal     refusal
	// missing names an object that a new pod would need, and that is gone. It is read only when a sleep is near.
	missing string
	// startWarning is the latest Warning about a pod that does not start. It is read only during a slow wake.
	startWarning string
	// replaceable has the pods that were created without a sidecar after a sleep. It is empty while the webhook is down, since a
	// new pod would lack one too. replaced has the pods that have been detached from the workload.
	replaceable, replaced []*corev1.Pod
}

// graceOf is the time that a step gives to the proxies whose progress Lull cannot observe, such as ingress controllers.
func (s *Snapshot) graceOf(step Step) time.Duration {
	if step == AwaitingWithdrawal {
		return max(s.Grace, s.stale)
	}
	return s.Grace
}

func (r *Reconciler) snapshot(ctx context.Context, m *workload.Managed, t *tracked, orders groupOrders) (s Snapshot, err error) {
	s = Snapshot{Paused: r.Paused, Grace: r.Grace, Nonce: nonce(), Samples: r.Hub.Samples(m.Metered()), Held: r.Hub.Held(m.Ref)}
	if s.Subject, err = r.View.Subject(ctx, m); err != nil {
		return s, err
	}
	// With no Service, no proxy has a change to follow, and a grace period would only delay the rest of its group.
	if len(s.Services) == 0 {
		s.Grace = 0
	}
	rules := blockers.Input{
		Subject: s.Subject, View: r.View, Ingresses: r.Ingresses, Policies: r.Policies, Activator: r.Activator,
		Paused: r.Paused, PlaceholdersAllowed: r.PlaceholdersAllowed, NeedsOrdinaryBackend: t.unit.Stall.NeedsOrdinaryBackend,
	}
	if err := rules.ChooseStandIn(ctx); err != nil {
		return s, err
	}
	s.mayUsePlaceholder = s.PlaceholderFor == "" && s.NoPlaceholder == ""
	if s.Metering, err = r.View.MeteringOf(ctx, s.Subject); err != nil {
		return s, err
	}
	s.stale = r.StandIns.Stale(s.Subject)
	if s.grouped() {
		s.group = orders
		if err := r.meterForGroup(ctx, &s); err != nil {
			return s, err
		}
	}
	r.learn(ctx, t, &s)
	s.wayIn = t.member.findWayIn(&s, time.Now(), func(addr netip.Addr) bool { return r.View.InCluster(ctx, addr) })
	t.scrapers = r.scrapers(ctx, t, s.Samples)
	s.Metering.Scrapers = t.scrapers
	rules.IgnoresTooMany = !r.ignored.Get(r.Election).claim(m.Ref, len(s.Metering.IgnoreFrom))
	if rules.IgnoresTooMany {
		s.Metering.IgnoreFrom = nil
	}
	rules.RefusedCaller = r.refusedCaller(ctx, t, &s)
	if s.Blocker, err = rules.First(ctx); err != nil {
		return s, err
	}
	if s.operatorJobs, err = r.View.OperatorJobs(ctx, m.Workload); err != nil {
		return s, err
	}
	s.stoppingDependent = r.stoppingDependent(ctx, s.Subject)
	s.cpu = r.readCPU(ctx, t, &s, time.Now())
	s.use = t.use
	if err := r.readLimits(ctx, t, &s, time.Now()); err != nil {
		return s, err
	}
	if err := errors.Join(r.readRestartFacts(ctx, t, &s, time.Now()), r.readReplacements(ctx, t, &s)); err != nil {
		return s, err
	}
	if t.unit.State() == v1alpha1.Asleep && !m.Suspended() || m.SwitchedOff() && m.Annotations[api.PreviousScale] != "" {
		if s.Writer, err = r.View.ReplicasWriter(ctx, m.Workload); err != nil {
			return s, err
		}
	}
	drowsy, isDrowsy := t.unit.Phase.(Drowsy)
	if isDrowsy || m.Asleep() || t.unit.Replacement.Pod != "" || len(s.replaced) > 0 {
		s.nodes = r.Beacon.Proof()
		followed, now := isDrowsy && !s.nodes.Covering(drowsy.StepSince).Pending(), time.Now()
		s.routes = r.StandIns.Progress(ctx, s.Subject, &t.standIns, routing.Checks{
			Reached:   followed && drowsy.AwaitsTrial(s.Grace, now),
			Accepting: isDrowsy && len(t.unit.Drained) > 0,
			PodsLeft:  followed && drowsy.AwaitsProof(s.graceOf(drowsy.Step), now),
		})
	}
	return s, nil
}

// scrapers are the monitoring servers among the workload's callers. Naming only those keeps the directive short, and
// shows a pod no address that has not called it.
func (r *Reconciler) scrapers(ctx context.Context, t *tracked, samples map[string]stats.Observed) []netip.Addr {
	const most = 16
	callers := slices.Clone(t.scrapers)
	if last := t.status.LastActivity; last != nil && last.Pod != "" { // This is the only caller that a new leader knows of.
		if addr, err := netip.ParseAddr(last.Peer); err == nil {
			callers = append(callers, addr)
		}
	}
	for _, sample := range samples {
		if sample.Peer != nil && !sample.Peer.Outbound {
			callers = append(callers, sample.Peer.Addr)
		}
	}
	slices.SortFunc(callers, netip.Addr.Compare)
	callers = slices.DeleteFunc(slices.Compact(callers), func(addr netip.Addr) bool {
		pod := r.View.PodByIP(ctx, addr)
		return pod == nil || !workload.IsScraper(pod)
	})
	if len(callers) == 0 {
		return nil
	}
	return callers[:min(len(callers), most)]
}

func (r *Reconciler) refusedCaller(ctx context.Context, t *tracked, s *Snapshot) netip.AddrPort {
	return t.refusals.findRefused(s.Samples, s.Metering.Interval/4, time.Now(), func(peer protocol.Peer) bool {
		return r.Policies.Refuses(ctx, peer.Addr, int32(peer.Port), netpol.TargetOf(s.Managed), s.WakePorts())
	})
}
