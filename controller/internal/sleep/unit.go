package sleep

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
)

// A unit is what sleeps as one, and is the key of the work queue: a group with its members, or a workload that is in no group. One
// reconcile steps the members that are due, and then decides for the group on what they report.

// The keys of groups and CronJobs have these as their Kind. No real kind begins with a small letter, so they clash with no workload.
const (
	groupKind   = "sleepgroups"
	cronJobKind = "cronjobs"
)

// concurrentMembers bounds the members of one unit that are stepped at once. A step may wait for the network.
const concurrentMembers = 8

// startRetry is the wait before a member that may start is stepped. Without it, the step would repeat in a tight loop until the
// cache shows the start.
const startRetry = 10 * time.Millisecond

func groupKey(namespace, name string) api.Ref {
	return api.Ref{Namespace: namespace, Kind: groupKind, Name: name}
}

// unit is the state of one key. The queue gives it to one reconcile at a time.
type unit struct {
	key api.Ref
	// due says when each member, and the key itself, is next looked at. units.mu covers it.
	due map[api.Ref]time.Time

	// mu covers the two maps, which the members' steps share.
	mu      sync.Mutex
	reports map[api.Ref]memberReport
	orders  map[api.Ref]groupOrders
	memory  groupMemory
}

// units has all the units of one term of leadership.
type units struct {
	mu    sync.Mutex
	byKey map[api.Ref]*unit
	// groupOf has the key of each workload that is in a group. Only the reconcile that has a workload changes its entry, so no two
	// step it at once.
	groupOf map[api.Ref]api.Ref
}

// keyOf gives the key of the unit that has a workload now. The caller holds mu.
func (all *units) keyOf(ref api.Ref) api.Ref {
	if key, grouped := all.groupOf[ref]; grouped {
		return key
	}
	return ref
}

// schedule makes a workload or a key due no later than at, and gives the key to queue.
func (all *units) schedule(ref api.Ref, at time.Time) (key api.Ref) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byKey == nil {
		all.byKey = map[api.Ref]*unit{}
	}
	key = all.keyOf(ref)
	u := all.byKey[key]
	if u == nil {
		u = &unit{key: key, due: map[api.Ref]time.Time{}}
		all.byKey[key] = u
	}
	if earlier, has := u.due[ref]; !has || at.Before(earlier) {
		u.due[ref] = at
	}
	return key
}

// move gives a workload to another unit.
func (all *units) move(ref, to api.Ref) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byKey[all.keyOf(ref)].due, ref)
	if delete(all.groupOf, ref); to == ref {
		return
	}
	if all.groupOf == nil {
		all.groupOf = map[api.Ref]api.Ref{}
	}
	all.groupOf[ref] = to
}

// takeDue gives a unit, and those of its entries that match and are due now.
func (all *units) takeDue(key api.Ref, matches func(api.Ref) bool) (u *unit, due []api.Ref) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if u = all.byKey[key]; u == nil {
		return nil, nil
	}
	now := time.Now()
	for ref, at := range u.due {
		if matches(ref) && !at.After(now) {
			due = append(due, ref)
			delete(u.due, ref)
		}
	}
	return u, due
}

// nextDue says how long the unit can wait, or zero for ever. It drops a unit that has nothing left.
func (all *units) nextDue(u *unit) (wait time.Duration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(u.due) == 0 && len(u.reports) == 0 {
		delete(all.byKey, u.key)
	}
	for _, at := range u.due {
		if until := max(time.Until(at), time.Nanosecond); wait == 0 || until < wait {
			wait = until
		}
	}
	return wait
}

// report records a member's report, and says whether it has changed. The zero report removes the member.
func (u *unit) report(ref api.Ref, report memberReport) (changed bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	before := u.reports[ref]
	if reflect.DeepEqual(before, report) {
		return false
	}
	if report.Group == "" {
		delete(u.reports, ref)
		delete(u.orders, ref)
		return true
	}
	if u.reports == nil {
		u.reports, u.orders = map[api.Ref]memberReport{}, map[api.Ref]groupOrders{}
	}
	// Orders that were given to a member in another state must not be carried out in this one.
	if orders := u.orders[ref]; before.State != report.State {
		orders.Wake, orders.Stop = false, false
		u.orders[ref] = orders
	}
	u.reports[ref] = report
	return true
}

