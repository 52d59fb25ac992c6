package sleep

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/shrink"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
)

// Light sleep changes no route and no replica count, so it runs beside the Phase: a workload that shrinks while it is Awake stays shrunk
// through Drowsy, until its pods go or traffic comes.

const (
	// shrunkStart is how long a pod that starts shrunk may take to become ready, before it is given its full requests.
	shrunkStart = 2 * time.Minute
	// sidecarStart is how long after its pod is ready a new sidecar may still date the last activity to its own start.
	sidecarStart = 10 * time.Second
	// leastFullSize keeps a connection that turns out to be a port check from resizing the pods again and again.
	leastFullSize = time.Minute
	// stillInUse is how recent its traffic must be for a workload to be worth a new pod, and perhaps a new node.
	stillInUse = time.Minute
)

// shrinkMemory is what is remembered of light sleep.
type shrinkMemory struct {
	// QuietFrom is zero unless the pods are to be shrunk. Any activity after it restores them.
	QuietFrom time.Time
	// Setting is the text of the setting shrink by which they were sized.
	Setting string
	// Busy is when a pod was last seen at work or unready, and Restored when the last restore began. Each puts the next shrink off.
	Busy, Restored time.Time
	// Shrunk says that a pod's requests are lowered, and Since is when that last changed.
	Shrunk bool
	Since  time.Time
	// DeferredSince is zero unless a kubelet is holding a restore up.
	DeferredSince time.Time
}

func (l *shrinkMemory) wanted() bool { return !l.QuietFrom.IsZero() }

// usage is what a member tells its group about light sleep. With neither value, the group's pods stay as they are.
type usage uint8

const (
	inUse usage = iota + 1
	unused
)

