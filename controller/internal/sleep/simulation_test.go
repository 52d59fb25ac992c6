package sleep

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/clustertest"
	"lull.dev/lull/test/fakeclock"
)

// The simulation runs two replicas of the real controller under a fake clock, in a world of stale caches, late reports, cut-off
// sidecars, crashes, outages of the API server, and proxies that freeze for any length of time. A seed fixes the dice, but not the
// order in which goroutines throw them.
//
// It excuses the two losses that the manual names: what a crashed process held, and what reaches an operator's pod after its last
// sample, since such a pod is not drained.

var (
	histories = flag.Int("histories", 8, "how many histories the simulation plays of each scenario")
	onlySeed  = flag.Int("seed", -1, "the seed of every history, to look for a rare order of events again")
)

func seeds() []uint64 {
	all := make([]uint64, *histories)
	for i := range all {
		if all[i] = uint64(i); *onlySeed >= 0 {
			all[i] = uint64(*onlySeed)
		}
	}
	return all
}

// scenario is a way in which the workload sleeps.
type scenario struct {
	name                         string
	placeholder, group, operated bool
	// shrinks says that the pods request CPU, and that their kubelets can resize them.
	shrinks bool
}

var scenarios = []scenario{
	{name: "activator"}, {name: "placeholder", placeholder: true}, {name: "group", group: true}, {name: "operator", operated: true},
}

func (s scenario) options() options { return options{scenario: s, grace: grace, proves: true} }

func TestSimulationLosesNoRequestAndStrandsNothing(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			var total tally
			for _, seed := range seeds() {
				h := simulate(t, seed, s.options(), (*history).play)
				if len(h.faults) > 0 {
					t.Fatalf("seed %d: %v\n%s", seed, h.faults, h.trace)
				}
				total.add(h.tally)
			}
			t.Logf("%d histories: %+v", *histories, total)
			drainsAlone := !s.operated && !s.group
			if min(total.sleeps, total.served, total.crashes) < *histories/2 || total.freezes < *histories/8 ||
				drainsAlone && min(total.calledOff, total.overtaken) < *histories/20 {
				t.Errorf("the histories miss the edges: %+v", total)
			}
		})
	}
}

// Each run goes through one sleep and one wake, and the replica that makes the nth write crashes before it hears the answer.
func TestSimulationSurvivesACrashAfterAnyWrite(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			for n := 1; ; n++ {
				h := simulate(t, uint64(n), s.options(), func(h *history) {
					h.with(func() { h.crashAfter = h.writes + n })
					h.sleepAndWake()
				})
				if len(h.faults) > 0 {
					t.Fatalf("a crash after write %d: %v\n%s", n, h.faults, h.trace)
				}
				if h.writes < h.crashAfter {
					t.Logf("it crashed after each of %d writes", n-1)
					return
				}
			}
		})
	}
}

func TestSimulationNoticesAMissingProof(t *testing.T) {
	for _, proves := range []bool{true, false} {
		h := simulate(t, 0, options{grace: grace, proves: proves}, func(h *history) {
			h.with(func() { h.proxies[2].syncAt = time.Now().Add(time.Hour) }) // no replica runs on this node
			h.run(time.Minute)
			for range 30 {
				h.with(h.request)
			}
		})
		if lost := len(h.faults) > 0; lost == proves {
			t.Errorf("with one proxy frozen, and the proof %v: %v", proves, h.faults)
		}
	}
}

// A node whose proxy still leads to the last leader is silent, just like one behind a firewall.
func TestSimulationKeepsItsProofUnderANewLeader(t *testing.T) {
	undisturbed(t, func(h *history) {
		h.set("idle-after", "1d")
		h.run(5 * time.Second)
		h.with(func() {
			last := h.leader.pod
			h.proxies[last.node].syncAt, h.proxies[2].syncAt = time.Now().Add(time.Hour), time.Now().Add(time.Hour)
			h.crash(last)
			last.restartAt = time.Now().Add(time.Hour)
			h.api.Remove(last.Pod)
		})
		h.set("idle-after", idleAfter.String())
		h.until(3*time.Minute, "a stall", func() bool {
			h.judgeRoutes()
			return h.status().Reason == api.ReasonRoutingStalled && strings.Contains(h.status().Message, "node node-2")
		})
	})
}

// options say what is simulated. grace and proves are the safeguards between a change of route and a scale-down.
type options struct {
	scenario scenario
	grace    time.Duration
	proves   bool
}

// tally shows that the histories reach what they are for. overtaken counts the wakes that came between
// the two writes of a scale-down.
type tally struct{ sleeps, calledOff, overtaken, crashes, freezes, served int }

