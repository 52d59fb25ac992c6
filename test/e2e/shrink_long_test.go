//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/test/app"
	"lull.dev/lull/test/harness"
)

// The cases share one boot of the node. The small ones run two at a time, which is all that its one emulated core can carry.
func TestShrinking(t *testing.T) {
	harness.Long(t)
	harness.WithQEMU(t).ServeMetricsAPI()
	t.Run("together", func(t *testing.T) {
		room := make(chan struct{}, 2)
		for name, run := range map[string]func(*harness.Env){
			"memory": shrinksMemoryToo, "first-stage": shrinksBeforeItSleeps, "group": shrinksAsAGroup, "guaranteed": shrinksGuaranteedIfAsked,
			"hpa": leavesWhatAnHPADividesBy, "limit-range": shrinksWithinALimitRange, "quota": waitsForAQuota,
			"eviction": replacesAShrunkPodWithAShrunkOne, "rollout": rollsOutAtFullSize,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				room <- struct{}{}
				t.Cleanup(func() { <-room })
				run(harness.Exclusive(t, notYet))
			})
		}
	})
	t.Run("full-node", func(t *testing.T) { waitsForAFullNode(harness.Exclusive(t, notYet)) })
	t.Run("sidecar-limits", func(t *testing.T) { sidecarsFitTheirLimits(harness.Exclusive(t, notYet)) })
	t.Run("pause-and-uninstall", func(t *testing.T) { leavingRestores(harness.Exclusive(t, notYet)) })
}

func (r *resizable) shrinkSoon() { r.Set("shrink-after", "10s") }

func (r *resizable) shrink() size {
	r.e.T.Helper()
	r.shrinkSoon()
	return r.waitShrunk()
}

func (r *resizable) staysOriginal() {
	r.e.T.Helper()
	r.e.Consistently(20*time.Second, r.Name+" having its full size", func() error {
		s, err := r.size()
		return harness.Expect(err == nil && r.isOriginal(s), "it has %s and %+v (%v)", &s.spec, s.cgroup, err)
	})
}

func shrinksMemoryToo(e *harness.Env) {
	web := deployResizable(e, "web", harness.Requests("100m", "400Mi"), harness.Limits("1", "512Mi"),
		harness.Setting("shrink", "all"), harness.Setting("idle-after", "never"))
	const held = 24 << 20
	e.Do(harness.Request{URL: web.URL("/memo"), Method: http.MethodPut, Body: app.Pattern(held)})
	shrunk := web.shrink()
	if memory := shrunk.spec.Requests.Memory().Value(); memory < 2*held || memory >= 400<<20 || shrunk.cgroup.MemoryLimit != 512<<20 {
		e.T.Errorf("with %d bytes in memory it has %s and %+v", held, &shrunk.spec, shrunk.cgroup)
	}
	web.restoreByTraffic()
	if size := len(web.Get("/memo").Body); size != held {
		e.T.Errorf("%d bytes are left in its memory", size)
	}
}

func shrinksBeforeItSleeps(e *harness.Env) {
	web := deployResizable(e, "web")
	web.shrink()
	web.WaitReason(api.ReasonShrunk)
	web.WaitEvent(api.ReasonShrunk)
	if cores := e.Metric("lull_shrunk_cpu_cores", "workload_namespace", e.Namespace); cores <= 0 || cores >= 0.1 {
		e.T.Errorf("the metrics say that %v cores are given back", cores)
	}
	web.restoreByTraffic()
	web.WaitEvent(api.ReasonRestored)

	web.waitShrunk()
	web.Set("idle-after", "20s")
	web.WaitAsleep()
	load := web.keepBusy()
	requireNewPodAtFullSize(web)
	load.StopClean()
}

func requireNewPodAtFullSize(r *resizable) {
	r.e.T.Helper()
	before := r.cgroup
	if r.adoptNewPod(); r.cgroup != before || r.pod.Annotations[api.OriginalRequests] != "" {
		r.e.T.Errorf("the new pod has %s and %+v, not %+v", &r.pod.Spec.Containers[0].Resources, r.cgroup, before)
	}
}

