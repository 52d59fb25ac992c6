package sleep

import (
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/route"
	"lull.dev/lull/controller/internal/unit"
)

func TestTheReleasedDecideDecidesTheSame(t *testing.T) {
	s := newScene(t)
	var memory Memory
	s.decide = func(snapshot Snapshot, u unit.Unit, now time.Time) (Decision, unit.Unit) {
		want, next := decide(snapshot, u, now)
		snapshot.Routing.Withdrawing = snapshot.routes.Withdrawing.String()
		var got Decision
		got, memory = Decide(snapshot, memory, now)
		if !reflect.DeepEqual(got, want) || memory.State != want.State {
			t.Fatalf("after %s it decides %+v, want %+v", now.Sub(epoch), got, want)
		}
		return want, next
	}
	s.set("wake-timeout", "20s")
	s.base.routes.Withdrawing = route.For("the pods")
	s.run(90 * time.Second)
	s.want(v1alpha1.Awake, api.ReasonRoutingStalled, "the pods")
	s.base.routes.Withdrawing = route.Wait{}
	s.sleep()
	s.set("woken-at", "now")
	s.subject.Pods = []*corev1.Pod{withBrokenApp(newPod("b", false, s.now))}
	s.run(21 * time.Second)
	s.want(v1alpha1.Waking, api.ReasonWakeTimedOut, "")
	s.sleep()
}
