package sleep

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"lull.dev/lull/api/settings"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/stats"
	"lull.dev/lull/controller/wake"
)

// The simulation runs the real Decide and wake.Next in a world of stale caches, reordered reports, cut-off
// sidecars and crashes. Its one assumption is the product's: a proxy follows a slice within the routing grace.
const proxyLag = grace - 2*tick

func TestSimulationLosesNoRequestAndStrandsNothing(t *testing.T) {
	const histories = 2000
	var total tally
	for seed := range uint64(histories) {
		h := newHistory(seed, grace)
		if h.play(); len(h.faults) > 0 {
			t.Fatalf("seed %d: %v", seed, h.faults)
		}
		total = tally{total.sleeps + h.sleeps, total.calledOff + h.calledOff, total.overtaken + h.overtaken, total.crashes + h.crashes, total.served + h.served}
	}
	t.Logf("%d histories: %+v", histories, total)
	if min(total.sleeps, total.calledOff, total.crashes) < histories/2 || total.overtaken < 10 {
		t.Errorf("the histories miss the edges: %+v", total)
	}
}

func TestSimulationNoticesAMissingGrace(t *testing.T) {
	for seed := range uint64(500) {
		h := newHistory(seed, 0)
		if h.play(); len(h.faults) > 0 {
			return
		}
	}
	t.Error("no request was lost, though pods left before proxies could follow")
}

// tally shows that the histories reach what they are for. overtaken counts the wakes that came between
// the two writes of a scale-down.
type tally struct{ sleeps, calledOff, overtaken, crashes, served int }

type history struct {
	world
	tally
	grace    time.Duration
	settings settings.Settings
	services []*corev1.Service

	leader struct {
		backAt, dueAt, servedSince time.Time
		workloads, others          cursor
		memory                     Memory
		status                     v1alpha1.SleeperStatus
		samples                    map[string]stats.Observed
		written                    string
		// marked is set between the two writes of a scale-down, after which its memory applies.
		marked *cluster.Workload
		after  Memory
	}
	activator struct {
		workloads, others cursor
		held              []time.Time
		covered           time.Time
		// waking is the workload as the wake in progress knows it.
		waking *cluster.Workload
	}
}

func newHistory(seed uint64, grace time.Duration) *history {
	h := &history{grace: grace, services: []*corev1.Service{newService()}}
	h.random, h.now = rand.New(rand.NewPCG(seed, 0)), epoch
	h.live.workload = newWorkload(1 + h.random.Int32N(2))
	h.live.workload.ResourceVersion = "1"
	h.past = []stored{h.live}
	h.settings, _ = settings.Resolve(nil, namespace.Annotations, nil)
	h.leader.samples = map[string]stats.Observed{}
	return h
}

func (h *history) play() {
	for len(h.read(&h.proxy, proxyLag).ready()) == 0 {
		h.step()
	}
	for end := h.now.Add(90 * time.Second); h.now.Before(end); {
		h.disturb()
		h.step()
	}
	for end := h.now.Add(2 * time.Minute); !h.live.workload.Asleep() || len(h.activator.held)+len(h.pods) > 0; h.step() {
		if h.now.After(end) {
			h.failf("it never settled: %d held, %d replicas, %+v", len(h.activator.held), h.live.workload.Replicas, h.leader.status)
			return
		}
	}
	h.request() // one more, to show that it can be woken
	for end := h.now.Add(30 * time.Second); len(h.activator.held) > 0; h.step() {
		if h.now.After(end) {
			h.failf("it is stranded asleep")
			return
		}
	}
}

func (h *history) step() {
	h.advance(func(sample stats.Observed) {
		if l := &h.leader; h.now.After(l.backAt) && sample.Seq > l.samples[sample.Pod].Seq {
			l.samples[sample.Pod] = sample
		}
	})
	h.read(&h.proxy, proxyLag)
	h.activate()
	h.lead()
}

// disturb aims at the moments that matter: requests and crashes are likelier while the workload falls asleep.
func (h *history) disturb() {
	requests, crashes := 25*time.Second, 90*time.Second
	switch l := &h.leader; {
	case l.marked != nil:
		requests, crashes = 3*tick, 5*tick
	case l.memory.Step == AwaitingSamples:
		requests = 3 * time.Second
	case l.memory.Step != NotDrowsy:
		requests, crashes = 15*time.Second, 30*time.Second
	}
	if h.every(requests) {
		h.request()
	}
	if l := &h.leader; h.every(crashes) {
		h.crashes++
		l.backAt, l.memory, l.marked, l.written, l.servedSince = h.now.Add(time.Second+h.upTo(7*time.Second)), recall(&l.status), nil, "", time.Time{}
		clear(l.samples)
	}
	if a := &h.activator; a.waking != nil && h.every(10*tick) {
		h.crashes++
		a.waking, a.held, a.covered = nil, nil, time.Time{} // the one loss that is allowed
	}
	if h.every(2 * time.Minute) {
		h.cutTill = h.now.Add(h.upTo(25 * time.Second))
	}
}