// resizablePods leaves out those that Lull manages by their operator's object, so that no two workloads resize one pod.
func resizablePods(s *workload.Subject) (pods []*corev1.Pod) {
	for _, pod := range s.Pods {
		target := cmp.Or(pod.Annotations[api.Target], s.Ref.Target())
		if pod.DeletionTimestamp == nil && (shrink.Supported(pod) || shrink.Recorded(pod)) && s.RunBy == (api.Ref{}) &&
			(target == s.Ref.Target() || target == s.Metered().Target()) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// mayShrink reports whether light sleep concerns the workload at all. Of those that are Unmanaged, it concerns an operator's.
func (s *Snapshot) mayShrink() bool {
	return s.Settings.Shrink != settings.ShrinkNone && shrink.After(&s.Settings) > 0 && !s.OptedOut &&
		(!s.Blocker.LeftAlone() || s.Owner != nil) && len(resizablePods(s.Subject)) > 0
}

// shrinkAfter is the quiet time that counts. In a group, one member's shrink-after holds for all.
func (s *Snapshot) shrinkAfter() time.Duration {
	return min(shrink.After(&s.Settings), cmp.Or(s.group.ShrinkAfter, shrink.After(&s.Settings)))
}

// resize decides whether the pods are to be shrunk, and gives each its next step.
func (d *decider) resize(decision *Decision) {
	wasShrunk, pods := d.Shrink.Shrunk, resizablePods(d.Subject)
	switch {
	case decision.State == v1alpha1.Asleep || d.Suspended():
		if d.Shrink = (shrinkMemory{}); decision.State == v1alpha1.Waking {
			decision.usage = inUse
		} else if len(d.Pods) == 0 { // Until then it may be finishing a job.
			decision.usage = unused
		}
		return
	case len(pods) == 0 && !wasShrunk && !d.grouped():
		d.Shrink = shrinkMemory{Since: d.Shrink.Since}
		return
	}
	why := d.judgeUsage(decision)
	if d.Shrink.wanted() {
		why = cmp.Or(why, d.whyRestore(pods))
	}
	switch {
	case why.Found() && d.Shrink.wanted():
		d.Shrink.QuietFrom, d.Shrink.Restored = time.Time{}, d.now
	case !d.Shrink.wanted() && d.mayBeginShrink(decision):
		d.Shrink.QuietFrom, d.Shrink.Setting = d.Clock.QuietSince().Add(d.shrinkAfter()/2), d.Settings.Given["shrink"]
	}
	if d.Shrink.wanted() {
		d.lower(decision, pods)
	} else {
		d.restore(decision, pods)
	}
	// A workload whose only pod has been evicted stays shrunk, so that the replacement starts so.
	podless := !slices.ContainsFunc(d.Pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil })
	if d.Shrink.Shrunk = d.Shrink.wanted() && (slices.ContainsFunc(pods, shrink.Lowered) || wasShrunk && podless); d.Shrink.Shrunk != wasShrunk {
		d.Shrink.Since = d.now
	}
	if decision.Shrunk = d.Shrink.Shrunk; wasShrunk && why.Found() {
		decision.restoring = blockers.New(api.ReasonRestored, "Its pods get their requests back. %s", why.Message)
	}
}

// judgeUsage gives the workload's own reason to have its full size, and notes in the decision whether it is in use.
func (d *decider) judgeUsage(decision *Decision) blockers.Verdict {
	seen := d.evidence()
	busy := cmp.Or(d.working(), d.unready())
	if seen.doubt.Reason != api.ReasonStarting {
		busy = cmp.Or(busy, seen.doubt)
	}
	if busy.Found() {
		d.Shrink.Busy = d.now
	}
	notBefore := later(d.Shrink.Busy.Add(d.shrinkAfter()), d.Shrink.Restored.Add(min(d.shrinkAfter(), leastFullSize)))
	if why := cmp.Or(d.held(), d.used(), busy); why.Found() {
		decision.usage = inUse
		if due := later(d.Clock.QuietSince().Add(d.shrinkAfter()), notBefore); due.After(d.now) && (d.grouped() || d.mayShrink()) {
			decision.Recheck = min(decision.Recheck, max(due.Sub(d.now), d.Metering.Interval/4))
		}
		return why
	}
	// Only the time that every pod has reported on counts as quiet. A workload that is Starting may be about to sleep.
	proved := !seen.doubt.Found() && seen.until.Sub(d.Clock.QuietSince()) >= d.shrinkAfter() && decision.Reason != api.ReasonStarting &&
		d.now.Sub(d.FirstSeen) >= tuning.FenceTTL
	if proved && !d.now.Before(notBefore) || d.Shrink.wanted() {
		decision.usage = unused
	} else if d.grouped() || d.mayShrink() {
		decision.Recheck = min(decision.Recheck, max(notBefore.Sub(d.now), d.Metering.Interval))
	}
	return blockers.Verdict{}
}

// held gives what the workload's owner, or Lull's, has said against a shrink.
func (d *decider) held() blockers.Verdict {
	switch {
	case d.Paused:
		return blockers.Paused
	case d.Blocker.Reason == api.ReasonInvalidSetting:
		return d.Blocker
	case d.group.DryRun:
		return blockers.New(api.ReasonWouldIdle, "A member of its group has %sdry-run.", api.Prefix)
	}
	return cmp.Or(shrink.Hold(d.Subject, d.now), d.inSession(), d.neededByOperator(d.operatorJobs))
}

// used finds traffic within the quiet time, or since the shrink.
func (d *decider) used() blockers.Verdict {
	_, waking := d.Wake()
	switch {
	case waking || d.Fence.Value != "":
		return blockers.New(api.ReasonWaking, "It has been asked to wake.")
	case d.Shrink.wanted() && d.lastUse().After(d.Shrink.QuietFrom),
		!d.Shrink.wanted() && d.now.Sub(d.Clock.QuietSince()) < d.shrinkAfter():
		return blockers.New(api.ReasonActive, "Traffic has arrived.")
	}
	return blockers.Verdict{}
}

// lastUse is the last activity, but for the start of a pod that has replaced a shrunk one. A new sidecar can name its first callers.
func (d *decider) lastUse() time.Time {
	last := d.Clock.Certain
	for _, pod := range d.Pods {
		active := d.Clock.Reported[string(pod.UID)].Active
		onlyStarted := shrink.Recorded(pod) && d.Samples[string(pod.UID)].Peer == nil && pod.CreationTimestamp.After(d.Shrink.QuietFrom) &&
			(!workload.Ready(pod) || active.Sub(workload.ReadySince(pod)) < sidecarStart)
		if !onlyStarted {
			last = later(last, active)
		}
	}
	return last
}

// unready finds a pod that may be short of CPU for its probes, or for its start.
func (d *decider) unready() blockers.Verdict {
	for _, pod := range d.Pods {
		startsShrunk := d.Shrink.wanted() && shrink.Recorded(pod) && pod.CreationTimestamp.After(d.Shrink.QuietFrom) &&
			d.now.Sub(pod.CreationTimestamp.Time) < shrunkStart
		if pod.DeletionTimestamp == nil && !workload.Ready(pod) && !startsShrunk && !slices.Contains(d.Drained, string(pod.UID)) {
			return blockers.New(api.ReasonStarting, "Pod %s is not ready.", pod.Name)
		}
	}
	return blockers.Verdict{}
}

// whyRestore gives the reasons that leave the workload itself unused, and so do not concern the rest of its group.
func (d *decider) whyRestore(pods []*corev1.Pod) blockers.Verdict {
	switch {
	case d.Settings.Given["shrink"] != d.Shrink.Setting:
		return blockers.New(api.ReasonActive, "%sshrink has changed.", api.Prefix)
	case d.group.Usage == inUse:
		return blockers.New(api.ReasonGrouped, "Its group is in use.")
	}
	for _, pod := range pods {
		if why := shrink.MustRestore(pod, d.sizing(pod)); why.Found() {
			return why
		}
	}
	return blockers.Verdict{}
}

// mayBeginShrink is false for a workload that is on its way to zero, where a shrink would be of no use.
func (d *decider) mayBeginShrink(decision *Decision) bool {
	firstStage := d.Settings.IdleAfter == 0 || d.shrinkAfter() < d.Settings.IdleAfter
	switch {
	case decision.usage != unused || !d.mayShrink() || decision.State == v1alpha1.Drowsy:
		return false
	case d.grouped() && !d.Blocker.LeftAlone() && (d.group.Usage != unused || decision.Reason == api.ReasonGrouped && d.group.Sleeping):
		return false // The members' calls to each other are no traffic, so a database is quiet all day.
	}
	return firstStage || decision.Reason != api.ReasonActive
}

func (d *decider) sizing(pod *corev1.Pod) shrink.Input {
	return shrink.Input{
		Settings: &d.Settings, HPA: cmp.Or(d.HPA, d.operatedHPA), Namespace: d.ownLimits,
		Usage: d.use.byPod[pod.Name].containers, NoMetricsAPI: d.use.noAPI, Worker: len(d.Services) == 0,
	}
}

// lower shrinks each pod by its own use. One that has a record keeps those sizes.
func (d *decider) lower(decision *Decision, pods []*corev1.Pod) {
	d.Shrink.DeferredSince = time.Time{}
	if !d.limits.known() && len(pods) > 0 { // They are read only for a workload that has got this far.
		decision.Recheck = min(decision.Recheck, cacheRetry)
		return
	}
	for _, pod := range pods {
		record, obstacle := shrink.RecordOf(pod), blockers.Verdict{}
		if record.Empty() {
			sizing := d.sizing(pod)
			// An earlier reading includes the last requests, and would keep the pod large.
			if d.use.byPod[pod.Name].from.Before(d.Clock.QuietSince()) {
				sizing.Usage = nil
			}
			record, obstacle = shrink.Plan(pod, sizing)
		}
		change := shrink.Down(pod, record, d.mustNotMove(pod))
		if refusal := cmp.Or(d.limits.failure, d.refusal.of(shrink.Lower)); refusal != "" && change.Step != 0 && !shrink.Lowered(pod) {
			change, obstacle = shrink.Up(pod), blockers.New(api.ReasonCannotShrink, "Lull will try again, but could not %s.", refusal)
		}
		if decision.resizeHeldUp = cmp.Or(decision.resizeHeldUp, obstacle); change.Step != 0 {
			decision.Resize = append(decision.Resize, change)
		}
	}
}

// mustNotMove reports whether an eviction could lose data. The claim of an ephemeral volume goes with its pod.
func (d *decider) mustNotMove(pod *corev1.Pod) bool {
	return d.mayHoldData(pod) ||
		d.atRisk(pod) && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil })
}

