package sleep

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/workload"
)

// atZero decides for a workload that has no replicas.
func (d *decider) atZero() Decision {
	woken, _ := time.Parse(time.RFC3339, d.Fence.Value)
	switch {
	case d.staleZero():
		return d.undoStaleZero()
	case d.SwitchedOff() && d.was == v1alpha1.Asleep && !woken.After(d.Since):
		// The annotations were replaced while it slept, as `kubectl rollout undo` does where the webhook is away.
		return d.asleep(Annotate, d.sleepAnnotations(max(d.LastSleep.Replicas, 1)))
	case d.SwitchedOff():
		return d.leaveAlone(d.Blocker)
	case d.was == v1alpha1.Unmanaged && d.sleepAnnotationsAreStale():
		decision := d.leaveAlone(blockers.ScaledToZero)
		decision.Action, decision.Annotations = Annotate, stateRemovals()
		return decision
	}
	d.LastSleep.Replicas = d.PreviousScale()
	switch why := d.mustBeAwake(); {
	case d.stopped():
		return d.asleep(NoAction, nil)
	case d.serviceMayFollow(why): // This happens when a backup is restored.
		decision := d.asleep(NoAction, nil)
		decision.Verdict, decision.Recheck = noServiceYet, manifestLag
		return decision
	case why.Found():
		return d.wake("it must be awake ("+string(why.Reason)+"). "+why.Message, why.Reason == api.ReasonNeeded)
	case d.Settings.DryRun:
		return d.wake("dry-run is set", false)
	case d.deployed() && d.Settings.WakeOnDeploy:
		return d.wake(newTemplate, false)
	// A wake was requested earlier, and had to wait for its turn.
	case d.Fence.Value != "" && d.Annotations[api.WokenBy] != "":
		return d.wake(fmt.Sprintf("%.160s", d.Annotations[api.WokenBy]), true)
	case d.Held > 0 && d.now.Sub(d.HeldSince) < heldWakeDelay:
		decision := d.asleep(NoAction, nil)
		decision.Recheck = heldWakeDelay
		return decision
	case d.Held > 0:
		return d.wake("a connection is waiting", true)
	case d.Fence.Value != "":
		return d.wake("it was asked to, with "+api.WokenAt, true)
	case d.group.Wake:
		return d.wake("its group "+d.Settings.Group+" is awake", true)
	case d.routes.Blocked.Pending():
		d.Stall.Awaited, d.Stall.Until = d.routes.Blocked.String(), d.now.Add(d.stallLimit())
		return d.wake(unreachableCause+d.routes.Blocked.String(), false)
	case d.routes.Publishing.Pending():
		return d.unreachable()
	}
	return d.asleep(NoAction, nil)
}

// unreachable handles a sleeping workload whose route does not lead to its stand-in. It waits as long as a sleep would before it
// wakes the workload, since each rollout of the controller disturbs a load balancer's route for a while.
func (d *decider) unreachable() Decision {
	asleep, _ := d.Phase.(Asleep)
	since := cmp.Or(asleep.Unreachable, d.now)
	left := since.Add(d.stallLimit()).Sub(d.now)
	if left <= 0 {
		return d.wake(unreachableCause+d.routes.Publishing.String(), false)
	}
	decision := d.asleep(NoAction, nil)
	decision.Recheck = min(decision.Recheck, left)
	d.Phase = Asleep{Unreachable: since}
	return decision
}

func (d *decider) wake(cause string, attended bool) Decision {
	decision := d.waking(Waking{Since: d.now, Unattended: !attended})
	decision.Action, decision.WakeCause = Wake, cause
	decision.WakeOverdue = d.Fence.Value != "" && d.now.Sub(d.Fence.Seen) >= d.Settings.WakeTimeout/2
	if len(d.Pods) > 0 && d.SingleWriter(d.Settings.WakeScale(d.PreviousScale())) {
		decision.Message = "Connections are held until pod " + d.Pods[0].Name +
			" has ended, since two pods must not write to its volumes at once."
	}
	return decision
}

const (
	newTemplate      = "its pod template has changed"
	unreachableCause = "no connection could wake it. Lull waited in vain for "
)

// deployed reports whether the pod template has changed since the workload was last seen asleep.
func (d *decider) deployed() bool {
	return d.LastSleep.Template != "" && d.LastSleep.Template != d.TemplateHash
}

// sleepAnnotationsAreStale reports whether the annotations of a sleep predate somebody else's scale to zero, as after `kubectl
// rollout undo`.
func (d *decider) sleepAnnotationsAreStale() bool {
	idled, err := time.Parse(time.RFC3339, d.Annotations[api.IdledAt])
	return err == nil && idled.Before(d.Since) && !d.Blocker.LeftAlone()
}

func stateRemovals() map[string]string {
	removals := map[string]string{}
	for _, key := range api.StateAnnotations {
		removals[key] = ""
	}
	return removals
}

