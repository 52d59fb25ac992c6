package sleep

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/workload"
)

// SetupWithManager starts the reconciler, and watches all that a Snapshot reads, but for what sleeperRecheck names and for the kinds that
// the IngressFinder watches itself.
func (r *Reconciler) SetupWithManager(ctx context.Context, mgr manager.Manager) error {
	c, err := controller.NewTyped("sleep", mgr, controller.TypedOptions[api.Ref]{
		Reconciler: runtime.LeaderOnly(r.Election, r), MaxConcurrentReconciles: 8, NewQueue: runtime.FairWorkloadQueue,
	})
	if err != nil {
		return err
	}
	r.retries = runtime.Backoff[api.Ref]()
	reported := func(ref api.Ref) {
		for _, ref := range r.withOperated([]api.Ref{ref}) {
			r.Enqueue(ref)
		}
	}
	r.Hub.OnChange(reported)
	r.Hub.OnEarlyReady(reported)
	r.Autoscaler.OnChange(r.Enqueue)
	r.Activator.OnFailure(r.Enqueue)
	informers := mgr.GetCache()
	errs := []error{
		c.Watch(&r.queue),
		mgr.Add(r.Election.While(r.scheduleRechecks)),
		c.Watch(runtime.OnElected(r.Election, func(ctx context.Context) (keys []api.Ref) {
			for _, ref := range r.everything(ctx) {
				keys = append(keys, r.units.Get(r.Election).schedule(ref, time.Time{}))
			}
			return keys
		})),
		watch(ctx, r, informers, &v1alpha1.SleepGroup{},
			func(g *v1alpha1.SleepGroup) []api.Ref { return []api.Ref{groupKey(g.Namespace, g.Name)} }),
		watch(ctx, r, informers, &batchv1.CronJob{}, func(cron *batchv1.CronJob) []api.Ref {
			return append(r.groupsIn(ctx, cron.Namespace), api.Ref{Namespace: cron.Namespace, Kind: cronJobKind, Name: cron.Name})
		}),
		watch(ctx, r, informers, &batchv1.Job{}, func(job *batchv1.Job) []api.Ref { return r.groupsIn(ctx, job.Namespace) }),
		r.watchWorkloads(ctx, informers, workload.Deployment),
		r.watchWorkloads(ctx, informers, workload.StatefulSet),
		watch(ctx, r, informers, &corev1.Pod{}, func(pod *corev1.Pod) []api.Ref {
			if r.Policies.DependsOnPodsOf(pod.Namespace) {
				r.RecheckIn(metav1.NamespaceAll)
			}
			if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "Job" {
				return r.groupsIn(ctx, pod.Namespace)
			}
			return r.withOperated(r.View.Candidates(pod))
		}),
		watch(ctx, r, informers, &v1alpha1.Sleeper{}, func(s *v1alpha1.Sleeper) []api.Ref { return []api.Ref{s.Ref()} }),
		watch(ctx, r, informers, &corev1.Service{}, func(s *corev1.Service) []api.Ref {
			refs, _ := r.View.MaySelect(ctx, s) // a synced cache
			return refs
		}),
		watch(ctx, r, informers, &discoveryv1.EndpointSlice{}, routing.WorkloadsOf),
		runtime.OnChange(ctx, informers, &corev1.Node{}, func(old, node *corev1.Node) {
			if old != nil && node != nil && routing.NodeDraining(old) != routing.NodeDraining(node) && r.Election.Leadership().Leading() {
				r.enqueuePlaceholdersOn(ctx, node.Name)
			}
		}),
		watch(ctx, r, informers, &autoscalingv2.HorizontalPodAutoscaler{}, func(hpa *autoscalingv2.HorizontalPodAutoscaler) []api.Ref {
			kind, managed := r.View.Kinds.Named(hpa.Spec.ScaleTargetRef.Kind)
			if !managed {
				return nil
			}
			return []api.Ref{{Namespace: hpa.Namespace, Kind: kind.Kind, Name: hpa.Spec.ScaleTargetRef.Name}}
		}),
		watch(ctx, r, informers, &corev1.Namespace{}, func(namespace *corev1.Namespace) []api.Ref {
			r.RecheckIn(metav1.NamespaceAll) // Its labels can put its pods in a mesh, or have its policies trusted.
			refs, _ := r.View.Workloads(ctx, namespace.Name)
			return slices.Concat(refs, r.groupsIn(ctx, namespace.Name), r.suspendedCronJobs(ctx, namespace.Name))
		}),
		watch(ctx, r, informers, &networkingv1.NetworkPolicy{}, func(policy *networkingv1.NetworkPolicy) []api.Ref {
			r.RecheckIn(metav1.NamespaceAll)
			return slices.DeleteFunc(r.managed(), func(ref api.Ref) bool {
				return policy.Namespace != ref.Namespace && policy.Namespace != r.View.Namespace
			})
		}),
		// The chart's ConfigMap says that Lull is leaving.
		runtime.OnChange(ctx, informers, &corev1.ConfigMap{}, func(old, current *corev1.ConfigMap) {
			r.View.ObserveConfigMap(old, current)
			for _, ref := range r.everything(ctx) {
				r.Enqueue(ref)
			}
		}),
	}
	for _, caller := range workload.APICallers {
		errs = append(errs, watch(ctx, r, informers, caller.Object, func(object client.Object) (refs []api.Ref) {
			for _, key := range workload.CalledServices(object) {
				if service, err := r.View.Service(ctx, key); err == nil {
					selected, _ := r.View.MaySelect(ctx, service)
					refs = append(refs, selected...)
				}
			}
			return refs
		}))
	}
	for _, kind := range r.View.Kinds {
		errs = append(errs, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			// The kind's CRD may be installed after Lull.
			for r.watchWorkloads(ctx, informers, kind) != nil {
				select {
				case <-time.After(5 * time.Second):
				case <-ctx.Done():
					return nil
				}
			}
			return nil
		})))
	}
	return errors.Join(errs...)
}

