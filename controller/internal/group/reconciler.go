package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/internal/watches"
	"lull.dev/lull/controller/leader"
	"lull.dev/lull/internal/limits"
	"lull.dev/lull/internal/timing"
)

// recheck is for what no event announces, such as the end of a wait for a caller.
const recheck = timing.AddressLag

const shared = client.UnsafeDisableDeepCopy

// Reconciler applies decide to each group of a namespace, in the leader.
type Reconciler struct {
	View     *cluster.View
	Client   client.Client
	Election *leader.Election
	Events   record.EventRecorder
	Log      logr.Logger
	// Changed is called for a member whose Orders have.
	Changed func(api.Ref)

	watches.Trigger[string]
	board leader.PerTerm[board]
}

// gathered is one group's objects.
type gathered struct {
	situation
	// unheard says that a member has not reported yet in this term.
	unheard bool
	crons   []*batchv1.CronJob
	inside  []netip.Addr
	// timed says that time alone will change the decision.
	timed bool
}

// Reconcile takes a namespace's groups one step.
func (r *Reconciler) Reconcile(ctx context.Context, namespace string) (result reconcile.Result, err error) {
	var crons batchv1.CronJobList
	var objects v1alpha1.SleepGroupList
	if err := errors.Join(r.View.Cache.List(ctx, &crons, client.InNamespace(namespace), shared), r.View.Cache.List(ctx, &objects, client.InNamespace(namespace), shared)); err != nil {
		return result, err
	}
	board := r.board.Get(r.Election)
	if !board.has(namespace) && len(objects.Items) == 0 && !slices.ContainsFunc(crons.Items, func(cron batchv1.CronJob) bool { return marked(&cron) }) {
		return result, nil
	}
	groups, err := r.gatherWorkloads(ctx, board, namespace)
	if err != nil {
		return result, err
	}
	loose, err := r.gatherJobs(ctx, namespace, groups, crons.Items)
	if err != nil {
		return result, err
	}
	errs := []error{r.tendCronJobs(ctx, loose, "", outcome{resume: true})}
	for i := range objects.Items {
		if object := &objects.Items[i]; groups[object.Name] == nil {
			board.setStopping(client.ObjectKeyFromObject(object), time.Time{})
			errs = append(errs, client.IgnoreNotFound(r.Client.Delete(ctx, object.DeepCopy())))
		}
	}
	for name, g := range groups {
		if key := (client.ObjectKey{Namespace: namespace, Name: name}); g.unheard {
			r.halt(board, key, g)
		} else {
			errs = append(errs, r.step(ctx, board, key, g))
		}
		if g.timed {
			result.RequeueAfter = recheck
		}
	}
	// After either of these, the cache's next event brings another reconcile.
	errs = slices.DeleteFunc(errs, func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) })
	if err := errors.Join(errs...); err != nil {
		return reconcile.Result{}, err
	}
	return result, nil
}

func (r *Reconciler) gatherWorkloads(ctx context.Context, board *board, namespace string) (map[string]*gathered, error) {
	refs, err := r.View.Workloads(ctx, namespace)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(refs, func(a, b api.Ref) int { return strings.Compare(a.Target(), b.Target()) })
	groups := map[string]*gathered{}
	for _, ref := range refs {
		m, err := r.View.Managed(ctx, ref)
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if err != nil || !m.Enabled || m.Deleting || m.Settings.Group == "" {
			continue
		}
		name := m.Settings.Group
		report, heard := board.report(ref)
		if heard && report.State == v1alpha1.Unmanaged {
			continue
		}
		if groups[name] == nil {
			groups[name] = &gathered{situation: situation{now: time.Now()}}
		}
		g := groups[name]
		g.unheard = g.unheard || report.Group != name
		g.members, g.inside = append(g.members, member{ref, report}), append(g.inside, report.Addrs...)
	}
	return groups, nil
}