func (t *tally) add(o tally) {
	*t = tally{t.sleeps + o.sleeps, t.calledOff + o.calledOff, t.overtaken + o.overtaken, t.crashes + o.crashes, t.freezes + o.freezes,
		t.served + o.served}
}

type history struct {
	world
	options
	t     *testing.T
	kinds workload.ExtraKinds
	// sizes are the Deployments' replicas when awake.
	sizes              map[string]int32
	log                logr.Logger
	cacheLag, sliceLag time.Duration

	// world.mu covers the rest.
	tally
	// writes counts those of the replicas, and the one whose number is crashAfter ends its process.
	writes, crashAfter int
	// leader is nil until electAt.
	leader              *replica
	resign              context.CancelFunc
	electAt, outageTill time.Time
	drained, paused     bool
	// wholeAt is when the workloads were last all asleep, or all awake, and stalled is for how long a proxy has been frozen since.
	wholeAt time.Time
	stalled time.Duration
	waiting []*request
	// keepAlive is how long a client keeps a connection that an activator has joined to a pod.
	keepAlive time.Duration
}

// simulate runs a script from the moment that the workload serves on every node.
func simulate(t *testing.T, seed uint64, with options, script func(*history)) (h *history) {
	fakeclock.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer time.Sleep(time.Minute) // for calls that are under way
		defer cancel()
		h = &history{t: t, options: with, cacheLag: 3 * time.Second, sliceLag: time.Second}
		certificate, err := newCertificate()
		if err != nil {
			t.Fatal(err)
		}
		h.ctx, h.certificate = ctx, certificate
		h.log = funcr.New(func(_, line string) { h.with(func() { h.notef("%s", line) }) }, funcr.Options{})
		h.init(seed)
		h.setUp()
		for node := range 2 {
			pod := newPod(fmt.Sprint("lull-", node), true, time.Now())
			pod.Namespace, pod.Labels = lullNamespace, workload.ComponentLabels
			pod.Spec.NodeName = fmt.Sprint("node-", node)
			pod.Status.PodIPs = []corev1.PodIP{{IP: fmt.Sprint("10.244.0.", node+1)}}
			h.api.Put(pod)
			h.controllers = append(h.controllers,
				&controllerPod{Pod: pod, node: node, labels: map[uint16][]byte{}, backlog: map[uint16][]*request{}})
		}
		h.until(time.Minute, "every node to route to it", func() bool {
			return !slices.ContainsFunc([]int{0, 1, 2}, func(node int) bool {
				_, served := h.route(node, entrances[0])
				_, shown := h.route(node, theBeacon)
				return !served || h.proves && !shown
			})
		})
		script(h)
	})
	return h
}

// setUp adds what the scenario needs to the one workload.
func (h *history) setUp() {
	h.sizes = map[string]int32{web.Name: *h.deployment().Spec.Replicas}
	if h.scenario.placeholder {
		h.set("placeholder", "always")
	}
	if h.scenario.group {
		h.formGroup()
	}
	if h.scenario.shrinks {
		h.allowResizing()
	}
	if h.operated = h.scenario.operated; h.operated {
		if err := h.kinds.Set(herdKind); err != nil {
			h.t.Fatal(err)
		}
		h.api.Put(newHerd(h.sizes[web.Name]))
	}
}

func (h *history) controllerAt(addr netip.Addr) *controllerPod {
	return h.controllers[slices.IndexFunc(h.controllers, func(pod *controllerPod) bool { return pod.Status.PodIPs[0].IP == addr.String() })]
}

// until steps until a condition, which is called under world.mu, holds.
func (h *history) until(limit time.Duration, what string, done func() bool) {
	for end, finished := time.Now().Add(limit), false; !finished; h.step() {
		h.with(func() {
			finished = done()
			if !finished && time.Now().After(end) {
				h.failf("it waited in vain for %s: %d requests wait, and there are %d replicas", what, len(h.waiting), *h.deployment().Spec.Replicas)
				finished = true
			}
		})
	}
}

func (h *history) run(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		h.step()
	}
}

func (h *history) asleep() bool {
	return *h.deployment().Spec.Replicas == 0 && len(h.pods)+len(h.waiting) == 0 &&
		!slices.ContainsFunc(clustertest.All[*batchv1.CronJob](h.api), func(c *batchv1.CronJob) bool { return !*c.Spec.Suspend })
}

// restored reports whether every workload has its own size again, and every CronJob its own suspend.
func (h *history) restored() bool {
	resized := func(d *appsv1.Deployment) bool { return *d.Spec.Replicas != h.sizes[d.Name] }
	toggled := func(c *batchv1.CronJob) bool { return *c.Spec.Suspend != (c.Name == pausedCronJob) }
	return !slices.ContainsFunc(clustertest.All[*appsv1.Deployment](h.api), resized) &&
		!slices.ContainsFunc(clustertest.All[*batchv1.CronJob](h.api), toggled)
}

