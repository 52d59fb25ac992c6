package routing

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/proxy"
	"lull.dev/lull/internal/workload"
)

// HealthPort serves the controller's /healthz and /readyz.
const HealthPort = 8081

const (
	replicaCheckPeriod = 500 * time.Millisecond
	// replicaTimeout is how long a slow replica gets to answer. A refused connection counts at once.
	replicaTimeout = 3 * time.Second
)

// watchReplicas maintains the list of replicas. Each replica probes the others itself, because the API server learns of a dead
// process seconds late, and of a dead node nearly a minute late.
func (p *Publisher) watchReplicas(ctx context.Context) error {
	for ticks := time.Tick(replicaCheckPeriod); ; {
		old := p.replicas.Load()
		found := p.liveReplicas(ctx, old)
		anyReady := slices.ContainsFunc(found, func(r replica) bool { return r.ready })
		if ctx.Err() == nil && anyReady && (old == nil || !slices.EqualFunc(*old, found, sameReplica)) {
			p.replicas.Store(&found)
			for _, key := range p.publishedServices(ctx) {
				p.Enqueue(key)
			}
			if old != nil {
				p.dropLostLeader(ctx, *old, found)
			}
		}
		select {
		case <-ticks:
		case <-p.Network.Closed():
			// The peer's listener may close a moment after its connections. The pause also paces a peer that closes at once.
			time.Sleep(10 * time.Millisecond)
		case <-ctx.Done():
			return nil
		}
	}
}

// dropLostLeader takes a leader that has stopped answering out of the slices. Its Lease lasts for seconds more,
// in which the connections routed to it would be refused. A write that fails is left to the next leader, and a
// leader that is alive after all puts itself back.
func (p *Publisher) dropLostLeader(ctx context.Context, before, now []replica) {
	remaining := p.Election.Leadership()
	leader, err := protocol.ParsePodID(remaining.Holder)
	isLeader := func(r replica) bool { return r.pod.Name == leader.Pod }
	if err != nil || remaining.Leading() || !slices.ContainsFunc(before, isLeader) || slices.ContainsFunc(now, isLeader) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, replicaTimeout)
	defer cancel()
	var writes errgroup.Group
	writes.SetLimit(workers)
	for _, cached := range ownSlices(ctx, p.View.Cache) {
		slice := cached.DeepCopy()
		slice.Endpoints = slices.DeleteFunc(slice.Endpoints, isReplica(leader.Pod))
		if left := len(slice.Endpoints); left > 0 && left < len(cached.Endpoints) {
			writes.Go(func() error { return p.Client.Update(ctx, slice) })
		}
	}
	_ = writes.Wait()
}

func sameReplica(a, b replica) bool {
	return a.pod.UID == b.pod.UID && a.zone == b.zone && a.ready == b.ready && slices.Equal(a.pod.Status.PodIPs, b.pod.Status.PodIPs)
}

// liveReplicas returns the replicas that answer, stopping ones included. A stopping replica that has fallen silent is not
// probed again, since its node may be gone.
func (p *Publisher) liveReplicas(ctx context.Context, before *[]replica) (live []replica) {
	pods, _ := p.View.Controllers(ctx) // with none found, the caller keeps its last list
	for _, pod := range pods {
		wasAlive := before == nil || slices.ContainsFunc(*before, func(r replica) bool { return r.pod.UID == pod.UID })
		if len(pod.Status.PodIPs) == 0 || !workload.Ready(pod) && !wasAlive {
			continue
		}
		alive, ready := p.Network.Answers(ctx, pod)
		if !alive {
			continue
		}
		var node corev1.Node
		_ = p.View.Cache.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node, client.UnsafeDisableDeepCopy) // the zone is optional
		live = append(live, replica{pod: pod, zone: node.Labels[corev1.LabelTopologyZone], ready: ready && workload.Ready(pod)})
	}
	return live
}

// ListsReplica reports whether any of the activator's slices sends new connections to the replica of that name.
func ListsReplica(ctx context.Context, cache client.Reader, replica string) bool {
	return slices.ContainsFunc(ownSlices(ctx, cache), func(slice discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return isReplica(replica)(e) && isReady(e) })
	})
}

func isReplica(name string) func(discoveryv1.Endpoint) bool {
	return func(e discoveryv1.Endpoint) bool { return e.TargetRef != nil && e.TargetRef.Name == name }
}

func ownSlices(ctx context.Context, cache client.Reader) []discoveryv1.EndpointSlice {
	var list discoveryv1.EndpointSliceList
	// A synced cache does not fail.
	_ = cache.List(ctx, &list, client.MatchingLabels{discoveryv1.LabelManagedBy: api.ManagedByActivator}, client.UnsafeDisableDeepCopy)
	return list.Items
}

// publishedServices names the Services that have an activator's slice.
func (p *Publisher) publishedServices(ctx context.Context) (services []types.NamespacedName) {
	for _, slice := range ownSlices(ctx, p.View.Cache) {
		services = append(services, ServiceOf(&slice))
	}
	return services
}

// listReplicas fills in the endpoints of want, and reports whether every ready replica is among them. A replica learns its ports
// from the slice at the same moment as the proxies do, so it is listed only once it listens. A stopping replica stays ready
// until another has taken its place, and then stays listed, as terminating, while it has connections.
func (p *Publisher) listReplicas(ctx context.Context, replicas []replica, have, want *discoveryv1.EndpointSlice) (complete bool) {
	complete = true
	var others []replica
	for _, r := range replicas {
		addr, has := addressOf(r.pod, corev1.IPFamily(want.AddressType))
		endpoint, listed := r.in(have)
		wanted := has && r.ready
		if wanted && (listed && isReady(endpoint) || p.listens(ctx, addr, want.Ports)) {
			want.Endpoints = append(want.Endpoints, r.endpoint(addr))
			continue
		}
		complete, others = complete && !wanted, append(others, r)
	}
	replaced := len(want.Endpoints) > 0
	for _, r := range others {
		switch endpoint, listed := r.in(have); {
		case listed && isReady(endpoint) && !replaced:
			want.Endpoints = append(want.Endpoints, endpoint)
		case listed && p.Network.Serves(ctx, r.pod, ServiceOf(want)):
			want.Endpoints = append(want.Endpoints, terminating(endpoint))
		}
	}
	return complete
}

// listens reports whether a replica has opened the ports.
func (p *Publisher) listens(ctx context.Context, addr netip.Addr, ports []discoveryv1.EndpointPort) bool {
	return !slices.ContainsFunc(ports, func(port discoveryv1.EndpointPort) bool {
		return p.Network.ProbePort(ctx, netip.AddrPortFrom(addr, uint16(*port.Port))) != proxy.PortOpen
	})
}

// MissingFamily says why the activator cannot have an address of each of the Service's families, or nothing.
func (p *Publisher) MissingFamily(service *corev1.Service) string {
	replicas := p.replicas.Load()
	for _, family := range families(service) {
		if replicas != nil && !slices.ContainsFunc(*replicas, func(r replica) bool { _, has := addressOf(r.pod, family); return has }) {
			return fmt.Sprintf("Service %s cannot wake it: it has an %s address, and the controller's pods have none.",
				service.Name, family)
		}
	}
	return ""
}
