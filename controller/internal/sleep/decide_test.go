package sleep

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/controller/internal/wake"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
)

// scene is one workload in a cluster where everything follows at once, under a fake clock.
type scene struct {
	t        *testing.T
	now      time.Time
	workload *workload.Workload
	subject  workload.Subject
	base     Snapshot
	// active is the pods' last activity, and edit changes what they report.
	active time.Time
	edit   func(*stats.Observed)

	unit Memory
	// decide is that function, unless a test has another.
	decide   func(Snapshot, Memory, time.Time) (Decision, Memory)
	decision Decision
	status   v1alpha1.SleeperStatus
	events   []api.Reason
	writes   int
}

func newScene(t *testing.T) *scene {
	return &scene{
		t: t, now: epoch, active: epoch, workload: newWorkload(1), edit: func(*stats.Observed) {}, decide: decide,
		subject: workload.Subject{Pods: []*corev1.Pod{newPod("a", true, epoch)}, Services: []*corev1.Service{newService()}},
		base:    Snapshot{Grace: grace, Nonce: 7, Metering: metering},
	}
}

func (s *scene) set(name, value string) {
	annotate(s.workload, map[string]string{api.Prefix + name: value})
}

func (s *scene) step() {
	s.now = s.now.Add(250 * time.Millisecond)
	snapshot, subject, current := s.base, s.subject, *s.workload
	subject.Managed = workload.Manage(&current, namespace, nil)
	rules := blockers.Input{Subject: &subject, Paused: snapshot.Paused}
	standInErr := rules.ChooseStandIn(s.t.Context())
	blocker, err := rules.First(s.t.Context())
	if err := errors.Join(standInErr, err); err != nil {
		s.t.Fatal(err)
	}
	snapshot.Subject, snapshot.Blocker, snapshot.Samples = &subject, blocker, map[string]stats.Observed{}
	for _, pod := range subject.Pods {
		orders := s.decision.Orders
		sample := stats.Observed{At: s.now, Sample: protocol.Sample{
			Quiet: s.now.Sub(s.active), Barrier: orders.Barrier, Draining: slices.Contains(orders.Drain, pod.Name),
		}}
		s.edit(&sample)
		snapshot.Samples[pod.Name] = sample
	}
	s.decision, s.unit = s.decide(snapshot, s.unit, s.now)
	activity := lastActivity(s.status.LastActivity, &s.unit)
	status, events := statusOf(&s.status, &snapshot, &s.unit, &s.decision, report{Activity: activity}, s.now)
	if !equality.Semantic.DeepEqual(status, s.status) || s.decision.Action != NoAction {
		s.writes++
	}
	s.status = status
	for _, event := range events {
		s.events = append(s.events, event.Reason)
	}

	annotate(s.workload, s.decision.Annotations)
	switch s.decision.Action {
	case ScaleToZero:
		s.workload.Replicas, s.subject.Pods = 0, nil
	case Wake:
		s.workload.Replicas = max(s.workload.Replicas, s.workload.PreviousScale())
		annotate(s.workload, map[string]string{api.IdledAt: "", api.PreviousScale: "", api.WokenAt: s.now.Format(time.RFC3339Nano)})
	}
}

func (s *scene) run(d time.Duration) {
	for end := s.now.Add(d); s.now.Before(end); {
		s.step()
	}
}

func (s *scene) until(what string, done func() bool) {
	s.t.Helper()
	for end := s.now.Add(time.Minute); !done(); s.step() {
		if s.now.After(end) {
			s.t.Fatalf("never %s: it is %s, %s: %s", what, s.decision.State, s.decision.Reason, s.decision.Message)
		}
	}
}

func (s *scene) sleep() {
	s.t.Helper()
	s.until("asleep", func() bool { return s.workload.Asleep() })
	s.step()
}

func (s *scene) wakingSince() time.Time {
	wake, _ := s.unit.Wake()
	return wake.Since
}

