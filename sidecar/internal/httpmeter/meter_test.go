package httpmeter

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"lull.dev/lull/internal/http1"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/sidecar/internal/meter"
	"lull.dev/lull/sidecar/internal/podnet"
)

// rig is a meter in front of a listener for the test's app.
type rig struct {
	*Meter
	t     *testing.T
	app   *net.TCPListener
	front string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, options ...func(*Meter)) *rig {
	loopback := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	app, front := must(net.ListenTCP("tcp", loopback)), must(net.ListenTCP("tcp", loopback))
	port := netip.MustParseAddrPort(app.Addr().String()).Port()
	m := New(Options{Activity: meter.NewLog(time.Now()), Log: zap.NewNop()})
	m.SetScope(meter.NewScope(protocol.Metering{
		Ports: []uint16{port}, HealthChecks: http1.HealthChecks{Paths: []string{"/healthz"}, Agents: []string{"googlehc"}},
	}, &protocol.SidecarEnv{}))
	for _, option := range options {
		option(m)
	}
	m.Serve(front, port)
	t.Cleanup(func() { _, _ = app.Close(), front.Close() })
	return &rig{Meter: m, t: t, app: app, front: front.Addr().String()}
}

func (r *rig) serve(server *http.Server) *http.Server {
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(r.app) }()
	r.t.Cleanup(func() { _ = server.Close() })
	return server
}

func (r *rig) client(h2c bool) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols), MaxIdleConnsPerHost: 100}
	transport.Protocols.SetHTTP1(!h2c)
	transport.Protocols.SetUnencryptedHTTP2(h2c)
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func (r *rig) dial() *net.TCPConn {
	conn := must(net.Dial("tcp", r.front)).(*net.TCPConn)
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) waitInFlight(n int) {
	r.t.Helper()
	podnet.Eventually(r.t, "the count in flight is right", func() bool {
		r.tally.mu.Lock()
		defer r.tally.mu.Unlock()
		return r.tally.inFlight == n
	})
}

func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func send(conn net.Conn, text string) { _, _ = io.WriteString(conn, text) }

// exchanged returns both ends of a session that has carried one request.
func (r *rig) exchanged() (client, app *net.TCPConn) {
	client, app = r.dial(), must(r.app.AcceptTCP())
	send(client, get)
	expect(r.t, app, get)
	send(app, ok)
	expect(r.t, client, ok)
	return client, app
}

// ageless keeps the sessions on their present connections to the app, however slow the machine.
func (r *rig) ageless() {
	for _, s := range r.snapshot() {
		s.mu.Lock()
		s.lastFromApp = time.Now().Add(time.Hour)
		s.mu.Unlock()
	}
}

const post = "POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\nx"

func TestCountsAreExact(t *testing.T) {
	for name, h2c := range map[string]bool{"HTTP1": false, "h2c": true} {
		t.Run(name, func(t *testing.T) {
			r, release := newRig(t), make(chan struct{})
			r.serve(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				body := must(io.ReadAll(request.Body))
				<-release
				w.Header().Set("Trailer", "Proto")
				_, _ = w.Write(body)
				w.Header().Set("Proto", request.Proto)
			})})
			client := r.client(h2c)
			var requests sync.WaitGroup
			ask := func(method, path, agent string, size int) {
				body := must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), int64(size))))
				request := must(http.NewRequest(method, "http://"+r.front+path, bytes.NewReader(body)))
				request.Header.Set("User-Agent", agent)
				response := must(client.Do(request))
				if got := must(io.ReadAll(response.Body)); !bytes.Equal(got, body) || response.Trailer.Get("Proto") != response.Proto {
					t.Errorf("got %d of %d bytes, and trailers %v", len(got), size, response.Trailer)
				}
			}
			for i := range 20 {
				requests.Go(func() { ask(http.MethodPost, "/cart?key=secret", "shop", i*i*1000) })
				requests.Go(func() { ask(http.MethodGet, "/healthz", "shop", 0) })
				requests.Go(func() { ask(http.MethodGet, "/", "GoogleHC/1.0", 0) })
			}
			r.waitInFlight(20)
			r.Load()
			if concurrency, _ := r.Load(); concurrency < 19.99 || concurrency > 20.01 || !r.Read().Busy {
				t.Errorf("concurrency is %v, want 20", concurrency)
			}
			close(release)
			requests.Wait()
			r.waitInFlight(0)
			if _, peer := r.opts.Activity.Last(); r.Requests() != 20 || peer.Path != "/cart" || peer.Agent != "shop" {
				t.Errorf("counted %d, the last from %+v", r.Requests(), peer)
			}
			podnet.Eventually(t, "idle connections are quiet", func() bool { return !r.Read().Busy })
		})
	}
}

