// Package sleep decides when a workload sleeps, takes it through the steps, and explains itself in the
// workload's Sleeper and Events. decide is the whole state machine, and is pure; the Reconciler reads for
// it and writes for it.
package sleep

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/wake"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
)

const (
	// unattendedRecheck is for a wake that no client waits for.
	unattendedRecheck = 5 * time.Second
	// heldWakeDelay is how long the leader leaves a wake to the replica that holds the connection, since only that one's Event can
	// name the client.
	heldWakeDelay = time.Second
	// undoWindow is how soon after a sleep a restored replica count is taken to undo it. It covers the usual sync intervals of
	// GitOps tools.
	undoWindow = 10 * time.Minute
)

// backoffs are the pauses after the first, second and later sleeps in a row that are undone. The first is short, since a person's
// apply may have caused it.
var backoffs = []time.Duration{2 * time.Minute, 20 * time.Minute, 2 * time.Hour}

// decider holds the inputs and the memory of one decision. Each method that returns a Decision also sets the Phase that it leads
// to.
type decider struct {
	Snapshot
	Memory
	// was is the state before this decision.
	was v1alpha1.State
	now time.Time
}

// decide is the state machine, and is pure. The caller keeps the Memory that it returns, unless a ScaleToZero then fails.
func decide(s Snapshot, u Memory, now time.Time) (Decision, Memory) {
	d := &decider{Snapshot: s, Memory: u, was: u.State(), now: now}
	d.FirstSeen = cmp.Or(d.FirstSeen, now)
	d.observe()
	var decision Decision
	if d.Suspended() {
		decision = d.atZero()
	} else {
		decision = d.running()
	}
	decision.State = d.State()
	if decision.State != d.was {
		d.Since = now
	}
	if len(d.Settings.AwakeDuring) > 0 {
		decision.Recheck = min(decision.Recheck, now.Truncate(time.Minute).Add(time.Minute).Sub(now))
	}
	d.resize(&decision)
	decision.Orders.Inspect = d.inspectOrder()
	d.drain(&decision)
	d.speedUpProbes(&decision)
	d.replace(&decision)
	d.superviseStop(&decision)
	d.unpin(&decision)
	d.removeSpentAnnotations(&decision)
	d.endStaleZeroWindow(&decision)
	return decision, d.Memory
}

// drain repeats or ends the order for pods to stay out of their Services.
func (d *decider) drain(decision *Decision) {
	// Pods that are about to be deleted must not come back into the Service.
	beingDeleted := len(d.Pods) > 0 && (decision.State == v1alpha1.Asleep || d.now.Sub(d.LastSleep.At) < tuning.DeletionLag)
	if decision.State != v1alpha1.Drowsy && !beingDeleted {
		d.Drained = nil
	}
	decision.Orders.Drain = d.Drained
	if len(d.Drained) > 0 {
		d.LastDrain = lastDrain{At: d.now, Pods: d.Drained}
		decision.Recheck = min(decision.Recheck, tuning.DrainRepeat/2)
		return
	}
	// On a slow network, the last order may still reach a pod. The stand-in stays until a sidecar would reject that as too old.
	mayDrain := func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && slices.Contains(d.LastDrain.Pods, string(pod.UID))
	}
	if left := d.LastDrain.At.Add(tuning.DrainLimit).Sub(d.now); left > 0 && slices.ContainsFunc(d.Pods, mayDrain) {
		decision.StandIn, decision.Recheck = true, min(decision.Recheck, left)
	}
}

// giveHeadStart says how long to put off the first decision after a sleeping workload was scaled up. The delay is a little longer
// than the waking replica's own, so that the leader finds the fence written and does not write it again.
func giveHeadStart(u *Memory, w *workload.Workload, now time.Time) time.Duration {
	asleep, is := u.Phase.(Asleep)
	if !is || w.Suspended() {
		return 0
	}
	asleep.ScaledUp = cmp.Or(asleep.ScaledUp, now)
	u.Phase = asleep
	return asleep.ScaledUp.Add(wake.HeadStart + wake.HeadStart/3).Sub(now)
}

// observe brings the fence and the clock up to date.
func (d *decider) observe() {
	if fence := d.Annotations[api.WokenAt]; fence != d.Fence.Value {
		d.Fence = Fence{Value: fence, Seen: d.now}
		if fence != "" {
			d.Clock.Note(d.now)
		}
	}
	if d.Held == 0 {
		d.HeldSince = time.Time{}
	} else {
		d.Clock.Note(d.now)
		d.HeldSince = cmp.Or(d.HeldSince, d.now)
	}
	reports := make(map[string]podActivity, len(d.Pods))
	var newest time.Time
	for _, pod := range d.Pods {
		for _, key := range []string{api.ExecAt, api.SessionAt, api.PortForwardAt} {
			if at := workload.PodTime(pod, key); at.After(d.now) {
				d.Clock.Note(d.now)
			} else {
				d.Clock.Note(at)
			}
		}
		sample, sampled := d.Samples[string(pod.UID)]
		if !sampled || sample.Fault != "" {
			continue
		}
		active := sample.At.Add(-sample.Quiet)
		reports[string(pod.UID)] = podActivity{Boot: sample.Boot, Active: active}
		if sample.Peer != nil && active.After(newest) {
			newest = active
			d.Clock.Peer = sample.Peer
		}
	}
	d.Clock.Update(reports)
}

