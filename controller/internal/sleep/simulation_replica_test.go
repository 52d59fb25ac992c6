package sleep

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/activator"
	"lull.dev/lull/controller/internal/autoscale"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/controller/internal/wake"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/netpol"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/proxy"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/clustertest"
)

// controllerPod outlives its processes, and so does its porter. world.mu covers it.
type controllerPod struct {
	*corev1.Pod
	node int
	// process is nil until restartAt.
	process   *replica
	restartAt time.Time
	// labels are those of the open ports, and backlog is what waits on them for a process.
	labels  map[uint16][]byte
	backlog map[uint16][]*request
}

// replica is one process of the controller: the real reconciler, stats hub, stand-ins, beacon, waker and activator, with their
// watches and queues. It also stands for the sockets that those would open.
type replica struct {
	*history
	pod       *controllerPod
	ctx       context.Context
	kill      context.CancelFunc
	manager   *clustertest.Manager
	election  runtime.Election
	activator *activator.Activator
	// catchUpAt is when the cache next takes in each type.
	catchUpAt map[reflect.Type]time.Time

	// world.mu covers the rest.
	ports    map[uint16]func(proxy.Conn)
	informed <-chan struct{}
}

// unreported keeps held connections from the leader, so that the fence alone must do.
type unreported struct{ *activator.Backing }

func (unreported) Held(api.Ref, int) {}

func (h *history) start(pod *controllerPod) {
	r := &replica{history: h, pod: pod, catchUpAt: map[reflect.Type]time.Time{}, ports: map[uint16]func(proxy.Conn){}}
	r.ctx, r.kill = context.WithCancel(h.ctx)
	r.manager = &clustertest.Manager{Cache: clustertest.NewCache(h.api)}
	kube := &clustertest.Client{API: h.api, Travel: r.travel, Wrote: r.wrote}
	view := &workload.View{
		Cache: r.manager.Cache, Live: kube, Writer: kube, Clients: clustertest.Clients(h.t, "api.invalid", kube), Namespace: lullNamespace,
		Kinds: h.kinds,
	}
	hub, events := r.newHub(view), &record.FakeRecorder{}
	policies := netpol.NewChecker(view.Cache, view.PodByIP, view.Namespace, [2]int32{20000, 20009})
	waker := &wake.Waker{View: view, Events: events}
	publisher := &routing.Publisher{
		View: view, Client: kube, Election: &r.election, Ports: routing.PortRange{First: 20000, Last: 20009}, Network: r, Log: logr.Discard(),
		NEGs:           func(*corev1.Service) routing.Balancing { return routing.NotBalanced },
		IdledElsewhere: func(*corev1.Service) bool { return false },
	}
	placeholders := &routing.Placeholders{View: view, Client: kube, Chart: routing.PlaceholderTemplate{Image: "lull"}, Log: logr.Discard()}
	backing := &activator.Backing{View: view, Hub: hub, Waker: waker, Policies: policies, Events: events}
	r.activator = activator.New(r.ctx, unreported{backing}, 100, zap.NewNop())
	r.activator.Ports = r
	if h.proves {
		publisher.Arrives = r.Arrives
	}
	beacon := routing.NewBeacon(routing.BeaconOptions{
		View: view, Client: kube, Self: pod.id(), Off: !h.proves, Dial: r.dialBeacon, Log: logr.Discard(),
	})
	reconciler := &Reconciler{
		View: view, Client: resizer{kube}, Election: &r.election, Hub: hub, Beacon: beacon, Waker: waker, Policies: policies, Events: events,
		Paused: h.paused, Usage: h.metricsAPI(),
		StandIns: routing.NewStandIns(publisher, placeholders), Activator: publisher, PlaceholdersAllowed: h.scenario.placeholder, Grace: h.grace, Log: h.log,
		Autoscaler: autoscale.New(autoscale.Options{View: view, Stats: hub, Log: zap.NewNop()}),
	}
	var err error
	if reconciler.Ingresses, _, err = blockers.WatchIngresses(r.ctx, r.manager.Cache, lullNamespace, reconciler.RecheckIn); err != nil {
		h.t.Fatal(err)
	}
	listener := h.network.Listen(netip.AddrPortFrom(pod.id().Addr, controllerService.Port()))
	if err := errors.Join(
		workload.Index(r.ctx, r.manager.Cache), workload.IndexAPICallers(r.ctx, r.manager.Cache),
		r.manager.Add(manager.RunnableFunc(beacon.Run)), r.manager.Add(r.election.While(beacon.Lead)),
		// The hub's own runnable would open a real port, so it goes to a manager that never runs.
		hub.SetupWithManager(&clustertest.Manager{Cache: r.manager.Cache}),
		r.manager.Add(manager.RunnableFunc(func(ctx context.Context) error { return hub.Serve(ctx, listener) })),
		backing.ServePlaceholders(r.ctx, r.manager.Cache, kube, 0),
		publisher.SetupWithManager(r.ctx, r.manager), r.activator.Follow(r.ctx, r.manager), reconciler.SetupWithManager(r.ctx, r.manager),
	); err != nil {
		h.t.Fatal(err)
	}
	r.catchUp()
	r.manager.Run(r.ctx, func(err error) { h.t.Error(err) })
	h.with(func() {
		if pod.process = r; h.leader != nil {
			r.election.Follow(h.leader.pod.id().String())
		}
	})
}