func (d *decider) stopped() bool { return d.Settings.Stopped && !d.Blocker.LeftAlone() }

// stop takes a workload to zero at once, as a person has asked, unless that would lose data.
func (d *decider) stop() Decision {
	why := cmp.Or(blockers.Volumes(d.Subject), d.undone())
	switch {
	case d.Paused:
		why = blockers.Paused
	case d.Settings.DryRun:
		why = blockers.New(api.ReasonWouldIdle, "It is marked %sstopped. Without dry-run it would go to 0 replicas.", api.Prefix)
	case d.Idled():
		why = blockers.New(api.ReasonStarting, "It was scaled up, though it is marked %sstopped.", api.Prefix)
	}
	if !why.Found() {
		why = d.dataAtRisk()
	}
	if why.Found() {
		d.Phase = Awake{}
		return Decision{Verdict: why, Recheck: restingRecheck}
	}
	return d.scaleToZero()
}

func (d *decider) scaleToZero() Decision {
	d.LastSleep.Replicas, d.LastSleep.Pods, d.LastSleep.SlowStopReported = d.Replicas, 0, false
	decision := d.asleep(ScaleToZero, d.sleepAnnotations(d.Replicas))
	decision.Annotations[api.PinnedImages] = d.pins().String()
	if decision.StopTimeout = d.stopTimeout(); decision.StopTimeout > 0 {
		decision.Annotations[api.Stopping] = "true"
	}
	return decision
}

func (d *decider) asleep(action Action, annotations map[string]string) Decision {
	d.Phase = Asleep{}
	d.LastSleep.Template = d.TemplateHash
	if len(d.Pods) > 0 {
		// The pods go one by one, so the count must not fall with them.
		d.LastSleep.Pods = max(d.LastSleep.Pods, podCount(d.Subject, d.LastSleep.Replicas))
		if action == ScaleToZero || d.LastSleep.Requests == nil { // The last pods that are left may differ from the others.
			d.LastSleep.Requests = requestsOf(d.Subject, d.LastSleep.Pods)
		}
	}
	if slices.ContainsFunc(d.Pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil }) {
		// A StatefulSet removes its pods one by one, so the drain must last until the last is being deleted.
		d.LastSleep.At = d.now
	}
	decision := Decision{Action: action, Annotations: annotations, Recheck: d.sleeperRecheck()}
	if next := nextToDelete(d.Subject); next != nil && d.Suspended() {
		decision.Delete = append(decision.Delete, next)
	}
	if d.stopped() {
		decision.Verdict = blockers.New(api.ReasonStopped, "It is marked %sstopped, so it stays at zero and wakes for nobody. "+
			"Run `kubectl lull start %s -n %s` to bring it back.", api.Prefix, d.Ref.Target(), d.Ref.Namespace)
		return decision
	}
	var by []string
	for _, service := range d.EntryServices() {
		by = append(by, "a connection to Service "+service.Name)
	}
	for _, dependent := range d.Dependents {
		by = append(by, "the waking of "+dependent.Ref.Target())
	}
	if d.grouped() {
		by = append(by, "the waking of its group "+d.Settings.Group)
	}
	if len(d.Settings.AwakeDuring) > 0 {
		by = append(by, "the start of its awake-during hours")
	}
	decision.Verdict = blockers.New(api.ReasonIdled, "Scaled from %d to 0. It wakes on %.800s.", d.LastSleep.Replicas,
		strings.Join(by, ", or "))
	return decision
}

// nextToDelete gives the pod that a StatefulSet should remove next but will not, because it removes none while two are unready, as
// drained pods are. Making them ready again would send clients to pods that are about to stop. The order is the StatefulSet's own.
func nextToDelete(s *workload.Subject) *corev1.Pod {
	if !s.Kind.Ordinals || len(s.Pods) < 2 || slices.ContainsFunc(s.Pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }) {
		return nil
	}
	last := slices.MaxFunc(s.Pods, func(a, b *corev1.Pod) int { return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name)) })
	if workload.Ready(last) || !workload.HasContainer(&last.Spec, api.SidecarContainer) {
		return nil
	}
	return last
}

// sleepAnnotations are those that record a sleep on the workload.
func (d *decider) sleepAnnotations(replicas int32) map[string]string {
	var byPodLabel []string
	for _, service := range d.Services {
		if !d.SelectsTemplate(service) {
			byPodLabel = append(byPodLabel, service.Name)
		}
	}
	return map[string]string{
		api.IdledAt: d.now.UTC().Format(time.RFC3339), api.PreviousScale: strconv.Itoa(int(replicas)),
		api.IdledServices: strings.Join(byPodLabel, ","), api.IdledPod: d.IdledPod(),
		api.SleepRequested: "", api.WokenAt: "", api.WokenBy: "",
	}
}
