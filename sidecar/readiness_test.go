package sidecar

import (
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/sidecar/internal/podnet"
	"lull.dev/lull/sidecar/internal/probe"
)

var (
	declaresPort = protocol.Container{Name: "app", Ports: []protocol.ContainerPort{{Name: "http", Number: appPort}}}
	httpProbe    = &protocol.Probe{Kind: protocol.ProbeHTTP, Port: appPort, Path: "/readyz", PeriodSeconds: 10, TimeoutSeconds: 30}
	execProbe    = &protocol.Probe{Kind: protocol.ProbeOther}
	drainOrder   = protocol.Directive{Metering: served, Orders: protocol.Orders{Drain: []string{"other", podUID}}}
)

func (r *rig) serveHTTP(handler http.HandlerFunc) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: appPort})
	if err != nil {
		r.t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	r.t.Cleanup(func() { _ = server.Close() })
}

func (r *rig) awaitUrgent() {
	r.t.Helper()
	select {
	case <-r.Urgent():
	case <-time.After(30 * time.Second):
		r.t.Fatal("no sample was asked for")
	}
}

func TestPodIsUnreadyUntilAnAppWithNoProbeListens(t *testing.T) {
	for name, begin := range map[string]func(*testing.T) *rig{
		"with the controller away": func(t *testing.T) *rig { return start(t, declaresPort) },
		"on an undeclared port":    func(t *testing.T) *rig { return start(t, protocol.Container{}).meter(served) },
	} {
		t.Run(name, func(t *testing.T) {
			r := begin(t)
			private, err := net.Listen("tcp", "127.0.0.1:8080")
			if err != nil {
				t.Fatal(err)
			}
			r.always("it is unready", func(s protocol.Sample) bool { return !s.Ready && !r.kubeletFindsReady() })
			_ = private.Close()
			var accepted atomic.Bool
			r.listen(appPort, func(net.Conn) { accepted.Store(true) })
			podnet.Eventually(t, "it is ready", r.kubeletFindsReady)
			r.meter(served).until("it is released early", ready)
			if accepted.Load() {
				t.Error("the app was sent a connection")
			}
		})
	}
}

func TestWorkerIsReady(t *testing.T) {
	t.Run("with the controller away", func(t *testing.T) {
		podnet.Eventually(t, "it is ready", start(t, protocol.Container{}).kubeletFindsReady)
	})
	t.Run("with a port that no Service targets", func(t *testing.T) {
		podnet.Eventually(t, "it is ready", start(t, declaresPort).meter(protocol.Metering{}).kubeletFindsReady)
	})
}

func TestBadEnvironmentIsAFault(t *testing.T) {
	podnet.Require(t)
	s := New(ReadEnvironment(func(string) string { return "{" }), zap.NewNop())
	if got := s.Sample(); !strings.Contains(got.Fault, protocol.EnvConfig) || !strings.Contains(got.Fault, protocol.EnvPodIPs) ||
		got.Quiet != 0 {
		t.Errorf("got %+v, want a fault that names both variables", got)
	}
	podnet.Eventually(t, "a pod that is not described is ready", startPod(t, protocol.SidecarEnv{}).kubeletFindsReady)
}

func TestDrain(t *testing.T) {
	r := start(t, declaresPort).meter(served)
	r.listen(appPort, echo)
	podnet.Eventually(t, "it is ready", r.kubeletFindsReady)
	r.until("it is released early", ready)
	r.quietFor(2 * drainPoll)
	r.awaitUrgent()

	r.Apply(drainOrder)
	r.awaitUrgent()
	r.always("it drains", func(s protocol.Sample) bool { return s.Draining && !s.Ready && !r.kubeletFindsReady() })
	r.ask(r.dial(podnet.Client, podnet.Pod, appPort), "late")
	r.awaitUrgent()

	r.meter(served)
	if r.Sample().Draining || !r.kubeletFindsReady() {
		t.Error("the drain was not undone at once")
	}
	r.until("it is released early again", ready)

	r.Apply(drainOrder)
	r.Apply(drainOrder)
	if drains := r.Sample().Drains; drains != 2 {
		t.Errorf("after two drains, one of them ordered twice, it counts %d", drains)
	}
	r.mu.Lock()
	r.drainUntil = r.drainUntil.Add(-protocol.DrainLimit)
	r.mu.Unlock()
	podnet.Eventually(t, "the order lapses", r.kubeletFindsReady)
}

func TestEarlyReleaseFollowsTheProbe(t *testing.T) {
	r := start(t, protocol.Container{Readiness: httpProbe}).meter(served)
	var status atomic.Int32
	status.Store(http.StatusServiceUnavailable)
	r.serveHTTP(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) })
	r.always("it is not released", notReady)
	status.Store(http.StatusOK)
	r.awaitUrgent()
	r.until("it is released", ready)
	status.Store(http.StatusServiceUnavailable)
	if got := r.until("that is withdrawn", notReady); got.Peer != nil {
		t.Errorf("the sidecar's own probes counted: %+v", got.Peer)
	}
}