func (p *controllerPod) id() protocol.PodID {
	return protocol.PodID{Pod: p.Name, Addr: workload.Addrs(p.Pod)[0]}
}

// newHub gives the hub an API server that answers at once. The hub holds a mutex over some calls, and synctest's clock stands still
// while a goroutine waits for one.
func (r *replica) newHub(view *workload.View) *stats.Hub {
	kube, roots := &clustertest.Client{API: r.api, Travel: r.reachAPI}, x509.NewCertPool()
	roots.AddCert(r.certificate.Leaf)
	return stats.New(stats.Options{
		Client: clustertest.Cached{Client: kube, Cache: r.manager.Cache}, Live: kube, Directory: view, Election: &r.election,
		Namespace: lullNamespace, Self: r.pod.id(), Dial: r.dialer(r.pod.id().Addr), Log: zap.NewNop(),
		Certificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &r.certificate, nil },
		Roots:       func() *x509.CertPool { return roots },
	})
}

// wrote judges a write, and crashes the process if the history asks for that after this one.
func (r *replica) wrote(before, after client.Object) {
	r.with(func() {
		r.judge(before, after)
		if r.writes++; r.writes == r.crashAfter && r.pod.process == r {
			r.crash(r.pod)
		}
	})
}

func (r *replica) catchUp() {
	now := time.Now()
	r.manager.Cache.CatchUp(func(kind reflect.Type) bool {
		if now.Before(r.catchUpAt[kind]) {
			return false
		}
		lag := r.cacheLag
		if kind == reflect.TypeFor[*discoveryv1.EndpointSlice]() {
			lag = r.sliceLag
		}
		r.catchUpAt[kind] = now.Add(r.upTo(lag))
		return true
	})
}

// travel is the way to the API server, or back.
func (r *replica) travel() error {
	time.Sleep(r.upTo(tick))
	return r.reachAPI()
}

func (r *replica) reachAPI() (err error) {
	r.with(func() {
		if err = r.ctx.Err(); err == nil && time.Now().Before(r.outageTill) {
			err = errors.New("the API server is away")
		}
	})
	return err
}

// The publisher's network.

func (r *replica) Closed() <-chan struct{} { return nil }

func (r *replica) Answers(_ context.Context, pod *corev1.Pod) (alive, ready bool) {
	r.with(func() {
		process := r.controllerAt(workload.Addrs(pod)[0]).process
		alive, ready = process != nil, process != nil && process.manager.Ready()
	})
	return alive, ready
}

func (r *replica) Serves(_ context.Context, pod *corev1.Pod, service types.NamespacedName) bool {
	var process *replica
	r.with(func() { process = r.controllerAt(workload.Addrs(pod)[0]).process })
	return process == nil || process.activator.Serves(service)
}

func entranceAt(address string) (e entrance, found bool) {
	i := slices.IndexFunc(entrances, func(e entrance) bool { return fmt.Sprint(e.clusterIP, ":", e.number) == address })
	return entrances[max(i, 0)], i >= 0
}

// ProbePort is at a Service or at an activator.
func (r *replica) ProbePort(_ context.Context, address netip.AddrPort) proxy.ProbeResult {
	open := false
	r.with(func() {
		if e, isService := entranceAt(address.String()); isService {
			_, open = r.route(r.pod.node, e)
		} else {
			open = r.controllerAt(address.Addr()).labels[address.Port()] != nil
		}
	})
	if open {
		return proxy.PortOpen
	}
	return proxy.PortRefused
}

