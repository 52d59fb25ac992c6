package endpoints

import (
	"cmp"
	"context"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/controller/backends"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/internal/route"
	"lull.dev/lull/internal/knock"
	"lull.dev/lull/internal/serviceport"
)

// A sleep tries the network before it relies on it, with knocks that no pod notices.

const (
	// canary is the chart's Service whose pods have two port numbers, as a sleeper's has with the activator in it.
	canary = "lull-canary"
	// canaryKnocks miss a network that refuses every other client once in a million times.
	canaryKnocks = 20
	canaryHolds  = time.Minute
	// missOdds is the chance that no knock is sent to this replica, on a network that works.
	missOdds = 1e-6
	// refusals in a row are the network's, and not one backend's. A kernel sends only six ICMP errors at once.
	refusals = 5
	// refusalTime is ample for those, which come at once.
	refusalTime = 200 * time.Millisecond
)

// Way is a Service port that leads to a pod which is about to be drained.
type Way struct {
	port         ServicePort
	address, pod netip.AddrPort
	sticky       bool
}

// Ways finds one of the workload's ready pods behind each port that would wake it. It believes a slice only about a pod's own address.
func (p *Publisher) Ways(ctx context.Context, s *cluster.Subject) (ways []Way) {
	for _, service := range s.WakeServices() {
		key := client.ObjectKeyFromObject(service)
		all, _ := p.View.Slices(ctx, key) // with an error there is nothing to try
		for _, port := range serviceport.TCP(service) {
			address, ready := clusterAddress(service, port), readyBackends(all, port.Name)
			i := slices.IndexFunc(ready, func(b backends.Backend) bool {
				return b.AddrPort.Addr().Is4() == address.Addr().Is4() && slices.Contains(cluster.Addrs(s.Pods...), b.AddrPort.Addr())
			})
			if i >= 0 && address.IsValid() && !s.IgnoresPort(port) {
				ways = append(ways, Way{ServicePort{key, port.Name}, address, ready[i].AddrPort, service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP})
			}
		}
	}
	return ways
}

// Remaining drops the ways whose Service or port has gone since.
func Remaining(ways []Way, services []*corev1.Service) []Way {
	return slices.DeleteFunc(ways, func(way Way) bool {
		return !slices.ContainsFunc(services, func(service *corev1.Service) bool {
			return slices.ContainsFunc(serviceport.TCP(service), func(port corev1.ServicePort) bool {
				return port.Name == way.port.Name && clusterAddress(service, port) == way.address
			})
		})
	})
}

func clusterAddress(service *corev1.Service, port corev1.ServicePort) netip.AddrPort {
	addr, _ := netip.ParseAddr(service.Spec.ClusterIP) // the result is then not valid
	return netip.AddrPortFrom(addr, uint16(port.Port))
}

// TryPods says why clients would come to harm if the activator were published, and otherwise gives the ways that have a server. A port
// that refuses may only be unused, so long as another does not.
func (p *Publisher) TryPods(ctx context.Context, ways []Way) (served []Way, failed route.Wait) {
	if p.canary.refuses(ctx, p) {
		return nil, route.Wait{Goal: route.SecondPort, Service: canary}
	}
	replicas := p.replicas.Load()
	if len(ways) == 0 || replicas == nil {
		return ways, route.Wait{}
	}
	var pods []netip.AddrPort
	for _, way := range ways {
		pods = append(pods, way.pod)
	}
	served = slices.Clone(ways)
	for _, r := range *replicas {
		answers := p.prober().KnockFrom(ctx, r.pod, pods) // one that does not say is on its way out of the slices
		for i, answer := range answers {
			if answer == knock.Silence || !slices.Contains(answers, knock.Open) {
				return nil, route.For("each of the controller's pods to reach its pod at " + pods[i].String() +
					". See that the app listens there, and that no policy of the network's own kinds is in the way")
			}
			if answer == knock.Refused {
				served = slices.DeleteFunc(served, func(way Way) bool { return way.pod == pods[i] })
			}
		}
	}
	return served, route.Wait{}
}

// TryServices waits for each way to lead to this replica's activator, while the pods are still in it. Under session affinity all
// knocks would go where the first did.
func (p *Publisher) TryServices(ctx context.Context, ways []Way) route.Wait {
	ctx, cancel := context.WithTimeout(ctx, 2*knock.Timeout)
	defer cancel()
	for _, way := range ways {
		if p.Arrives == nil || way.sticky {
			continue
		}
		all, _ := p.View.Slices(ctx, way.port.Service) // with an error the activator is not found
		listed := slices.DeleteFunc(backends.Of(all, way.port.Name), func(b backends.Backend) bool { return !b.Ready })
		i := slices.IndexFunc(listed, func(b backends.Backend) bool { return b.Origin == backends.Activator && !b.Placeholder })
		knocks := 1 + int(math.Log(1/missOdds)*float64(len(listed)))
		if i < 0 || !p.Arrives(ctx, listed[i].AddrPort.Port(), way.address, knocks) {
			return route.Wait{Goal: route.ActivatorIn, Reader: route.Proxy, Service: way.port.Service.Name, Detail: way.address.String()}
		}
	}
	return route.Wait{}
}

// Refusal finds a way on which clients are being refused.
func (p *Publisher) Refusal(ctx context.Context, ways []Way) route.Wait {
	ctx, cancel := context.WithTimeout(ctx, refusalTime)
	defer cancel()
	for _, way := range ways {
		refused := 0
		for refused < refusals && p.prober().Knock(ctx, way.address) == knock.Refused {
			refused++
		}
		if refused == refusals {
			return route.Wait{Goal: route.Accepting, Reader: route.Proxy, Service: way.port.Service.Name, Detail: way.address.String()}
		}
	}
	return route.Wait{}
}

// canaryVerdict is whether the network gives one slice's port number to all of a Service's backends. On such a network publishing the
// activator would be harm enough, so Lull finds out on a Service of its own.
type canaryVerdict struct {
	mu      sync.Mutex
	reached time.Time
	refused bool
}

func (c *canaryVerdict) refuses(ctx context.Context, p *Publisher) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.reached) >= canaryHolds {
		c.refused, c.reached = p.canaryRefuses(ctx), time.Now()
	}
	return c.refused
}

// canaryRefuses reports whether the Service refuses though each of its pods accepts.
func (p *Publisher) canaryRefuses(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, knock.Timeout)
	defer cancel()
	key := types.NamespacedName{Namespace: p.View.Namespace, Name: canary}
	service, serviceErr := p.View.Service(ctx, key)
	all, slicesErr := p.View.Slices(ctx, key)
	if cmp.Or(serviceErr, slicesErr) != nil {
		return false
	}
	port, refused := service.Spec.Ports[0], false
	for i := 0; i < canaryKnocks && !refused; i++ {
		refused = p.prober().Knock(ctx, clusterAddress(service, port)) == knock.Refused
	}
	// A pod that is stopping may still be in a proxy that lags.
	return refused && !slices.ContainsFunc(backends.Of(all, port.Name), func(b backends.Backend) bool {
		return !b.Ready || p.prober().Knock(ctx, b.AddrPort) != knock.Open
	})
}
