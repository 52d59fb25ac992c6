package httpmeter

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"lull.dev/lull/internal/protocol"
)

const (
	// staleAfter is the idle time after which a request gets a new connection to the app. It is below any
	// usual keep-alive timeout, so that a request does not meet the app's close on the way.
	staleAfter = 500 * time.Millisecond
	// maxReplay is how much of a request is kept, so that it can be sent again if the app closes just as it arrives.
	maxReplay = 32 << 10
	// parkLimit closes an idle client after the app has closed its side. It is above the 10 minutes for
	// which cloud load balancers count on a connection.
	parkLimit = 15 * time.Minute
	// finLimit is how long a silent client gets to close after the app has.
	finLimit = 30 * time.Second
	// dialLimit is how long a client waits for an app that refuses connections, as during a restart.
	dialLimit   = 10 * time.Second
	dialPause   = 20 * time.Millisecond
	redialLimit = 5 * time.Second
	flushPoll   = 100 * time.Millisecond
)

// session is one client's connection, and the connection to the app that serves it at present. One
// goroutine pumps from the client, and one from each connection to the app.
type session struct {
	meter  *Meter
	client *net.TCPConn
	app    netip.AddrPort
	opened time.Time
	// pumps counts the goroutines that pump from the app.
	pumps sync.WaitGroup

	// mu covers the rest. It is never held while waiting for either peer to read or write.
	mu     sync.Mutex
	parser parser
	// upstream is nil while the session is parked: the app has closed an idle connection, and the client's stays.
	upstream *net.TCPConn
	// lastFromApp is when the app last sent something.
	lastFromApp time.Time
	// replay is the request so far, while canReplay: it went out on a used connection, and nothing has come back.
	replay    []byte
	canReplay bool
	// passed is the traffic on upstream, and beforeRequest what it was when replay began.
	passed, beforeRequest traffic
	// writing says that the app's data is on its way to the client's socket.
	writing bool
	// clientDone and appDone say that a direction has ended.
	clientDone, appDone bool

	peer       protocol.Peer
	sourcePort uint16
	inFlight   int
	// flushing says that data which counts may be unsent.
	flushing bool
}

// traffic counts bytes.
type traffic struct{ sent, received uint64 }

func newSession(m *Meter, client *net.TCPConn, port uint16) *session {
	// The app is reached where a Service would reach it, so it does not take the client for a local one.
	addr := addrOf(client.LocalAddr())
	if !slices.Contains(m.opts.PodIPs, addr) && len(m.opts.PodIPs) > 0 {
		addr = m.opts.PodIPs[0]
	}
	s := &session{
		meter: m, client: client, app: netip.AddrPortFrom(addr, port), opened: time.Now(),
		peer:       protocol.Peer{Addr: addrOf(client.RemoteAddr()), Port: port},
		sourcePort: client.RemoteAddr().(*net.TCPAddr).AddrPort().Port(),
	}
	s.parser = newParser(s)
	return s
}

func addrOf(addr net.Addr) netip.Addr {
	tcp, _ := addr.(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap().WithZone("")
}

func (s *session) run() {
	defer s.close()
	if !s.connect() {
		s.abort()
		return
	}
	for {
		err := s.meter.pump(s.client, s.forward)
		switch {
		case errors.Is(err, io.EOF):
			s.clientEnded()
		case !errors.Is(err, os.ErrDeadlineExceeded):
			s.abort()
		case s.keepWaiting():
			continue
		}
		return
	}
}

// connect gives the session its first connection to the app, or a new one when it is parked.
func (s *session) connect() bool {
	for end := time.Now().Add(dialLimit); ; time.Sleep(dialPause) {
		upstream, err := dial(s.app)
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.adopt(upstream)
			return true
		}
		if !errors.Is(err, syscall.ECONNREFUSED) || s.meter.stopping.Load() || time.Now().After(end) {
			s.meter.opts.Log.Debug("cannot reach the app", zap.Error(err))
			return false
		}
	}
}

// adopt replaces the connection to the app. The caller holds mu.
func (s *session) adopt(upstream *net.TCPConn) {
	if s.upstream != nil {
		_ = s.upstream.Close()
	}
	s.upstream, s.canReplay, s.passed = upstream, false, traffic{}
	s.pumps.Go(func() {
		s.appEnded(upstream, s.meter.pump(upstream, func(data []byte) error { return s.deliver(upstream, data) }))
	})
}

