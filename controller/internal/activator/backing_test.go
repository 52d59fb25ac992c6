package activator

import (
	"cmp"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/internal/netpol"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/clustertest"
)

// earlyStats has the pods that each workload's sidecars have reported as ready.
type earlyStats struct {
	Stats
	ready map[api.Ref][]stats.ReadyPod
}

func (s earlyStats) EarlyReady(ref api.Ref) []stats.ReadyPod { return s.ready[ref] }

func (earlyStats) NoteRelayed(api.Ref, netip.Addr, uint16) {}

func podOf(deployment string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: clustertest.Shop, Name: deployment + "-1-a", UID: "pod", Labels: map[string]string{"app": deployment},
		OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: deployment + "-1", Controller: new(true)}},
	}}
}

func dbService() *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: clustertest.Shop, Name: "db"}, Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": "db"}, Ports: []corev1.ServicePort{{Port: 5432, TargetPort: intstr.FromInt32(5432)}},
	}}
}

// The sidecars of an operator's object report under the name of the Deployment that it runs.
func TestAPatchedKindGetsTheEarlyReleaseOfTheWorkloadThatItRuns(t *testing.T) {
	herd := &unstructured.Unstructured{
		Object: map[string]any{"apiVersion": "test/v1", "kind": "Herd", "spec": map[string]any{"n": int64(1)}},
	}
	herd.SetNamespace(clustertest.Shop)
	herd.SetName("db")
	service := dbService()
	view, _ := clustertest.New(t, herd, service, podOf("db"), clustertest.Deployment("db", 1, nil))
	if err := view.Kinds.Set(`{"group":"test","version":"v1","kind":"Herd","resource":"herds","runs":{"kind":"Deployment"},
		"sleep":{"spec":{"n":0}},"wake":{"spec":{"n":"$previous"}}}`); err != nil {
		t.Fatal(err)
	}
	ref, address := api.Ref{Namespace: clustertest.Shop, Kind: "Herd", Name: "db"}, netip.MustParseAddrPort("10.0.0.1:5432")
	m, err := view.Managed(t.Context(), ref)
	if err != nil {
		t.Fatal(err)
	}
	subject, err := view.Subject(t.Context(), m)
	if err != nil {
		t.Fatal(err)
	}
	hub := earlyStats{ready: map[api.Ref][]stats.ReadyPod{}}
	b := &Backing{View: view, Hub: hub}
	target := Target{ServicePort: routing.ServicePort{Service: client.ObjectKeyFromObject(service)}, Workloads: []api.Ref{ref}}
	for _, want := range [][]netip.AddrPort{nil, {address}} {
		if got := b.Offer(t.Context(), target).Backends; !slices.Equal(got, want) {
			t.Errorf("the activator is offered %v, want %v", got, want)
		}
		if got := b.placeholderOffer(t.Context(), subject, subject.PlaceholderPorts()[0], "").Backends; !slices.Equal(got, want) {
			t.Errorf("a placeholder is offered %v, want %v", got, want)
		}
		hub.ready[clustertest.Ref("db")] = []stats.ReadyPod{{UID: "pod", Addrs: []netip.Addr{address.Addr()}}}
	}
}

func TestALateProbeOfTheControllersWakesNothing(t *testing.T) {
	service := dbService()
	view, c := clustertest.New(t, service, clustertest.Deployment("db", 0, nil))
	b := &Backing{View: view, Hub: earlyStats{}, Policies: netpol.NewChecker(view.Cache, view.PodByIP, view.Namespace, [2]int32{20000, 20009})}
	target := Target{ServicePort: routing.ServicePort{Service: client.ObjectKeyFromObject(service)}, Workloads: []api.Ref{clustertest.Ref("db")}}
	for address, source := range map[string]struct {
		meta    metav1.ObjectMeta
		ignored bool
	}{
		"10.0.0.1": {metav1.ObjectMeta{Namespace: view.Namespace, Name: "replica", Labels: workload.ComponentLabels}, true},
		"10.0.0.2": {metav1.ObjectMeta{Namespace: view.Namespace, Name: "neighbour"}, false},
		"10.0.0.3": {metav1.ObjectMeta{Namespace: clustertest.Shop, Name: "lookalike", Labels: workload.ComponentLabels}, false},
	} {
		pod := &corev1.Pod{ObjectMeta: source.meta, Status: corev1.PodStatus{PodIP: address, PodIPs: []corev1.PodIP{{IP: address}}}}
		if err := c.Create(t.Context(), pod); err != nil {
			t.Fatal(err)
		}
		if rules := b.Rules(t.Context(), target, netip.MustParseAddr(address)); rules.Ignored != source.ignored {
			t.Errorf("pod %s gets the rules %+v", pod.Name, rules)
		}
	}
}

