package sleep

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/go-logr/logr"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/autoscale"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/endpoints"
	"lull.dev/lull/controller/leader"
	"lull.dev/lull/controller/metrics"
	"lull.dev/lull/controller/netpol"
	"lull.dev/lull/controller/stats"
	"lull.dev/lull/controller/wake"
	"lull.dev/lull/internal/wire"
)

// catchUp is a fallback: the cache's own event normally comes first.
const catchUp = 200 * time.Millisecond

// Reconciler applies Decide to every workload, in the leader.
type Reconciler struct {
	View       *cluster.View
	Client     client.Client
	Election   *leader.Election
	Hub        *stats.Hub
	Publisher  *endpoints.Publisher
	Autoscaler *autoscale.Runner
	Waker      *wake.Waker
	Policies   *netpol.Checker
	Events     record.EventRecorder
	Log        logr.Logger
	Paused     bool
	Grace      time.Duration

	cluster.Trigger[api.Ref]

	mu      sync.Mutex
	tracked map[api.Ref]*tracked
}

// tracked is one workload in one term. The queue gives it to one goroutine at a time.
type tracked struct {
	term   uint64
	uid    types.UID
	memory Memory
	status v1alpha1.SleeperStatus
	// scrapers are the monitoring servers that have been seen to call it.
	scrapers []netip.Addr
	// written is the resourceVersion of the last write. The cache's older ones would undo it.
	written string
}

// Reconcile takes one workload one step.
func (r *Reconciler) Reconcile(ctx context.Context, ref api.Ref) (reconcile.Result, error) {
	m, err := r.View.Managed(ctx, ref)
	var again time.Duration
	switch {
	case apierrors.IsNotFound(err), err == nil && m.Deleting:
		err = r.forget(ctx, ref, nil)
	case err != nil:
	case !m.Enabled:
		err = r.release(ctx, m)
	default:
		again, err = r.step(ctx, m)
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return reconcile.Result{RequeueAfter: catchUp}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: again}, nil
}

func (r *Reconciler) step(ctx context.Context, m *cluster.Managed) (time.Duration, error) {
	sleeper := r.View.Sleeper(ctx, m.Ref)
	t := r.track(m, sleeper)
	if order, err := resourceversion.CompareResourceVersion(m.ResourceVersion, t.written); err == nil && order < 0 {
		return catchUp, nil
	}
	if wait := t.memory.headStartLeft(m.Replicas, time.Now()); wait > 0 {
		return wait, nil
	}
	s, err := r.snapshot(ctx, m, t)
	if err != nil {
		return 0, err
	}
	now := time.Now()
	decision, memory := Decide(s, t.memory, now)
	if memory.State != t.memory.State || decision.Reason != t.status.Reason || memory.Step != t.memory.Step {
		r.Log.Info("decided", "workload", m.Ref.String(), "state", decision.State, "reason", decision.Reason, "step", memory.Step.String())
	}
	if decision.Action == ScaleToZero {
		if err := r.scaleToZero(ctx, m, decision.Annotations); err != nil {
			return 0, err
		}
		t.written = m.ResourceVersion
		go r.Policies.WarnStranded(context.WithoutCancel(ctx), netpol.TargetOf(m), s.WakePorts(), r.Events)
	}
	t.memory = memory
	r.direct(&s, &decision)
	switch decision.Action {
	case Wake:
		_, err = r.Waker.Wake(ctx, m.Ref, wake.Cause{Text: decision.WakeCause})
	case Annotate:
		if err = r.View.Annotate(ctx, m.Workload, decision.Annotations); err == nil {
			t.written = m.ResourceVersion
		}
	case NoAction:
		// Not during a wake, when the write would only race the workload's own controller.
		if m.OwnsReplicas && (decision.State != v1alpha1.Waking || m.Annotations[api.WokenAt] == "") {
			err = r.View.DisownReplicas(ctx, m.Workload)
		}
	}
	err = errors.Join(err, r.tendPods(ctx, &decision, now), r.explain(ctx, t, sleeper, &s, &decision, now))
	if decision.State == v1alpha1.Unmanaged {
		err = errors.Join(err, r.Hub.Release(ctx, m.Ref))
	}
	return decision.Recheck, err
}

func (r *Reconciler) track(m *cluster.Managed, sleeper *v1alpha1.Sleeper) *tracked {
	term := r.Election.Standing().Term
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.tracked[m.Ref]
	if t == nil || t.term != term || t.uid != m.UID {
		t = &tracked{term: term, uid: m.UID}
		if sleeper != nil && ownedBy(sleeper, m.Workload) {
			t.status = *sleeper.Status.DeepCopy()
			t.memory = recall(&t.status)
		}
		r.tracked[m.Ref] = t
	}
	return t
}

