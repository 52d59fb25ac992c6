package sleep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/autoscale"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/controller/internal/wake"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/netpol"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/syncmap"
	"lull.dev/lull/internal/workload"
)

// cacheRetry is the wait after a read has shown the cache to be behind. The cache's own event normally comes sooner.
const cacheRetry = 200 * time.Millisecond

// Reconciler takes every unit through its steps, in the leader.
type Reconciler struct {
	View       *workload.View
	Client     client.Client
	Election   *runtime.Election
	Hub        *stats.Hub
	StandIns   routing.StandIns
	Beacon     *routing.Beacon
	Autoscaler *autoscale.Runner
	Waker      *wake.Waker
	Policies   *netpol.Checker
	Ingresses  *blockers.IngressFinder
	Usage      *CPUReader
	// Activator says why the activator could not stand in for Services, and PlaceholdersAllowed that the chart has those on.
	Activator           *routing.Publisher
	PlaceholdersAllowed bool
	Events              record.EventRecorder
	Log                 logr.Logger
	Paused              bool
	Grace               time.Duration

	queue   runtime.Trigger[api.Ref]
	units   runtime.PerTerm[units]
	changed runtime.PerTerm[changedNamespaces]
	retries workqueue.TypedRateLimiter[api.Ref]
	tracked runtime.PerTerm[syncmap.Map[api.Ref, *tracked]]
	ignored runtime.PerTerm[addressBudget]
	limits  runtime.PerTerm[syncmap.Map[string, limits]]
	// runBy has the operator's object for each workload that one runs.
	runBy syncmap.Map[api.Ref, api.Ref]
	// resumed has the CronJobs whose suspension somebody has undone.
	resumed cronJobBackoffs
}

// tracked is what the leader remembers of one workload in one term. Only the reconcile of the workload's unit uses it.
type tracked struct {
	uid    types.UID
	unit   Memory
	status v1alpha1.SleeperStatus
	// scrapers are the monitoring servers that have been seen to call it.
	scrapers []netip.Addr
	callers  callerList
	refusals refusals
	standIns routing.Memory
	// calls are its learned dependencies, and reportedCalls counts those that each pod has reported, by UID.
	calls         []v1alpha1.Call
	reportedCalls map[string]int
	wokenBy       string
	member        memberMemory
	cpu           cpuHistory
	use           podUse
	refusal       refusal
	// missing and startWarning are kept for the next Snapshot, since finding them takes live reads.
	missing, startWarning finding
	// written is the resourceVersion of the last write. A decision on an older copy from the cache would undo that write.
	written string
}

// step reads, decides and writes for one workload.
func (r *Reconciler) step(ctx context.Context, u *unit, m *workload.Managed) (time.Duration, error) {
	sleeper := r.View.Sleeper(ctx, m.Ref)
	t := r.track(m, sleeper)
	if order, err := resourceversion.CompareResourceVersion(m.ResourceVersion, t.written); err == nil && order < 0 {
		return cacheRetry, nil
	}
	if wait := giveHeadStart(&t.unit, m.Workload, time.Now()); wait > 0 {
		return wait, nil
	}
	s, err := r.snapshot(ctx, m, t, u.ordersFor(m.Ref))
	if err != nil {
		return 0, err
	}
	if m.Metered() != m.Ref {
		if by, _ := r.runBy.Load(m.Metered()); by != m.Ref {
			r.runBy.Store(m.Metered(), m.Ref)
			r.Enqueue(m.Metered())
		}
	}
	now := time.Now()
	decision, next := decide(s, t.unit, now)
	if t.unit.Step() == NotDrowsy && next.Step() != NotDrowsy {
		// These checks take reads and dials, so they are made only for a sleep that is about to begin.
		if err := r.findMissing(ctx, t, &s, now); err != nil {
			return 0, err
		}
		s.routes.Blocked = r.StandIns.Prepare(ctx, s.Subject, &t.standIns)
		if s.missing != "" || s.routes.Blocked.Pending() {
			decision, next = decide(s, t.unit, now)
		}
	}
	if decision.State != t.unit.State() || decision.Reason != t.status.Reason || next.Step() != t.unit.Step() {
		r.Log.Info("decided", "workload", m.Ref.String(), "state", decision.State, "reason", decision.Reason, "step", next.Step().String())
	}
	if decision.Action == ScaleToZero {
		if err := r.scaleToZero(ctx, &s, &decision); err != nil {
			return 0, err
		}
		t.written = m.ResourceVersion
		t.calls = agedCalls(t.calls)
		runtime.Sleeps.WithLabelValues(runtime.MetricLabels(m.Ref)...).Inc()
		go r.Policies.WarnCutOff(context.WithoutCancel(ctx), netpol.TargetOf(m), s.WakePorts(), r.Events)
	}
	t.unit = next
	r.direct(&s, &decision)
	r.report(u, m.Ref, reportOf(&s, &decision, &t.unit, t.calls))
	resizeErr := r.resize(ctx, t, &decision, now)
	if drowsy, is := next.Phase.(Drowsy); is && drowsy.AwaitsNodes() {
		r.Beacon.Ask(drowsy.StepSince)
	} else if changed := next.Replacement.RouteChanged; decision.StandIn && !changed.IsZero() {
		r.Beacon.Ask(changed)
	}
	switch decision.Action {
	case Wake:
		_, err = r.Waker.Wake(ctx, m.Ref, wake.Cause{Text: decision.WakeCause, Overdue: decision.WakeOverdue})
	case Annotate:
		if err = r.View.Annotate(ctx, m.Workload, decision.Annotations); err == nil {
			t.written = m.ResourceVersion
		}
	case NoAction:
		err = r.View.Disown(ctx, m.Workload)
	}
	due, keepErr := r.StandIns.Keep(ctx, s.Subject, needOf(&decision), &t.standIns)
	decision.Recheck = min(decision.Recheck, cmp.Or(due, decision.Recheck))
	err = errors.Join(err, resizeErr, keepErr, r.applyToPods(ctx, &decision, now), r.detach(ctx, decision.Detach, sleeper),
		r.explain(ctx, t, sleeper, &s, &decision, now))
	if !metered(&s, &decision) {
		err = errors.Join(err, r.Hub.Release(ctx, m.Ref))
	}
	return decision.Recheck, err
}

