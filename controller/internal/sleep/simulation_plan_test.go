package sleep

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/plan"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/clustertest"
)

var (
	planWorkers = []string{"indexer", "mailer", "store"}
	monitor     = netip.MustParseAddr("10.244.7.1")
)

// Each history makes up a namespace, and lets the real controller report on it. It then applies some random changes with the planner's
// advice on top, and the controller must take to zero just the workloads that the planner has named.
func TestSimulationEndsAsThePlanForecasts(t *testing.T) {
	var advised, asleep, awake int
	for _, seed := range seeds() {
		var changes []plan.Change
		// The history's own faults are left aside. They assume one server with its workers, that nobody stops.
		var wrong string
		h := simulate(t, seed, options{grace: grace, proves: true}, func(h *history) {
			// These dice are the script's alone, so that a seed always gives the same namespace and changes.
			random := rand.New(rand.NewPCG(seed, 1))
			var mailed bool
			h.with(func() { mailed = h.makeUpNamespace(random) })
			h.run(15 * time.Second)
			n := h.readForPlan()
			given := randomChanges(n, random)
			advice := n.Advise(h.ctx, given...)
			tried := advice.Plan(h.ctx)
			for i, w := range tried.After.Workloads {
				if w.Outcome != plan.Sleeps && tried.Before.Workloads[i].Outcome == plan.Sleeps {
					wrong = "the advice keeps " + w.Ref.Name + " from sleeping"
				}
			}
			changes = slices.Concat(given, advice.Changes)
			h.apply(changes)
			wrong = cmp.Or(wrong, h.awaitOutcome(tried.After, mailed))
			advised += min(len(advice.Changes), 1)
			asleep, awake = asleep+tried.After.Count(plan.Sleeps), awake+tried.After.Count(plan.StaysAwake)
		})
		if wrong != "" {
			t.Fatalf("seed %d, after %+v: %v\n%s", seed, changes, wrong, h.trace)
		}
	}
	t.Logf("%d histories, %d with advice: %d workloads slept and %d stayed awake", *histories, advised, asleep, awake)
	if min(advised*4, asleep, awake*2) < *histories {
		t.Error("the histories are too alike")
	}
}

// makeUpNamespace adds three workers, and gives each workload some of the things that keep one awake. It reports whether the mailer
// polls the server. It needs world.mu.
func (h *history) makeUpNamespace(random *rand.Rand) (mailed bool) {
	sometimes := func() bool { return random.IntN(6) == 0 }
	annotate := func(d *appsv1.Deployment, name, value string) {
		metav1.SetMetaDataAnnotation(&d.ObjectMeta, api.Prefix+name, value)
	}
	for _, name := range planWorkers {
		worker := clustertest.Deployment(name, 1, nil)
		worker.Spec.Template.Spec.Containers = []corev1.Container{{Name: "app"}}
		switch random.IntN(16) { // One of these can keep a whole group up, so most workers have none.
		case 0:
			worker.Spec.Template.Spec.Containers[0].Image = "redis:8"
		case 1:
			worker.Spec.Template.Spec.Containers[0].Image = "cloudflare/cloudflared:1"
		case 2:
			annotate(worker, "idle-after", "never")
		case 3:
			annotate(worker, "wake-timeout", "soon")
		}
		h.api.Put(worker)
	}
	if sometimes() {
		_, _ = clustertest.Edit(h.api, web, "", func(d *appsv1.Deployment) { annotate(d, "depends-on", "store") })
	}
	if sometimes() {
		_, _ = clustertest.Edit(h.api, client.ObjectKey{Namespace: web.Namespace, Name: "internal"}, "", func(s *corev1.Service) {
			s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
		})
	}
	if sometimes() {
		h.api.Put(&networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: "neighbours"},
			Spec: networkingv1.NetworkPolicySpec{Ingress: []networkingv1.NetworkPolicyIngressRule{
				{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}}},
			}},
		})
	}
	pod := newPod("monitor", true, time.Now())
	pod.Namespace, pod.Status.PodIPs = "monitoring", []corev1.PodIP{{IP: monitor.String()}}
	h.api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: pod.Namespace}})
	h.api.Put(pod)
	monitored, mailed := random.IntN(2) == 0, random.IntN(2) == 0
	h.meter = h.pollers(monitored, mailed)
	return mailed
}

