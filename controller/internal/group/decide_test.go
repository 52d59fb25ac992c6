package group

import (
	"slices"
	"testing"
	"time"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/obstacle"
	"lull.dev/lull/internal/timing"
)

func ref(name string) api.Ref { return api.Ref{Namespace: "shop", Kind: "Deployment", Name: name} }

func TestDecide(t *testing.T) {
	const web, worker, db = 0, 1, 2
	now := time.Now()
	sleep := func(m *member) { m.State, m.Pods, m.Poised = v1alpha1.Asleep, 0, false }
	for name, c := range map[string]struct {
		change        func(*situation)
		stopping      time.Time
		state         v1alpha1.State
		keptBy        string
		stop          []string
		wake, suspend bool
	}{
		"callers stop first": {change: func(*situation) {}, state: v1alpha1.Drowsy, stop: []string{"web", "worker"}, suspend: true},
		"then what they call": {change: func(s *situation) { sleep(&s.members[web]); sleep(&s.members[worker]) }, stopping: now,
			state: v1alpha1.Drowsy, stop: []string{"web", "worker", "db"}, suspend: true},
		"a caller that lingers is not awaited for ever": {change: func(*situation) {}, stopping: now.Add(-timing.CallerStop),
			state: v1alpha1.Drowsy, stop: []string{"web", "worker", "db"}, suspend: true},
		"a cycle stops together": {change: func(s *situation) {
			s.members[web].Calls, s.members[worker].Calls = []api.Ref{ref("worker")}, []api.Ref{ref("web")}
		}, state: v1alpha1.Drowsy, stop: []string{"web", "worker"}, suspend: true},
		"a new leader wakes what is half asleep": {change: func(s *situation) { sleep(&s.members[web]) }, state: v1alpha1.Waking, wake: true},
		"a running Job puts it off":              {change: func(s *situation) { s.job = "Job/x" }, state: v1alpha1.Awake, keptBy: "Job/x", wake: true, suspend: true},
		"CronJobs are suspended first":           {change: func(s *situation) { s.scheduled = true }, state: v1alpha1.Drowsy, wake: true, suspend: true},
		"a lasting cause is named before traffic": {change: func(s *situation) {
			s.members[web].Why, s.members[db].Why = obstacle.New(api.ReasonActive, "x"), obstacle.New(api.ReasonSleepDisabled, "x")
		}, state: v1alpha1.Awake, keptBy: "Deployment/db", wake: true},
		"a stopped member is no cause": {change: func(s *situation) { sleep(&s.members[worker]); s.members[worker].Stopped = true },
			state: v1alpha1.Drowsy, stop: []string{"web", "worker"}, suspend: true},
		"with no way in it stays awake": {change: func(s *situation) { s.members[web].Wakeable = false }, state: v1alpha1.Awake, wake: true},
	} {
		s := situation{now: now}
		for _, name := range []string{"web", "worker", "db"} {
			s.members = append(s.members, member{ref(name), Report{State: v1alpha1.Drowsy, Poised: true, Pods: 1, Wakeable: name == "web", Stateful: name == "db", Runs: ref(name)}})
		}
		c.change(&s)
		o := decide(s, c.stopping)
		var stop []string
		for _, m := range s.members {
			if o.orders[m.ref].Stop {
				stop = append(stop, m.ref.Name)
			}
		}
		if o.state != c.state || o.keptBy != c.keptBy || !slices.Equal(stop, c.stop) || o.orders[ref("web")].Wake != c.wake || o.suspend != c.suspend {
			t.Errorf("%s: %+v", name, o)
		}
	}
}