func TestANewPodIsOfferedOnceItsOwnProbesHavePassed(t *testing.T) {
	started := metav1.NewTime(time.Now().Add(-time.Minute))
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}}
	service := dbService()
	for name, c := range map[string]struct {
		change  func(*corev1.Pod)
		release string
		offered bool
	}{
		"only the sidecar's probe is left": {offered: true},
		"the app's probe has not passed":   {change: func(pod *corev1.Pod) { pod.Status.ContainerStatuses[0].Ready = false }},
		"the app has no probe":             {change: func(pod *corev1.Pod) { pod.Spec.Containers[0].ReadinessProbe = nil }},
		"the sidecar has not started":      {change: func(pod *corev1.Pod) { pod.Status.ContainerStatuses[1].State.Running = nil }},
		"it is drained":                    {change: func(pod *corev1.Pod) { pod.Status.Conditions[0].LastTransitionTime = metav1.Now() }},
		"a readiness gate is closed": {change: func(pod *corev1.Pod) {
			pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/warm"}}
		}},
		"its owner wants Ready": {release: string(settings.ReleaseWhenReady)},
	} {
		pod := podOf("db")
		probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{}}}
		pod.Spec.Containers = []corev1.Container{{Name: "db", ReadinessProbe: probe}, {Name: api.SidecarContainer}}
		pod.Status = corev1.PodStatus{
			Phase: corev1.PodRunning, PodIPs: []corev1.PodIP{{IP: "10.0.0.1"}},
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: started}},
			ContainerStatuses: []corev1.ContainerStatus{{Name: "db", Ready: true, State: running}, {Name: api.SidecarContainer, State: running}},
		}
		if c.change != nil {
			c.change(pod)
		}
		release := map[string]string{api.Prefix + "early-release": cmp.Or(c.release, string(settings.ReleaseEagerly))}
		view, _ := clustertest.New(t, service.DeepCopy(), pod, clustertest.Deployment("db", 1, release))
		target := Target{ServicePort: routing.ServicePort{Service: client.ObjectKeyFromObject(service)}, Workloads: []api.Ref{clustertest.Ref("db")}}
		if got := (&Backing{View: view, Hub: earlyStats{}}).Offer(t.Context(), target).Backends; len(got) > 0 != c.offered {
			t.Errorf("where %s, the activator is offered %v", name, got)
		}
	}
}

func TestAClientIsToldTheKindOfFailure(t *testing.T) {
	waits := func(reason, message string) corev1.PodStatus {
		state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "app", State: state}}}
	}
	unschedulable := corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}
	for want, status := range map[string]corev1.PodStatus{
		"":               waits("ContainerCreating", ""),
		failedToSchedule: {Conditions: []corev1.PodCondition{unschedulable}},
		failedByCrash:    waits("CrashLoopBackOff", ""),
		failedToPull:     waits("ImagePullBackOff", ""),
		failedOtherwise:  waits("CreateContainerConfigError", `configmap "Image-quota" not found`),
	} {
		pod := podOf("web")
		pod.Status = status
		view, _ := clustertest.New(t, pod, clustertest.Deployment("web", 1, nil))
		if got := (&Backing{View: view}).Failure(t.Context(), Target{Workloads: []api.Ref{clustertest.Ref("web")}}); got != want {
			t.Errorf("it is told %q, want %q", got, want)
		}
	}
}