func (u *unit) ordersFor(ref api.Ref) groupOrders {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.orders[ref]
}

// Enqueue asks for a reconcile of a workload, a group or a CronJob. It never blocks.
func (r *Reconciler) Enqueue(ref api.Ref) {
	r.queue.Enqueue(r.units.Get(r.Election).schedule(ref, time.Time{}))
}

// Reconcile takes one unit one step. An error is retried for the one member that met it, so that it delays no other.
func (r *Reconciler) Reconcile(ctx context.Context, key api.Ref) (reconcile.Result, error) {
	all := r.units.Get(r.Election)
	u, members := all.takeDue(key, func(ref api.Ref) bool { return ref.Kind != groupKind })
	if u == nil {
		return reconcile.Result{}, nil
	}
	var steps errgroup.Group
	steps.SetLimit(concurrentMembers)
	for _, ref := range members {
		steps.Go(func() error {
			r.attempt(all, ref, func() (time.Duration, error) { return r.reconcileMember(ctx, all, u, ref) })
			return nil
		})
	}
	_ = steps.Wait() // no step gives an error
	if _, due := all.takeDue(key, func(ref api.Ref) bool { return ref.Kind == groupKind }); len(due) > 0 {
		r.attempt(all, key, func() (time.Duration, error) { return r.reconcileGroup(ctx, all, u) })
	}
	r.startWaiting(ctx, u)
	return reconcile.Result{RequeueAfter: all.nextDue(u)}, nil
}

// reconcileMember steps a workload if it belongs to this unit, and otherwise hands it over.
func (r *Reconciler) reconcileMember(ctx context.Context, all *units, u *unit, ref api.Ref) (again time.Duration, err error) {
	if ref.Kind == cronJobKind {
		return 0, r.reconcileCronJob(ctx, ref)
	}
	m, err := r.View.Managed(ctx, ref)
	gone := apierrors.IsNotFound(err) || err == nil && m.Deleting
	if err != nil && !gone {
		return 0, err
	}
	key := ref
	if !gone && m.Enabled && m.Settings.Group != "" {
		key = groupKey(ref.Namespace, m.Settings.Group)
	}
	switch {
	case key != u.key:
		u.report(ref, memberReport{})
		if u.key.Kind == groupKind { // the group may be waiting for this member's first report
			all.schedule(u.key, time.Time{})
		}
		all.move(ref, key)
		r.Enqueue(ref)
		return 0, nil
	case gone:
		return 0, r.deleted(ctx, ref)
	case !m.Enabled:
		// A pod that cannot be restored must not hold up the rest.
		again, err := r.release(ctx, m)
		return again, errors.Join(err, r.restorePods(ctx, m.Workload))
	}
	return r.step(ctx, u, m)
}

// report makes the group due if a member's report has changed.
func (r *Reconciler) report(u *unit, ref api.Ref, report memberReport) {
	if u.report(ref, report) {
		r.units.Get(r.Election).schedule(u.key, time.Time{})
	}
}

// startWaiting makes each member due whose wake has waited for others, once those serve. That is no event of the member's own, so
// this runs after every reconcile of the group.
func (r *Reconciler) startWaiting(ctx context.Context, u *unit) {
	for ref, report := range u.reports {
		if report.State != v1alpha1.Waking || r.retries.NumRequeues(ref) > 0 {
			continue
		}
		if m, err := r.View.Managed(ctx, ref); err == nil && m.Asleep() && r.Waker.MayStart(ctx, m) {
			r.units.Get(r.Election).schedule(ref, time.Now().Add(startRetry))
		}
	}
}

// attempt runs the step of one member or group, and schedules its next.
func (r *Reconciler) attempt(all *units, ref api.Ref, step func() (again time.Duration, err error)) {
	again, err := func() (_ time.Duration, err error) {
		// The controller recovers only its own goroutine, and a crash would cut every connection that this replica holds.
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		return step()
	}()
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err):
		again = cacheRetry
	case err != nil:
		r.Log.Error(err, "reconcile", "object", ref.String())
		if retry := r.retries.When(ref); again == 0 || retry < again {
			again = retry
		}
	default:
		r.retries.Forget(ref)
	}
	if again == restingRecheck || again == sleeperResync {
		again = untilRecheck(ref, again, time.Now())
	}
	if again > 0 {
		all.schedule(ref, time.Now().Add(again))
	}
}
