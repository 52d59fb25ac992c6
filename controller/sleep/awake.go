package sleep

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"strings"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/wake"
	"lull.dev/lull/internal/wire"
)

// longestStart is how long a pod that runs but is not ready is left to finish starting.
const longestStart = time.Hour

// manifestLag is how long after a workload its Service may be applied, with no complaint.
const manifestLag = 2 * time.Second

const (
	leftToStart = "It is left to finish starting"
	noPodYet    = "no pod was created"
)

// lacksCause reports whether a timed-out wake's message is from before its cause showed.
func lacksCause(message string) bool {
	return strings.Contains(message, leftToStart) || strings.Contains(message, noPodYet)
}

// awake decides for a workload that has replicas.
func (d *decider) awake() Decision {
	if d.Obstacle.LeftAlone() {
		return Decision{State: v1alpha1.Unmanaged, Verdict: d.Obstacle, Recheck: restingRecheck}
	}
	if d.stopped() {
		return d.stop()
	}
	why, recheck := d.whyAwake()
	switch {
	case why.Reason == api.ReasonNoService && (d.State == "" || d.now.Sub(d.Since) < manifestLag):
		why, recheck = verdict(api.ReasonStarting, "No Service leads to it yet."), manifestLag
	case !why.Found() && d.Settings.DryRun:
		requests := requestsOf(d.Subject, d.Replicas)
		why = verdict(api.ReasonWouldIdle, "It has been quiet for %s. Without dry-run it would go from %d replicas to 0, and free %s CPU and %s of memory.",
			brief(d.Settings.IdleAfter), d.Replicas, requests.Cpu(), requests.Memory())
	case !why.Found():
		return d.fallAsleep()
	}
	decision := Decision{State: v1alpha1.Awake, Verdict: why, Recheck: recheck}
	if !d.WakingSince.IsZero() {
		decision = d.waking()
	}
	if d.Step != NotDrowsy && why.Reason == api.ReasonActive {
		decision.Notice = verdict(api.ReasonActive, "Traffic arrived while it was falling asleep, so it stays awake.")
	}
	return decision
}

func (d *decider) timedOut() bool {
	return !d.WakingSince.IsZero() && d.now.Sub(d.WakingSince) >= d.Settings.WakeTimeout
}

func (d *decider) waking() Decision {
	decision := Decision{State: v1alpha1.Waking, Verdict: verdict(api.ReasonWaking, "Connections are held until a pod is ready."), Recheck: time.Second}
	failure := d.startFailure()
	switch {
	case d.timedOut() && failure != "":
		decision.Verdict = verdict(api.ReasonWakeTimedOut, "No pod was ready within %s: %s", brief(d.Settings.WakeTimeout), failure)
	case d.timedOut():
		decision.Verdict = verdict(api.ReasonWakeTimedOut, "No pod was ready within %s. %s; if it needs longer, raise %swake-timeout.",
			brief(d.Settings.WakeTimeout), leftToStart, api.Prefix)
	case failure != "":
		decision.Message = "Connections are held, but it cannot start: " + failure
	}
	return decision
}

func (d *decider) startFailure() string {
	failure := cluster.StartFailure(d.Workload, d.Pods)
	if failure == "" && len(d.Pods) == 0 && d.timedOut() {
		// Only a Deployment says why in its status.
		return noPodYet + "; the workload's FailedCreate Events give the cause, often a quota or an admission rule"
	}
	return failure
}

// whyAwake gives the reason to stay up, and how long that can be trusted. With no reason, it may sleep.
func (d *decider) whyAwake() (Verdict, time.Duration) {
	recheck := min(d.Metering.Freshness(), restingRecheck)
	if hold := d.hold(); hold.Found() {
		if left := d.Settings.AwakeUntil.Sub(d.now); left > 0 {
			recheck = min(recheck, left)
		}
		return hold, recheck
	}
	requested := d.sleepRequested()
	if wait := cmp.Or(d.undone(), d.inSession()); wait.Found() && !requested {
		return wait, recheck
	}
	doubt, seenUntil := d.evidence()
	if doubt.Found() && doubt.Reason != api.ReasonStarting {
		return doubt, recheck
	}
	if !d.WakingSince.IsZero() {
		d.NotIdleBefore = later(d.NotIdleBefore, d.WakingSince.Add(d.Settings.WakeTimeout))
	}

	active := verdict(api.ReasonActive, "It sleeps after %s without traffic.", brief(d.Settings.IdleAfter))
	if doubt.Found() {
		if d.now.Sub(d.LastActive) < d.Settings.IdleAfter {
			doubt = active
		}
		return doubt, time.Second
	}
	if d.Fence != "" || d.Held > 0 || d.now.Sub(d.FirstSeen) < wake.FenceHolds {
		return active, time.Second
	}
	quietSince := later(d.LastActive, d.NotIdleBefore)
	if d.Step != NotDrowsy {
		if quietSince.After(d.QuietFrom) {
			return active, recheck
		}
		return Verdict{}, recheck
	}
	if requested {
		d.QuietFrom = d.now.Add(d.Metering.Interval / 4) // a sample's transit makes old activity look a little newer
		return Verdict{}, recheck
	}
	// Only the time that every pod has reported on counts as quiet.
	if due := quietSince.Add(d.Settings.IdleAfter); seenUntil.Before(due) {
		return active, min(recheck, max(due.Sub(d.now), d.Metering.Interval/4))
	}
	if d.now.Before(d.StallUntil) {
		return verdict(api.ReasonRoutingStalled, "It could not fall asleep safely, and Lull will try again. It waited in vain for %s.", d.Stall), recheck
	}
	// New activity would lie a whole idle-after past quietSince; less than half of that is only jitter.
	d.QuietFrom = quietSince.Add(d.Settings.IdleAfter / 2)
	return Verdict{}, recheck
}

