package external

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/podspec"
)

// ReasonNotPublished is the Event on a Service that selects a workload which cannot serve it.
const ReasonNotPublished = "ExternalWorkloadSkipped"

// publisher writes each Service's EndpointSlices of external workloads.
type publisher struct {
	Deps
	client client.Client
	guard  *guard
}

func (p *publisher) watch(mgr manager.Manager) error {
	notJustHeartbeat := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*v1alpha1.ExternalWorkload), e.ObjectNew.(*v1alpha1.ExternalWorkload)
		return before.UID != after.UID || before.Generation != after.Generation || !maps.Equal(before.Labels, after.Labels) ||
			!slices.Equal(before.Status.Conditions, after.Status.Conditions)
	}}
	build := builder.ControllerManagedBy(mgr).Named("external-slices").
		For(&corev1.Service{}).
		// The handler maps the old object too, so a Service that the workload has left is queued as well.
		Watches(&v1alpha1.ExternalWorkload{}, handler.EnqueueRequestsFromMapFunc(p.servicesOf), builder.WithPredicates(notJustHeartbeat)).
		Watches(&discoveryv1.EndpointSlice{}, handler.EnqueueRequestsFromMapFunc(serviceOfSlice)).
		// Only Lull's own ConfigMaps are cached, and one of them announces an uninstall.
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
			return p.all(ctx)
		})).
		WatchesRawSource(runtime.OnElected(p.Election, p.all)).
		WithOptions(controllerOptions())
	return p.guard.watch(build, p.all).Complete(runtime.LeaderOnly(p.Election, reconcile.Func(p.reconcile)))
}

func (p *publisher) servicesOf(ctx context.Context, workload client.Object) []reconcile.Request {
	return p.services(ctx, workload.GetNamespace(), func(service *corev1.Service) bool {
		return podspec.Selects(service, workload.GetLabels())
	})
}

func (p *publisher) all(ctx context.Context) []reconcile.Request {
	return p.services(ctx, "", func(*corev1.Service) bool { return true })
}

func (p *publisher) services(ctx context.Context, namespace string, keep func(*corev1.Service) bool) (requests []reconcile.Request) {
	var list corev1.ServiceList
	if err := p.client.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		p.Log.Warn("list Services for external workloads", zap.Error(err))
	}
	for i := range list.Items {
		if keep(&list.Items[i]) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])})
		}
	}
	return requests
}

func serviceOfSlice(_ context.Context, slice client.Object) []reconcile.Request {
	if slice.GetLabels()[discoveryv1.LabelManagedBy] != api.ManagedByExternal {
		return nil
	}
	return []reconcile.Request{{NamespacedName: types.NamespacedName{Namespace: slice.GetNamespace(),
		Name: slice.GetLabels()[discoveryv1.LabelServiceName]}}}
}

func (p *publisher) reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	service := &corev1.Service{}
	if err := p.client.Get(ctx, request.NamespacedName, service); apierrors.IsNotFound(err) {
		service.Namespace, service.Name = request.Namespace, request.Name // A deleted Service selects nothing, so its slices are removed.
	} else if err != nil {
		return result, err
	}
	all, err := p.View.Slices(ctx, request.NamespacedName)
	if err != nil {
		return result, err
	}
	existing := slices.DeleteFunc(slices.Clone(all), func(slice *discoveryv1.EndpointSlice) bool {
		return routing.OriginOf(slice) != routing.ExternalOrigin
	})
	machines, err := p.selected(ctx, service)
	if err != nil {
		return result, err
	}
	if len(machines) > 0 && p.View.Uninstalling() {
		machines, result.RequeueAfter = nil, 5*time.Second // No event announces that an uninstall was given up, so look again soon.
	}
	p.explainSkips(service, machines)
	if err := p.apply(ctx, plan(service, machines, existing)); err != nil &&
		!apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return reconcile.Result{}, fmt.Errorf("write the external slices of Service %s: %w", request.NamespacedName, err)
	}
	return result, nil
}

// selected checks the addresses itself, and not by the status, which the agent's credentials can write.
func (p *publisher) selected(ctx context.Context, service *corev1.Service) (machines []machine, err error) {
	if service.DeletionTimestamp != nil && slices.Contains(service.Finalizers, "foregroundDeletion") {
		return nil, nil
	}
	var list v1alpha1.ExternalWorkloadList
	if err := p.client.List(ctx, &list, client.InNamespace(service.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list the ExternalWorkloads of namespace %s: %w", service.Namespace, err)
	}
	for i := range list.Items {
		if workload := &list.Items[i]; podspec.Selects(service, workload.GetLabels()) {
			addrs, refusal, err := p.guard.addresses(ctx, workload)
			if err != nil {
				return nil, err
			}
			if refusal == "" {
				machines = append(machines, machine{workload, addrs})
			}
		}
	}
	return machines, nil
}

// explainSkips reports only the first workload that cannot serve the Service, because a whole fleet usually has the same fault.
func (p *publisher) explainSkips(service *corev1.Service, machines []machine) {
	for _, m := range machines {
		if len(shapesOf(service, []machine{m}, nil)) > 0 {
			continue
		}
		why := fmt.Sprintf("has no address of the Service's families %v", service.Spec.IPFamilies)
		if len(portsOf(service, &m.Spec)) == 0 && len(service.Spec.Ports) > 0 {
			why = fmt.Sprintf("has no port named %q in spec.ports", service.Spec.Ports[0].TargetPort.String())
		}
		p.Events.Eventf(service, corev1.EventTypeWarning, ReasonNotPublished, "ExternalWorkload %s is selected, but %s", m.Name, why)
		return
	}
}

func (p *publisher) apply(ctx context.Context, w writes) (err error) {
	for _, slice := range w.create {
		err = errors.Join(err, p.client.Create(ctx, slice))
	}
	// A failed create does not hold up the updates, which may take a dead machine out.
	for _, slice := range w.update {
		err = errors.Join(err, p.client.Update(ctx, slice))
	}
	if err != nil {
		return err // the old slices stay until their replacements exist
	}
	for _, slice := range w.remove {
		err = errors.Join(err, client.IgnoreNotFound(p.client.Delete(ctx, slice,
			client.Preconditions{ResourceVersion: &slice.ResourceVersion})))
	}
	return err
}

func removeAllSlices(ctx context.Context, kube client.Client, log *zap.Logger) {
	_ = wait.PollUntilContextCancel(ctx, 10*time.Second, true, func(ctx context.Context) (bool, error) { // fails only when ctx ends
		var list discoveryv1.EndpointSliceList
		err := kube.List(ctx, &list, client.MatchingLabels{discoveryv1.LabelManagedBy: api.ManagedByExternal})
		for i := range list.Items {
			err = errors.Join(err, client.IgnoreNotFound(kube.Delete(ctx, &list.Items[i])))
		}
		if err != nil {
			log.Warn("remove the slices of external workloads, which are off", zap.Error(err))
		}
		return err == nil, nil
	})
}
