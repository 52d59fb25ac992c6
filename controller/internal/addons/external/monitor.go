package external

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/syncmap"
	"lull.dev/lull/internal/tuning"
)

// workers is for each of the two controllers. A rack that loses power changes many workloads at once.
const workers = 8

// monitor pings workloads, follows their heartbeats, and writes their conditions.
type monitor struct {
	Deps
	client client.Client
	guard  *guard
	now    func() time.Time

	trigger runtime.Trigger[reconcile.Request]
	// watched holds the pingers, which stop when this replica stops leading.
	watched runtime.PerTerm[watchList]
	budget  runtime.PerTerm[budget]
}

type watchList struct {
	syncmap.Map[types.NamespacedName, *watched]
}

// watched is the monitor's state for one workload. Only that workload's reconcile uses it.
type watched struct {
	uid            types.UID
	addrs          []netip.Addr
	heartbeatState heartbeatState
	// pinger is nil while there is nothing to ping.
	pinger *pinger
}

func newMonitor(kube client.Client, guard *guard, deps Deps) *monitor {
	return &monitor{Deps: deps, client: kube, guard: guard, now: time.Now}
}

func (m *monitor) watch(mgr manager.Manager) error {
	build := builder.ControllerManagedBy(mgr).Named("external-readiness").
		For(&v1alpha1.ExternalWorkload{}).
		WatchesRawSource(&m.trigger).
		WatchesRawSource(runtime.OnElected(m.Election, m.all)).
		WithOptions(controllerOptions())
	return m.guard.watch(build, m.all).Complete(runtime.LeaderOnly(m.Election, reconcile.Func(m.reconcile)))
}

func controllerOptions() controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers, RateLimiter: runtime.Backoff[reconcile.Request](), NewQueue: runtime.FairRequestQueue,
	}
}

func (m *monitor) all(ctx context.Context) (requests []reconcile.Request) {
	var list v1alpha1.ExternalWorkloadList
	if err := m.client.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		m.Log.Warn("list ExternalWorkloads", zap.Error(err))
	}
	for i := range list.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])})
	}
	return requests
}

func (m *monitor) reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	current := m.watched.Get(m.Election)
	workload := &v1alpha1.ExternalWorkload{}
	if err := m.client.Get(ctx, request.NamespacedName, workload); err != nil {
		if apierrors.IsNotFound(err) {
			current.forget(request.NamespacedName)
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	addrs, refusal, err := m.guard.addresses(ctx, workload)
	if err != nil {
		return reconcile.Result{}, err
	}
	admitted, err := m.budget.Get(m.Election).admits(ctx, m.client, workload, m.now())
	if err != nil {
		return reconcile.Result{}, err
	}
	var found findings
	var wanted *probe
	if !admitted {
		found.refusal = string(api.ReasonOverLimit)
		found.why = fmt.Sprintf("Its namespace has %d older ExternalWorkloads, which is the limit", tuning.MaxNamespaceExternalWorkloads)
	} else if refusal != "" {
		found.refusal, found.why = ReasonAddressRefused, refusal
	} else if wanted, err = probeOf(&workload.Spec, addrs); err != nil {
		found.refusal, found.why = ReasonInvalidPing, err.Error()
	}
	now := m.now()
	w := current.follow(workload, now)
	w.heartbeatState.observe(workload.Status.Heartbeat, now)
	found.heartbeatState, found.ping = w.heartbeatState, m.ping(w, workload, addrs, wanted)

	conditions, recheck := judge(workload, found, now)
	if err := m.write(ctx, workload, conditions); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: recheck}, nil
}

func (l *watchList) forget(key types.NamespacedName) {
	if old, ok := l.Load(key); ok && old.pinger != nil {
		old.pinger.stop()
	}
	l.Delete(key)
}

func (l *watchList) follow(workload *v1alpha1.ExternalWorkload, now time.Time) *watched {
	key := client.ObjectKeyFromObject(workload)
	if known, ok := l.Load(key); ok && known.uid == workload.UID {
		return known
	}
	l.forget(key)
	w := &watched{uid: workload.UID, heartbeatState: resumeHeartbeat(workload, now)}
	l.Store(key, w)
	return w
}

// ping keeps the wanted probe running, and returns its verdict. A verdict outlasts a change of leader or of the ping's settings,
// so that neither drops traffic. A new address starts with no verdict.
func (m *monitor) ping(w *watched, workload *v1alpha1.ExternalWorkload, addrs []netip.Addr, wanted *probe) (verdict pingVerdict) {
	recorded := meta.FindStatusCondition(workload.Status.Conditions, v1alpha1.ConditionPing)
	switch sameMachine := slices.Equal(w.addrs, addrs); {
	case w.pinger != nil && reflect.DeepEqual(w.pinger.probe, wanted):
		return w.pinger.verdict()
	case w.pinger != nil && sameMachine:
		verdict = w.pinger.verdict()
	case sameMachine: // a ping is being added
		ready := meta.IsStatusConditionTrue(workload.Status.Conditions, v1alpha1.ConditionReady)
		verdict = pingVerdict{known: ready, passing: ready}
	case recorded == nil || recorded.ObservedGeneration != workload.Generation:
	case recorded.Reason == ReasonPingPassed:
		verdict = pingVerdict{known: true, passing: true}
	case recorded.Reason == ReasonPingFailed:
		verdict = pingVerdict{known: true, failure: recorded.Message}
	}
	if w.pinger != nil {
		w.pinger.stop()
	}
	w.addrs, w.pinger = addrs, nil
	if wanted != nil {
		request := reconcile.Request{NamespacedName: client.ObjectKeyFromObject(workload)}
		w.pinger = startPinger(m.Election.Leadership().Context(), wanted, verdict, func() { m.trigger.Enqueue(request) })
	}
	return verdict
}

// write stores the conditions if they changed, and then announces a change of Ready.
func (m *monitor) write(ctx context.Context, before *v1alpha1.ExternalWorkload, conditions []metav1.Condition) error {
	after := before.DeepCopy()
	after.Status.Conditions = slices.DeleteFunc(after.Status.Conditions, func(old metav1.Condition) bool {
		return meta.FindStatusCondition(conditions, old.Type) == nil
	})
	changed := len(after.Status.Conditions) != len(before.Status.Conditions)
	for _, c := range conditions {
		c.ObservedGeneration, c.LastTransitionTime = before.Generation, metav1.NewTime(m.now())
		changed = meta.SetStatusCondition(&after.Status.Conditions, c) || changed
	}
	if !changed {
		return nil
	}
	err := m.client.Status().Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // the newer version is on its way to the cache, and queues another pass
	}
	if err != nil {
		return fmt.Errorf("write the status of ExternalWorkload %s: %w", client.ObjectKeyFromObject(before), err)
	}
	ready, was := conditions[0], meta.FindStatusCondition(before.Status.Conditions, v1alpha1.ConditionReady)
	if (was != nil && was.Reason == ready.Reason) || ready.Reason == ReasonPingPending {
		return nil
	}
	kind := corev1.EventTypeWarning
	if ready.Status == metav1.ConditionTrue || ready.Reason == ReasonHeartbeatPending || ready.Reason == ReasonAgentStopped {
		kind = corev1.EventTypeNormal
	}
	m.Events.Event(after, kind, ready.Reason, ready.Message)
	return nil
}
