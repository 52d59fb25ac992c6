package sleep

import (
	"slices"
	"strings"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/shrink"
)

func cpuOf(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func cpuRequest(pod *corev1.Pod) string {
	return pod.Spec.Containers[0].Resources.Requests.Cpu().String()
}

// kubeletFollows gives the pod once its kubelet has put its requests into effect.
func kubeletFollows(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", Resources: pod.Spec.Containers[0].Resources.DeepCopy()}}
	return pod
}

// lightScene is a scene whose pods can be resized, in a cluster with no metrics API.
type lightScene struct {
	*scene
	// nodeFull has the kubelets defer a higher request, and stuck has them ignore any change.
	nodeFull, stuck bool
	deleted         []string
}

func newLightScene(t *testing.T, requests ...string) *lightScene {
	s := &lightScene{scene: newScene(t)}
	s.base.use.noAPI, s.base.limits.at, s.workload.Replicas, s.subject.Pods = true, epoch, int32(len(requests)), nil
	for i, request := range requests {
		pod := newPod(string(rune('a'+i)), true, epoch)
		pod.Spec.Containers[0].Resources.Requests = cpuOf(request)
		s.subject.Pods = append(s.subject.Pods, kubeletFollows(pod))
	}
	s.decide = func(snapshot Snapshot, u Memory, now time.Time) (Decision, Memory) {
		decision, next := decide(snapshot, u, now)
		s.subject.Pods = slices.Clone(s.subject.Pods)
		for _, change := range decision.Resize {
			s.subject.Pods[slices.Index(s.subject.Pods, change.Pod)] = change.Apply()
		}
		for i, pod := range s.subject.Pods {
			if s.nodeFull && shrink.Recorded(pod) && !shrink.Lowered(pod) {
				pod.Status.Conditions = append(pod.Status.Conditions[:1],
					corev1.PodCondition{Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: "Deferred"})
			} else if !s.stuck {
				s.subject.Pods[i] = kubeletFollows(pod)
			}
		}
		for _, pod := range decision.Delete {
			s.deleted = append(s.deleted, pod.Name)
			s.subject.Pods = slices.DeleteFunc(s.subject.Pods, func(other *corev1.Pod) bool { return other.Name == pod.Name })
		}
		return decision, next
	}
	return s
}

// keepsData makes each pod a store with no volume.
func (s *lightScene) keepsData() *lightScene {
	for _, pod := range s.subject.Pods {
		pod.Spec.Containers[0].Image = "redis:8"
	}
	return s
}

func (s *lightScene) onlyShrinks() *lightScene {
	s.set("idle-after", "never")
	s.set("shrink-after", idleAfter.String())
	return s
}

func (s *lightScene) shrink() {
	s.t.Helper()
	s.until("shrunk", func() bool { return s.status.State == v1alpha1.Shrunk })
}

func (s *lightScene) use(d time.Duration) {
	for end := s.now.Add(d); s.now.Before(end); s.step() {
		s.active = s.now
	}
}

func (s *lightScene) wantRequests(want ...string) {
	s.t.Helper()
	var got []string
	for _, pod := range s.subject.Pods {
		got = append(got, cpuRequest(pod))
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("the pods request %v, and not %v. It is %s, %s: %s", got, want, s.status.State, s.status.Reason, s.status.Message)
	}
}

func (s *lightScene) wantCondition(reason api.Reason, words string) {
	s.t.Helper()
	c := meta.FindStatusCondition(s.status.Conditions, v1alpha1.ConditionShrunk)
	if c == nil || c.Reason != string(reason) || !strings.Contains(c.Message, words) {
		s.t.Errorf("the condition is %+v; want %s, with %q", c, reason, words)
	}
}

func TestWhatCannotGoToZeroShrinksUntilTheFirstTraffic(t *testing.T) {
	s := newLightScene(t, "500m", "2").keepsData()
	s.shrink()
	s.wantRequests("50m", "200m")
	s.wantCondition(api.ReasonShrunk, "2250m CPU")
	if pod := s.subject.Pods[0]; s.status.Reason != api.ReasonKeepsData || pod.Annotations["karpenter.sh/do-not-disrupt"] != "true" {
		t.Errorf("the reason is %s, and a pod's annotations are %v", s.status.Reason, pod.Annotations)
	}
	writes, loss := s.writes, s.status.KeepsData
	if s.run(time.Hour); s.writes != writes || s.status.KeepsData != loss {
		t.Errorf("a quiet hour took %d writes, and it keeps %q", s.writes-writes, s.status.KeepsData)
	}
	s.use(time.Millisecond)
	s.wantRequests("500m", "2")
	s.use(time.Second)
	if annotations := s.subject.Pods[0].Annotations; s.status.State != v1alpha1.Awake || len(annotations) > 0 {
		t.Errorf("it is %s, and a pod's annotations are %v", s.status.State, annotations)
	}
	if want := []api.Reason{api.ReasonKeepsData, api.ReasonShrunk, api.ReasonRestored}; !slices.Equal(s.events, want) {
		t.Errorf("the Events are %v", s.events)
	}
	if saved := s.status.Savings.ShrunkTotal(s.now.Add(time.Hour)); saved.MillicoreSeconds/2250 != saved.Seconds || saved.Seconds/10 != 360 {
		t.Errorf("it has saved %+v", saved)
	}
}

func TestWhatCanGoToZeroIsNotShrunkOnTheWay(t *testing.T) {
	s := newLightScene(t, "500m")
	s.until("asleep", func() bool {
		if len(s.decision.Resize) > 0 {
			t.Fatalf("it is resized while it is %s", s.decision.Reason)
		}
		return s.workload.Asleep()
	})
}

func TestShrinkAfterIsAFirstStage(t *testing.T) {
	s := newLightScene(t, "500m")
	s.set("idle-after", "40s")
	s.set("shrink-after", "10s")
	s.shrink()
	if quiet := s.now.Sub(s.active); quiet < 10*time.Second || quiet > 11*time.Second || s.status.Reason != api.ReasonShrunk {
		t.Errorf("it shrank after %s, with the reason %s", quiet, s.status.Reason)
	}
	s.until("about to stop", func() bool { return s.unit.Step() == AwaitingSamples })
	s.wantRequests("50m")
	s.sleep()
	savings := s.status.Savings
	if savings.Current.Requests.Cpu().String() != "500m" || savings.CurrentShrink != nil || s.status.NewPods != nil {
		t.Errorf("asleep, its savings are %+v", savings)
	}
}

func TestAPodIsSizedOnlyByAReadingFromAfterItsLastTraffic(t *testing.T) {
	s := newLightScene(t, "500m").onlyShrinks()
	reading := func(millicores int64, from time.Time) podUse {
		return podUse{byPod: map[string]podReading{"a": {containers: shrink.Usage{"app": {Millicores: millicores}}, from: from}}}
	}
	s.base.use = reading(140, s.now)
	s.use(10 * time.Second)
	s.run(2 * idleAfter)
	s.wantRequests("500m")
	s.wantCondition(api.ReasonCannotShrink, "at rest")

	s.base.use = reading(20, s.now.Add(-time.Second))
	s.shrink()
	s.wantRequests("30m")
}

func TestWhatKeepsAQuietWorkloadAtItsFullSize(t *testing.T) {
	for name, change := range map[string]func(*lightScene){
		"shrink: none":      func(s *lightScene) { s.set("shrink", "none") },
		"idle-after: never": func(s *lightScene) { s.set("idle-after", "never") },
		"hours":             func(s *lightScene) { s.set("awake-during", "Mon") },
		"a hold":            func(s *lightScene) { s.set("awake-until", "2031-01-01T00:00:00Z") },
		"a dry run":         func(s *lightScene) { s.set("dry-run", "true") },
		"opting out":        func(s *lightScene) { s.set("enabled", "false") },
		"a bad setting":     func(s *lightScene) { s.set("shrink-after", "soon") },
		"a pause":           func(s *lightScene) { s.base.Paused = true },
		"a mesh": func(s *lightScene) {
			s.workload.Template.Annotations = map[string]string{"linkerd.io/inject": "enabled"}
		},
		"silence":        func(s *lightScene) { s.edit = func(o *stats.Observed) { o.At = epoch.Add(-time.Hour); o.Quiet = 0 } },
		"an unready pod": func(s *lightScene) { s.subject.Pods[0].Status.Conditions[0].Status = corev1.ConditionFalse },
		"an HPA":         func(s *lightScene) { s.subject.HPA = &autoscalingv2.HorizontalPodAutoscaler{} },
		"a VPA":          func(s *lightScene) { s.base.ownLimits.VPA = "web" },
		"a session": func(s *lightScene) {
			metav1.SetMetaDataAnnotation(&s.subject.Pods[0].ObjectMeta, api.SessionAt, epoch.Format(time.RFC3339))
		},
		"work": func(s *lightScene) {
			s.edit = func(o *stats.Observed) { o.Outbound = &protocol.Outbound{Working: true} }
		},
	} {
		for _, shrunkFirst := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				s := newLightScene(t, "500m").keepsData()
				if shrunkFirst {
					s.shrink()
				}
				change(s)
				s.run(4 * time.Second)
				for range 400 {
					if s.step(); shrink.Recorded(s.subject.Pods[0]) || s.status.State == v1alpha1.Shrunk {
						t.Fatalf("it is %s, %s, and requests %s", s.status.State, s.status.Reason, cpuRequest(s.subject.Pods[0]))
					}
				}
				s.wantRequests("500m")
			})
		}
	}
}