func (s *scene) want(state v1alpha1.State, reason api.Reason, words string) {
	s.t.Helper()
	if d := s.decision; d.State != state || d.Reason != reason || !strings.Contains(d.Message, words) {
		s.t.Errorf("it is %s, %s: %s; want %s, %s, with %q", d.State, d.Reason, d.Message, state, reason, words)
	}
}

func TestFallsAsleepAfterTheQuietTimeAndBothGraces(t *testing.T) {
	s := newScene(t)
	s.workload.Replicas, s.subject.Pods = 2, append(s.subject.Pods, newPod("b", true, epoch))
	s.sleep()
	if took := s.unit.LastSleep.At.Sub(epoch); took < idleAfter+grace*3/2 || took > idleAfter+grace*3/2+2*time.Second {
		t.Errorf("it slept after %s", took)
	}
	if s.workload.PreviousScale() != 2 || !slices.Equal(s.events, []api.Reason{api.ReasonFallingAsleep, api.ReasonIdled}) {
		t.Errorf("the annotations are %v, after the Events %v", s.workload.Annotations, s.events)
	}
}

func TestItLooksAgainAsEachGraceEnds(t *testing.T) {
	for step, wait := range map[Step]time.Duration{AwaitingProxies: grace / 2, AwaitingWithdrawal: grace} {
		s := newScene(t)
		s.until("at the step", func() bool { return s.unit.Step() == step })
		if s.run(wait - 250*time.Millisecond); s.decision.Recheck != 250*time.Millisecond {
			t.Errorf("250 ms before the end of step %s, it looks again in %s", step, s.decision.Recheck)
		}
	}
}

func TestAnythingAtAnyStepCallsItOff(t *testing.T) {
	for name, interrupt := range map[string]func(*scene){
		"traffic":           func(s *scene) { s.active = s.now },
		"a held connection": func(s *scene) { s.base.Held = 1 },
		"a wake's fence":    func(s *scene) { s.set("woken-at", "now") },
		"a meter's fault":   func(s *scene) { s.edit = func(o *stats.Observed) { o.Fault = "blind" } },
		"an exec": func(s *scene) {
			s.subject.Pods[0].Annotations = map[string]string{api.ExecAt: s.now.Format(time.RFC3339Nano)}
		},
		"a new pod": func(s *scene) { s.subject.Pods = append(s.subject.Pods, newPod("b", false, s.now)) },
	} {
		for _, step := range []Step{Publishing, AwaitingProxies, AwaitingWithdrawal, AwaitingSamples} {
			s := newScene(t)
			s.until("at the step", func() bool { return s.unit.Step() == step })
			interrupt(s)
			if s.step(); s.decision.State != v1alpha1.Awake || len(s.decision.Orders.Drain) > 0 {
				t.Errorf("after %s at step %d: %+v", name, step, s.decision)
			}
		}
	}
}

func TestAnInterruptedDrainBeginsAgain(t *testing.T) {
	for name, interrupt := range map[string]func(*stats.Observed){
		"it has ended":                 func(o *stats.Observed) { o.Draining = false },
		"it has ended and begun again": func(o *stats.Observed) { o.Drains++ },
	} {
		for _, step := range []Step{AwaitingWithdrawal, AwaitingSamples} {
			s := newScene(t)
			s.until("at the step", func() bool { return s.unit.Step() == step })
			s.edit = interrupt
			if s.step(); s.unit.Step() != Publishing || len(s.decision.Orders.Drain) > 0 {
				t.Errorf("%s while %s, and the step is %s: %+v", name, step, s.unit.Step(), s.decision)
			}
			s.edit = func(o *stats.Observed) { o.Drains++ }
			s.sleep()
		}
	}
}

func TestTheStandInOutlastsAnOrderToDrain(t *testing.T) {
	s := newScene(t)
	s.until("draining", func() bool { return len(s.decision.Orders.Drain) > 0 })
	s.set("idle-after", "never")
	if s.run(protocol.DrainLimit - time.Second); needOf(&s.decision) != routing.Always || len(s.decision.Orders.Drain) > 0 {
		t.Errorf("while the order may be on its way: %+v", s.decision)
	}
	if s.run(time.Second); needOf(&s.decision) != routing.Nothing {
		t.Errorf("once it is too old: %+v", s.decision)
	}
}