func TestGRPCStreamsAreCounted(t *testing.T) {
	r, server := newRig(t), grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(r.app) }()
	defer server.Stop()
	conn := must(grpc.NewClient("passthrough:///"+r.front, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	client := grpc_health_v1.NewHealthClient(conn)
	for range 3 {
		must(must(client.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})).Recv())
		must(client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}))
	}
	r.waitInFlight(3)
	_ = conn.Close()
	if r.waitInFlight(0); r.Requests() != 6 {
		t.Errorf("counted %d calls, want 6", r.Requests())
	}
}

func TestOtherProtocolsPassWithTheirHalfClose(t *testing.T) {
	r := newRig(t)
	client, app := r.dial(), must(r.app.AcceptTCP())
	send(app, "220 ready\r\n")
	expect(t, client, "220 ready\r\n")
	send(client, "\x00binary")
	_ = client.CloseWrite()
	send(app, string(must(io.ReadAll(app))))
	_ = app.Close()
	if got := must(io.ReadAll(client)); string(got) != "\x00binary" {
		t.Errorf("got %q", got)
	}
	if _, peer := r.opts.Activity.Last(); !peer.Addr.IsValid() {
		t.Error("the data was no activity")
	}
	podnet.Eventually(t, "the session ends", func() bool { return len(r.snapshot()) == 0 })
}

func TestClientOutlivesTheAppsIdleClose(t *testing.T) {
	r := newRig(t)
	client, app := r.exchanged()
	for range 200 {
		r.ageless()
		// The request either finds the session parked, or meets the close on its way.
		_ = app.Close()
		send(client, post)
		app = must(r.app.AcceptTCP())
		expect(t, app, post)
		send(app, ok)
		expect(t, client, ok)
	}
	if r.Requests() != 201 {
		t.Errorf("counted %d requests, want 201", r.Requests())
	}
}

func TestRequestThatTheAppReadIsNeverRepeated(t *testing.T) {
	for _, linger := range []int{-1, 0} {
		r := newRig(t)
		client, app := r.exchanged()
		r.ageless()
		send(client, post)
		expect(t, app, post)
		_ = app.SetLinger(linger)
		_ = app.Close()
		if got, err := io.ReadAll(client); len(got) > 0 || errors.Is(err, syscall.ECONNRESET) != (linger == 0) {
			t.Errorf("linger %d: the client got %q and %v, want the app's own close", linger, got, err)
		}
		r.waitInFlight(0)
	}
}

func TestIdleConnectionToTheAppIsReplaced(t *testing.T) {
	r := newRig(t)
	client, stale := r.exchanged()
	time.Sleep(staleAfter + time.Millisecond)
	send(client, post)
	expect(t, must(r.app.AcceptTCP()), post)
	if got, err := io.ReadAll(stale); len(got) > 0 || err != nil {
		t.Errorf("the old connection got %q and %v, want a clean close", got, err)
	}
}

func TestClientsDepartureReachesTheApp(t *testing.T) {
	r := newRig(t)
	r.serve(&http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() })})
	for _, linger := range []int{-1, 0} {
		client := r.dial()
		send(client, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		r.waitInFlight(1)
		_ = client.SetLinger(linger)
		_ = client.Close()
		podnet.Eventually(t, "the session ends", func() bool { return len(r.snapshot()) == 0 })
		r.waitInFlight(0)
	}
}