// pollers has the monitor or the mailer call the server all the time. Its sidecar counts them as its directive says.
func (h *history) pollers(monitored, mailed bool) func(*process, *protocol.Sample) {
	return func(p *process, sample *protocol.Sample) {
		var from []netip.Addr
		if monitored {
			from = append(from, monitor)
		}
		if mailed {
			from = append(from, h.runningMailers()...)
		}
		var calls []protocol.Caller
		for _, addr := range from {
			ignored := slices.ContainsFunc(p.metering.IgnoreFrom, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
			if p.Labels["app"] == web.Name && !ignored && !slices.Contains(p.metering.Inside, addr) {
				calls = append(calls, protocol.Caller{Peer: protocol.Peer{Addr: addr, Port: 8080, Every: time.Second}})
			}
		}
		if len(calls) > 0 {
			p.busyTill = time.Now()
			sample.Quiet, sample.Peer, sample.Others = 0, &calls[0].Peer, new(calls[1:])
		}
	}
}

// runningMailers leaves out the pods that have been told to stop. It needs world.mu.
func (h *history) runningMailers() (addrs []netip.Addr) {
	for _, mailer := range h.podsOf("mailer") {
		if mailer.exitsAt.IsZero() {
			addrs = append(addrs, mailer.addr)
		}
	}
	return addrs
}

func (h *history) readForPlan() *plan.Namespace {
	scheme := runtime.NewScheme()
	schemeErr := plan.AddToScheme(scheme)
	objects := plan.NewSnapshot(h.direct(), scheme, false)
	all, err := plan.Read(h.ctx, objects, workload.Clients{}, plan.Installation{Namespace: lullNamespace, ActivatorPorts: [2]int32{20000, 20009}},
		web.Namespace, time.Now(), func(*corev1.Namespace) bool { return true })
	if err := errors.Join(schemeErr, err); err != nil {
		h.t.Fatal(err)
	}
	return all[0]
}

func randomChanges(n *plan.Namespace, random *rand.Rand) (changes []plan.Change) {
	for range random.IntN(3) {
		all := n.Workloads()
		one, worker := all[random.IntN(len(all))], planWorkers[random.IntN(len(planWorkers))]
		choices := []plan.Change{
			n.Set("group", "all"), n.Set("volumes", "discard"), n.Set("ignore-from", "monitoring"),
			one.Set("group", "pair"), all[len(all)-1].Set("group", "pair"), one.Set("depends-on", worker), one.Set("idle-after", "never"),
			one.Set("stopped", "true"), one.Set("enabled", "false"), one.Set("wake-timeout", "1m"),
		}
		changes = append(changes, choices[random.IntN(len(choices))])
	}
	return changes
}

// apply makes the writes that the plugin's commands and manifests stand for.
func (h *history) apply(changes []plan.Change) {
	kube := h.direct()
	for _, c := range changes {
		object := map[string]client.Object{
			"Namespace": &corev1.Namespace{}, "Deployment": &appsv1.Deployment{}, "Service": &corev1.Service{},
			"NetworkPolicy": &networkingv1.NetworkPolicy{},
		}[c.Object.Kind]
		object.SetNamespace(c.Object.Namespace)
		object.SetName(c.Object.Name)
		var err error
		if c.Action == plan.Create {
			err = errors.Join(json.Unmarshal(c.MergePatch(), object), kube.Create(h.ctx, object))
		} else {
			err = kube.Patch(h.ctx, object, client.RawPatch(types.MergePatchType, c.MergePatch()))
		}
		if err != nil {
			h.t.Fatal(err)
		}
	}
}

// awaitOutcome waits until the forecast has held for longer than a sleep takes, or says how it has failed.
func (h *history) awaitOutcome(forecast plan.Forecast, mailed bool) (wrong string) {
	const holds, limit = 25 * time.Second, 3 * time.Minute
	for began, since := time.Now(), time.Now(); time.Since(since) < holds; h.run(time.Second) {
		h.with(func() { // A mailer that stays up goes on polling once the server has no sidecar to count that.
			if mailed && *h.deployment().Spec.Replicas == 0 {
				for _, addr := range h.runningMailers() {
					h.requestFrom(addr)
				}
			}
		})
		for _, d := range clustertest.All[*appsv1.Deployment](h.api) {
			if w := forecast.Workload(clustertest.Ref(d.Name)); (w.Outcome == plan.Sleeps) != (*d.Spec.Replicas == 0) {
				since, wrong = time.Now(), fmt.Sprintf("%s has %d replicas, and the forecast is %s %s", d.Name, *d.Spec.Replicas, w.Outcome, w.Why.Message)
			}
		}
		if time.Since(began) > limit {
			return wrong
		}
	}
	return ""
}

// direct is a client whose calls take no time, and never fail.
func (h *history) direct() *clustertest.Client {
	return &clustertest.Client{API: h.api, Travel: func() error { return nil }}
}