func shrinksAsAGroup(e *harness.Env) {
	web, db := deployResizable(e, "web", harness.Setting("group", "shop")), deployResizable(e, "db", harness.Setting("group", "shop"))
	web.shrinkSoon()
	db.shrinkSoon()
	web.waitShrunk()
	db.waitShrunk()
	e.WaitGroup("shop", "shrunk", func(s v1alpha1.SleepGroupStatus) bool { return s.State == v1alpha1.Shrunk })

	load := web.keepBusy()
	web.waitRestored()
	db.waitRestored()
	db.staysOriginal()
	load.StopClean()
}

func shrinksGuaranteedIfAsked(e *harness.Env) {
	notes := deployResizable(e, "notes", harness.Requests("200m", "64Mi"), harness.Limits("200m", "64Mi"), emptyDirAt("rows", app.DataDir))
	if class := notes.pod.Status.QOSClass; class != corev1.PodQOSGuaranteed {
		e.T.Fatalf("its class is %s", class)
	}
	callNote(e, notes.Workload, http.MethodPut, "kept")
	notes.Set("idle-after", "10s")
	notes.waitHeldUp(api.ReasonCannotShrink, "Guaranteed")
	notes.staysOriginal()

	notes.Set("shrink", "cpu")
	if shrunk := notes.waitShrunk(); shrunk.cgroup.MillicoreLimit != shrunk.spec.Requests.Cpu().MilliValue() {
		e.T.Errorf("it has %s and %+v", &shrunk.spec, shrunk.cgroup)
	}
	notes.restoreByTraffic()
}

const utilizationHPA = `
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 2
  behavior: {scaleUp: {selectPolicy: Disabled}}
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}]
`

func leavesWhatAnHPADividesBy(e *harness.Env) {
	web := deployResizable(e, "web")
	web.shrink()
	e.Apply(utilizationHPA)
	web.waitRestored()
	web.waitHeldUp(api.ReasonCannotShrink, "web")
	web.staysOriginal()
}

func shrinksWithinALimitRange(e *harness.Env) {
	e.Apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: floor}, spec: {limits: [{type: Container, min: {cpu: 60m}}]}}`)
	web := deployResizable(e, "web")
	if shrunk := web.shrink(); shrunk.spec.Requests.Cpu().MilliValue() != 60 {
		e.T.Errorf("it has %s", &shrunk.spec)
	}
	web.restoreByTraffic()
}

func waitsForAQuota(e *harness.Env) {
	e.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: cpu}, spec: {hard: {requests.cpu: 160m}}}`)
	web := deployResizable(e, "web")
	web.shrink()
	// It takes the quota though no node will have it.
	spec := harness.NewSpec("other", harness.Requests("100m", "32Mi"))
	spec.Pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "none"}
	other := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "other"}, Spec: spec.Pod.Spec}
	e.Eventually("the freed quota to admit another pod", func() error { return e.Client.Create(e.Ctx, other) })

	load := web.keepBusy()
	web.waitHeldUp(api.ReasonRestoreDeferred, "quota")
	web.WaitEvent(api.ReasonRestoreDeferred)
	e.Must(e.Client.Delete(e.Ctx, other))
	web.waitRestored()
	load.StopClean()
}

func replacesAShrunkPodWithAShrunkOne(e *harness.Env) {
	web := deployResizable(e, "web")
	full, shrunk := web.cgroup, web.shrink()
	web.WaitSleeper("ready for a new pod", func(s v1alpha1.SleeperStatus) bool { return s.NewPods != nil })
	history := web.RecordPods()
	e.Must(e.Clientset.CoreV1().Pods(e.Namespace).EvictV1(e.Ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: web.pod.Name}}))
	web.adoptNewPod()
	web.staysShrunk()
	for _, pod := range slices.Concat(history()...) {
		if cpu := pod.Spec.Containers[0].Resources.Requests.Cpu(); !cpu.Equal(*shrunk.spec.Requests.Cpu()) {
			e.T.Fatalf("pod %s asked for %s, where the evicted one had %s", pod.Name, cpu, shrunk.spec.Requests.Cpu())
		}
	}

	load := web.keepBusy()
	web.waitSize("of its template's size", func(s size) bool {
		return s.cgroup == full && s.spec.Requests.Cpu().MilliValue() == 100 && s.annotations[api.OriginalRequests] == ""
	})
	load.StopClean()
}