func TestAPodWhoseKubeletCannotResizeIsLeftAsItIs(t *testing.T) {
	s := newLightScene(t, "500m").keepsData()
	s.stuck, s.subject.Pods[0].Status.ContainerStatuses[0].Resources = true, nil
	s.run(time.Minute)
	s.wantRequests("500m")
	if !slices.Equal(s.events, []api.Reason{api.ReasonKeepsData}) || s.status.State != v1alpha1.Awake {
		t.Errorf("it is %s, with the Events %v", s.status.State, s.events)
	}
}

func TestAShorterQuietTimeTakesEffectAtOnce(t *testing.T) {
	s := newLightScene(t, "500m").keepsData()
	s.set("idle-after", "1h")
	s.subject.Pods[0].Status.Conditions[0].Status = corev1.ConditionFalse
	s.run(time.Second)
	s.subject.Pods[0].Status.Conditions[0].Status = corev1.ConditionTrue
	s.set("idle-after", "10s")
	s.shrink()
}

func TestSavingsWaitForTheKubelet(t *testing.T) {
	s := newLightScene(t, "500m").keepsData()
	s.stuck = true
	s.shrink()
	if s.run(time.Minute); s.status.Savings.ShrunkTotal(s.now) != (v1alpha1.Saved{}) {
		t.Errorf("it has saved %+v", s.status.Savings)
	}
}

