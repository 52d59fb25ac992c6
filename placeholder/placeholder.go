// Package placeholder is the process in a placeholder pod. It holds what arrives on its workload's ports, asks the controller for a
// wake, and leads it to the pods that the controller names.
package placeholder

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/proxy"
)

const (
	// maxHeld connections fit the default memory limit.
	maxHeld = 4000
	// maxCheckers bounds the addresses that have checked its health once.
	maxCheckers = 256
)

// Options describe one placeholder.
type Options struct {
	protocol.PlaceholderEnv
	// Host is the address to listen on. It is empty, for all addresses, except in tests.
	Host                string
	ReadyPort, LivePort uint16
	Connect             func(context.Context) (*protocol.Conn, error)
	Log                 *zap.Logger
}

// placeholder is the proxy.Observer of its own ports.
type placeholder struct {
	Options
	workload api.Ref
	pool     *proxy.Pool
	flows    flows
	link     link
	// queues has the queue of each TCP port. It does not change once the link runs.
	queues map[*net.TCPListener]*proxy.Queue

	mu sync.Mutex // covers the rest
	// load counts the connections that wait on the TCP ports, and waitingFlows the flows that wait on the UDP ports.
	load, waitingFlows int
	checkers           []netip.Addr
	checked            bool
	// used is when a client was last led to a pod, and stopped when the pod was deleted.
	used, stopped time.Time
	forwarded     bool
}

// Run serves until stop ends, and then for as long as clients need it.
func Run(stop context.Context, options Options) error {
	if options.Idle {
		idle(stop, options.Host, options.LivePort)
		return nil
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	p := &placeholder{Options: options, queues: map[*net.TCPListener]*proxy.Queue{}}
	p.workload, _ = api.ParseTarget("", options.Target)
	p.pool = proxy.NewPool(ctx, maxHeld, p, p.Log)
	p.link = link{connect: p.Connect, log: p.Log, configChanged: make(chan struct{}), changed: p.applyConfig}
	if err := p.listen(ctx); err != nil {
		return err
	}
	if err := proxy.OpenProbePort(ctx, p.LivePort); err != nil {
		return err
	}
	go p.link.run(ctx)

	ready, unready := context.WithCancel(ctx)
	defer unready()
	if p.awaitReachable(stop) {
		if err := proxy.OpenProbePort(ready, p.ReadyPort); err != nil {
			return err
		}
	}
	<-stop.Done()
	p.with(func() { p.stopped = time.Now() })
	p.Log.Info("stopping once no client needs it")
	for stopping := BeginShutdown(time.Now()); ; time.Sleep(100 * time.Millisecond) {
		config, _ := p.link.current()
		serving, exit := stopping.Advance(time.Now(), config, p.clients())
		if exit {
			return nil
		}
		// A Service proxy moves a UDP flow to a pod only once this endpoint has stopped serving.
		if !serving || p.flows.count() > 0 {
			unready()
		}
	}
}

func (p *placeholder) with(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (p *placeholder) listen(ctx context.Context) error {
	acceptor := &proxy.Acceptor{Observer: p, Log: p.Log}
	for _, number := range p.Ports {
		t, address := &port{placeholder: p, number: number}, net.JoinHostPort(p.Host, fmt.Sprint(number.Number))
		if number.UDP {
			conn, err := new(net.ListenConfig).ListenPacket(ctx, "udp", address)
			if err != nil {
				return err
			}
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			go t.relay(ctx, conn.(*net.UDPConn))
			continue
		}
		listener, err := proxy.Listen(ctx, address)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		queue, toAnyPod := p.pool.NewQueue(t), p.pool.NewQueue(anyPod{t})
		queue.Divert = func(h *proxy.Head) *proxy.Queue {
			if t.asksForAnyPod(h) {
				return toAnyPod
			}
			return nil
		}
		p.queues[listener] = queue
		go acceptor.Accept(listener, queue.Handle)
	}
	return nil
}

func (p *placeholder) applyConfig() {
	p.pool.Notify(proxy.Any)
	for listener, queue := range p.queues {
		queue.HideFromWaiters(listener)
	}
}

// awaitReachable returns once the controller has answered, and a pod too if one serves. Until then no client may be sent here.
func (p *placeholder) awaitReachable(ctx context.Context) bool {
	for ctx.Err() == nil {
		config, changed := p.link.current()
		if config == nil {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		var silent netip.AddrPort
		for _, b := range config.Ports {
			if b.Port.UDP || len(b.Offer.Backends) == 0 {
				continue
			}
			if silent = b.Offer.Backends[0]; proxy.ProbeSYN(ctx, silent) != proxy.PortSilent { // a policy may close some ports to all
				return true
			}
		}
		if !silent.IsValid() {
			return true
		}
		p.Log.Warn("cannot reach the workload's pod; look for a network policy in the way", zap.Stringer("pod", silent))
		protocol.Sleep(ctx, time.Second)
	}
	return false
}

func (p *placeholder) clients() Clients {
	// A client that ends between the two looks must show in the second.
	clients := Clients{Open: !p.pool.IdleFor(0) || p.flows.count() > 0}
	p.with(func() { clients.Last, clients.Forwarded = p.used, p.forwarded })
	return clients
}

// updateStatus applies a change, and reports the new status to the controller.
func (p *placeholder) updateStatus(change func()) {
	p.with(func() {
		change()
		p.link.updateStatus(protocol.PlaceholderStatus{Held: p.load + p.waitingFlows, Checked: p.checked})
	})
}

// noteCheck sets checked at the second health check from one address, since a load balancer needs at least two to use a
// backend.
func (p *placeholder) noteCheck(source netip.Addr) {
	p.updateStatus(func() {
		if slices.Contains(p.checkers, source) {
			p.checked = true
		} else if !source.IsLoopback() {
			p.checkers = append(p.checkers[max(0, len(p.checkers)-maxCheckers):], source)
		}
	})
}

func (p *placeholder) Load(_ api.Ref, count int) { p.updateStatus(func() { p.load = count }) }
func (p *placeholder) Delivered(time.Duration)   { p.with(func() { p.used = time.Now() }) }
func (p *placeholder) Holding(int)               {}
func (p *placeholder) Joined(int)                {}
func (p *placeholder) Refused(string)            {}
