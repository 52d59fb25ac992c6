package sleep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/shrink"
	"lull.dev/lull/internal/workload"
)

const (
	// restoreRetry and shrinkRetry follow a refusal. No watch reports that a quota has room again.
	restoreRetry = 5 * time.Second
	shrinkRetry  = 10 * time.Minute
	// limitsRecheck is the longest that a new VerticalPodAutoscaler goes unnoticed beside shrunk pods.
	limitsRecheck = 5 * time.Minute
	// concurrentResizes bounds the pods of one workload that are written at once.
	concurrentResizes = 8
)

// limits are what else bears on the size of a namespace's pods. Few namespaces need them, and seldom, so they are not watched.
type limits struct {
	objects shrink.NamespaceObjects
	// oldNodes says that a new pod might land where it could never be restored.
	oldNodes bool
	// failure says what could not be read.
	failure string
	at      time.Time
}

func (l *limits) known() bool { return !l.at.IsZero() }

// refusal is the API server's answer to a resize that it has turned down.
type refusal struct {
	step shrink.Step
	finding
}

func (r refusal) of(step shrink.Step) string {
	if r.step != step {
		return ""
	}
	return r.text
}

// readLimits keeps up to date what light sleep needs beyond the cache.
func (r *Reconciler) readLimits(ctx context.Context, t *tracked, s *Snapshot, now time.Time) (err error) {
	if t.refusal.step == shrink.Lower && now.Sub(t.refusal.at) >= shrinkRetry {
		t.refusal = refusal{}
	}
	if s.refusal = t.refusal; !t.unit.Shrink.wanted() {
		return nil
	}
	all := r.limits.Get(r.Election)
	s.limits, _ = all.Load(s.Ref.Namespace)
	if age := now.Sub(s.limits.at); age >= min(limitsRecheck, s.shrinkAfter()) || s.limits.failure != "" && age >= restingRecheck {
		objects, err := shrink.ReadNamespace(ctx, r.View.Live, s.Ref.Namespace)
		var nodes corev1.NodeList
		err = cmp.Or(err, r.View.Cache.List(ctx, &nodes, shared))
		if s.limits = (limits{objects: objects, at: now}); err != nil {
			s.limits.failure = fmt.Sprintf("%.500s", err)
		}
		s.limits.oldNodes = slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return shrink.PredatesResize(&node) })
		all.Store(s.Ref.Namespace, s.limits)
	}
	if s.ownLimits = s.limits.objects.For(s.Ref, s.Metered()); s.Metered() != s.Ref {
		s.operatedHPA, err = r.View.HPA(ctx, s.Metered())
	}
	return err
}

// resize makes a decision's changes of size. A refusal is no error: the next decision reports it.
func (r *Reconciler) resize(ctx context.Context, t *tracked, d *Decision, now time.Time) error {
	if t.refusal.step == shrink.Restore && d.resizeHeldUp.Reason != api.ReasonRestoreDeferred {
		t.refusal = refusal{}
	}
	errs := make([]error, len(d.Resize))
	var writes errgroup.Group
	writes.SetLimit(concurrentResizes)
	for i, change := range d.Resize {
		writes.Go(func() error {
			_, errs[i] = change.Write(ctx, r.Client)
			return nil
		})
	}
	_ = writes.Wait() // no write gives an error
	for i, err := range errs {
		if step := d.Resize[i].Step; refused(err) && step != shrink.Forget {
			t.refusal, errs[i] = refusal{step, finding{fmt.Sprintf("%.500s", err), now}}, nil
			d.Recheck = min(d.Recheck, cacheRetry)
		}
	}
	return errors.Join(errs...)
}

// refused tells an answer that a retry would only repeat. A cluster with no resize subresource names no object that is not found.
func refused(err error) bool {
	if status := new(apierrors.StatusError); errors.As(err, &status) && apierrors.IsNotFound(err) {
		return status.ErrStatus.Details == nil || status.ErrStatus.Details.Name == ""
	}
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// restorePods is for a workload that Lull lets go of.
func (r *Reconciler) restorePods(ctx context.Context, w *workload.Workload) error {
	pods, err := r.View.Pods(ctx, w)
	for _, pod := range pods {
		err = errors.Join(err, shrink.Release(ctx, r.Client, pod))
	}
	return err
}

// restoreAll goes by the pods and not by their workloads, since a pod can outlive that.
func (h UninstallHook) restoreAll(ctx context.Context) error {
	var pods corev1.PodList
	err := h.Client.List(ctx, &pods, client.MatchingLabels{api.Injected: "true"})
	for i := range pods.Items {
		if pod := &pods.Items[i]; shrink.Recorded(pod) && !workload.Finished(pod) {
			failure := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
				var live corev1.Pod
				if err := h.Client.Get(ctx, client.ObjectKeyFromObject(pod), &live); err != nil {
					return client.IgnoreNotFound(err)
				}
				return shrink.Release(ctx, h.Client, &live)
			})
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("a pod in namespace %s is still shrunk: %w", pod.Namespace, failure))
			}
		}
	}
	return err
}