// gatherJobs adds CronJobs and Jobs to their groups, and returns the CronJobs that have none.
func (r *Reconciler) gatherJobs(ctx context.Context, name string, groups map[string]*gathered, crons []batchv1.CronJob) (loose []*batchv1.CronJob, err error) {
	var namespace corev1.Namespace
	var jobs batchv1.JobList
	if err := errors.Join(client.IgnoreNotFound(r.View.Cache.Get(ctx, client.ObjectKey{Name: name}, &namespace, shared)),
		r.View.Cache.List(ctx, &jobs, client.InNamespace(name), shared)); err != nil {
		return nil, err
	}
	groupOf := func(object metav1.Object) *gathered {
		if api.OptedOut(object.GetLabels(), object.GetAnnotations()) {
			return nil
		}
		set, _ := settings.Resolve(r.View.Defaults, namespace.Annotations, object.GetAnnotations())
		return groups[set.Group]
	}
	slices.SortFunc(crons, func(a, b batchv1.CronJob) int { return cmp.Compare(a.Name, b.Name) })
	byCronJob := map[string]*gathered{}
	for i := range crons {
		cron := &crons[i]
		g := groupOf(cron)
		if byCronJob[cron.Name] = g; g == nil {
			loose = append(loose, cron)
			continue
		}
		undone := resumedLately(cron, g.now)
		g.crons, g.cronJobs = append(g.crons, cron), g.cronJobs+1
		g.scheduled, g.timed = g.scheduled || !suspended(cron) && !undone, g.timed || undone
	}
	for i := range jobs.Items {
		job := &jobs.Items[i]
		var g *gathered
		if owner := metav1.GetControllerOfNoCopy(job); owner != nil && owner.Kind == "CronJob" {
			if g = byCronJob[owner.Name]; g != nil {
				addrs, err := recentAddrs(ctx, r.View, job, g.now)
				if err != nil {
					return nil, err
				}
				g.inside, g.timed, g.ownJob = append(g.inside, addrs...), g.timed || len(addrs) > 0, g.ownJob || running(job)
			}
		} else if running(job) {
			g = groupOf(job)
		}
		if g != nil && running(job) {
			g.job = min(cmp.Or(g.job, "Job/"+job.Name), "Job/"+job.Name)
		}
	}
	return loose, nil
}

// halt calls a sleep off, and otherwise leaves all as they are.
func (r *Reconciler) halt(board *board, key client.ObjectKey, g *gathered) {
	board.setStopping(key, time.Time{})
	for _, m := range g.members {
		orders := r.Orders(m.ref, key.Name)
		if orders.Rest, orders.Stop = false, false; board.order(m.ref, orders) {
			r.Changed(m.ref)
		}
	}
}

func (r *Reconciler) step(ctx context.Context, board *board, key client.ObjectKey, g *gathered) error {
	o := decide(g.situation, board.stoppingSince(key))
	board.setStopping(key, o.stopping)
	g.timed = g.timed || !o.stopping.IsZero()
	slices.SortFunc(g.inside, netip.Addr.Compare)
	for ref, orders := range o.orders {
		orders.Inside = g.inside[:min(len(g.inside), 2*limits.InsidePods)]
		if board.order(ref, orders) {
			r.Changed(ref)
		}
	}
	return errors.Join(r.tendCronJobs(ctx, g.crons, key.Name, o), r.show(ctx, key, g, o))
}

func (r *Reconciler) tendCronJobs(ctx context.Context, crons []*batchv1.CronJob, group string, o outcome) (failed error) {
	for _, cron := range crons {
		reason, message := api.ReasonWoke, "Lull has resumed it."
		switch {
		case o.suspend && !suspended(cron) && !resumedLately(cron, time.Now()):
			reason, message = api.ReasonIdled, "It is suspended while its group "+group+" sleeps."
		case !o.resume || !marked(cron):
			continue
		}
		if err := setSuspended(ctx, r.Client, cron, o.suspend); err == nil {
			r.Events.Event(cron, corev1.EventTypeNormal, string(reason), message)
		} else if failed == nil || apierrors.IsConflict(failed) {
			failed = client.IgnoreNotFound(err)
		}
	}
	return failed
}

// show writes the SleepGroup. Every replica reads the members there.
func (r *Reconciler) show(ctx context.Context, key client.ObjectKey, g *gathered, o outcome) error {
	status := v1alpha1.SleepGroupStatus{State: o.state, KeptAwakeBy: o.keptBy, Reason: o.why.Reason, Message: o.why.Message}
	for _, m := range g.members {
		shown := v1alpha1.Member{Workload: m.ref.Target(), State: m.State}
		if m.Runs != m.ref {
			shown.Runs = m.Runs.Target()
		}
		status.Members = append(status.Members, shown)
	}
	for _, cron := range g.crons {
		shown := v1alpha1.Member{Workload: "CronJob/" + cron.Name, State: v1alpha1.Awake}
		if suspended(cron) && marked(cron) {
			shown.State = v1alpha1.Asleep
		} else if suspended(cron) {
			shown.State = v1alpha1.Unmanaged
		}
		status.Members = append(status.Members, shown)
	}
	status.Members = status.Members[:min(len(status.Members), limits.GroupMembers)]

	object := &v1alpha1.SleepGroup{}
	missing := r.View.Cache.Get(ctx, key, object, shared) != nil
	if status.Since = object.Status.Since; status.State != object.Status.State {
		status.Since = new(metav1.NewTime(g.now.Truncate(time.Second)))
		r.Log.Info("decided", "group", key.String(), "state", o.state, "reason", o.why.Reason, "keptAwakeBy", o.keptBy)
	}
	if equality.Semantic.DeepEqual(status, object.Status) {
		return nil
	}
	object = object.DeepCopy()
	object.Namespace, object.Name, object.Status = key.Namespace, key.Name, status
	var err error
	if missing {
		err = r.Client.Create(ctx, object)
	} else {
		err = r.Client.Update(ctx, object)
	}
	if client.IgnoreNotFound(err) != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return fmt.Errorf("write SleepGroup %s: %w", key, err)
	}
	return nil
}
