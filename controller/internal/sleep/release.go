package sleep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/controller/internal/wake"
	"lull.dev/lull/internal/workload"
)

// release hands back a workload whose namespace is no longer enabled. The Sleeper is deleted last, because it owns the
// placeholders, and because a new leader can tell by it that work is left.
func (r *Reconciler) release(ctx context.Context, m *workload.Managed) (again time.Duration, err error) {
	// Kubernetes deletes a namespace's workloads only once its pods have gone.
	if r.View.NamespaceDeleted(ctx, m.Ref.Namespace) {
		if again, err := r.endLongStops(ctx, m); again > 0 || err != nil {
			return again, err
		}
	}
	if m.Asleep() {
		_, err := r.Waker.Wake(ctx, m.Ref, wake.Cause{Text: "Lull no longer manages its namespace"})
		return 0, err // The wake's own writes bring the next reconcile.
	}
	sleeper := r.View.Sleeper(ctx, m.Ref)
	if hasState(m.Annotations) || sleeper != nil {
		if err := removeState(ctx, r.View, r.Client, m.Workload); err != nil {
			return 0, err
		}
	}
	pods, podsErr := r.View.Pods(ctx, m.Workload)
	placeholders, placeholdersErr := r.View.Placeholders(ctx, m.Ref)
	// Its pods keep their sidecars until they are replaced, and a broken one must not take the app with it.
	broken := slices.ContainsFunc(pods, workload.NeedsBypass) && !r.View.Uninstalling()
	if err := errors.Join(podsErr, placeholdersErr); err != nil {
		return 0, err
	} else if !broken && len(placeholders) == 0 {
		r.StandIns.Forget(m.Ref)
		return 0, r.forget(ctx, m.Ref)
	}
	s, err := r.View.Subject(ctx, m)
	if err != nil {
		return 0, err
	}
	need := routing.Unmanaged
	if m.Suspended() {
		need = routing.Never
	}
	again, err = r.StandIns.Keep(ctx, s, need, &r.track(m, sleeper).standIns)
	if err != nil || slices.ContainsFunc(placeholders, workload.Live) {
		return again, err
	}
	if !broken {
		r.StandIns.Forget(m.Ref)
	}
	return again, r.forget(ctx, m.Ref)
}

// deleted cleans up after a workload that is gone.
func (r *Reconciler) deleted(ctx context.Context, ref api.Ref) error {
	r.StandIns.Forget(ref)
	return r.forget(ctx, ref)
}

// forget drops all that is kept for a workload, but for its stand-ins.
func (r *Reconciler) forget(ctx context.Context, ref api.Ref) error {
	// Names of Sleepers and metrics are in lower case, so a kind in other letters would share a real workload's.
	if kind, managed := r.View.Kinds.Named(ref.Kind); managed && kind.Kind != ref.Kind {
		return nil
	}
	r.tracked.Get(r.Election).Delete(ref)
	r.runBy.Delete(ref)
	r.limits.Get(r.Election).Delete(ref.Namespace)
	r.ignored.Get(r.Election).claim(ref, 0)
	r.Autoscaler.Track(ref, false)
	runtime.ForgetMetrics(ref)
	if err := r.Hub.Release(ctx, ref); err != nil {
		return err
	}
	if sleeper := r.View.Sleeper(ctx, ref); sleeper != nil {
		return r.deleteSleeper(ctx, sleeper)
	}
	return nil
}

// hasState reports whether any of Lull's state is among the annotations.
func hasState(annotations map[string]string) bool {
	return slices.ContainsFunc(api.StateAnnotations, func(key string) bool { _, has := annotations[key]; return has })
}

// removeState removes Lull's annotations from a workload that is not asleep, and from the ReplicaSets to which a Deployment has
// copied them.
func removeState(ctx context.Context, view *workload.View, kube client.Writer, w *workload.Workload) error {
	stopping := w.Annotations[api.Stopping] != ""
	if hasState(w.Annotations) {
		if err := view.Annotate(ctx, w, stateRemovals()); err != nil {
			return err
		}
	}
	if stopping {
		if err := deleteGated(ctx, view, kube, w); err != nil {
			return err
		}
	}
	if err := view.Disown(ctx, w); err != nil {
		return err
	}
	if !w.Kind.ReplicaSets {
		return nil
	}
	var sets appsv1.ReplicaSetList
	err := view.Live.List(ctx, &sets, client.InNamespace(w.Ref.Namespace), client.MatchingLabelsSelector{Selector: w.Selector})
	for i := range sets.Items {
		set := &sets.Items[i]
		if owner := metav1.GetControllerOf(set); owner != nil && owner.UID == w.UID && hasState(set.Annotations) {
			before := set.DeepCopy()
			for _, key := range api.StateAnnotations {
				delete(set.Annotations, key)
			}
			err = errors.Join(err, client.IgnoreNotFound(kube.Patch(ctx, set, client.MergeFrom(before))))
		}
	}
	if err != nil {
		return fmt.Errorf("remove Lull's annotations from the ReplicaSets of %s: %w", w.Ref, err)
	}
	return nil
}
