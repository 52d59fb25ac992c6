//go:build bench

package bench

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/app"
	"lull.dev/lull/test/harness"
)

var sizes = flag.String("sizes", "", "the rising numbers of workloads that TestMostlyAsleep measures, such as 100,1000,10000")

// fleetFigures is what was measured at one size.
type fleetFigures struct {
	size int
	used cost
	// floor shows how much of a slower wake is Kubernetes's own, which shares these cores.
	takeover, wake, floor time.Duration
}

// takeovers is how many times the lead changes hands at each size.
const takeovers = 3

// TestMostlyAsleep measures the controller with many workloads, nine in ten of them asleep. The controller manager and kube-proxy
// are stopped, because on two cores they would need an hour for so many. The test leaves the lab unfit for another measurement.
func TestMostlyAsleep(t *testing.T) {
	if *sizes == "" {
		t.Skip("it needs a lab of its own: run make bench-large")
	}
	e, plain := exclusive(t)
	e.RollController()
	fleet := newFleet(e)
	fleet.awakeOneIn = 10
	// One namespace may hold only 2,000 of the activator's ports.
	for range 9 {
		fleet.namespaces = append(fleet.namespaces, e.NewNamespace().Namespace)
	}
	e.Eventually("the ConfigMap that a real pod mounts", func() error {
		const name = "kube-root-ca.crt"
		return errors.Join(e.Client.Get(e.Ctx, e.Key(name), &corev1.ConfigMap{}), e.Client.Get(e.Ctx, plain.Key(name), &corev1.ConfigMap{}))
	})
	e.StopDaemon("kube-controller-manager")
	e.StopDaemon("kube-proxy")

	var all []fleetFigures
	for text := range strings.SplitSeq(*sizes, ",") {
		size, err := strconv.Atoi(text)
		if err != nil || size <= fleet.size {
			t.Fatalf("-sizes=%s is not a list of rising numbers", *sizes)
		}
		began := time.Now()
		// Thousands at once would saturate the API server, and Lull rightly wakes a sleeper whose slice it cannot write for a minute.
		for fleet.size < size {
			fleet.growTo(min(size, fleet.size+500))
			fleet.waitSettled()
		}
		t.Logf("growing to %d workloads took %s", size, seconds(time.Since(began)))
		time.Sleep(*window / 2) // the new sidecars elect their Lease holders meanwhile

		now := fleetFigures{size: size, used: costOf(e, controllerPIDs(e)...)}
		var wakes, floors, leads []time.Duration
		for run := range *runs {
			wakes = append(wakes, timeWakeInFleet(e, fmt.Sprintf("woken-%d-%d", size, run)))
			floors = append(floors, timePodStart(plain, fmt.Sprintf("started-%d-%d", size, run)))
		}
		for range takeovers {
			leads = append(leads, fleet.timeTakeover())
			fleet.waitSettled()
		}
		now.wake, now.floor, now.takeover = median(wakes), median(floors), median(leads)
		t.Logf("with %d workloads, the wakes took %v, the floors %v, and taking the lead %v", size, wakes, floors, leads)
		all = append(all, now)
		reportFleet(t, all)
	}
}

// reportFleet reports the last size. Growth is counted from the size before it, since fixed costs would hide it from the first.
func reportFleet(t *testing.T, all []fleetFigures) {
	now, first := all[len(all)-1], all[0]
	slower := float64(now.wake) / float64(first.wake)
	report(t, fmt.Sprintf("Controller with %d workloads, nine in ten asleep", now.size),
		fmt.Sprintf("%s; takes the lead in %s; a wake takes %s, %.2f×", now.used, seconds(now.takeover), seconds(now.wake), slower),
		fmt.Sprintf("a wake with %d: %s. The floor: %s, %.2f×", first.size, seconds(first.wake), seconds(now.floor),
			float64(now.floor)/float64(first.floor)), "1.2×", slower <= 1.2)
	if len(all) == 1 {
		return
	}
	before := all[len(all)-2]
	memory, cpu := now.used.mebibytes/before.used.mebibytes, now.used.millicores/before.used.millicores
	takeover, limit := float64(now.takeover)/float64(before.takeover), float64(now.size)/float64(before.size)
	report(t, fmt.Sprintf("Growth from %d such workloads to %d", before.size, now.size),
		fmt.Sprintf("memory %.1f×, CPU %.1f×, taking the lead %.1f×", memory, cpu, takeover), "",
		fmt.Sprintf("%.3g×", limit), max(memory, cpu, takeover) <= limit)
}

// waitSettled waits until the leader has judged every workload, has stats from those that are awake, and has no work queued.
func (f *fleet) waitSettled() {
	e := f.e
	e.Within(15*time.Minute, "the controller to settle", func() error {
		began := time.Now()
		page := e.MetricsPage(e.Leader())
		asleep := int(e.SumSeries(page, "lull_workload_state", "state", string(v1alpha1.Asleep)))
		active := int(e.SumSeries(page, "lull_workload_state", "state", string(v1alpha1.Awake), "reason", string(api.ReasonActive)))
		queued := e.SumSeries(page, "workqueue_depth")
		time.Sleep(3 * time.Since(began)) // a large page is expensive, and reading it must leave the controller most of the processor
		return harness.Expect(asleep >= f.size-f.awake() && active >= f.awake() && queued == 0,
			"%d are asleep, %d are active, and %.0f keys are queued", asleep, active, queued)
	})
}