// sleepAndWake keeps a client coming until all is restored, since a crash may take a request with it.
func (h *history) sleepAndWake() {
	h.until(4*time.Minute, "it to sleep", h.asleep)
	served := h.served
	h.with(h.request)
	h.until(time.Minute, "it to wake", func() bool {
		if len(h.waiting) == 0 && h.every(time.Second) {
			h.request()
		}
		return len(h.waiting) == 0 && h.served > served && h.restored()
	})
}

func (h *history) play() {
	// A connection waits for its fence only for so long. That is safe in an outage only where the activator's cache
	// keeps to the grace, as the proxies must.
	outages := h.below(2) == 0
	if !outages {
		h.sliceLag = 3 * time.Second
	}
	for end := time.Now().Add(90 * time.Second); time.Now().Before(end); h.step() {
		h.with(func() {
			h.disturb(outages)
			h.judgeRoutes()
		})
	}
	h.with(func() { h.disturbed = false })
	h.until(time.Hour, "the proxies to thaw", func() bool {
		return !slices.ContainsFunc(h.proxies[:], func(p nodeProxy) bool { return p.syncAt.Sub(p.synced) > grace })
	})
	h.sleepAndWake()

	// Leaving must restore everything too, though the leader crashes meanwhile.
	h.until(4*time.Minute, "it to sleep again", h.asleep)
	h.editNamespace(func(n *corev1.Namespace) { n.Labels = nil })
	h.run(h.upTo(2 * time.Second))
	h.with(func() {
		if h.leader != nil {
			h.crash(h.leader.pod)
		}
	})
	h.until(time.Minute, "all to be restored", func() bool { return h.restored() && len(clustertest.All[*v1alpha1.SleepGroup](h.api)) == 0 })
}

func (h *history) step() {
	time.Sleep(tick)
	synctest.Wait()
	for _, pod := range h.controllers {
		if pod.process != nil {
			pod.process.catchUp()
		} else if !time.Now().Before(pod.restartAt) {
			h.start(pod)
		}
	}
	h.with(func() {
		h.advance()
		for _, pod := range h.controllers {
			if pod.process != nil {
				pod.process.accept()
			}
		}
		h.elect()
		h.noteDrain()
		h.judgeGroup()
		h.followResizes()
	})
}

func (h *history) noteDrain() {
	drained := slices.ContainsFunc(h.podsOf(web.Name), func(p *process) bool { return time.Now().Before(p.drainTill) })
	if h.drained && !drained && *h.deployment().Spec.Replicas > 0 {
		h.calledOff++
	}
	h.drained = drained
}

func (h *history) elect() {
	candidate := h.controllers[h.below(2)].process
	if h.leader != nil || candidate == nil || time.Now().Before(h.electAt) {
		return
	}
	for _, pod := range h.controllers {
		if pod.process != nil {
			pod.process.election.Follow(candidate.pod.id().String())
		}
	}
	var term context.Context
	term, h.resign = context.WithCancel(candidate.ctx)
	h.leader = candidate
	h.notef("%s leads", candidate.pod.Name)
	candidate.election.Lead(term)
}

func (h *history) depose() {
	h.notef("%s no longer leads", h.leader.pod.Name)
	h.resign()
	h.leader, h.electAt = nil, time.Now().Add(h.upTo(tuning.LeaseDuration))
}

// judge looks at each of Lull's writes to a workload.
func (h *history) judge(before, after client.Object) {
	was, isWorkload := sizeOf(before)
	if !isWorkload {
		return
	}
	switch is, _ := sizeOf(after); {
	case was > 0 && is == 0:
		h.sleeps++
		for _, pod := range h.pods {
			if quiet := time.Since(h.lastRequestOf(pod)); pod.Labels["app"] == after.GetName() && quiet < idleAfter {
				h.failf("it was put to sleep %s after the last request of pod %s", quiet, pod.Name)
			}
			if after.GetName() == web.Name && !pod.exitsAt.IsZero() {
				h.failf("it was put to sleep while worker %s was finishing its job", pod.Name)
			}
		}
	case before.GetAnnotations()[api.IdledAt] != "" && after.GetAnnotations()[api.IdledAt] == "" && h.drained:
		h.overtaken++
	}
}