func TestWhatKeepsAQuietWorkloadUp(t *testing.T) {
	service := func(change func(*corev1.ServiceSpec)) func(*scene) {
		return func(s *scene) { change(&s.subject.Services[0].Spec) }
	}
	setting := func(name, value string) func(*scene) { return func(s *scene) { s.set(name, value) } }
	for _, c := range []struct {
		reason  api.Reason
		words   string
		arrange func(*scene)
	}{
		{api.ReasonSidecarMissing, "rollout restart", func(s *scene) { s.subject.Pods[0].Spec.Containers = nil }},
		{api.ReasonStatsMissing, "sends no stats", func(s *scene) { s.edit = func(o *stats.Observed) { o.At, o.Quiet = epoch, 0 } }},
		{api.ReasonStatsMissing, `"blind\n"`, func(s *scene) { s.edit = func(o *stats.Observed) { o.Fault = "blind\n" } }},
		{api.ReasonStarting, "not ready", func(s *scene) { s.subject.Pods[0] = newPod("a", false, epoch) }},
		{api.ReasonRoutingStalled, "EndpointSlice of Service web", func(s *scene) {
			s.base.routes.Publishing = routing.Wait{Goal: routing.ActivatorIn, Service: "web"}
		}},
		{api.ReasonRoutingStalled, "Service proxy", func(s *scene) {
			s.base.routes.Confirming = routing.Wait{Goal: routing.PodsOut, Reader: routing.Proxy}
		}},
		{api.ReasonPaused, "paused", func(s *scene) { s.base.Paused = true }},
		{api.ReasonNeeded, "depends on it", func(s *scene) { s.subject.Dependents = []*workload.Workload{newWorkload(1)} }},
		{api.ReasonSleepDisabled, "never", setting("idle-after", "never")},
		{api.ReasonInvalidSetting, "idle-after?", setting("idle-aftr", "5m")},
		{api.ReasonWouldIdle, "dry-run", setting("dry-run", "yes")},
		{api.ReasonHeldAwake, "2031", setting("awake-until", "2031-01-01T00:00:00Z")},
		{api.ReasonAwakeHours, "Berlin", setting("awake-during", "Mon 13:00-14:00 Europe/Berlin")},
		{api.ReasonOptedOut, "false", setting("enabled", "false")},
		{api.ReasonUnsupported, "volumes", func(s *scene) { s.workload.LosesVolumes = true }},
		{api.ReasonUnsupported, "host's network", func(s *scene) { s.workload.Template.Spec.HostNetwork = true }},
		{api.ReasonUnsupported, "Istio", func(s *scene) { s.subject.Pods[0].Spec.InitContainers = []corev1.Container{{Name: "istio-proxy"}} }},
		{api.ReasonUnsupported, "UDP", service(func(s *corev1.ServiceSpec) { s.Ports[0].Protocol = corev1.ProtocolUDP })},
		{api.ReasonUnsupported, "headless", service(func(s *corev1.ServiceSpec) { s.ClusterIP = corev1.ClusterIPNone })},
		{api.ReasonUnsupported, "publishNotReadyAddresses", service(func(s *corev1.ServiceSpec) { s.PublishNotReadyAddresses = true })},
		{api.ReasonNoService, "nothing could wake it", setting("ignore-ports", "8080")},
		{api.ReasonNoService, "named for metrics", service(func(s *corev1.ServiceSpec) { s.Ports[0].Name = "http-metrics" })},
		{api.ReasonUnsupported, "Kuma", func(s *scene) { s.workload.Template.Labels["kuma.io/sidecar-injection"] = "enabled" }},
		{api.ReasonUnsupported, "Consul", func(s *scene) {
			s.subject.Pods[0].Spec.InitContainers = []corev1.Container{{Name: "consul-dataplane"}}
		}},
		{api.ReasonUnsupported, "volumes: discard", func(s *scene) {
			s.workload.Template.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
		}},
		{api.ReasonUnsupported, "whenScaled", func(s *scene) { s.set("stopped", "true"); s.workload.LosesVolumes = true }},
		{api.ReasonRollingOut, "earlier template", func(s *scene) {
			s.subject.Pods = append(s.subject.Pods, newPod("b", false, epoch))
			s.subject.Pods[1].Labels = map[string]string{"pod-template-hash": "next"}
		}},
		{api.ReasonRoutingStalled, "its latest change", func(s *scene) { s.workload.Unobserved = true }},
		{api.ReasonInSession, "13:00:00Z", func(s *scene) {
			s.subject.Pods[0].Annotations = map[string]string{api.SessionAt: epoch.Format(time.RFC3339)}
		}},
		{api.ReasonBusy, "at work", func(s *scene) {
			s.set("busy-check", "80/")
			s.edit = func(o *stats.Observed) { o.Work = protocol.Working }
		}},
		{api.ReasonStarting, "older than that setting", setting("busy-check", "80/")},
		{api.ReasonStatsMissing, "CrashLoopBackOff", func(s *scene) { s.subject.Pods[0] = withBrokenSidecar(newPod("a", false, epoch)) }},
		{api.ReasonOwnedElsewhere, "Postgres main", func(s *scene) { s.workload.Owner = &metav1.OwnerReference{Kind: "Postgres", Name: "main"} }},
		{api.ReasonOwnedElsewhere, "KEDA", func(s *scene) {
			s.subject.HPA = &autoscalingv2.HorizontalPodAutoscaler{
				ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "ScaledObject"}}},
			}
		}},
	} {
		s := newScene(t)
		c.arrange(s)
		s.run(90 * time.Second)
		if d := s.decision; s.workload.Replicas != 1 || d.Reason != c.reason || !strings.Contains(d.Message, c.words) {
			t.Errorf("want %s with %q: it has %d replicas, %s: %s", c.reason, c.words, s.workload.Replicas, d.Reason, d.Message)
		}
	}
}

