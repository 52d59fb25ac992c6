package sidecar

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/protocol/link"
	"lull.dev/lull/sidecar/internal/podnet"
	"lull.dev/lull/sidecar/internal/sockdiag"
)

func TestMain(m *testing.M) { podnet.Main(m) }

const (
	appPort = 8080
	podUID  = "uid"
)

var served = protocol.Metering{Ports: []uint16{appPort}}

// rig is a running sidecar on the real kernel, with the test in the place of its link.
type rig struct {
	*Sidecar
	t testing.TB
	// stop sends SIGTERM, and waits for the end.
	stop func()
}

func start(t testing.TB, containers ...protocol.Container) *rig {
	return startPod(t, protocol.SidecarEnv{Containers: containers})
}

func startPod(t testing.TB, pod protocol.SidecarEnv) *rig {
	podnet.Require(t)
	t.Cleanup(func() { waitSocketsClosed(t) })
	s := New(Environment{
		UID: podUID, Pod: pod, PodIPs: []netip.Addr{podnet.Pod, podnet.Pod6}, HostIPs: []netip.Addr{podnet.Node6},
	}, zap.NewNop())
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.RunWith(ctx, func(context.Context, link.Local) {}) })
	r := &rig{Sidecar: s, t: t, stop: func() { cancel(); running.Wait() }}
	t.Cleanup(r.stop)
	return r
}

// waitSocketsClosed keeps a test's connections from the next test, whose sidecar would report them as its own pod's callers.
func waitSocketsClosed(t testing.TB) {
	var table sockdiag.Table
	defer table.Close()
	podnet.Eventually(t, "the test's sockets have closed", func() bool {
		open := 0
		if err := table.Dump(func(*sockdiag.Socket) { open++ }); err != nil {
			t.Fatal(err)
		}
		return open == 0
	})
}

func (r *rig) meter(metering protocol.Metering) *rig {
	r.Apply(protocol.Directive{Metering: metering})
	return r
}

// listen serves each connection to the port with handle, until the test ends or the listener is closed.
func (r *rig) listen(port int, handle func(net.Conn)) net.Listener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: port})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				handle(conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener
}

func echo(conn net.Conn)   { _, _ = io.Copy(conn, struct{ io.Reader }{conn}) }
func absorb(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

func (r *rig) dial(from, to netip.Addr, port uint16) net.Conn {
	r.t.Helper()
	conn, err := podnet.Dialer(from).Dial("tcp", netip.AddrPortFrom(to, port).String())
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// ask sends text to an echo server, and waits for it to come back.
func (r *rig) ask(conn net.Conn, text string) net.Conn {
	r.t.Helper()
	_, _ = io.WriteString(conn, text)
	if _, err := io.ReadFull(conn, make([]byte, len(text))); err != nil {
		r.t.Fatal(err)
	}
	return conn
}

func (r *rig) until(what string, holds func(protocol.Sample) bool) (sample protocol.Sample) {
	r.t.Helper()
	podnet.Eventually(r.t, what, func() bool {
		if sample = r.Sample(); sample.Fault != "" {
			r.t.Fatal(sample.Fault)
		}
		return holds(sample)
	})
	return sample
}

func (r *rig) quietFor(d time.Duration) protocol.Sample {
	r.t.Helper()
	return r.until("the pod is quiet", func(s protocol.Sample) bool { return s.Quiet >= d })
}

// always requires something of every sample for a while.
func (r *rig) always(what string, holds func(protocol.Sample) bool) {
	r.t.Helper()
	for range 30 {
		if sample := r.Sample(); !holds(sample) {
			r.t.Fatalf("want that %s; got %+v, peer %+v", what, sample, sample.Peer)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (r *rig) kubeletFindsReady() bool {
	conn, err := podnet.Dialer(podnet.Node).Dial("tcp", netip.AddrPortFrom(podnet.Pod, protocol.ReadyPort).String())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func busy(s protocol.Sample) bool     { return s.Quiet == 0 }
func noCaller(s protocol.Sample) bool { return s.Peer == nil }
func ready(s protocol.Sample) bool    { return s.Ready }
func notReady(s protocol.Sample) bool { return !s.Ready }