// timeTakeover freezes the leader. It returns the time from when the other replica got the Lease until that has reconciled every
// workload and emptied its queues. The wait for the Lease is left out, because it is constant and would hide any growth.
func (f *fleet) timeTakeover() time.Duration {
	e := f.e
	old := e.Leader()
	next := f.controllers[slices.IndexFunc(f.controllers, func(pod corev1.Pod) bool { return pod.Name != old.Name })]
	reconciles := func(page []byte) float64 {
		return e.SumSeries(page, "controller_runtime_reconcile_total", "controller", "sleep")
	}
	before := reconciles(e.MetricsPage(next))
	thaw := e.Freeze(old, "")
	var lease coordinationv1.Lease
	pollQuickly(e, "the other replica to get the Lease", func() bool {
		e.Must(e.Client.Get(e.Ctx, client.ObjectKey{Namespace: harness.LullNamespace, Name: api.LeaderLease}, &lease))
		return strings.HasPrefix(*lease.Spec.HolderIdentity, next.Name+"_")
	})
	thaw()
	var asked time.Time
	pollQuickly(e, "the new leader to reconcile every workload", func() bool {
		asked = time.Now()
		page := e.MetricsPage(next)
		return reconciles(page)-before >= float64(f.size) && e.SumSeries(page, "workqueue_depth") == 0
	})
	took := asked.Sub(lease.Spec.AcquireTime.Time)
	e.WaitLull()
	return took
}

// pollQuickly is for a wait that is being timed. It pauses for as long as each look takes, so it uses half a core at most.
func pollQuickly(e *harness.Env, what string, done func() bool) {
	for deadline := time.Now().Add(harness.WaitTimeout); time.Now().Before(deadline); {
		began := time.Now()
		if done() {
			return
		}
		time.Sleep(max(5*time.Millisecond, time.Since(began)))
	}
	e.T.Fatalf("waited %s for %s", harness.WaitTimeout, what)
}

// noServiceLinks keeps the kubelet from writing variables for every Service of the namespace.
func noServiceLinks(s *harness.Spec) { s.Pod.Spec.EnableServiceLinks = new(false) }

// timePodStart times a pod with no Lull, from its creation until its app listens.
func timePodStart(plain *harness.Env, name string) time.Duration {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: plain.Namespace, Name: name}, Spec: harness.NewSpec(name, quickToGo, noServiceLinks).Pod.Spec,
	}
	rest()
	began := time.Now()
	plain.Create(pod)
	plain.Eventually("the pod to be ready", func() error {
		plain.Must(plain.Client.Get(plain.Ctx, plain.Key(name), pod))
		return harness.Expect(workload.Ready(pod), "it is %s", pod.Status.Phase)
	})
	response := plain.Do(harness.Request{URL: "http://" + net.JoinHostPort(pod.Status.PodIP, fmt.Sprint(app.PortHTTP))})
	plain.Must(plain.Client.Delete(plain.Ctx, pod))
	return time.UnixMicro(response.ListenedAt).Sub(began)
}

// timeWakeInFleet times a request to a new sleeper, whose pod really runs. The test does the work of the two stopped daemons:
// it connects straight to the leader's activator, and creates the pod when the Deployment is scaled up.
func timeWakeInFleet(e *harness.Env, name string) time.Duration {
	spec := harness.NewSpec(name, harness.Asleep, quickToGo, noServiceLinks)
	set, err := createWorkload(e, e.Namespace, spec)
	e.Must(err)
	web := e.Workload("Deployment", name)
	var address string
	e.Eventually("the activator", func() error {
		found := web.ActivatorSlices()
		if len(found) > 0 {
			address = net.JoinHostPort(e.Leader().Status.PodIP, fmt.Sprint(*found[0].Ports[0].Port))
		}
		return harness.Expect(len(found) > 0, "it has no slice")
	})
	e.WaitListening(address)
	rest()

	request := e.StartLoad(harness.LoadSpec{URL: "http://" + address, Requests: 1})
	pollQuickly(e, "the scale-up", func() bool { return web.Replicas() > 0 })
	pod := podOf(set, 0)
	e.Create(pod)
	result := request.WaitClean()
	if result.OK == 0 {
		e.T.FailNow()
	}

	// No garbage collector runs, so the test deletes each object.
	named := metav1.ObjectMeta{Namespace: e.Namespace, Name: name}
	sleeper := &v1alpha1.Sleeper{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: web.SleeperName()}}
	for _, object := range []client.Object{&appsv1.Deployment{ObjectMeta: named}, set, pod, spec.Service, sleeper} {
		e.Must(client.IgnoreNotFound(e.Client.Delete(e.Ctx, object)))
	}
	return result.Latencies[0]
}