// disturb aims at the moments that matter: requests and crashes are likelier while the workload falls asleep.
func (h *history) disturb(outages bool) {
	h.disturbed = true
	requests, crashes, freezes := 20*time.Second, 90*time.Second, 90*time.Second
	deployment := h.deployment()
	switch {
	case deployment.Annotations[api.IdledAt] != "" && *deployment.Spec.Replicas > 0: // between two writes, of a sleep or a wake
		requests, crashes = 2*tick, 10*tick
	case *deployment.Spec.Replicas == 0:
		requests = 4 * time.Second
	case slices.ContainsFunc(h.podsOf(web.Name), func(p *process) bool { return p.barrier != 0 }):
		requests = 2 * time.Second
	case h.workerFinishing(): // or the rest of the group would seldom get its turn
		requests = 2 * time.Minute
	case h.drained:
		requests, crashes, freezes = 15*time.Second, 30*time.Second, 30*time.Second
	}
	now := time.Now()
	if h.every(requests) {
		h.request()
	}
	if pod := h.controllers[h.below(2)]; h.every(crashes) && pod.process != nil {
		h.crash(pod)
	}
	if h.every(freezes) {
		h.freezes++
		node := h.below(len(h.proxies))
		frozen := &h.proxies[node]
		for frozen.syncAt = now.Add(grace); h.below(8) > 0; { // any length can come up
			frozen.syncAt = frozen.syncAt.Add(grace)
		}
		h.notef("the proxy of node %d, which synced %s ago, freezes for %s", node, now.Sub(frozen.synced), frozen.syncAt.Sub(now))
	}
	if h.every(3*time.Minute) && h.leader != nil {
		h.depose()
	}
	if h.every(3 * time.Minute) {
		h.cutOff(h.upTo(25 * time.Second))
	}
	// A cut that is too short for the pods to count as silent can still end their drain, since its orders arrive late.
	if h.drained && h.every(20*time.Second) {
		h.cutOff(protocol.DrainLimit/2 + h.upTo(2*time.Second))
	}
	if h.every(time.Minute) && outages {
		h.outageTill = now.Add(h.upTo(5 * time.Second))
		h.notef("the API server is away for %s", h.outageTill.Sub(now))
	}
	if h.every(10 * time.Second) {
		_, _ = clustertest.Edit(h.api, web, "", func(*appsv1.Deployment) {}) // its controller writes the status
	}
}

// judgeRoutes finds a proxy that leads to a pod that has gone, whether or not a request happens to come that way.
func (h *history) judgeRoutes() {
	for node := range h.proxies {
		for _, backend := range h.backends(node, entrances[0]) {
			addr := backend.AddrPort.Addr()
			if workloadPods.Contains(addr) && !h.runs(addr) && !h.operated && !h.outwaited(node, addr) && len(h.faults) == 0 {
				h.failf("node %d still routes to %s, which has gone", node, backend.Name)
			}
		}
	}
}

func (h *history) cutOff(d time.Duration) {
	h.cutTill = time.Now().Add(d)
	h.notef("the pods are cut off for %s", d)
}

func (h *history) crash(pod *controllerPod) {
	h.crashes++
	h.notef("%s crashes", pod.Name)
	if h.leader == pod.process {
		h.depose()
	}
	pod.process.kill()
	h.waiting = slices.DeleteFunc(h.waiting, func(c *request) bool { return c.holder == pod.process })
	pod.process, pod.restartAt = nil, time.Now().Add(time.Second+h.upTo(7*time.Second))
}

func (h *history) request() { h.requestFrom(netip.MustParseAddr("10.244.9.9")) }

func (h *history) requestFrom(source netip.Addr) {
	node, e := h.below(len(h.proxies)), entrances[h.below(len(entrances))]
	backend, found := h.route(node, e)
	placeholder := slices.IndexFunc(h.placeholders, func(p *placeholderProcess) bool { return p.addr == backend.AddrPort.Addr() })
	switch {
	case !found:
		h.failf("Service %s had no backend for port %s on node %d", e.service, e.port, node)
	case !workloadPods.Contains(backend.AddrPort.Addr()):
		pod, port, c := h.controllerAt(backend.AddrPort.Addr()), backend.AddrPort.Port(),
			&request{history: h, entrance: e, from: source, staysOpen: h.keepAlive}
		if pod.labels[port] == nil {
			h.failf("a request was routed to %s, where nothing listens", backend.AddrPort)
			return
		}
		pod.backlog[port] = append(pod.backlog[port], c)
		h.waiting = append(h.waiting, c)
	case placeholder >= 0:
		c := &request{history: h, entrance: e, from: source}
		h.waiting = append(h.waiting, c)
		h.placeholders[placeholder].hold(c)
	case h.serve(e, backend.AddrPort):
		h.served++
	case !h.operated && !h.outwaited(node, backend.AddrPort.Addr()):
		h.failf("node %d routed a request to %s, which had gone", node, backend.Name)
	}
}