// forward sends the client's data to the app.
func (s *session) forward(data []byte) error {
	s.mu.Lock()
	starts := s.parser.atRest()
	s.parser.fromClient(data)
	if s.appDone {
		_ = s.client.SetReadDeadline(time.Now().Add(finLimit))
	}
	if starts {
		s.replay, s.canReplay, s.beforeRequest = s.replay[:0], true, s.passed
		if s.upstream == nil {
			_ = s.client.SetReadDeadline(time.Time{})
			s.mu.Unlock()
			if !s.connect() {
				return syscall.ECONNREFUSED
			}
			s.mu.Lock()
		} else if !s.writing && time.Since(s.lastFromApp) > staleAfter {
			// An app that has stopped listening may still serve the connection that it has.
			if fresh, err := redial(s.app); err == nil {
				s.adopt(fresh)
			}
		}
	}
	if s.canReplay = s.canReplay && len(s.replay)+len(data) <= maxReplay; s.canReplay {
		s.replay = append(s.replay, data...)
	}
	s.passed.sent += uint64(len(data))
	upstream := s.upstream
	s.mu.Unlock()
	if upstream == nil {
		return nil // a blank line between requests, and the app has closed again
	}
	// If this fails, so does the read from the app, which may yet bring an answer and knows what to do.
	_, _ = upstream.Write(data)
	return nil
}

// deliver sends the app's data to the client.
func (s *session) deliver(from *net.TCPConn, data []byte) error {
	s.mu.Lock()
	if from != s.upstream {
		s.mu.Unlock()
		return net.ErrClosed
	}
	s.lastFromApp, s.canReplay, s.writing = time.Now(), false, true
	if cap(s.replay) > smallBuffer {
		s.replay = nil // sessionCost has no room for it
	}
	s.passed.received += uint64(len(data))
	s.parser.fromApp(data)
	s.mu.Unlock()

	_, err := s.client.Write(data)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing = false
	return err
}

// appEnded decides what the end of a connection to the app means for the client.
func (s *session) appEnded(upstream *net.TCPConn, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case upstream != s.upstream:
		return
	case s.parser.atRest() && !s.clientDone && !s.meter.stopping.Load():
		// Passing this close on would race with the client's next request.
		_ = upstream.Close()
		s.upstream = nil
		_ = s.client.SetReadDeadline(time.Now().Add(parkLimit))
		return
	case s.canReplay && !s.clientDone && len(s.parser.pending) <= 1 &&
		(closedFirst(upstream, cause, s.beforeRequest) || isSafe(s.parser.method)):
		if fresh, err := redial(s.app); err == nil {
			s.adopt(fresh)
			// This fits in a new socket's buffer, so it does not wait. A failure shows in the read.
			_, _ = fresh.Write(s.replay)
			s.passed.sent = uint64(len(s.replay))
			return
		}
	}
	s.appDone = true
	s.parser.giveUp()
	if errors.Is(cause, io.EOF) || !s.canReplay && queued(s.client) {
		// A reset would throw away an answer that the client has yet to get.
		_ = s.client.CloseWrite()
		_ = s.client.SetReadDeadline(time.Now().Add(finLimit))
		if !errors.Is(cause, io.EOF) {
			_ = s.client.SetReadDeadline(time.Now())
		}
		return
	}
	reset(s.client)
}

func isSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}

// clientEnded passes the client's close on, and waits for the rest of the answer.
func (s *session) clientEnded() {
	s.mu.Lock()
	s.clientDone = true
	if s.upstream != nil && !s.appDone {
		if s.parser.atRest() && !s.writing {
			_ = s.upstream.Close()
			s.upstream = nil
		} else {
			_ = s.upstream.CloseWrite()
		}
	}
	s.mu.Unlock()
	s.pumps.Wait()
	// A closed socket would go on sending too, but out of the meter's sight.
	for queued(s.client) {
		time.Sleep(flushPoll)
	}
}

// keepWaiting extends a silent client's deadline while data for it is still unsent, and reports whether it did.
func (s *session) keepWaiting() bool {
	if !queued(s.client) {
		return false
	}
	_ = s.client.SetReadDeadline(time.Now().Add(flushPoll))
	return true
}

// abort tells each side that the other is gone.
func (s *session) abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	reset(s.client)
	if s.upstream != nil {
		reset(s.upstream)
		s.upstream = nil
	}
}

func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.client.Close()
	if s.upstream != nil {
		_ = s.upstream.Close()
		s.upstream = nil
	}
	s.parser.giveUp()
}

// closeIfParked sends an idle client to another pod.
func (s *session) closeIfParked() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.upstream == nil && s.parser.atRest() {
		_ = s.client.SetReadDeadline(time.Now())
	}
}

// needed reports whether ending the process now would cut something.
func (s *session) needed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.appDone || queued(s.client)
}