func (r *Reconciler) scaleToZero(ctx context.Context, m *cluster.Managed, marks map[string]string) error {
	if err := r.View.Annotate(ctx, m.Workload, marks); err != nil {
		return err
	}
	// A Deployment's controller answers the annotation with a write of its own, which may come first. That
	// changes nothing that the decision rested on, whereas every wake removes the mark.
	for range 5 {
		err := r.View.Scale(ctx, m.Workload, 0)
		if err == nil {
			metrics.Sleeps.WithLabelValues(metrics.Labels(m.Ref)...).Inc()
		}
		if !apierrors.IsConflict(err) {
			return err
		}
		live, liveErr := r.View.LiveWorkload(ctx, m.Ref)
		if liveErr != nil || !StillDecided(m.Workload, live) {
			return err
		}
		m.ResourceVersion = live.ResourceVersion
	}
	return errors.New("scale " + m.Ref.String() + " to 0: it keeps changing")
}

// tendPods makes a decision's writes to pods.
func (r *Reconciler) tendPods(ctx context.Context, d *Decision, now time.Time) error {
	for _, pod := range d.Probe {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, api.ProbeRequestedAt, now.UTC().Format(time.RFC3339Nano))
		if err := r.Client.Patch(ctx, pod.DeepCopy(), client.RawPatch(types.MergePatchType, patch)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("ask for a probe of pod %s: %w", pod.Name, err)
		}
	}
	if pod := d.Delete; pod != nil {
		// With this version, it is still the unready pod that was judged.
		if err := r.Client.Delete(ctx, pod.DeepCopy(), client.Preconditions{ResourceVersion: &pod.ResourceVersion}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete pod %s: %w", pod.Name, err)
		}
	}
	return nil
}

// direct passes a decision on to the sidecars, the publisher and the autoscaler.
func (r *Reconciler) direct(s *Snapshot, d *Decision) {
	r.Autoscaler.Track(s.Ref, autoscaled(s) && s.Replicas > 0)
	r.Publisher.Demand(s.Ref, demandOf(s.Subject, d))
	if d.State != v1alpha1.Unmanaged {
		r.Hub.Direct(s.Ref, wire.Directive{Metering: s.Metering, Orders: d.Orders, NobodyWaits: !d.Awaited})
	}
}

// demandOf says what the workload asks of its Services. With nil, a slice stays only while its pods come up.
func demandOf(s *cluster.Subject, d *Decision) *endpoints.Demand {
	var demand endpoints.Demand
	switch {
	case d.Reason == api.ReasonStopped || d.Reason == api.ReasonScaledToZero:
		return &demand // its Services refuse, as they would without Lull
	case d.State == v1alpha1.Drowsy || d.State == v1alpha1.Asleep:
		demand.Need = endpoints.Activator
	case d.State == v1alpha1.Waking || slices.ContainsFunc(s.Pods, cluster.NeedsBypass):
		demand.Need = endpoints.UntilServed
	case d.State == v1alpha1.Unmanaged && (s.Replicas > 0 || s.Idled()):
		return nil
	case d.State == v1alpha1.Unmanaged:
		return &demand
	}
	for _, service := range s.WakeServices() {
		demand.Services = append(demand.Services, service.Name)
	}
	return &demand
}

// explain writes the Sleeper and the Events.
func (r *Reconciler) explain(ctx context.Context, t *tracked, sleeper *v1alpha1.Sleeper, s *Snapshot, d *Decision, now time.Time) error {
	var peerPod *corev1.Pod
	if peer := t.memory.Peer; peer != nil {
		peerPod = r.View.PodByIP(ctx, peer.Addr)
	}
	status, events := statusOf(&t.status, s, &t.memory, d, report{
		Proxied:  slices.ContainsFunc(s.Services, func(service *corev1.Service) bool { return r.Publisher.Stands(ctx, service) }),
		Load:     r.Autoscaler.Load(s.Ref),
		NotOwned: r.Hub.NotOwned(s.Ref),
		Activity: activityOf(t.status.LastActivity, s, &t.memory, peerPod, r.View.Namespace),
	}, now)
	t.status = status
	err := r.writeSleeper(ctx, s.Workload, sleeper, &status)
	for _, event := range events {
		kind := corev1.EventTypeNormal
		if slices.Contains(warnings, event.Reason) {
			kind = corev1.EventTypeWarning
		}
		r.Events.Event(s.Reference(), kind, string(event.Reason), event.Message)
		if event.Reason == api.ReasonWakeTimedOut {
			metrics.WakeTimeouts.WithLabelValues(metrics.Labels(s.Ref)...).Inc()
		}
	}
	return err
}

func nonce() uint64 { return rand.Uint64N(1<<53-1) + 1 }
