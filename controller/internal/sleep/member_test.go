package sleep

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
)

func memberSnapshot(annotations map[string]string, lasting ...netip.AddrPort) *Snapshot {
	w := newWorkload(1)
	annotate(w, map[string]string{api.Prefix + "group": "shop"})
	annotate(w, annotations)
	return &Snapshot{
		Subject:  &workload.Subject{Managed: workload.Manage(w, namespace, nil), Pods: []*corev1.Pod{newPod("a", true, epoch)}},
		Metering: metering,
		Samples:  map[string]stats.Observed{"a": {Sample: protocol.Sample{Outbound: &protocol.Outbound{Lasting: lasting}}}},
	}
}

func TestWhatIsAWayIn(t *testing.T) {
	edge, database := netip.MustParseAddrPort("198.51.100.7:7844"), netip.MustParseAddrPort("10.96.0.9:5432")
	inCluster := func(addr netip.Addr) bool { return addr == database.Addr() }
	served := memberSnapshot(nil, edge)
	served.Services = []*corev1.Service{newService()}
	for name, c := range map[string]struct {
		snapshot *Snapshot
		want     netip.AddrPort
	}{
		"a tunnel":                  {memberSnapshot(nil, database, edge), edge},
		"a pool inside the cluster": {snapshot: memberSnapshot(nil, database)},
		"a port that is ignored":    {snapshot: memberSnapshot(map[string]string{api.Prefix + "ignore-ports": "7844"}, edge)},
		"no member":                 {snapshot: memberSnapshot(map[string]string{api.Prefix + "group": "none"}, edge)},
		"one with a Service":        {snapshot: served},
	} {
		if got := new(memberMemory).findWayIn(c.snapshot, epoch, inCluster); got != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}

	var memory memberMemory
	memory.findWayIn(memberSnapshot(nil, edge), epoch, inCluster)
	if !memory.findWayIn(memberSnapshot(nil), epoch.Add(reconnectTime), inCluster).IsValid() {
		t.Error("a tunnel that is reconnecting is no way in")
	}
	if memory.findWayIn(memberSnapshot(nil), epoch.Add(2*reconnectTime), inCluster).IsValid() {
		t.Error("a connection that has long gone still makes a way in")
	}
}

func TestAQuietMemberSaysWhyItIsUp(t *testing.T) {
	other := api.Ref{Kind: "Deployment", Name: "other"}
	for want, base := range map[api.Reason]func(*Snapshot){
		api.ReasonWayIn:   func(s *Snapshot) { s.wayIn, s.group.Rest = netip.MustParseAddrPort("198.51.100.7:443"), true },
		api.ReasonNeeded:  func(s *Snapshot) { s.group.NeededBy = other },
		api.ReasonGrouped: func(s *Snapshot) { s.group.Awaits = other },
	} {
		s := newScene(t)
		s.set("group", "shop")
		base(&s.base)
		if s.run(time.Minute); s.decision.State != v1alpha1.Awake || s.decision.Reason != want || s.decision.quiet == (want == api.ReasonWayIn) {
			t.Errorf("want %s, got %+v", want, s.decision)
		}
	}
}

func TestARequestForSleepOutlastsAWorkerUntilTrafficComes(t *testing.T) {
	s := newScene(t)
	s.set("group", "shop")
	s.set("idle-after", "1h")
	s.run(10 * time.Second)
	s.active, s.workload.Annotations[api.SleepRequested] = s.now, s.now.Format(time.RFC3339)
	s.base.group = groupOrders{Sleeping: true, Awaits: api.Ref{Kind: "Deployment", Name: "worker"}}
	if s.run(time.Minute); !s.decision.quiet {
		t.Fatalf("while the worker stops, it says %+v", s.decision.Verdict)
	}
	s.active = s.now
	if s.run(time.Second); s.decision.quiet || s.decision.Reason != api.ReasonActive {
		t.Errorf("after a request, it says %+v", s.decision.Verdict)
	}
}

func TestANewLeaderIsUnsureOnlyOfAQuietMember(t *testing.T) {
	for name, c := range map[string]struct {
		led, quiet time.Duration
		want       bool
	}{
		"quiet since before the election": {time.Second, time.Hour, true},
		"with recent traffic":             {time.Second, time.Second, false},
		"long after the election":         {time.Minute, time.Hour, false},
	} {
		u := Memory{FirstSeen: epoch.Add(-c.led)}
		u.Clock.Note(epoch.Add(-c.quiet))
		if got := unsure(memberSnapshot(nil), &Decision{State: v1alpha1.Awake, Verdict: blockers.New(api.ReasonStarting, "x")}, &u,
			epoch); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestANewLeaderWaitsForAPodOfWhichItHasOnlyAnOldSample(t *testing.T) {
	s := newScene(t)
	s.edit = func(o *stats.Observed) { o.At = epoch.Add(-time.Minute) }
	s.run(time.Second)
	s.want(v1alpha1.Awake, api.ReasonStarting, "first stats")
	s.run(90 * time.Second)
	s.want(v1alpha1.Awake, api.ReasonStatsMissing, "sends no stats")
}

func TestAMemberAtZeroReportsItsLastPodsDeadline(t *testing.T) {
	s := memberSnapshot(nil)
	s.Pods = append(s.Pods, newPod("b", true, epoch), newPod("c", true, epoch))
	s.Pods[0].DeletionTimestamp, s.Pods[1].DeletionTimestamp = new(metav1.NewTime(epoch.Add(time.Hour))), new(metav1.NewTime(epoch))
	if report := reportOf(s, &Decision{State: v1alpha1.Asleep}, &Memory{}, nil); !report.Worker || !report.StopBy.Equal(epoch.Add(time.Hour)) {
		t.Errorf("got %+v", report)
	}
}

func TestANeedAtTheStartFadesUnlessItShowsAgain(t *testing.T) {
	var caller tracked
	for wake, c := range []struct{ shows, want bool }{{true, true}, {false, true}, {true, true}, {false, true}, {false, true},
		{false, false}, {false, false}} {
		caller.noteCall(v1alpha1.Call{Workload: "StatefulSet/db", AtStart: c.shows})
		caller.noteCall(v1alpha1.Call{Workload: "StatefulSet/db"}) // another pod's report
		if got := caller.calls[0].AtStart; got != c.want {
			t.Errorf("in wake %d, atStart is %t", wake, got)
		}
		caller.calls = agedCalls(caller.calls)
	}
}

func TestAnAppThatCrashedAsItStartedNeedsAllItsCallees(t *testing.T) {
	calls := []protocol.Call{{}, {}}
	for container, want := range map[string][]protocol.Call{"app": {{AtStart: true}, {AtStart: true}}, api.SidecarContainer: {{}}} {
		pod := newPod("a", true, epoch)
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: container, RestartCount: 1}}
		if got := newCalls(pod, calls, 1); !slices.Equal(got, want) {
			t.Errorf("after a crash of %s, got %v", container, got)
		}
	}
}
