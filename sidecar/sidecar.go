// Package sidecar is the process in each managed pod. It joins the meters, the pod's readiness and the
// early release into the samples that package link sends. No error ends it: a dead sidecar would make its
// pod unready.
package sidecar

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/protocol/link"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/sidecar/internal/httpmeter"
	"lull.dev/lull/sidecar/internal/meter"
	"lull.dev/lull/sidecar/internal/outbound"
	"lull.dev/lull/sidecar/internal/sockdiag"
	"lull.dev/lull/sidecar/internal/volumes"
)

const (
	// drainPoll is how often a draining pod looks for the activity that would undo its sleep.
	drainPoll = 100 * time.Millisecond
	// lookEvery, less jitter, is the time between scans that no sample asks for. They empty the ready port's queue long
	// before a probe a second fills it, and do not fall in step with the kubelet's probes, as samples can.
	lookEvery = 20 * time.Second
	// lingerLimit bounds how long the sidecar outlives SIGTERM for an app that still listens, as in its
	// preStop. Until then the pod stays "serving", as it would without Lull.
	lingerLimit = 5 * time.Second
	lingerPoll  = 50 * time.Millisecond
)

// Sidecar is the state of one pod. It implements link.Local.
type Sidecar struct {
	env   Environment
	log   *zap.Logger
	start time.Time

	activity  *meter.Log
	sockets   *meter.Sockets
	table     sockdiag.Table
	closes    sockdiag.Closes
	proxies   *httpmeter.Meter
	dialled   dialled
	datagrams meter.Datagrams
	udpCloses sockdiag.Closes
	calls     outbound.Calls
	volumes   *volumes.Inspector
	// The outbound watcher has a table and a subscription of its own, since it needs them at other times than the socket meter.
	outbound       *outbound.Watcher
	outboundTable  sockdiag.Table
	outboundCloses sockdiag.Closes

	scope atomic.Pointer[meter.Scope]
	// directed is closed by the first directive.
	directed chan struct{}
	urgent   chan struct{}
	// drainChanged wakes the goroutine that follows drains.
	drainChanged chan struct{}
	// rescoped wakes the one that runs busy-check.
	rescoped chan struct{}

	// mu covers the rest.
	mu        sync.Mutex
	readyPort readyPort
	// awaitingListener says that an app with no probe does not listen yet, and ready that the early release stands.
	awaitingListener, ready bool
	// drainUntil is when the order to drain lapses; zero without one.
	drainUntil time.Time
	drains     uint64
	barrier    uint64
	// thorough asks the next sample to list every socket.
	thorough bool
	fault    string
	busy     busyAnswer
	// awaited is closed while a client waits for the pod.
	awaited chan struct{}
}