func TestShutdownCutsNoStream(t *testing.T) {
	const size = 8 << 20
	r, release := newRig(t), make(chan struct{})
	server := r.serve(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/slow" {
			<-release
			_, _ = io.WriteString(w, strings.Repeat("x", size))
		}
	})})
	slow := r.dial()
	send(slow, "GET /slow HTTP/1.1\r\nHost: a\r\n\r\n")
	r.waitInFlight(1)

	var appStopped, ended atomic.Bool
	go func() {
		r.Shutdown(func([]uint16) bool { return !appStopped.Load() })
		ended.Store(true)
	}()
	time.Sleep(2 * shutdownPoll)
	_ = must(r.client(false).Get("http://" + r.front)).Body.Close()
	appStopped.Store(true)
	go func() { _ = server.Shutdown(t.Context()) }()
	close(release)
	time.Sleep(3 * shutdownPoll)
	if ended.Load() || !r.Read().Busy {
		t.Fatal("a download that the client has not read is taken for finished")
	}
	if got := must(io.ReadAll(must(http.ReadResponse(bufio.NewReader(slow), nil)).Body)); len(got) != size {
		t.Errorf("got %d of %d bytes", len(got), size)
	}
	podnet.Eventually(t, "the shutdown ends", ended.Load)
}

func TestScrapesDoNotCount(t *testing.T) {
	for _, h2c := range []bool{false, true} {
		r := newRig(t)
		r.serve(&http.Server{Handler: http.NotFoundHandler()})
		client := r.client(h2c)
		send := func(method, header, value string) uint64 {
			request := must(http.NewRequest(method, "http://"+r.front+"/stats", nil))
			request.Header.Set(header, value)
			_ = must(client.Do(request)).Body.Close()
			return r.Requests()
		}
		got := [...]uint64{
			send(http.MethodGet, "X-Prometheus-Scrape-Timeout-Seconds", "10"), send(http.MethodGet, "Accept",
				"text/plain;version=0.0.4;q=1"),
			send(http.MethodGet, "Accept", "text/plain"), send(http.MethodPost, "Accept", "application/openmetrics-text"),
		}
		if got != [...]uint64{0, 0, 1, 2} {
			t.Errorf("with h2c %t the count went %v", h2c, got)
		}
	}
}

func TestIdleClientsMakeRoomWhenMemoryIsShort(t *testing.T) {
	const room = 10
	r := newRig(t, func(m *Meter) { m.maxSessions, _ = budget(2*room*sessionCost, 0) })
	r.serve(&http.Server{Handler: http.NotFoundHandler()})
	for i := range room + 4 {
		conn := r.dial()
		must(io.WriteString(conn, "GET / HTTP/1.1\r\nHost: app\r\n\r\n"))
		if _, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil {
			t.Fatalf("client %d: %v", i, err)
		}
		if sessions := len(r.snapshot()); sessions > room {
			t.Fatalf("%d sessions, with room for %d", sessions, room)
		}
	}
}

func TestTheTighterLimitDecidesTheNumberOfSessions(t *testing.T) {
	for _, c := range []struct{ memory, descriptors, want int64 }{{256 << 20, 1 << 20, 5461}, {256 << 20, 4096, 1365}, {0, 1024, 341}} {
		if got, _ := budget(c.memory, c.descriptors); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestAClientWaitsForAnAppWhoseBacklogIsFull(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	control(r.app, func(fd int) { _ = syscall.Listen(fd, 0) })
	filler := must(net.Dial("tcp", r.app.Addr().String()))
	defer func() { _ = filler.Close() }()

	conn := r.dial()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	must(io.WriteString(conn, "POST / HTTP/1.1\r\nHost: app\r\n\r\n"))
	time.Sleep(redialLimit + time.Second)
	r.serve(&http.Server{Handler: http.NotFoundHandler()})
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
}
