package sleep

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/placeholder"
	"lull.dev/lull/test/clustertest"
)

// placeholderProcess is a placeholder's pod. The real program opens sockets, so this one keeps only its rules: it asks for a wake
// for each client, and leads the client to a pod once that is answered or tuning.FenceWait has passed. It speaks the real protocol
// to the real controller, and stops by the real program's Shutdown. world.mu covers it.
type placeholderProcess struct {
	podState
	conn   *protocol.Conn
	config *protocol.PlaceholderConfig
	held   []*heldRequest
	asked  uint64
	// usedAt is when it last led a client to a pod.
	usedAt time.Time
	// shutdown is set once it has been deleted, and leaving once that has made it unready.
	shutdown *placeholder.Shutdown
	leaving  bool
}

type heldRequest struct {
	*request
	arrived, askedAt time.Time
	question         uint64
	answered         bool
}

func (p *placeholderProcess) hold(c *request) {
	p.held = append(p.held, &heldRequest{request: c, arrived: time.Now()})
	p.serveHeld(time.Now())
}

// runPlaceholders starts those that the controller has created, and removes those that no client needs any longer.
func (w *world) runPlaceholders(now time.Time) {
	for _, pod := range clustertest.All[*corev1.Pod](w.api) {
		if pod.Labels[api.Role] == "" || len(pod.Status.PodIPs) > 0 {
			continue
		}
		addr := w.nextAddr()
		started, err := clustertest.Edit(w.api, client.ObjectKeyFromObject(pod), "", func(pod *corev1.Pod) {
			pod.Status.Phase, pod.Status.PodIPs = corev1.PodRunning, []corev1.PodIP{{IP: addr.String()}}
		})
		if err == nil {
			ctx, stop := context.WithCancel(w.ctx)
			p := &placeholderProcess{podState: podState{Pod: started, addr: addr, stop: stop}}
			w.placeholders = append(w.placeholders, p)
			go p.stayConnected(ctx, w)
		}
	}
	w.placeholders = slices.DeleteFunc(w.placeholders, func(p *placeholderProcess) bool {
		p.serveHeld(now)
		if stored := w.storedPod(p.Name); stored != nil && stored.DeletionTimestamp == nil {
			return false
		}
		p.shutdown = cmp.Or(p.shutdown, placeholder.BeginShutdown(now))
		ready, exit := p.shutdown.Advance(now, p.config, placeholder.Clients{Last: p.usedAt, Open: len(p.held) > 0})
		if p.leaving = !ready; !exit {
			return false
		}
		if len(p.held) > 0 {
			w.failf("placeholder %s exited with %d requests held", p.Name, len(p.held))
		}
		p.stop()
		w.api.Remove(p.Pod)
		w.exited = append(w.exited, p.addr)
		return true
	})
}

// outwaited reports whether the address was a placeholder's, and the node's proxy is further behind than a placeholder waits for.
// Lull assumes that no proxy is, so what such a node loses is excused.
func (w *world) outwaited(node int, addr netip.Addr) bool {
	return slices.Contains(w.exited, addr) && time.Since(w.proxies[node].synced) >= tuning.PlaceholderLinger
}

func (p *placeholderProcess) stayConnected(ctx context.Context, w *world) {
	hello := protocol.Hello{Placeholder: true, Namespace: p.Namespace, Pod: p.Name, UID: string(p.UID)}
	for protocol.Sleep(ctx, 5*tick) {
		conn, _, err := protocol.DialController(ctx, w.filesOf(p.Pod), w.dialer(p.addr), hello)
		if err != nil {
			continue
		}
		w.with(func() { p.conn = conn })
		_ = protocol.Listen(ctx, conn, protocol.Forever, func(message protocol.Message) { w.with(func() { p.take(message) }) })
		w.with(func() { p.conn = nil })
	}
}

func (p *placeholderProcess) take(message protocol.Message) {
	if message.Config != nil {
		p.config = message.Config
	}
	for _, c := range p.held {
		if answer := message.Answer; answer != nil && answer.ID == c.question && answer.Error == "" {
			c.answered = true
		}
	}
	p.serveHeld(time.Now())
}

func (p *placeholderProcess) serveHeld(now time.Time) {
	p.held = slices.DeleteFunc(p.held, func(c *heldRequest) bool {
		port := protocol.Port{Number: uint16(podPorts[c.entrance.port])}
		if !c.answered && p.conn != nil && now.Sub(c.askedAt) > tuning.AnswerTimeout {
			p.asked++
			c.question, c.askedAt = p.asked, now
			p.conn.Post(protocol.Message{Question: &protocol.Question{ID: c.question, Port: port, Source: c.Source(), Wake: true, Spoke: true}})
		}
		if p.config == nil || !c.answered && now.Sub(c.arrived) < tuning.FenceWait {
			return false
		}
		i := slices.IndexFunc(p.config.Ports, func(config protocol.PortConfig) bool { return config.Port == port })
		if i < 0 || !slices.ContainsFunc(p.config.Ports[i].Offer.Backends, c.deliver) {
			return false
		}
		p.usedAt = now
		return true
	})
}