func (r *Reconciler) track(m *workload.Managed, sleeper *v1alpha1.Sleeper) *tracked {
	all := r.tracked.Get(r.Election)
	t, known := all.Load(m.Ref)
	if !known || t.uid != m.UID {
		t = &tracked{uid: m.UID}
		if sleeper != nil && ownedBy(sleeper, m.Workload) {
			t.status = *sleeper.Status.DeepCopy()
			t.unit, t.calls = recall(&t.status), t.status.Calls
		}
		all.Store(m.Ref, t)
	}
	return t
}

// applyToPods makes a decision's writes to pods.
func (r *Reconciler) applyToPods(ctx context.Context, d *Decision, now time.Time) error {
	var errs []error
	for _, pod := range d.Probe {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, api.ProbeRequestedAt, now.UTC().Format(time.RFC3339Nano))
		if err := r.Client.Patch(ctx, pod.DeepCopy(), client.RawPatch(types.MergePatchType, patch)); client.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("ask for a probe of pod %s: %w", pod.Name, err))
		}
	}
	for _, pod := range d.Delete {
		// With this version, it is still the pod that was judged.
		err := r.Client.Delete(ctx, pod.DeepCopy(), client.Preconditions{ResourceVersion: &pod.ResourceVersion})
		if client.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("delete pod %s: %w", pod.Name, err))
		}
	}
	return errors.Join(errs...)
}

// direct passes a decision on to the sidecars and the autoscaler.
func (r *Reconciler) direct(s *Snapshot, d *Decision) {
	// Tracking begins with a step, so it waits until the wake's writes are done. That step then sizes for the held connections.
	r.Autoscaler.Track(s.Ref, autoscaled(s) && !s.Suspended() && !s.Idled())
	if metered(s, d) {
		r.Hub.Direct(s.Metered(), protocol.Directive{
			Metering: s.Metering, Orders: d.Orders, NobodyWaits: !d.Awaited, Watch: d.Shrunk || s.group.Shrunk,
		})
	}
}

// metered reports whether Lull has a use for the workload's samples.
func metered(s *Snapshot, d *Decision) bool {
	return d.State != v1alpha1.Unmanaged || d.Shrunk || s.mayShrink()
}

// needOf says what a decision asks of the workload's stand-ins.
func needOf(d *Decision) routing.Need {
	switch {
	case d.Reason == api.ReasonStopped || d.Reason == api.ReasonScaledToZero:
		return routing.Never
	case d.State == v1alpha1.Drowsy || d.State == v1alpha1.Asleep || d.StandIn:
		return routing.Always
	case d.State == v1alpha1.Waking:
		return routing.UntilServed
	case d.State == v1alpha1.Unmanaged:
		return routing.Unmanaged
	}
	return routing.Nothing
}

// explain writes the Sleeper and the Events.
func (r *Reconciler) explain(ctx context.Context, t *tracked, sleeper *v1alpha1.Sleeper, s *Snapshot, d *Decision, now time.Time) error {
	switch {
	case d.State == v1alpha1.Asleep:
		t.wokenBy = ""
	case s.Annotations[api.WokenBy] != "":
		t.wokenBy = fmt.Sprintf("%.160s", s.Annotations[api.WokenBy])
	case d.Notice.Reason == api.ReasonWaking: // somebody else has scaled it
		t.wokenBy = d.Notice.Message
	}
	status, events := statusOf(&t.status, s, &t.unit, d, report{
		Proxied:  r.StandIns.Present(ctx, s.Subject),
		Calls:    t.calls,
		Load:     r.Autoscaler.Load(s.Ref),
		NotOwned: r.Hub.NotOwned(s.Ref),
		Activity: lastActivity(t.status.LastActivity, &t.unit),
		WokenBy:  t.wokenBy,
	}, now)
	r.noteTraffic(ctx, t, &status, s, now)
	t.status = status
	err := r.writeSleeper(ctx, s.Workload, sleeper, &t.status)
	for _, event := range events {
		kind := corev1.EventTypeNormal
		if slices.Contains(warnings, event.Reason) {
			kind = corev1.EventTypeWarning
		}
		r.Events.Event(s.Reference(), kind, string(event.Reason), event.EventMessage())
		if counter := eventCounters[event.Reason]; counter != nil {
			counter.WithLabelValues(runtime.MetricLabels(s.Ref)...).Inc()
		}
	}
	return err
}

var eventCounters = map[api.Reason]*prometheus.CounterVec{
	api.ReasonWakeTimedOut: runtime.WakeTimeouts, api.ReasonShrunk: runtime.Shrinks, api.ReasonRestored: runtime.Restores,
}

func nonce() uint64 { return rand.Uint64N(1<<53-1) + 1 }
