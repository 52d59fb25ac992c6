package sleep

import (
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"lull.dev/lull/internal/workload"
)

const (
	// A group is woken a fifth of its idle-after before a CronJob is due, within these bounds, so that the Job finds it ready.
	shortestLead, longestLead = 15 * time.Second, 5 * time.Minute
	// lateStart is how long after its time a run's Job is still awaited. One that comes later wakes the group itself.
	lateStart = time.Minute
)

// cronJob is a CronJob as a decision sees it.
type cronJob struct {
	name string
	// suspendable says that a sleep suspends it, and scheduled that this is yet to be done.
	suspendable, scheduled bool
	// due is the next run of one that keeps its schedule. It is zero where there is none.
	due time.Time
}

// idleAfter is how long the group must be quiet before it sleeps.
func (s groupSnapshot) idleAfter() (longest time.Duration) {
	for _, m := range s.members {
		if !m.Stopped {
			longest = max(longest, m.IdleAfter)
		}
	}
	return longest
}

// wakeFor gives the time from which the group is awake for a CronJob's next run.
func (s groupSnapshot) wakeFor(c cronJob) time.Time {
	return c.due.Add(-min(max(s.idleAfter()/5, shortestLead), longestLead))
}

func (s groupSnapshot) isDue(c cronJob) bool { return !c.due.IsZero() && !s.now.Before(s.wakeFor(c)) }

// judge says what a sleep means for a CronJob. never says that it must not be suspended.
func (s groupSnapshot) judge(object *batchv1.CronJob, never bool) cronJob {
	c := cronJob{name: object.Name, scheduled: !suspended(object)}
	// With no time zone, Kubernetes takes the controller manager's, which is nearly always UTC.
	schedule, err := workload.ParseCron(object.Spec.Schedule, ptr.Deref(object.Spec.TimeZone, "UTC"), false)
	if err != nil {
		return c // it is left to run, and its Jobs wake the group
	}
	c.suspendable = !never && (s.stopped() || frequent(&object.Spec, schedule, s.idleAfter()))
	if !c.suspendable && !suspended(object) {
		c.due = nextRun(object, schedule, s.now)
	}
	return c
}

// nextRun gives the first run that has no Job yet, which may lie a moment in the past.
func nextRun(object *batchv1.CronJob, schedule cron.Schedule, now time.Time) time.Time {
	last, earliest := ptr.Deref(object.Status.LastScheduleTime, object.CreationTimestamp).Time, now.Add(-lateStart)
	if every, is := schedule.(cron.ConstantDelaySchedule); is && last.Before(earliest) { // @every counts from the last run
		return last.Add(earliest.Sub(last).Truncate(every.Delay) + every.Delay)
	}
	return schedule.Next(later(last, earliest))
}

// frequencies spares each decision a walk through a week of runs, which takes tens of milliseconds.
var frequencies = lru.New(1024)

// frequent reports whether the schedule never pauses for longer than idleAfter, or a minute. One that has such a pause, as every
// schedule for the night or for office hours has, leaves the group time to sleep, and so loses no run.
func frequent(spec *batchv1.CronJobSpec, schedule cron.Schedule, idleAfter time.Duration) bool {
	type question struct {
		schedule, zone string
		pause          time.Duration
	}
	q := question{spec.Schedule, ptr.Deref(spec.TimeZone, ""), max(idleAfter, time.Minute)}
	if answer, known := frequencies.Get(q); known {
		return answer.(bool)
	}
	answer := neverPauses(schedule, q.pause)
	frequencies.Add(q, answer)
	return answer
}

// neverPauses walks through a fixed week, so that the answer does not change with the date or with summer time.
func neverPauses(schedule cron.Schedule, pause time.Duration) bool {
	if every, is := schedule.(cron.ConstantDelaySchedule); is {
		return every.Delay <= pause
	}
	start := time.Date(2024, time.January, 28, 0, 0, 0, 0, time.UTC) // the week has the end of one month and the start of the next
	for at := start; at.Before(start.AddDate(0, 0, 8)); {
		next := schedule.Next(at)
		if next.IsZero() || next.Sub(at) > pause {
			return false
		}
		at = next
	}
	return true
}