func TestASettledWorkloadCausesNoWrite(t *testing.T) {
	for name, arrange := range map[string]func(*scene){
		"asleep":  func(*scene) {},
		"quiet":   func(s *scene) { s.set("idle-after", "1d") },
		"dry-run": func(s *scene) { s.set("dry-run", "true") },
	} {
		s := newScene(t)
		arrange(s)
		s.run(time.Minute)
		s.writes, s.events = 0, nil
		if s.run(10 * time.Minute); s.writes+len(s.events) > 0 {
			t.Errorf("%s: %d writes, and the Events %v", name, s.writes, s.events)
		}
	}
}

func TestAConnectionThatWasNothingDoesNotRestartTheQuietTime(t *testing.T) {
	s := newScene(t)
	s.set("idle-after", "20s")
	s.run(15 * time.Second)
	s.active = s.now
	s.step()
	s.active = epoch
	s.run(6 * time.Second)
	s.want(v1alpha1.Drowsy, api.ReasonFallingAsleep, "")
}

func TestActivityOutlivesItsPod(t *testing.T) {
	s := newScene(t)
	s.run(4 * time.Second)
	s.active = s.now
	s.step()
	s.active, s.subject.Pods = epoch, []*corev1.Pod{newPod("b", true, epoch)}
	s.run(4 * time.Second)
	s.want(v1alpha1.Awake, api.ReasonActive, "")
}

func TestAwakeHoursWakeItOnTheMinute(t *testing.T) {
	s := newScene(t)
	s.set("awake-during", "12:01-13:00")
	s.sleep()
	s.until("woken", func() bool { return s.workload.Replicas > 0 })
	if s.now != epoch.Add(time.Minute) {
		t.Errorf("it woke at %s", s.now)
	}
}

