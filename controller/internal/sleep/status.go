package sleep

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/podspec"
	"lull.dev/lull/internal/workload"
)

// activityLag is how far lastActivity may fall behind before it alone is worth a write.
const activityLag = time.Minute

// report is what a status shows beside the decision.
type report struct {
	Proxied  bool
	Load     *v1alpha1.Load
	NotOwned string
	Activity *v1alpha1.Activity
	Calls    []v1alpha1.Call
	// WokenBy is why the last sleep ended, if that is known.
	WokenBy string
}

// stamp rounds to what the API stores, so that a status compares equal to its stored self.
func stamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

// recall rebuilds what it can of an earlier leader's memory. A sleep that was under way begins anew.
func recall(status *v1alpha1.SleeperStatus) Memory {
	u := Memory{Backoff: status.Backoff, LastSleep: lastSleep{Template: status.TemplateHash}}
	u.Data.Loss, u.Shrink = status.KeepsData, recallShrink(status)
	if status.Since != nil {
		u.Since = status.Since.Time
	}
	switch {
	// The state is not enough, since it is Drowsy while the last pods stop.
	case status.Reason == api.ReasonIdled || status.Reason == api.ReasonStopped:
		u.Phase = Asleep{}
	case status.State == v1alpha1.Waking:
		u.Phase = Waking{Since: u.Since}
	case status.State == v1alpha1.Awake || status.State == v1alpha1.Shrunk:
		u.Phase = Awake{}
	case status.State == v1alpha1.Unmanaged:
		u.Phase = Unmanaged{}
	}
	if status.LastActivity != nil {
		u.Clock.Note(status.LastActivity.Time.Time)
	}
	if status.Savings != nil && status.Savings.Current != nil {
		u.LastSleep.Replicas = status.Savings.Current.Replicas
	}
	return u
}

// statusOf gives the next status, and the Events that its changes call for.
func statusOf(
	before *v1alpha1.SleeperStatus, s *Snapshot, u *Memory, d *Decision, r report, now time.Time,
) (v1alpha1.SleeperStatus, []blockers.Verdict) {
	since := stamp(later(u.Since, u.Shrink.Since))
	status := v1alpha1.SleeperStatus{
		State: d.State, Reason: d.Reason, Message: d.Message, Since: &since, Mode: v1alpha1.Serve,
		WantedScale: s.Replicas, ActualScale: readyPods(s.Subject), Load: r.Load, Settings: s.Settings.Given, Backoff: u.Backoff,
		LastActivity: before.LastActivity, Savings: savingsOf(before.Savings, s, u, d, now), Conditions: slices.Clone(before.Conditions),
	}
	status.PlaceholderFor, status.Calls, status.KeepsData = s.PlaceholderFor, r.Calls, u.Data.Loss
	status.SuggestedPolicy = d.Fix.Policy
	status.Callers, status.Observed, status.History = before.Callers, before.Observed, before.History
	if d.State != v1alpha1.Unmanaged {
		status.Group = s.Settings.Group
	}
	for _, pod := range s.Placeholders {
		if workload.Live(pod) {
			status.Placeholders++
		}
	}
	if d.State == v1alpha1.Asleep {
		status.TemplateHash = u.LastSleep.Template
		if len(s.Pods) > 0 {
			status.State = v1alpha1.Drowsy
		}
	}
	if r.Proxied || d.State == v1alpha1.Drowsy || d.Reason == api.ReasonIdled || d.State == v1alpha1.Waking {
		status.Mode = v1alpha1.Proxy
	}
	for _, service := range s.EntryServices() {
		status.Services = append(status.Services, service.Name)
	}

	var events []blockers.Verdict
	if d.Notice.Found() {
		events = append(events, d.Notice)
	}
	if announces(before, d) {
		events = append(events, d.Verdict)
	}
	set := func(kind string, holds bool, v blockers.Verdict) (changed bool) {
		if !v.Found() {
			meta.RemoveStatusCondition(&status.Conditions, kind)
			return false
		}
		condition := metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: string(v.Reason), Message: v.Message, LastTransitionTime: stamp(now),
		}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		return meta.SetStatusCondition(&status.Conditions, condition)
	}
	if slices.Contains(nonBlockingReasons, d.Reason) {
		set(v1alpha1.ConditionCanSleep, true, blockers.New(api.ReasonActive, "Only traffic keeps it awake."))
	} else {
		set(v1alpha1.ConditionCanSleep, false, d.Verdict)
	}
	if d.Notice.Reason == api.ReasonWoke {
		set(v1alpha1.ConditionLastWake, true, d.Notice)
	} else if d.Reason == api.ReasonWakeTimedOut {
		set(v1alpha1.ConditionLastWake, false, d.Verdict)
	}
	if sizing := sizingOf(s, d); set(v1alpha1.ConditionAutoscaling, sizing.Reason == api.ReasonScaled, sizing) &&
		sizing.Reason != api.ReasonScaled {
		events = append(events, sizing)
	}
	if advice := meterAdvice(s); set(v1alpha1.ConditionMeter, false, advice) {
		events = append(events, advice)
	}
	shrunk, shrinkEvents := showShrink(before, &status, s, d)
	set(v1alpha1.ConditionShrunk, d.Shrunk, shrunk)
	events = append(events, shrinkEvents...)
	var taken blockers.Verdict
	if r.NotOwned != "" {
		taken = blockers.Verdict{Reason: api.ReasonNotOwned, Message: r.NotOwned}
	}
	if set(v1alpha1.ConditionStatsService, false, taken) {
		events = append(events, taken)
	}

	if !equality.Semantic.DeepEqual(before, &status) || isNews(before.LastActivity, r.Activity, s.Settings.IdleAfter) {
		status.LastActivity, status.History = r.Activity, historyOf(&status, r.WokenBy, d.took, now)
	}
	return status, events
}

