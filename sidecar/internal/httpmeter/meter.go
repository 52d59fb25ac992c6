// Package httpmeter proxies a port's clients to the app, and counts HTTP/1 requests and HTTP/2 streams exactly. It parses the
// traffic as it passes and changes no byte. Each client has its own connection to the app, so the app alone decides what a message
// means. Traffic that it cannot parse, such as TLS, passes all the same.
package httpmeter

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/sidecar/internal/meter"
)

const (
	// acceptPause is the wait after a failed accept, as when descriptors run out.
	acceptPause  = 50 * time.Millisecond
	shutdownPoll = 50 * time.Millisecond
	// shutdownQuiet ends the shutdown after so long without a request, even if the app still listens. An app in a native sidecar
	// is not told to stop until this container has exited. The time is within the default grace period.
	shutdownQuiet = 20 * time.Second
)

// Options say where the app is, and where activity goes.
type Options struct {
	PodIPs   []netip.Addr
	Activity *meter.Log
	Log      *zap.Logger
	// MemoryLimit is that of the process, in bytes. Zero is none.
	MemoryLimit int64
}

// Meter proxies the ports that the webhook moved. It is safe for concurrent use.
type Meter struct {
	opts     Options
	scope    atomic.Pointer[meter.Scope]
	stopping atomic.Bool
	tally    tally
	// maxSessions and spareBuffers, which counts down the large ones, keep the meter within the process's limits.
	maxSessions  int64
	spareBuffers atomic.Int64

	// mu covers the rest.
	mu        sync.Mutex
	listeners map[uint16][]net.Listener // by the app's port
	sessions  map[*session]struct{}
}

// New returns a meter with no ports, which counts nothing until SetScope.
func New(opts Options) *Meter {
	m := &Meter{opts: opts, listeners: map[uint16][]net.Listener{}, sessions: map[*session]struct{}{}}
	m.scope.Store(&meter.Scope{})
	sessions, buffers := budget(opts.MemoryLimit, descriptorLimit())
	m.maxSessions = sessions
	m.spareBuffers.Store(buffers)
	return m
}

// SetScope changes what counts.
func (m *Meter) SetScope(scope *meter.Scope) {
	earlier := m.scope.Swap(scope)
	if scope.Load && !earlier.Load {
		m.Load()
	}
}

// Listen starts passing the proxy's port on to the app.
func (m *Meter) Listen(proxy protocol.Proxy) error {
	listener, err := listen(proxy.Listen)
	if err != nil {
		return fmt.Errorf("take over port %q: %w", proxy.Name, err)
	}
	m.Serve(listener, proxy.App)
	return nil
}

// Serve passes the listener's connections on to the app's port, until Shutdown.
func (m *Meter) Serve(listener *net.TCPListener, port uint16) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listeners[port] = append(m.listeners[port], listener)
	go func() {
		for {
			client, err := listener.AcceptTCP()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(acceptPause)
				continue
			}
			m.makeRoom()
			s := newSession(m, client, port)
			m.mu.Lock()
			m.sessions[s] = struct{}{}
			m.mu.Unlock()
			go func() {
				s.run()
				m.mu.Lock()
				delete(m.sessions, s)
				m.mu.Unlock()
			}()
		}
	}()
}

// Read brings the activity log up to date.
func (m *Meter) Read() meter.Reading {
	var reading meter.Reading
	for _, s := range m.snapshot() {
		s.inspect(&reading, time.Now())
	}
	return reading
}

func (m *Meter) snapshot() []*session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.sessions))
}

// Load returns the mean number of requests in flight, and of requests a second, since the previous call.
func (m *Meter) Load() (concurrency, rps float64) { return m.tally.means(time.Now()) }

// Requests returns the number of requests counted so far.
func (m *Meter) Requests() uint64 {
	m.tally.mu.Lock()
	defer m.tally.mu.Unlock()
	return m.tally.total
}

// Shutdown follows the app's own: each port accepts for as long as the app's does, and each connection
// lasts as long as the app keeps it. appListens reports whether any of the ports still listens.
func (m *Meter) Shutdown(appListens func(ports []uint16) bool) {
	m.stopping.Store(true)
	for quietSince, total := time.Now(), m.Requests(); ; time.Sleep(shutdownPoll) {
		sessions := m.snapshot()
		for _, s := range sessions {
			s.closeIfParked()
		}
		if m.Read().Serving || m.Requests() != total {
			quietSince, total = time.Now(), m.Requests()
		}
		last, _ := m.opts.Activity.Last()
		quiet := time.Since(meter.Later(quietSince, last)) > shutdownQuiet
		open := m.closeListeners(func(port uint16) bool { return quiet || !appListens([]uint16{port}) })
		if quiet || open == 0 && !slices.ContainsFunc(m.snapshot(), (*session).needed) {
			return
		}
	}
}

func (m *Meter) closeListeners(done func(port uint16) bool) (open int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for port, listeners := range m.listeners {
		if done(port) {
			for _, listener := range listeners {
				_ = listener.Close()
			}
			delete(m.listeners, port)
		}
	}
	return len(m.listeners)
}

// tally integrates the requests in flight over time.
type tally struct {
	mu             sync.Mutex
	inFlight       int
	total, counted uint64
	since, changed time.Time
	area           time.Duration
}

func (t *tally) add(delta int, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(now)
	t.inFlight += delta
	t.total += uint64(max(delta, 0))
}

func (t *tally) advance(now time.Time) {
	if now.After(t.changed) {
		t.area += time.Duration(t.inFlight) * now.Sub(t.changed)
		t.changed = now
	}
}

func (t *tally) means(now time.Time) (concurrency, rps float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(now)
	if span := now.Sub(t.since).Seconds(); span > 0 {
		concurrency, rps = t.area.Seconds()/span, float64(t.total-t.counted)/span
	}
	t.since, t.area, t.counted = now, 0, t.total
	return concurrency, rps
}