// watch queues the workloads that an object concerns, as it was and as it is. Followers skip the work.
func watch[T interface {
	client.Object
	comparable
}](ctx context.Context, r *Reconciler, informers cache.Informers, kind T, concerns func(T) []api.Ref) error {
	return runtime.OnChange(ctx, informers, kind, func(old, current T) {
		var none T
		for _, object := range []T{old, current} {
			if object != none && r.Election.Leadership().Leading() {
				for _, ref := range concerns(object) {
					r.Enqueue(ref)
				}
			}
		}
	})
}

func (r *Reconciler) watchWorkloads(ctx context.Context, informers cache.Informers, kind workload.Kind) error {
	return runtime.OnChange(ctx, informers, workload.EmptyObject(kind), func(old, current client.Object) {
		object := cmp.Or(current, old)
		ref := api.Ref{Namespace: object.GetNamespace(), Kind: kind.Kind, Name: object.GetName()}
		if current == nil { // a follower wakes workloads too, so it has metrics and cached settings of them
			runtime.ForgetMetrics(ref)
			r.View.Forget(ref)
		}
		if !r.Election.Leadership().Leading() {
			return
		}
		r.Enqueue(ref)
		if old != nil && current != nil && old.GetGeneration() == current.GetGeneration() &&
			maps.Equal(old.GetAnnotations(), current.GetAnnotations()) && maps.Equal(old.GetLabels(), current.GetLabels()) {
			return
		}
		for _, version := range []client.Object{old, current} {
			if version != nil {
				for _, ref := range r.View.Related(ctx, workload.Convert(kind, version)) {
					if _, managed := r.tracked.Get(r.Election).Load(ref); managed { // a list can name many that do not exist
						r.Enqueue(ref)
					}
				}
			}
		}
	})
}

// withOperated adds the operator's object for each of these workloads that one runs.
func (r *Reconciler) withOperated(refs []api.Ref) []api.Ref {
	for _, ref := range refs {
		if by, known := r.runBy.Load(ref); known {
			refs = append(refs, by)
		}
	}
	return refs
}

func (r *Reconciler) enqueuePlaceholdersOn(ctx context.Context, node string) {
	var pods corev1.PodList
	_ = r.View.Cache.List(ctx, &pods, client.MatchingLabels{api.Role: api.RolePlaceholder}, client.UnsafeDisableDeepCopy) // a synced cache
	for i := range pods.Items {
		if ref, is := workload.PlaceholderOf(&pods.Items[i]); is && pods.Items[i].Spec.NodeName == node {
			r.Enqueue(ref)
		}
	}
}

// everything names each workload, group and suspended CronJob, and each Sleeper in case its workload has gone.
func (r *Reconciler) everything(ctx context.Context) []api.Ref {
	refs, _ := r.View.Workloads(ctx, "") // synced caches
	var sleepers v1alpha1.SleeperList
	_ = r.View.Cache.List(ctx, &sleepers, client.UnsafeDisableDeepCopy)
	for i := range sleepers.Items {
		refs = append(refs, sleepers.Items[i].Ref())
	}
	return slices.Concat(refs, r.groupsIn(ctx, ""), r.suspendedCronJobs(ctx, ""))
}

// groupsIn gives the keys of a namespace's groups, or of all where it is empty.
func (r *Reconciler) groupsIn(ctx context.Context, namespace string) (keys []api.Ref) {
	var groups v1alpha1.SleepGroupList
	_ = r.View.Cache.List(ctx, &groups, client.InNamespace(namespace), shared) // a synced cache
	for i := range groups.Items {
		keys = append(keys, groupKey(groups.Items[i].Namespace, groups.Items[i].Name))
	}
	return keys
}

// suspendedCronJobs gives the keys of the CronJobs that Lull has suspended, or still owns a field of.
func (r *Reconciler) suspendedCronJobs(ctx context.Context, namespace string) (keys []api.Ref) {
	var crons batchv1.CronJobList
	_ = r.View.Cache.List(ctx, &crons, client.InNamespace(namespace), shared) // a synced cache
	for i := range crons.Items {
		if cron := &crons.Items[i]; needsReconcile(cron) {
			keys = append(keys, api.Ref{Namespace: cron.Namespace, Kind: cronJobKind, Name: cron.Name})
		}
	}
	return keys
}

func (r *Reconciler) managed() (refs []api.Ref) {
	for ref := range r.tracked.Get(r.Election).All {
		refs = append(refs, ref)
	}
	return refs
}