// New starts metering, and listens on the http meter's ports. Run does the rest.
func New(env Environment, log *zap.Logger) *Sidecar {
	s := &Sidecar{
		env: env, log: log, start: time.Now(), awaitingListener: true,
		directed: make(chan struct{}), urgent: make(chan struct{}, 1), drainChanged: make(chan struct{}, 1),
		awaited: make(chan struct{}), rescoped: make(chan struct{}, 1),
	}
	s.activity = meter.NewLog(s.start)
	s.volumes = volumes.New(&s.env.Pod, func() { signal(s.urgent) })
	s.sockets = meter.NewSockets(meter.SocketOptions{
		Pod: &s.env.Pod, PodIPs: env.PodIPs, Dialled: s.dialled.has, Log: s.activity,
		Sweep: func() int { return s.readyPort.sweep(func(netip.Addr) {}) },
		Table: &s.table, Closes: &s.closes, Now: time.Now,
	})
	s.closes.Skip, s.closes.Wake = protocol.ReadyPort, s.sockets.ReadCloses
	s.outbound = outbound.New(outbound.Options{
		PodIPs: env.PodIPs, APIServer: env.APIServer, IsLink: s.dialled.has, Scope: s.scope.Load,
		Table: &s.outboundTable, Closes: &s.outboundCloses, Now: time.Now,
	})
	s.outboundCloses.Skip, s.outboundCloses.Wake = protocol.ReadyPort, s.outbound.ReadCloses
	s.datagrams.Log, s.datagrams.Closes, s.datagrams.Received, s.datagrams.Now = s.activity, &s.udpCloses, meter.Received, time.Now
	s.calls.PodIPs, s.calls.IsLink, s.calls.Served = env.PodIPs, s.dialled.has, func() []uint16 { return s.scope.Load().Served }
	s.udpCloses.UDP, s.udpCloses.Wake = true, s.datagrams.ReadCloses
	for _, addr := range slices.Concat(env.HostIPs, sockdiag.Gateways()) {
		s.sockets.AddNodeAddr(addr)
	}
	s.proxies = httpmeter.New(httpmeter.Options{PodIPs: env.PodIPs, Activity: s.activity, Log: log, MemoryLimit: env.MemoryLimit})
	s.setScope(env.Pod.Metering)
	for _, proxy := range env.Pod.Proxies {
		if err := s.proxies.Listen(proxy); err != nil {
			s.env.Err = errors.Join(s.env.Err, err)
		}
	}
	if s.env.Err != nil {
		log.Error("this pod cannot be metered, so its workload stays awake", zap.Error(s.env.Err))
	}
	return s
}

// Run works until ctx ends, and then for as long as the app needs it.
func (s *Sidecar) Run(ctx context.Context) {
	s.RunWith(ctx, func(ctx context.Context, local link.Local) {
		link.Run(ctx, link.Options{
			Namespace: s.env.Namespace, Pod: s.env.Name, UID: s.env.UID, Addrs: s.env.PodIPs,
			Log: s.log, ReadFile: s.env.ReadFile, Dial: s.dialled.dial,
		}, local)
	})
}

// RunWith is Run with another way to the controller.
func (s *Sidecar) RunWith(ctx context.Context, report func(context.Context, link.Local)) {
	var work sync.WaitGroup
	work.Go(func() { report(ctx, s) })
	work.Go(func() { s.awaitListener(ctx) })
	work.Go(func() { s.calls.Run(ctx) })
	work.Go(func() { s.volumes.Run(ctx) })
	work.Go(func() { s.followDrains(ctx) })
	work.Go(func() { s.checkBusyUntil(ctx) })
	work.Go(func() { s.answerLiveness(ctx) })
	work.Go(func() { s.sockets.SampleLoad(ctx) })
	for _, container := range s.env.Pod.Containers {
		work.Go(func() { s.learnProbes(ctx, container) })
	}
	<-ctx.Done()
	s.linger()
	work.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.readyPort.close()
	s.datagrams.Stop(s.udpCloses.Close)
	s.outbound.Stop(func() {
		s.outboundCloses.Close()
		s.outboundTable.Close()
	})
	s.sockets.Stop(func() {
		s.closes.Close()
		s.table.Close()
	})
}

func (s *Sidecar) linger() {
	listeners := listeners{podIPs: s.env.PodIPs}
	defer listeners.close()
	appListens := func(ports []uint16) bool { return len(listeners.among(ports)) > 0 }
	if len(s.env.Pod.Proxies) > 0 {
		s.proxies.Shutdown(appListens)
		return
	}
	for end := time.Now().Add(lingerLimit); appListens(s.scope.Load().Served) && time.Now().Before(end); {
		time.Sleep(lingerPoll)
	}
}