func (r *resizable) staysShrunk() {
	r.e.T.Helper()
	r.e.Consistently(20*time.Second, r.Name+" being shrunk", func() error {
		s, err := r.size()
		return harness.Expect(err == nil && s.annotations[api.OriginalRequests] != "", "it has %s (%v)", &s.spec, err)
	})
}

func rollsOutAtFullSize(e *harness.Env) {
	web := deployResizable(e, "web")
	web.shrink()
	history, old := web.RecordPods(), web.pod.UID
	web.EditPod(func(pod *corev1.PodTemplateSpec) { pod.Annotations = map[string]string{"version": "2"} })
	web.adoptNewPod()
	states := slices.Concat(history()...)
	first := states[slices.IndexFunc(states, func(pod corev1.Pod) bool { return pod.UID != old })]
	if cpu := first.Spec.Containers[0].Resources.Requests.Cpu(); cpu.MilliValue() != 100 {
		e.T.Errorf("the new version started with %s", cpu)
	}
	web.waitSize("shrunk in its turn", func(s size) bool { return s.spec.Requests.Cpu().MilliValue() < 100 })
}

func waitsForAFullNode(e *harness.Env) {
	notes := deployResizable(e, "notes", harness.Requests("700m", "32Mi"), emptyDirAt("rows", app.DataDir),
		harness.Setting("wake-timeout", "5s"))
	callNote(e, notes.Workload, http.MethodPut, "kept")
	notes.Set("idle-after", "10s")
	if shrunk := notes.waitShrunk(); shrunk.annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] != "false" {
		e.T.Errorf("a node autoscaler may move it: %v", shrunk.annotations)
	}
	neighbour := deployNeighbour(e, "500m")
	waitRunning(e, neighbour)

	load := notes.keepBusy()
	notes.waitHeldUp(api.ReasonRestoreDeferred, harness.QEMUNode)
	notes.staysShrunk() // and is not replaced, since it holds data
	removeNeighbour(e, neighbour)
	notes.waitRestored()
	load.StopClean()
}

func sidecarsFitTheirLimits(e *harness.Env) {
	const connections = 1000
	for meter, limit := range map[string]int64{"socket": 64 << 20, "http": 256 << 20} {
		web := deployResizable(e, meter, harness.Limits("1", "256Mi"), harness.Setting("meter", meter))
		if sidecar, err := e.Cgroup(web.pod, api.SidecarContainer); err != nil || sidecar.MemoryLimit != limit || sidecar.MillicoreLimit == 0 {
			e.T.Fatalf("the sidecar of the %s meter has %+v (%v)", meter, sidecar, err)
		}
		// They come at once, which also leaves the emulated core little time for the sidecar's liveness probe.
		e.StartLoad(harness.LoadSpec{
			URL: web.URL("/?ms=10000"), Clients: connections, Requests: 2, KeepAlive: true,
		}).WaitClean()
		web.shrink() // which needs the sidecar's samples, and fails if it has restarted
	}
}

func leavingRestores(e *harness.Env) {
	notes := deployResizable(e, "notes", emptyDirAt("rows", app.DataDir))
	callNote(e, notes.Workload, http.MethodPut, "kept")
	notes.Set("idle-after", "10s")
	notes.waitShrunk()
	e.UpgradeLull("--set", "paused=true")
	notes.waitRestored()
	notes.WaitReason(api.ReasonPaused)

	e.UpgradeLull()
	notes.waitShrunk()
	e.SetEnabled(false)
	notes.waitRestored()

	e.SetEnabled(true)
	notes.waitShrunk()
	e.Run("helm", "uninstall", "lull", "--namespace", harness.LullNamespace, "--wait")
	notes.waitRestored()
}