// nonBlockingReasons leave the condition CanSleep true.
var nonBlockingReasons = []api.Reason{
	api.ReasonActive, api.ReasonStarting, api.ReasonFallingAsleep, api.ReasonIdled, api.ReasonWouldIdle, api.ReasonWaking,
	api.ReasonWakeTimedOut, api.ReasonBusy, api.ReasonWorking, api.ReasonStopped, api.ReasonGrouped,
}

// warnings are the reasons whose Events have the type Warning.
var warnings = []api.Reason{
	api.ReasonWakeTimedOut, api.ReasonSidecarMissing, api.ReasonStatsMissing, api.ReasonInvalidSetting, api.ReasonUnsupported,
	api.ReasonNetworkPolicy, api.ReasonSleepUndone, api.ReasonRoutingStalled, api.ReasonNotOwned, api.ReasonOverLimit,
	api.ReasonMeterUnavailable, api.ReasonHealthChecksCount, api.ReasonCannotRestart, api.ReasonSlowToStop,
	api.ReasonImageUnpinned, api.ReasonScaleUnreadable, api.ReasonRestoreDeferred,
}

// announces reports whether the decision's verdict is worth an Event.
func announces(before *v1alpha1.SleeperStatus, d *Decision) bool {
	switch d.Reason {
	// These are routine, and whoever scales up writes the Event of a wake.
	case api.ReasonActive, api.ReasonBusy, api.ReasonGrouped, api.ReasonStarting, api.ReasonWaking:
		return false
	case api.ReasonInvalidSetting, api.ReasonUnsupported, api.ReasonNetworkPolicy, api.ReasonHeldAwake:
		return before.Message != d.Message
	case api.ReasonKeepsData: // There is one Event, however many quiet times follow.
		return before.KeepsData == ""
	// The cause may show only later. Its wording changes with each retry, so the message cannot be compared.
	case api.ReasonWakeTimedOut:
		return before.Reason != d.Reason || d.causeFound
	}
	return before.Reason != d.Reason
}

func isNews(old, latest *v1alpha1.Activity, idleAfter time.Duration) bool {
	if old == nil || latest == nil {
		return latest != nil
	}
	lag := activityLag
	if idleAfter > 0 {
		lag = min(lag, idleAfter)
	}
	return latest.Time.Sub(old.Time.Time) >= lag || old.Peer == "" && latest.Peer != "" ||
		old.Peer == latest.Peer && old.Every == nil && latest.Every != nil
}

// autoscaled reports whether Lull sizes the workload while it is awake.
func autoscaled(s *Snapshot) bool {
	return s.Settings.MaxScale > 0 && s.Kind.Scalable && s.HPA == nil && !s.Paused && !s.Settings.DryRun && !s.Settings.Stopped &&
		len(s.Problems) == 0 && !s.Blocker.LeftAlone()
}

func sizingOf(s *Snapshot, d *Decision) blockers.Verdict {
	switch set := &s.Settings; {
	case d.State == v1alpha1.Unmanaged:
	case s.HPA != nil:
		return blockers.New(api.ReasonScaledByHPA, "HorizontalPodAutoscaler %s sizes it while it is awake. "+
			"Lull only takes it to zero and back.", s.HPA.Name)
	case autoscaled(s):
		return blockers.New(api.ReasonScaled, "Lull keeps it between %d and %d replicas, for a %s of %g each.", set.MinScale, set.MaxScale,
			set.Metric, set.Target)
	}
	return blockers.Verdict{}
}

func meterAdvice(s *Snapshot) blockers.Verdict {
	if s.Blocker.LeftAlone() {
		return blockers.Verdict{}
	}
	for _, service := range s.EntryServices() {
		if s.Settings.Meter == settings.SocketMeter && service.Annotations[api.NEG] != "" {
			return blockers.New(api.ReasonHealthChecksCount, "The load balancer's health checks of Service %s look like traffic to the socket "+
				"meter, and keep it awake. Set %smeter: http and restart its pods.", service.Name, api.Prefix)
		}
		for _, port := range service.Spec.Ports {
			if s.Settings.Meter == settings.HTTPMeter && podspec.IsTCP(port) && port.TargetPort.Type == intstr.Int && !s.IgnoresPort(port) {
				return blockers.New(api.ReasonMeterUnavailable, "Service %s has the numeric targetPort %d, "+
					"which the http meter cannot take over, so the socket meter counts it. Give the container port a name, "+
					"use that name as the targetPort, and restart the pods.", service.Name, port.TargetPort.IntVal)
			}
		}
	}
	return blockers.Verdict{}
}