func (h *history) request() {
	routes := h.read(&h.proxy, proxyLag)
	backends := routes.ready()
	if routes.activator {
		backends = append(backends, "activator")
	}
	if len(backends) == 0 {
		h.failf("the Service had no backend")
		return
	}
	switch backend := backends[h.random.IntN(len(backends))]; {
	case backend == "activator":
		h.activator.held = append(h.activator.held, h.now)
	case h.serve(backend):
		h.served++
	default:
		h.failf("a request was routed to %s, which had gone", backend)
	}
}

// activate is the activator of a replica that does not lead. It makes one write a tick.
func (h *history) activate() {
	a := &h.activator
	cached, ready := h.read(&a.workloads, 3*time.Second).workload, h.read(&a.others, 3*time.Second).ready()
	if a.waking == nil && len(a.held) > 0 && (cached.Asleep() || !a.held[len(a.held)-1].Before(a.covered)) {
		a.waking = cached
	}
	if a.waking != nil {
		write, needed := wake.Next(h.managed(a.waking), h.now)
		if needed {
			a.waking = h.write(a.waking, func(w *cluster.Workload) { apply(w, write) })
		}
		switch {
		case a.waking == nil:
			a.waking = h.live.workload
		case write.Replicas == 0:
			a.waking, a.covered = nil, h.now.Add(wake.FenceCovers)
		}
	}
	a.held = slices.DeleteFunc(a.held, func(arrived time.Time) bool {
		if arrived.Before(a.covered) && len(ready) > 0 && h.serve(ready[h.random.IntN(len(ready))]) {
			h.served++
			return true
		}
		return false
	})
}

func apply(w *cluster.Workload, write wake.Write) {
	w.Replicas = max(w.Replicas, write.Replicas)
	annotate(w, write.Annotations)
}

func (h *history) managed(w *cluster.Workload) *cluster.Managed {
	return &cluster.Managed{Workload: w, Enabled: true, Settings: h.settings}
}

// lead does what Reconciler.step and the publisher do.
func (h *history) lead() {
	l := &h.leader
	cached, others := h.read(&l.workloads, 3*time.Second).workload, h.read(&l.others, time.Second)
	if h.now.Before(l.backAt) {
		return
	}
	if l.marked != nil {
		if h.every(3 * tick) {
			h.scaleDown()
		}
		return
	}
	if order, err := resourceversion.CompareResourceVersion(cached.ResourceVersion, l.written); err == nil && order < 0 || h.now.Before(l.dueAt) {
		return
	}
	s := Snapshot{
		Subject:  &cluster.Subject{Managed: h.managed(cached), Pods: others.pods, Services: h.services},
		Metering: metering, Samples: l.samples, Grace: h.grace, Nonce: h.random.Uint64() | 1,
	}
	if !others.activator {
		s.Routing.Publishing = "the slice"
	}
	if len(others.ready()) > 0 {
		s.Routing.Withdrawing = "the pods"
	}
	d, memory := Decide(s, l.memory, h.now) // it never hears of held connections, so the fence alone must do
	l.dueAt = h.now.Add(h.upTo(min(d.Recheck, time.Second)))
	switch d.Action {
	case ScaleToZero:
		l.marked, l.after = h.write(cached, func(w *cluster.Workload) { annotate(w, d.Annotations) }), memory
		return
	case Annotate:
		if written := h.write(cached, func(w *cluster.Workload) { annotate(w, d.Annotations) }); written != nil {
			l.written = written.ResourceVersion
		}
	case Wake:
		if write, needed := wake.Next(h.managed(h.live.workload), h.now); needed {
			h.write(h.live.workload, func(w *cluster.Workload) { apply(w, write) })
		}
	}
	if l.memory.Step != NotDrowsy && d.State == v1alpha1.Awake {
		h.calledOff++
	}
	l.memory, l.status.State, l.status.Message, l.status.Since = memory, d.State, d.Message, new(stamp(memory.Since))
	h.direct(d.Orders)
	h.publish(d.State, len(others.ready()) > 0)
}

func (h *history) scaleDown() {
	l := &h.leader
	marked := l.marked
	if l.marked = nil; !StillDecided(marked, h.live.workload) {
		h.overtaken++
		return
	}
	for _, p := range h.pods {
		if quiet := h.now.Sub(p.busyTill); quiet < idleAfter {
			h.failf("it was put to sleep %s after the last request of pod %s", quiet, p.name)
		}
	}
	h.sleeps++
	l.written, l.memory = h.write(h.live.workload, func(w *cluster.Workload) { w.Replicas = 0 }).ResourceVersion, l.after
	l.status.State, l.status.Since = v1alpha1.Asleep, new(stamp(h.now))
}

func (h *history) publish(state v1alpha1.State, served bool) {
	const settle = 3 * time.Second
	switch l := &h.leader; {
	case state == v1alpha1.Drowsy || state == v1alpha1.Asleep || state == v1alpha1.Waking && !served:
		h.live.activator, l.servedSince = true, time.Time{}
	case !served:
		l.servedSince = time.Time{}
	case l.servedSince.IsZero():
		l.servedSince = h.now
	case h.now.Sub(l.servedSince) >= settle:
		h.live.activator = false
	}
}