// restore gives each pod its own requests back, and keeps trying where the room has been taken.
func (d *decider) restore(decision *Decision, pods []*corev1.Pod) {
	var deferred *corev1.Pod
	for _, pod := range pods {
		switch change, refusal := shrink.Up(pod), d.refusal.of(shrink.Restore); {
		case change.Step == shrink.Restore && refusal != "":
			decision.resizeHeldUp = blockers.New(api.ReasonRestoreDeferred, "It serves with lowered requests, since Lull could not %s. "+
				"Lull keeps trying.", refusal)
			if d.now.Sub(d.refusal.at) >= restoreRetry {
				decision.Resize = append(decision.Resize, change)
			}
			decision.Recheck = min(decision.Recheck, restoreRetry)
		case change.Step != 0:
			decision.Resize = append(decision.Resize, change)
		case shrink.Deferred(pod) != "":
			deferred = cmp.Or(deferred, pod)
		}
	}
	if deferred == nil {
		d.Shrink.DeferredSince = time.Time{}
		return
	}
	d.Shrink.DeferredSince = cmp.Or(d.Shrink.DeferredSince, d.now)
	next := "The kubelet restores them once there is. Lull does not replace the pod, since that would be unsafe."
	if d.mayReplace(deferred) {
		next = "If there is still none after " + shortDuration(d.Settings.WakeTimeout) + ", and it is in use, Lull replaces the pod."
		if left := d.Settings.WakeTimeout - d.now.Sub(d.Shrink.DeferredSince); left > 0 {
			decision.Recheck = min(decision.Recheck, left)
		} else if d.now.Sub(d.Clock.LastActive()) < stillInUse {
			decision.Delete, d.Shrink.DeferredSince = append(decision.Delete, deferred), time.Time{}
			decision.restoring = blockers.New(api.ReasonPodReplaced, "Node %s has had no room for the requests of pod %s for %s, "+
				"so Lull replaces that pod.", deferred.Spec.NodeName, deferred.Name, shortDuration(d.Settings.WakeTimeout))
		}
	}
	decision.resizeHeldUp = cmp.Or(decision.resizeHeldUp, blockers.New(api.ReasonRestoreDeferred, "Pod %s serves with lowered requests, "+
		"since node %s has no room for its own (%.300s). %s", deferred.Name, deferred.Spec.NodeName, shrink.Deferred(deferred), next))
}

// mayReplace reports whether deleting a pod loses nothing, even if its replacement finds no node. Every replica must be ready, so
// the pods go one at a time, and the first replacement that stays Pending is the last.
func (d *decider) mayReplace(pod *corev1.Pod) bool {
	claims := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
	return d.Kind.PlainPods && !d.Kind.Ordinals && !d.Blocker.LeftAlone() && !d.Paused && !d.Settings.DryRun && len(d.Services) > 0 &&
		d.Replicas > 1 && d.readyPods() >= d.Replicas && int(d.readyPods()) == len(d.Pods) && !d.RollingOut(d.Pods) &&
		!claims && !d.mustNotMove(pod) && !d.working().Found() && !d.evidence().doubt.Found() && !d.inSession().Found()
}