func TestUndoneSleepsBackOffFurtherEachTime(t *testing.T) {
	s := newScene(t)
	s.base.Writer = workload.ReplicasWriter{Manager: "argocd", ByManifest: true}
	for _, backoff := range append(backoffs, backoffs[len(backoffs)-1]) {
		s.sleep()
		s.workload.Replicas, s.subject.Pods = 1, []*corev1.Pod{newPod("a", true, s.now)}
		s.run(backoff - time.Second)
		s.want(v1alpha1.Awake, api.ReasonSleepUndone, `"argocd"`)
	}
}

func withBrokenApp(pod *corev1.Pod) *corev1.Pod {
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}},
	}
	return pod
}

func TestAFailedWakeKeepsItsCauseAndSleepsAgain(t *testing.T) {
	s := newScene(t)
	s.set("wake-timeout", "20s")
	s.sleep()
	s.set("woken-at", "now")
	s.subject.Pods = []*corev1.Pod{withBrokenApp(newPod("b", false, s.now))}
	s.run(21 * time.Second)
	s.want(v1alpha1.Waking, api.ReasonWakeTimedOut, "ImagePullBackOff")
	s.sleep()
	if !slices.ContainsFunc(s.status.Conditions, func(c metav1.Condition) bool { return strings.Contains(c.Message, "ImagePullBackOff") }) {
		t.Errorf("the conditions are %v", s.status.Conditions)
	}
}

func TestTheLeaderWakesForAConnectionThatGoesOnWaiting(t *testing.T) {
	s := newScene(t)
	s.sleep()
	s.base.Held = 1
	s.step()
	s.want(v1alpha1.Asleep, api.ReasonIdled, "")
	s.run(heldWakeDelay)
	s.want(v1alpha1.Waking, api.ReasonWaking, "")
}

func TestSomebodyElsesZeroStands(t *testing.T) {
	s := newScene(t)
	s.workload.Replicas, s.subject.Pods, s.base.Held = 0, nil, 1
	s.run(time.Minute)
	s.want(v1alpha1.Unmanaged, api.ReasonScaledToZero, "")
}

func TestSavingsCountEveryReplicaForTheWholeSleep(t *testing.T) {
	s := newScene(t)
	s.workload.Replicas, s.subject.Pods = 2, append(s.subject.Pods, newPod("b", true, epoch))
	for i, cpu := range []string{"100m", "400m"} {
		s.subject.Pods[i].Spec.Containers[0].Resources.Requests = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse("1Gi"),
		}
	}
	s.sleep()
	s.now = s.status.Savings.Current.Since.Add(time.Hour)
	s.set("woken-at", "now")
	s.step()
	if got, want := s.status.Savings.Slept, (v1alpha1.Saved{Seconds: 3600, MillicoreSeconds: 500 * 3600,
		MebibyteSeconds: 2048 * 3600}); got != want {
		t.Errorf("it saved %+v, want %+v", got, want)
	}
}

func TestHeadStartEndsAndCountsTowardsTheWake(t *testing.T) {
	s := newScene(t)
	s.sleep()
	if left := giveHeadStart(&s.unit, s.workload, s.now); left != 0 {
		t.Errorf("a sleeper's decision is put off by %s", left)
	}
	s.workload.Replicas = 1
	scaled := s.now
	left := giveHeadStart(&s.unit, s.workload, scaled)
	if again := giveHeadStart(&s.unit, s.workload, scaled.Add(left)); left <= wake.HeadStart || again > 0 {
		t.Errorf("the decision is put off by %s, and then by %s", left, again)
	}
	if s.step(); !s.wakingSince().Equal(scaled) {
		t.Errorf("the wake began at %s, and is timed from %s", scaled, s.wakingSince())
	}
}

func TestScaleUpThatIsUndoneDoesNotCountTowardsTheNextWake(t *testing.T) {
	s := newScene(t)
	s.sleep()
	giveHeadStart(&s.unit, newWorkload(1), s.now)
	s.run(time.Hour)
	s.workload.Replicas = 1
	scaled := s.now
	giveHeadStart(&s.unit, s.workload, scaled)
	if s.step(); !s.wakingSince().Equal(scaled) {
		t.Errorf("the wake began at %s, and is timed from %s", scaled, s.wakingSince())
	}
}