func TestNoEarlyRelease(t *testing.T) {
	delayed := *httpProbe
	delayed.InitialDelaySeconds = 600
	passing := protocol.Container{Readiness: httpProbe}
	for name, pod := range map[string]protocol.SidecarEnv{
		"a readiness gate":          {Containers: []protocol.Container{passing}, Gated: true},
		"an exec readiness probe":   {Containers: []protocol.Container{{Readiness: execProbe}}},
		"an exec startup probe":     {Containers: []protocol.Container{{Readiness: httpProbe, Startup: execProbe}}},
		"an initial delay":          {Containers: []protocol.Container{{Readiness: &delayed}}},
		"an opaque neighbour":       {Containers: []protocol.Container{passing, {}}},
		"a neighbour with no sound": {Containers: []protocol.Container{passing, {Ports: []protocol.ContainerPort{{Number: 9090}}}}},
		"a failing neighbour": {Containers: []protocol.Container{passing,
			{Readiness: &protocol.Probe{Kind: protocol.ProbeTCP, Port: 9090}}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := startPod(t, pod).meter(served)
			r.serveHTTP(func(http.ResponseWriter, *http.Request) {})
			r.always("it is not released", notReady)
		})
	}
}

func TestAwaitedPorts(t *testing.T) {
	probed := protocol.Container{Readiness: httpProbe, Ports: []protocol.ContainerPort{{Number: 443}}}
	for _, c := range []struct {
		name         string
		containers   []protocol.Container
		served, want []uint16
		directed     bool
	}{
		{name: "the declared ones until told", containers: []protocol.Container{declaresPort, probed}, want: []uint16{appPort}},
		{name: "the Services' once told", containers: []protocol.Container{declaresPort}, directed: true, served: []uint16{81},
			want: []uint16{81}},
		{name: "none for a probed app", containers: []protocol.Container{probed, {}}, directed: true, served: []uint16{443, 81}},
		{name: "an unprobed neighbour's", containers: []protocol.Container{probed, declaresPort}, directed: true,
			served: []uint16{443, appPort}, want: []uint16{appPort}},
	} {
		if got := awaitedPorts(c.containers, c.served, c.directed); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestStragglingPortHasADeadline(t *testing.T) {
	var wait listenWait
	now := time.Now()
	if wait.over(2, 0, now) || wait.over(2, 1, now) || wait.over(2, 1, now.Add(otherPortsLimit-1)) ||
		!wait.over(2, 1, now.Add(otherPortsLimit)) {
		t.Errorf("one port of two should do after %v, and no sooner", otherPortsLimit)
	}
}

func TestShutdownFollowsTheApp(t *testing.T) {
	r := start(t, declaresPort).meter(served)
	app := r.listen(appPort, echo)
	podnet.Eventually(t, "it is ready", r.kubeletFindsReady)
	go r.stop()
	r.always("it stays ready while the app listens", func(protocol.Sample) bool { return r.kubeletFindsReady() })
	_ = app.Close()
	podnet.Eventually(t, "it ends", func() bool { return !r.kubeletFindsReady() })
}

func TestFastProbesOnlyWhileAClientWaits(t *testing.T) {
	delayed := *httpProbe
	delayed.Kind = protocol.ProbeTCP // the sidecar does not study these, so each connection is the early release's
	r := start(t, protocol.Container{Readiness: &delayed})
	var probes atomic.Int32
	r.listen(appPort, func(net.Conn) { probes.Add(1) })
	r.Apply(protocol.Directive{Metering: served, NobodyWaits: true})
	r.always("the app is left alone", func(s protocol.Sample) bool { return !s.Ready && probes.Load() == 0 })
	r.meter(served).until("it is released for a client", ready)
}

func TestBusyCheck(t *testing.T) {
	r := start(t, declaresPort)
	checking := func(check protocol.BusyCheck) { r.meter(protocol.Metering{Ports: served.Ports, BusyCheck: check}) }
	faults := func(words string) {
		t.Helper()
		podnet.Eventually(t, "it reports "+words, func() bool { return strings.Contains(r.Sample().Fault, words) })
	}
	checking(protocol.BusyCheck{PortName: "admin", Path: "/busy"})
	faults("no port named admin")
	checking(protocol.BusyCheck{PortName: "http", Path: "/busy"})
	faults("gets no answer")

	var status atomic.Int32
	status.Store(http.StatusOK)
	r.serveHTTP(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) })
	podnet.Eventually(t, "it is at work", func() bool { return r.Sample().Work == protocol.Working })
	r.always("work is activity", busy)
	status.Store(http.StatusNoContent)
	if got := r.quietFor(50 * time.Millisecond); got.Work != protocol.NotWorking || got.Peer != nil {
		t.Errorf("after the work: %+v", got)
	}

	status.Store(http.StatusOK)
	last := drainOrder
	last.Metering, last.Orders.Barrier = r.scope.Load().Metering, 1
	if r.Apply(last); !busy(r.Sample()) {
		t.Error("the last sample before a sleep missed work that had just begun")
	}
}

func TestLivenessIsAnswered(t *testing.T) {
	start(t)
	podnet.Eventually(t, "the probe passes", func() bool {
		_, err := probe.Run(t.Context(), &protocol.Probe{Kind: protocol.ProbeHTTP, Port: protocol.LivePort, Path: "/"}, podnet.Pod)
		return err == nil
	})
}