func TestAnOperatorsWorkloadShrinksThoughItsReplicasAreLeftAlone(t *testing.T) {
	s := newLightScene(t, "500m")
	s.workload.Owner = &metav1.OwnerReference{Kind: "Prometheus", Name: "main"}
	s.shrink()
	s.want(v1alpha1.Unmanaged, api.ReasonOwnedElsewhere, "")
	s.use(time.Second)
	s.wantRequests("500m")

	s.subject.Pods[0].Annotations = map[string]string{api.Target: "Prometheus/main"} // Lull manages the owner, which resizes its pods.
	s.run(time.Minute)
	s.wantRequests("500m")
}

func TestAFullNodeCostsAPodOnlyWhereThatIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		scene   *lightScene
		deleted []string
	}{
		"one of several, while the rest are ready": {newLightScene(t, "1", "1", "1").onlyShrinks(), []string{"a"}},
		"not the only one":                         {newLightScene(t, "1").onlyShrinks(), nil},
		"not one with data":                        {newLightScene(t, "1", "1").keepsData(), nil},
	} {
		s := c.scene
		s.shrink()
		s.nodeFull = true
		s.use(5*time.Minute - time.Second)
		s.wantCondition(api.ReasonRestoreDeferred, "no room")
		if s.deleted != nil || s.status.State != v1alpha1.Awake || s.status.Savings.CurrentShrink != nil {
			t.Errorf("%s: it is %s, has lost %v, and saves %v", name, s.status.State, s.deleted, s.status.Savings.CurrentShrink)
		}
		if s.use(time.Hour); !slices.Equal(s.deleted, c.deleted) {
			t.Errorf("%s: it has deleted %v", name, s.deleted)
		}
		s.nodeFull = false
		if s.use(time.Second); slices.ContainsFunc(s.subject.Pods, shrink.Recorded) {
			t.Errorf("%s: a record is left once there is room", name)
		}
	}
}