func (r *replica) ProbePortsFrom(_ context.Context, pod *corev1.Pod, addresses []netip.AddrPort) []proxy.ProbeResult {
	answer := proxy.PortOpen
	r.with(func() {
		if pod.Name == r.isolated {
			answer = proxy.PortSilent
		}
	})
	return slices.Repeat([]proxy.ProbeResult{answer}, len(addresses))
}

func (r *replica) ReachesActivator(_ context.Context, address string) (reaches bool) {
	e, _ := entranceAt(address)
	r.with(func() {
		backend, found := r.route(r.pod.node, e)
		reaches = found && !workloadPods.Contains(backend.AddrPort.Addr()) && r.controllerAt(backend.AddrPort.Addr()).process != nil
	})
	return reaches
}

// dialBeacon is answered at a pod whose process runs, and at a node whose proxy leads to one.
func (r *replica) dialBeacon(_ context.Context, address netip.AddrPort) (port int32, answered bool) {
	r.with(func() {
		if ip := address.Addr().As4(); ip[1] == 240 {
			backend, _ := r.route(int(ip[3]), theBeacon)
			address = backend.AddrPort
		}
		answered = address.IsValid() && r.controllerAt(address.Addr()).process != nil
	})
	return int32(address.Port()), answered
}

// The activator's ports.

func (r *replica) Inherit(informed <-chan struct{}, adopt func(uint16, []byte) func(proxy.Conn)) {
	var labels map[uint16][]byte
	r.with(func() { labels, r.informed = maps.Clone(r.pod.labels), informed })
	for port, label := range labels {
		_ = r.Open(port, label, adopt(port, label)) // never fails
	}
}

func (r *replica) Open(port uint16, label []byte, serve func(proxy.Conn)) error {
	r.with(func() { r.pod.labels[port], r.ports[port] = label, serve })
	return nil
}

func (r *replica) Close(port uint16) {
	r.with(func() {
		delete(r.pod.labels, port)
		delete(r.ports, port)
	})
}

func (r *replica) Arrives(_ context.Context, port uint16, address netip.AddrPort, probes int) (arrives bool) {
	e, _ := entranceAt(address.String())
	r.with(func() {
		for i := 0; i < probes && !arrives; i++ {
			backend, _ := r.route(r.pod.node, e)
			arrives = backend.AddrPort == netip.AddrPortFrom(workload.Addrs(r.pod.Pod)[0], port)
		}
	})
	return arrives
}

// accept needs world.mu.
func (r *replica) accept() {
	select {
	case <-r.informed:
	default:
		return
	}
	for port, waiting := range r.pod.backlog {
		for _, c := range waiting {
			c.holder = r
			go r.ports[port](c)
		}
	}
	clear(r.pod.backlog)
}

// request is a client's connection to a stand-in.
type request struct {
	*history
	entrance entrance
	from     netip.Addr
	// holder is nil while it is in the backlog, or at a placeholder.
	holder    *replica
	staysOpen time.Duration
}

func (c *request) Source() netip.Addr        { return c.from }
func (c *request) Head() (*proxy.Head, bool) { return nil, true }
func (c *request) Presence() proxy.Presence  { return proxy.Present }
func (c *request) Answer([]byte)             { c.Reset() }
func (c *request) Close()                    { c.Reset() }
func (c *request) Reset()                    { c.with(func() { c.failf("the activator turned a request away") }) }
func (c *request) Run()                      { time.Sleep(c.staysOpen) }
func (c *request) Greeting(time.Duration) proxy.Greeting {
	return proxy.Greeting{FirstByte: time.Now()}
}

func (c *request) Join(ctx context.Context, backend netip.AddrPort, _ bool, _ func() bool) (proxy.Pipe, error) {
	joined := false
	if c.with(func() { joined = ctx.Err() == nil && c.deliver(backend) }); !joined {
		return nil, errors.New("connection refused")
	}
	return c, nil
}

// deliver reports whether a pod is there to take the request. It needs world.mu.
func (c *request) deliver(backend netip.AddrPort) bool {
	if !c.serve(c.entrance, backend) {
		return false
	}
	c.served++
	c.waiting = slices.DeleteFunc(c.waiting, func(other *request) bool { return other == c })
	return true
}