func (d *decider) undone() Verdict {
	if d.Backoff == nil || !d.now.Before(d.Backoff.Until.Time) {
		return Verdict{}
	}
	return verdict(api.ReasonSleepUndone, "%.100q set the replicas back while it slept, so Lull will not try again before %s. Remove spec.replicas "+
		"from the manifest, or have the tool ignore it (in Argo CD: ignoreDifferences on /spec/replicas, with RespectIgnoreDifferences=true).",
		d.Backoff.By, d.Backoff.Until.UTC().Format(time.RFC3339))
}

// inSession goes by the clock, since nothing reports the end of an exec or an attach.
func (d *decider) inSession() Verdict {
	for _, pod := range d.Pods {
		if until := cluster.PodTime(pod, api.SessionAt).Add(d.Settings.SessionHold); d.now.Before(until) && pod.DeletionTimestamp == nil {
			return verdict(api.ReasonInSession, "Somebody has opened an interactive session in pod %s, so %ssession-hold keeps it awake until %s.",
				pod.Name, api.Prefix, until.UTC().Format(time.RFC3339))
		}
	}
	return Verdict{}
}

// witnesses are the pods that must vouch for the quiet. An app that cannot start serves nobody.
func (d *decider) witnesses() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(d.Pods), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !cluster.Ready(pod) && cluster.AppFailure(pod) != ""
	})
}

// evidence gives the gravest doubt about the pods' stats, and the time up to which all of them have reported.
func (d *decider) evidence() (doubt Verdict, seenUntil time.Time) {
	seenUntil = d.now
	witnesses, checksBusy := d.witnesses(), d.Settings.BusyCheck.Path != ""
	if len(witnesses) < int(d.Replicas) && d.startFailure() == "" {
		doubt, d.NotIdleBefore = verdict(api.ReasonStarting, "Not all of its pods have been created."), d.now
	}
	for _, pod := range witnesses {
		if !cluster.HasContainer(&pod.Spec, api.SidecarContainer) {
			return d.sidecarMissing(pod), seenUntil
		}
		if failure := cluster.SidecarFailure(pod); failure != "" {
			return verdict(api.ReasonStatsMissing, "Lull's sidecar does not run, so the activator leads clients past it to the app: %s", failure), seenUntil
		}
	}
	for _, pod := range witnesses {
		sample, sampled := d.Samples[string(pod.UID)]
		fresh := sampled && d.now.Sub(sample.At) <= d.Metering.Freshness()
		switch {
		case !cluster.Ready(pod) && !slices.Contains(d.Drained, string(pod.UID)) && stillStarting(pod, d.now):
			doubt, d.NotIdleBefore = verdict(api.ReasonStarting, "Pod %s is not ready yet.", pod.Name), d.now
		case fresh && checksBusy && sample.Work == "" && (sample.Fault == "" || d.now.Sub(readySince(pod)) <= d.Metering.Freshness()):
			doubt = verdict(api.ReasonStarting, "Waiting for pod %s to answer %sbusy-check. If its sidecar is older than that setting, restart it.", pod.Name, api.Prefix)
		case fresh && sample.Fault != "":
			return verdict(api.ReasonStatsMissing, "The sidecar of pod %s cannot measure its traffic: %.300q.", pod.Name, sample.Fault), seenUntil
		case fresh && checksBusy && sample.Work == wire.Working:
			return verdict(api.ReasonBusy, "Its %sbusy-check says that it is at work.", api.Prefix), seenUntil
		case fresh:
			if sample.At.Before(seenUntil) {
				seenUntil = sample.At
			}
		case !sampled && d.now.Sub(later(d.FirstSeen, readySince(pod))) <= d.Metering.Freshness():
			doubt = verdict(api.ReasonStarting, "Waiting for the first stats of pod %s.", pod.Name)
		default:
			return verdict(api.ReasonStatsMissing, "Pod %s sends no stats, and silence is not idleness. See `kubectl logs %[1]s -c %s`: "+
				"the sidecar must be able to reach Service lull-controller.", pod.Name, api.SidecarContainer), seenUntil
		}
	}
	return doubt, seenUntil
}

func (d *decider) sidecarMissing(pod *corev1.Pod) Verdict {
	if why := pod.Annotations[api.Skipped]; why != "" {
		return verdict(api.ReasonSidecarMissing, "Pod %s could not be given Lull's sidecar, so its traffic is unknown: %.300q.", pod.Name, why)
	}
	return verdict(api.ReasonSidecarMissing, "Pod %s has no Lull sidecar, so its traffic is unknown. It was created before the namespace was labelled, "+
		"or while the webhook was away. Run `kubectl rollout restart -n %s %s`.", pod.Name, d.Ref.Namespace, d.Ref.Target())
}

// stillStarting is false for a pod in a crash loop, which is caught between two crashes as often as not.
func stillStarting(pod *corev1.Pod, now time.Time) bool {
	looping := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return !s.Ready && s.RestartCount > 1 && s.Name != api.SidecarContainer
	})
	return !looping && now.Sub(readySince(pod)) < longestStart
}

// readySince is when the pod last became ready or unready.
func readySince(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return later(condition.LastTransitionTime.Time, pod.CreationTimestamp.Time)
		}
	}
	return pod.CreationTimestamp.Time
}