// removeSpentAnnotations removes those of Lull's annotations that have done their work.
func (d *decider) removeSpentAnnotations(decision *Decision) {
	if decision.Action != NoAction {
		return
	}
	var spent []string
	if left := tuning.FenceTTL - d.now.Sub(d.Fence.Seen); d.Fence.Value != "" && left > 0 {
		decision.Recheck = min(decision.Recheck, left)
	} else if d.Fence.Value != "" {
		spent = append(spent, api.WokenAt)
		if d.Annotations[api.WokenBy] != "" {
			spent = append(spent, api.WokenBy)
		}
	}
	spent = append(spent, d.spentRecords(decision.State)...)
	underWay := decision.State == v1alpha1.Drowsy || decision.State == v1alpha1.Waking ||
		!decision.Notice.Found() && (decision.Reason == api.ReasonActive || decision.Reason == api.ReasonStarting) ||
		d.requestWaitsForGroup(decision)
	if d.Annotations[api.SleepRequested] != "" && (!underWay || !d.sleepRequested()) {
		spent = append(spent, api.SleepRequested)
	}
	for _, key := range spent {
		decision.annotate(key, "")
	}
}

// sleepRequested ignores an old request: `kubectl rollout undo` brings back a Deployment's old annotations.
func (d *decider) sleepRequested() bool {
	return d.Annotations[api.SleepRequested] != "" && d.requestAge() < undoWindow
}

// requestAge is zero for a request that gives no time.
func (d *decider) requestAge() time.Duration {
	at, err := time.Parse(time.RFC3339, d.Annotations[api.SleepRequested])
	if err != nil {
		return 0
	}
	return d.now.Sub(at)
}

// mustBeAwake gives what keeps the workload up whatever its traffic, and wakes it if it sleeps.
func (d *decider) mustBeAwake() blockers.Verdict {
	return cmp.Or(d.Blocker, blockers.ForNow(d.Subject, d.now), d.neededByOperator(d.operatorJobs))
}

// running decides for a workload that has replicas.
func (d *decider) running() Decision {
	var notice blockers.Verdict
	var took time.Duration
	switch phase := d.Phase.(type) {
	case Asleep:
		d.Phase = Waking{Since: cmp.Or(phase.ScaledUp, d.now), Unattended: d.Writer.ByManifest || d.deployed()}
		d.Clock.Note(d.now)
		notice = d.noteWhoWoke()
	case nil, Unmanaged:
		d.Phase = Awake{}
		if d.was == "" && d.Fence.Value != "" && d.readyPods() == 0 {
			d.Phase = Waking{Since: d.now}
		}
	}
	if wake, pending := d.Wake(); pending && (d.readyPods() > 0 || slices.ContainsFunc(d.Pods, workload.Bypassed)) {
		took = d.now.Sub(wake.Since)
		notice = blockers.New(api.ReasonWoke, "A pod was ready %s after the scale-up.", took.Round(100*time.Millisecond))
		d.Phase = Awake{}
		d.Clock.Restarted = d.now
	}
	if d.Idled() {
		// Somebody else scaled it up, or a sleep or a wake stopped between its two writes. In each case the Wake below writes the
		// fence, which clears the annotations of the sleep.
		d.Clock.Restarted = d.now
	}
	decision := d.awake()
	if notice.Found() {
		decision.Notice, decision.took = notice, took
	}
	if d.Idled() {
		decision.Action = Wake
		decision.Annotations = nil
		decision.WakeCause = "a sleep was interrupted"
	}
	return decision
}

// noteWhoWoke handles a scale-up that Lull did not make. It backs off from a tool that restores the replicas from a manifest,
// unless that also brings a new pod template, which is a deploy.
func (d *decider) noteWhoWoke() blockers.Verdict {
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
		return blockers.New(api.ReasonWaking, "Scaled from 0 to %d by %.100q.", d.Replicas, d.Writer.Manager)
	case d.deployed():
		return blockers.New(api.ReasonWaking, "Scaled from 0 to %d because %s", d.Replicas, newTemplate)
	}
	return blockers.Verdict{}
}

func (d *decider) readyPods() int32 { return readyPods(d.Subject) }

func readyPods(s *workload.Subject) (n int32) {
	for _, pod := range s.Pods {
		if workload.Ready(pod) {
			n++
		}
	}
	return n
}

// shortDuration drops the zero parts that time.Duration prints: 15m, not 15m0s.
func shortDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
