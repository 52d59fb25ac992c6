package sleep

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/netpol"
	"lull.dev/lull/controller/stats"
	"lull.dev/lull/internal/limits"
	"lull.dev/lull/internal/obstacle"
	"lull.dev/lull/internal/wire"
)

func (r *Reconciler) snapshot(ctx context.Context, m *cluster.Managed, t *tracked) (s Snapshot, err error) {
	memory := &t.memory
	s = Snapshot{Paused: r.Paused, Grace: r.Grace, Nonce: nonce(), Samples: r.Hub.Samples(m.Ref), Held: r.Hub.Held(m.Ref)}
	if s.Subject, err = r.View.Subject(ctx, m); err != nil {
		return s, err
	}
	if s.Metering, err = r.View.MeteringOf(ctx, s.Subject); err != nil {
		return s, err
	}
	t.scrapers = r.scrapers(ctx, t, s.Samples)
	s.Metering.Scrapers = t.scrapers
	if s.Obstacle, err = r.obstacle(ctx, s.Subject, s.Metering); err != nil {
		return s, err
	}
	if memory.State == v1alpha1.Asleep && m.Replicas > 0 {
		if s.Writer, err = r.View.ReplicasWriter(ctx, m.Workload); err != nil {
			return s, err
		}
	}
	if memory.Step != NotDrowsy {
		s.Routing = r.routing(ctx, s.Subject, memory)
	}
	return s, nil
}

// scrapers are the monitoring servers among the workload's callers. Naming only those keeps the directive short, and
// shows a pod no address that has not called it.
func (r *Reconciler) scrapers(ctx context.Context, t *tracked, samples map[string]stats.Observed) []netip.Addr {
	const most = 16
	callers := slices.Clone(t.scrapers)
	if last := t.status.LastActivity; last != nil && last.Pod != "" { // all that a new leader knows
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
		return pod == nil || !cluster.IsScraper(pod)
	})
	if len(callers) == 0 {
		return nil
	}
	return callers[:min(len(callers), most)]
}

// obstacle adds to Obstacle what other objects in the cluster have to say.
func (r *Reconciler) obstacle(ctx context.Context, s *cluster.Subject, metering wire.Metering) (Verdict, error) {
	found := Obstacle(s)
	if found.LeftAlone() || found.Reason == api.ReasonInvalidSetting {
		return found, nil
	}
	if _, problem, err := r.View.Dependencies(ctx, s.Managed); err != nil || problem != "" {
		return verdict(api.ReasonInvalidSetting, "Staying awake until this is corrected: %sdepends-on: %.800s", api.Prefix, problem), err
	}
	if len(metering.IgnoreFrom) > limits.IgnoredAddresses {
		return verdict(api.ReasonInvalidSetting, "Staying awake until this is corrected: %signore-from: it stands for more than %d addresses; use CIDRs, or fewer namespaces",
			api.Prefix, limits.IgnoredAddresses), nil
	}
	if found.Found() {
		return found, nil
	}
	if called, err := obstacle.FromAPIServer(ctx, r.View, s); err != nil || called.Found() {
		return Verdict(called), err
	}
	for _, service := range s.WakeServices() {
		if missing := r.Publisher.MissingFamily(service); missing != "" {
			return Verdict{api.ReasonUnsupported, missing}, nil
		}
	}
	if err := r.Publisher.RoomFor(s.WakeServices()); err != nil {
		return verdict(api.ReasonOverLimit, "Nothing could wake it: %s.", err), nil
	}
	if why, err := r.Policies.TenantObstacle(ctx, netpol.TargetOf(s.Managed), s.WakePorts()); err != nil || why != "" {
		return Verdict{api.ReasonNetworkPolicy, why}, err
	}
	return Verdict{}, nil
}

func (r *Reconciler) routing(ctx context.Context, s *cluster.Subject, memory *Memory) (routing Routing) {
	services := s.WakeServices()
	for _, service := range services {
		routing.LoadBalanced = routing.LoadBalanced || service.Annotations[api.NEG] != ""
		routing.Publishing = cmp.Or(routing.Publishing, r.Publisher.AwaitPublished(ctx, service, s.Ref))
		routing.Withdrawing = cmp.Or(routing.Withdrawing, r.Publisher.AwaitWithdrawn(ctx, service, s.Pods))
	}
	if routing.Publishing != "" || routing.Withdrawing != "" || !memory.NeedsConfirming(r.Grace, time.Now()) {
		routing.Confirming = "proxies to stop routing to the pods"
		return routing
	}
	for _, service := range services {
		if routing.Confirming = r.Publisher.AwaitRouted(ctx, service); routing.Confirming != "" {
			break
		}
	}
	return routing
}
