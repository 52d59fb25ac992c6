package sleep

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/workload"
)

// A pod that a wake makes while the webhook is away has no sidecar, and would keep its workload awake for good. Lull replaces it.
// Such a pod cannot be drained, and has no preStop hook, so the steps are:
//
//  1. Publish the stand-in, and wait for the proxies.
//  2. Remove the pod's labels. It leaves its Services, and its controller makes another.
//  3. Wait for the proxies again, and delete it.

// replaceBackoff is the pause after an attempt whose new pod had no sidecar either. It doubles with each such attempt.
const replaceBackoff = time.Minute

// readReplacements fills in the pods that need replacing, and those that are being replaced.
func (r *Reconciler) readReplacements(ctx context.Context, t *tracked, s *Snapshot) (err error) {
	history := t.status.History
	if len(history) == 0 || !s.Kind.PlainPods {
		return nil
	}
	for _, pod := range s.Pods {
		// A pod that the webhook has seen has this annotation, even if it could not take the sidecar.
		if pod.Annotations[api.Target] == "" && workload.Ready(pod) && !pod.CreationTimestamp.Before(&history[len(history)-1].Slept) &&
			r.View.WebhookReady(ctx) {
			s.replaceable = append(s.replaceable, pod)
		}
	}
	s.replaced, err = r.View.Replaced(ctx, s.Ref)
	return err
}

func (d *decider) replacing() bool { return d.Replacement.Pod != "" || len(d.replaced) > 0 }

// replace takes the next step of a replacement, or begins one.
func (d *decider) replace(decision *Decision) {
	switch {
	case len(d.replaced) > 0:
		d.deleteReplaced(decision)
	case decision.Reason != api.ReasonSidecarMissing || len(d.replaceable) == 0:
		d.Replacement.Pod = ""
	case d.Replacement.Pod == "":
		d.beginReplacement(decision)
	default:
		d.detach(decision)
	}
	if d.replacing() {
		decision.Recheck = min(decision.Recheck, drowsyRecheck)
	}
	awaitsNewPod := decision.State == v1alpha1.Awake && d.readyPods() == 0 && d.now.Sub(d.Replacement.Began) < d.Settings.WakeTimeout
	decision.StandIn = decision.StandIn || d.replacing() || awaitsNewPod
}

func (d *decider) beginReplacement(decision *Decision) {
	pod, last := d.replaceable[0], d.Replacement
	if d.readyPods() < d.Replicas || d.Settings.DryRun || d.mayHoldData(pod) {
		return
	}
	failures := 0
	// Back off if an attempt since this wake has made this very pod, or has been given up.
	if !last.Began.Before(d.Since) && (pod.CreationTimestamp.After(last.Began) || last.RouteChanged.IsZero()) {
		if d.now.Sub(last.Began) < replaceBackoff<<min(last.Failures, 10) {
			return
		}
		failures = last.Failures + 1
	}
	d.Replacement = Replacement{Began: d.now, Failures: failures, Pod: pod.UID}
	decision.Notice = blockers.New(api.ReasonPodReplaced, "Pod %s was created while Lull's webhook was away, and so has no sidecar. "+
		"Lull replaces it, and holds connections meanwhile.", pod.Name)
}

func (d *decider) detach(decision *Decision) {
	i := slices.IndexFunc(d.replaceable, func(pod *corev1.Pod) bool { return pod.UID == d.Replacement.Pod })
	if i < 0 || d.now.Sub(d.Replacement.Began) > d.stallLimit() {
		d.Replacement.Pod, d.Replacement.RouteChanged = "", time.Time{}
		return
	}
	if d.routes.Publishing.Pending() {
		d.Replacement.RouteChanged = time.Time{}
		return
	}
	d.Replacement.RouteChanged = cmp.Or(d.Replacement.RouteChanged, d.now)
	switch {
	case !d.proxiesFollowed(d.Grace):
	case d.SingleWriter(d.Replicas) && d.Annotations[api.Stopping] == "":
		decision.annotate(api.Stopping, "true")
	default:
		decision.Detach = d.replaceable[i]
	}
}

func (d *decider) deleteReplaced(decision *Decision) {
	if d.Replacement.Pod != "" || d.Replacement.RouteChanged.IsZero() {
		d.Replacement.Pod, d.Replacement.RouteChanged = "", d.now
	}
	if !d.proxiesFollowed(max(d.Grace, d.stale)) && d.now.Sub(d.Replacement.RouteChanged) < d.stallLimit()+d.stale {
		return
	}
	for _, pod := range d.replaced {
		if pod.DeletionTimestamp == nil {
			decision.Delete = append(decision.Delete, pod)
		}
	}
}

func (d *decider) proxiesFollowed(grace time.Duration) bool {
	changed := d.Replacement.RouteChanged
	return d.now.Sub(changed) >= grace && !d.nodes.Covering(changed).Pending()
}

// detach gives the pod to the Sleeper, so that it is collected even if Lull goes away now.
func (r *Reconciler) detach(ctx context.Context, pod *corev1.Pod, sleeper *v1alpha1.Sleeper) error {
	if pod == nil || sleeper == nil {
		return nil
	}
	changed := pod.DeepCopy()
	changed.Labels = map[string]string{api.Replaced: "true"}
	changed.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: v1alpha1.GroupVersion.String(), Kind: "Sleeper", Name: sleeper.Name, UID: sleeper.UID, Controller: new(true),
	}}
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, api.Target, sleeper.Ref().Target())
	if err := r.Client.Patch(ctx, changed, client.MergeFromWithOptions(pod, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("take pod %s out of its Services: %w", pod.Name, err)
	}
	return nil
}