func TestOneVisitIsNotWorthANewPod(t *testing.T) {
	s := newLightScene(t, "1", "1").onlyShrinks()
	s.shrink()
	s.nodeFull = true
	s.set("shrink-after", "15m")
	s.use(time.Second)
	if s.run(16 * time.Minute); s.deleted != nil || s.status.State != v1alpha1.Shrunk {
		t.Errorf("it is %s, and has lost %v", s.status.State, s.deleted)
	}
}

func TestNewPodsStartShrunkOnlyWhereEveryNodeCouldRestoreThem(t *testing.T) {
	for kubelet, want := range map[string]bool{"v1.33.0-eks-1a2b": true, "v1.32.9-gke.100": false} {
		s := newLightScene(t, "1").onlyShrinks()
		s.subject.Pods[0].Labels = map[string]string{"pod-template-hash": "abc"}
		node := &corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: kubelet}}}
		s.base.limits.oldNodes = shrink.PredatesResize(node)
		if s.shrink(); (s.status.NewPods != nil) != want {
			t.Errorf("with a kubelet of %s, new pods get %v", kubelet, s.status.NewPods)
		}
	}
}

func TestARefusedShrinkLeavesNothingOnThePod(t *testing.T) {
	s := newLightScene(t, "500m").keepsData()
	s.until("a resize", func() bool { return len(s.decision.Resize) > 0 })
	s.subject.Pods[0] = kubeletFollows(shrink.Original(s.subject.Pods[0]))
	s.base.refusal = refusal{shrink.Lower, finding{"resize pod a: a policy forbids it", s.now}}
	s.run(time.Second)
	s.wantCondition(api.ReasonCannotShrink, "a policy forbids it")
	if pod := s.subject.Pods[0]; len(pod.Annotations) > 0 || len(s.decision.Resize) > 0 || s.status.State != v1alpha1.Awake {
		t.Errorf("it is %s, and the pod has %v", s.status.State, pod.Annotations)
	}
}

func TestAMemberShrinksOnlyWhileItsWholeGroupIsUnused(t *testing.T) {
	s := newLightScene(t, "500m").keepsData()
	s.set("group", "shop")
	orders := func(web usage, jobs ...job) groupOrders {
		own := member{s.workload.Ref, memberReport{Usage: s.decision.usage}}
		decision := groupDecision{orders: map[api.Ref]groupOrders{own.ref: {}}}
		decision.addLightSleep(groupSnapshot{members: []member{own, {memberReport: memberReport{Usage: web}}}, jobs: jobs})
		return decision.orders[own.ref]
	}
	for _, c := range []struct {
		web  usage
		jobs []job
		want string
	}{{inUse, nil, "500m"}, {0, nil, "500m"}, {unused, nil, "50m"}, {0, nil, "50m"}, {inUse, nil, "500m"}, {unused, nil, "50m"},
		{unused, []job{{name: "backup"}}, "500m"}} {
		for range 80 {
			s.base.group = orders(c.web, c.jobs...)
			s.step()
		}
		s.wantRequests(c.want)
	}
}