// Sample implements link.Local.
func (s *Sidecar) Sample() protocol.Sample {
	s.mu.Lock()
	final := s.thorough && !s.drainUntil.IsZero()
	s.mu.Unlock()
	if final { // the scale-down rests on this sample, so an earlier answer will not do
		s.checkBusy(context.Background())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	draining := !s.drainUntil.IsZero()
	reading := s.read(s.thorough || draining)
	dialled, err := s.outbound.Read(s.thorough || draining)
	if reading.Fault == nil { // both ask the same kernel, so one error says it all
		reading.Fault = err
	}
	s.thorough = false

	sample := protocol.Sample{Connections: reading.Connections, Ready: s.ready && !draining, Draining: draining, Work: s.busy.work}
	sample.Drains, sample.Outbound, sample.Volumes = s.drains, &dialled, s.volumes.Latest()
	sample.CountsUDP = len(s.scope.Load().UDPPorts) > 0
	if calls := s.calls.Calls(); len(calls) > 0 {
		sample.Calls = &calls
	}
	last, peer := s.activity.Last()
	if !reading.Busy {
		sample.Quiet = max(0, time.Since(meter.Later(last, reading.Doubt)))
	}
	if peer.Addr.IsValid() {
		sample.Peer = &peer
	}
	if others := s.activity.Others(protocol.CallerWindow(s.scope.Load().IdleAfter), time.Now()); len(others) > 0 {
		sample.Others = &others
	}
	if s.scope.Load().Load {
		concurrency, rps := s.sockets.Load()
		sample.Concurrency, sample.RPS = s.proxies.Load()
		sample.Concurrency += concurrency
		sample.RPS += rps
	}
	if reading.Fault != nil {
		sample.Fault, sample.Quiet = reading.Fault.Error(), 0
	}
	if sample.Fault != s.fault && sample.Fault != "" {
		s.log.Warn("cannot see this pod's traffic, so its workload stays awake", zap.String("reason", sample.Fault))
	}
	s.fault = sample.Fault
	return sample
}

// read joins the meters' readings. The caller holds mu.
func (s *Sidecar) read(thorough bool) meter.Reading {
	s.sweep()
	sockets, proxies, datagrams := s.sockets.Read(thorough), s.proxies.Read(), s.datagrams.Read()
	return meter.Reading{
		Busy:        sockets.Busy || proxies.Busy || s.busy.work == protocol.Working,
		Doubt:       slices.MaxFunc([]time.Time{sockets.Doubt, proxies.Doubt, datagrams.Doubt, s.busy.lastBusy}, time.Time.Compare),
		Connections: sockets.Connections + proxies.Connections,
		Fault:       errors.Join(s.env.Err, sockets.Fault, datagrams.Fault, s.busy.err),
	}
}

// Apply implements link.Local.
func (s *Sidecar) Apply(directive protocol.Directive) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.scope.Load().Equal(directive.Metering) {
		s.setScope(directive.Metering)
	}
	s.setAwaited(!directive.NobodyWaits)
	s.volumes.Apply(directive)
	if !s.isDirected() {
		close(s.directed)
	}
	if directive.Orders.Barrier != s.barrier {
		s.barrier, s.thorough = directive.Orders.Barrier, true
	}
	var until time.Time
	if slices.Contains(directive.Orders.Drain, s.env.UID) {
		until = time.Now().Add(protocol.DrainLimit)
	}
	s.setDrain(until)
}

// Urgent implements link.Local.
func (s *Sidecar) Urgent() <-chan struct{} { return s.urgent }

func (s *Sidecar) setScope(metering protocol.Metering) {
	scope := meter.NewScope(metering, &s.env.Pod)
	scope.ForwardedAt = metering.PortForwards[s.env.UID]
	s.scope.Store(scope)
	signal(s.rescoped)
	s.sockets.SetScope(scope)
	s.proxies.SetScope(scope)
	if scope.Grouped { // The members' datagrams cannot be told from clients', so a placeholder judges those during the drain.
		s.datagrams.SetPorts(nil)
	} else {
		s.datagrams.SetPorts(scope.UDPPorts)
	}
	if len(scope.Inside) > 0 {
		s.activity.Forget(scope.Inside, time.Now().Add(-tuning.AddressLag))
	}
}

func (s *Sidecar) isDirected() bool { return isClosed(s.directed) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// signal wakes a channel's reader without waiting for it.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
