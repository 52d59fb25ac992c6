package sleep

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/wake"
	"lull.dev/lull/internal/timing"
)

const (
	// restingRecheck bounds the delay for what no watch reports, such as a new client under an egress policy.
	restingRecheck = 30 * time.Second
	// heldPatience leaves a wake to the replica that holds the connection, whose Event names the client.
	heldPatience = time.Second
	// undoWindow covers the usual sync intervals of GitOps tools.
	undoWindow = 10 * time.Minute
)

// backoffs follow each sleep that is undone in a row. The first is short, since it may be a person's apply.
var backoffs = []time.Duration{2 * time.Minute, 20 * time.Minute, 2 * time.Hour}

type decider struct {
	Snapshot
	Memory
	now time.Time
}

// Decide takes one step. Keep the Memory that it returns, except where ScaleToZero then fails.
func Decide(s Snapshot, m Memory, now time.Time) (Decision, Memory) {
	d := &decider{s, m, now}
	if d.FirstSeen.IsZero() {
		d.FirstSeen = now
	}
	d.observe()
	var decision Decision
	if d.Replicas == 0 {
		decision = d.atZero()
	} else {
		decision = d.running()
	}
	if decision.State != v1alpha1.Drowsy {
		d.Step = NotDrowsy
		// Pods that are about to be deleted must not come back into the Service.
		if decision.State != v1alpha1.Asleep && now.Sub(d.SleptAt) >= timing.DeletionLag || len(d.Pods) == 0 {
			d.Drained = nil
		}
	}
	if decision.Orders.Drain = d.Drained; len(d.Drained) > 0 {
		decision.Recheck = min(decision.Recheck, timing.DrainRepeat/2)
	}
	if len(d.Settings.AwakeDuring) > 0 {
		decision.Recheck = min(decision.Recheck, now.Truncate(time.Minute).Add(time.Minute).Sub(now))
	}
	d.hurry(&decision)
	d.tidy(&decision)
	if decision.State != d.State {
		d.State, d.Since = decision.State, now
	}
	return decision, d.Memory
}

// headStartLeft says how long to put off the first decision after a sleeping workload was scaled up. It ends
// after the waking replica's own, so that the fence is there and is not written twice.
func (m *Memory) headStartLeft(replicas int32, now time.Time) time.Duration {
	if m.State != v1alpha1.Asleep || replicas == 0 {
		return 0
	}
	m.WakingSince = cmp.Or(m.WakingSince, now)
	return m.WakingSince.Add(wake.HeadStart + wake.HeadStart/3).Sub(now)
}

// observe brings LastActive up to date. A pod's latest word replaces its earlier ones, since a connection
// that was still silent may turn out to have been nothing.
func (d *decider) observe() {
	if fence := d.Annotations[api.WokenAt]; fence != d.Fence {
		if d.Fence, d.FenceSeen = fence, d.now; fence != "" {
			d.noteActive(d.now)
		}
	}
	if d.Held == 0 {
		d.HeldSince = time.Time{}
	} else if d.noteActive(d.now); d.HeldSince.IsZero() {
		d.HeldSince = d.now
	}
	before := d.Reported
	d.Reported = make(map[string]reported, len(d.Pods))
	var newest time.Time
	for _, pod := range d.Pods {
		for _, key := range []string{api.ExecAt, api.SessionAt, api.PortForwardAt} {
			if at := cluster.PodTime(pod, key); at.After(d.now) {
				d.noteActive(d.now)
			} else {
				d.noteActive(at)
			}
		}
		sample, sampled := d.Samples[string(pod.UID)]
		if !sampled || sample.Fault != "" {
			continue
		}
		active := sample.At.Add(-sample.Quiet)
		d.Reported[string(pod.UID)] = reported{sample.Boot, active}
		if sample.Peer != nil && active.After(newest) {
			newest, d.Peer = active, sample.Peer
		}
	}
	for uid, old := range before {
		if latest, has := d.Reported[uid]; !has || latest.boot != old.boot {
			d.noteActive(old.active)
		}
	}
	d.LastActive = d.SurelyActive
	for _, latest := range d.Reported {
		d.LastActive = later(d.LastActive, latest.active)
	}
}

// noteActive records activity that no later sample can take back.
func (d *decider) noteActive(at time.Time) {
	d.SurelyActive, d.LastActive = later(d.SurelyActive, at), later(d.LastActive, at)
}

