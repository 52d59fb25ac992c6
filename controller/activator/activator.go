// Package activator holds the connections of sleeping workloads, wakes those, and splices each connection to
// a pod. It runs in every replica. Each Service port has a port of its own here, so any TCP protocol works.
package activator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/endpoints"
	"lull.dev/lull/controller/internal/network"
	"lull.dev/lull/controller/wake"
	"lull.dev/lull/internal/healthcheck"
)

// Target is what one of the activator's ports stands for.
type Target struct {
	endpoints.ServicePort
	// Workloads are all woken by a connection.
	Workloads []api.Ref
}

// Rules say how to treat one client of a Target.
type Rules struct {
	// Denied says that a NetworkPolicy would have stopped the client.
	Denied bool
	// Ignored says that its source or port does not count, and so wakes nothing.
	Ignored bool
	// Drowsy says that the workloads are falling asleep. A pod cannot tell that a forwarded client is an
	// ignored one, so forwarding it would call the sleep off.
	Drowsy bool
	// Stopped says that all the workloads are, so nothing will come to wait for.
	Stopped bool
	// ScrapePort says that the port is named for metrics.
	ScrapePort   bool
	HealthChecks healthcheck.Rules
	WakeTimeout  time.Duration
	WaitingPage  bool
}

// Offer is where a Target's connections can go now.
type Offer struct {
	Backends []netip.AddrPort
	// Asleep says that one of the workloads is at zero.
	Asleep bool
	// Awaited are the addresses of the pods that the connections wait for. Holding a connection from one of those
	// could keep it from ever becoming ready.
	Awaited []netip.Addr
	// Expected is the number of pods that the autoscaler has asked for, and PerPod the load that each
	// should take. Both are zero without autoscaling.
	Expected, PerPod int
}

// Cluster is the activator's view of everything else.
type Cluster interface {
	// Rules may wait briefly for a source that is not known yet.
	Rules(ctx context.Context, target Target, source netip.Addr) Rules
	Offer(ctx context.Context, target Target) Offer
	// Wake returns the time before which a connection must have arrived to be safe from a scale-down.
	Wake(ctx context.Context, target Target, cause wake.Cause) (covered time.Time, err error)
	// Failure names the kind of trouble that keeps the pods from starting, in words fit for any client.
	Failure(ctx context.Context, target Target) string
	// Held reports how many connections this replica holds for a workload. It must not block.
	Held(ref api.Ref, count int)
	// Refused reports that connections were turned away for lack of room.
	Refused(ctx context.Context, target Target)
}

// Activator is the set of listeners and the connections that they have accepted.
type Activator struct {
	// Ports are the kernel's, unless they are replaced before the first is opened.
	Ports network.Ports

	ctx     context.Context
	cluster Cluster
	log     *zap.Logger

	// greeting counts the connections that are not yet held or answered.
	greeting    atomic.Int32
	lastArrival atomic.Int64
	closing     atomic.Bool

	// following is held from reading slices until their ports are open. A slice that goes meanwhile is then withdrawn
	// afterwards, and not opened again for good.
	following sync.Mutex

	// mu covers all below, and the fields of each gate that say so. It is never held across a system call
	// on a connection.
	mu    sync.Mutex
	gates map[uint16]*gate
	room  room
	// pipes counts each Service's connections that are joined to a pod.
	pipes map[types.NamespacedName]int
}

// New returns an Activator with no ports, which holds up to maxHeld connections. It stops when ctx ends.
func New(ctx context.Context, cluster Cluster, maxHeld int, log *zap.Logger) *Activator {
	return &Activator{
		Ports: newPorts(ctx, log), ctx: ctx, cluster: cluster, log: log,
		gates: map[uint16]*gate{}, pipes: map[types.NamespacedName]int{}, room: newRoom(maxHeld, cluster.Held),
	}
}

// Publish opens a port for a target, or brings an open one up to date.
func (a *Activator) Publish(port uint16, target Target) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	g := a.gates[port]
	if g != nil && g.target().ServicePort != target.ServicePort {
		if g.withdrawn.Load() == 0 {
			return fmt.Errorf("port %d is asked for by Service %s, but stands for Service %s", port, target.Service, g.target().Service)
		}
		a.close(port) // what it still holds goes to the old Service
		g = nil
	}
	if g == nil {
		g = newGate(a, target)
	}
	label, _ := json.Marshal(target) // plain data cannot fail
	if err := a.Ports.Open(port, label, g.greet); err != nil {
		return fmt.Errorf("listen for Service %s: %w", target.Service, err)
	}
	a.gates[port] = g
	g.current.Store(&target)
	g.withdrawn.Store(0)
	return nil
}

// adopt takes over a port of the process that ran in this pod before. Its label has the Target, whose slice may have gone
// meanwhile, so it counts as withdrawn until one publishes it.
func (a *Activator) adopt(port uint16, label []byte) (serve func(network.Conn)) {
	var target Target
	if err := json.Unmarshal(label, &target); err != nil {
		a.log.Warn("cannot tell what an inherited port is for", zap.Uint16("port", port), zap.Error(err))
		return nil
	}
	g := newGate(a, target)
	g.withdrawn.Store(time.Now().UnixNano())
	a.mu.Lock()
	defer a.mu.Unlock()
	a.gates[port] = g
	return g.greet
}

// close closes a port for good. The caller holds mu.
func (a *Activator) close(port uint16) {
	a.Ports.Close(port)
	delete(a.gates, port)
}

// Withdraw notes that a port has left its slice. It keeps working for endpoints.Linger.
func (a *Activator) Withdraw(port uint16, from endpoints.ServicePort) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if g := a.gates[port]; g != nil && g.target().ServicePort == from {
		g.withdrawn.CompareAndSwap(0, time.Now().UnixNano())
	}
}

// closeLingering closes the ports that were withdrawn long ago.
func (a *Activator) closeLingering(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for port, g := range a.gates {
		if at := g.withdrawn.Load(); at != 0 && now.Sub(time.Unix(0, at)) > endpoints.Linger {
			a.close(port)
		}
	}
}

// Kick makes the gates of a namespace that hold connections look for backends now.
func (a *Activator) Kick(namespace string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for g := range a.room.holding {
		if g.target().Service.Namespace == namespace {
			g.kick()
		}
	}
}

// Serves reports whether a connection of the Service is held here, or joined to a pod.
func (a *Activator) Serves(service types.NamespacedName) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for g := range a.room.holding {
		if g.target().Service == service {
			return true
		}
	}
	return a.pipes[service] > 0
}

// Retire makes the replica unready, and asks keep-alive clients to leave it. It goes on serving.
func (a *Activator) Retire() { a.closing.Store(true) }

// Drain retires the replica, and waits until it can stop without costing a client anything: proxies have had the grace to
// stop routing to it, nothing has arrived for a while, and every connection has ended.
func (a *Activator) Drain(ctx context.Context, grace time.Duration) error {
	const quiet = 5 * time.Second
	a.Retire()
	began := time.Now()
	for ticks := time.Tick(250 * time.Millisecond); ; {
		a.mu.Lock()
		busy := len(a.room.holding) > 0 || a.greeting.Load() > 0 || len(a.pipes) > 0
		published := false
		for _, g := range a.gates {
			published = published || g.withdrawn.Load() == 0
		}
		a.mu.Unlock()
		busy = busy || published && time.Since(began) < grace || time.Since(time.Unix(0, a.lastArrival.Load())) < quiet
		if !busy {
			return nil
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return errors.New("stopped with connections still open")
		}
	}
}