// tidy removes annotations that have done their work.
func (d *decider) tidy(decision *Decision) {
	if decision.Action != NoAction {
		return
	}
	var spent []string
	if left := wake.FenceHolds - d.now.Sub(d.FenceSeen); d.Fence != "" && left > 0 {
		decision.Recheck = min(decision.Recheck, left)
	} else if d.Fence != "" {
		spent = append(spent, api.WokenAt)
	}
	if d.Annotations[api.IdledServices] != "" && (decision.State == v1alpha1.Awake || decision.State == v1alpha1.Unmanaged) {
		spent = append(spent, api.IdledServices)
	}
	underWay := decision.State == v1alpha1.Drowsy || decision.State == v1alpha1.Waking ||
		!decision.Notice.Found() && (decision.Reason == api.ReasonActive || decision.Reason == api.ReasonStarting)
	if d.Annotations[api.SleepRequested] != "" && (!underWay || !d.sleepRequested()) {
		spent = append(spent, api.SleepRequested)
	}
	for _, key := range spent {
		if decision.Action == NoAction {
			decision.Action, decision.Annotations = Annotate, map[string]string{}
		}
		decision.Annotations[key] = ""
	}
}

// sleepRequested ignores an old request: `kubectl rollout undo` brings back a Deployment's old annotations.
func (d *decider) sleepRequested() bool {
	text := d.Annotations[api.SleepRequested]
	at, err := time.Parse(time.RFC3339, text)
	return text != "" && (err != nil || d.now.Sub(at) < undoWindow)
}

var paused = verdict(api.ReasonPaused, "Lull is paused. Set the chart value paused to false to resume.")

// hold gives what keeps the workload up whatever its traffic, and wakes it if it sleeps.
func (d *decider) hold() Verdict {
	set := &d.Settings
	switch {
	case d.Obstacle.Found():
		return d.Obstacle
	case d.Paused:
		return paused
	case set.IdleAfter == 0:
		return verdict(api.ReasonSleepDisabled, "%sidle-after is never.", api.Prefix)
	case d.now.Before(set.AwakeUntil):
		return verdict(api.ReasonHeldAwake, "%sawake-until holds it awake until %s.", api.Prefix, set.AwakeUntil.UTC().Format(time.RFC3339))
	case set.AwakeDuring.Contains(d.now):
		return verdict(api.ReasonAwakeHours, "%sawake-during keeps it awake: %.200q.", api.Prefix, set.Given["awake-during"])
	}
	if i := slices.IndexFunc(d.Dependents, func(w *cluster.Workload) bool { return w.Replicas > 0 }); i >= 0 {
		return verdict(api.ReasonNeeded, "%s depends on it, and is not asleep.", d.Dependents[i].Ref.Target())
	}
	return Verdict{}
}

func (d *decider) running() Decision {
	var notice Verdict
	if d.State == v1alpha1.Asleep {
		d.WakingSince = cmp.Or(d.WakingSince, d.now)
		d.noteActive(d.now)
		notice = d.noteWhoWoke()
	} else if d.State == "" && d.Fence != "" && d.readyPods() == 0 {
		d.WakingSince = d.now
	}
	if !d.WakingSince.IsZero() && (d.readyPods() > 0 || slices.ContainsFunc(d.Pods, cluster.Bypassed)) {
		notice = verdict(api.ReasonWoke, "A pod was ready %s after the scale-up.", d.now.Sub(d.WakingSince).Round(100*time.Millisecond))
		d.WakingSince, d.NotIdleBefore = time.Time{}, d.now
	}
	if d.Idled() {
		// Somebody else scaled it up, or a sleep or a wake stopped between its two writes. The fence ends each.
		d.NotIdleBefore = d.now
	}
	decision := d.awake()
	if notice.Found() {
		decision.Notice = notice
	}
	if d.Idled() {
		decision.Action, decision.Annotations, decision.WakeCause = Wake, nil, "a sleep was interrupted"
	}
	return decision
}

// noteWhoWoke backs off from a tool that restores the replicas from a manifest. One that brings a new template is deploying.
func (d *decider) noteWhoWoke() Verdict {
	d.Unattended = d.Writer.ByManifest || d.deployed()
	if !d.Writer.ByManifest || d.deployed() || d.now.Sub(d.Since) > undoWindow {
		d.Backoff = nil
	} else {
		undone := int32(1)
		if d.Backoff != nil {
			undone += d.Backoff.Undone
		}
		d.Backoff = &v1alpha1.Backoff{Undone: undone, By: d.Writer.Manager, Until: stamp(d.now.Add(backoffs[min(int(undone), len(backoffs))-1]))}
	}
	switch {
	case d.Writer.Manager != "" && d.Writer.Manager != api.FieldManager:
		return verdict(api.ReasonWaking, "Scaled from 0 to %d by %.100q.", d.Replicas, d.Writer.Manager)
	case d.deployed():
		return verdict(api.ReasonWaking, "Scaled from 0 to %d because %s", d.Replicas, newTemplate)
	}
	return Verdict{}
}

func (d *decider) readyPods() int32 { return readyPods(d.Subject) }

func readyPods(s *cluster.Subject) (n int32) {
	for _, pod := range s.Pods {
		if cluster.Ready(pod) {
			n++
		}
	}
	return n
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// brief drops the zero parts that time.Duration prints: 15m, not 15m0s.
func brief(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
