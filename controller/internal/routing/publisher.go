package routing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/go-logr/logr"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/podspec"
	"lull.dev/lull/internal/syncmap"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
)

const (
	settle = tuning.PodsSettle
	// orphanTimeout is how long the activator waits for the pods of a workload that Lull no longer manages.
	orphanTimeout = 5 * time.Minute
	recheck       = time.Second
	// undemandedRecheck is for a slice whose sleeper has made no Demand. After an election that is every slice, so a short
	// period would multiply the new leader's work. The Demand, or a pod of the Service, brings a reconcile at once.
	undemandedRecheck = 15 * time.Second
	workers           = 8
)

// Publisher writes the activator's slices, in the leader.
type Publisher struct {
	View     *workload.View
	Client   client.Client
	Election *runtime.Election
	Log      logr.Logger
	Ports    PortRange
	// PortsPerNamespace is how many of Ports one namespace may use. Zero sets no limit.
	PortsPerNamespace int
	// NEGs says where a Service's load balancer sends traffic.
	NEGs func(*corev1.Service) Balancing
	// IdledElsewhere reports whether `oc idle` has idled the Service.
	IdledElsewhere func(*corev1.Service) bool
	// Network defaults to the real network.
	Network Prober
	// Arrives is Listeners.Arrives of this replica's activator. If it is nil, a Service is not probed before a drain.
	Arrives func(ctx context.Context, port uint16, address netip.AddrPort, probes int) bool

	runtime.Trigger[types.NamespacedName]
	term     runtime.PerTerm[termState]
	ports    allocator
	replicas atomic.Pointer[[]replica]
	canary   canaryResult
	failures runtime.Listeners[api.Ref]
}

// OnFailure adds a function to call for each workload of a Service whose slice could not be written, and once more when it could.
// The function must not block.
func (p *Publisher) OnFailure(notify func(api.Ref)) { p.failures.Add(notify) }

// termState is what the leader knows during one term.
type termState struct {
	demands  demands
	progress syncmap.Map[types.NamespacedName, sliceProgress]
}

// sliceProgress is what is remembered of a Service while it has a slice, or cannot be given one.
type sliceProgress struct {
	// unwanted is since when no workload has needed the slice, served since when pods have served, and withdrawn since when it
	// has taken no new connections.
	unwanted, served, withdrawn time.Time
	failure                     string
}

// SetupWithManager starts the publisher.
func (p *Publisher) SetupWithManager(ctx context.Context, mgr manager.Manager) error {
	if p.Network == nil {
		p.Network = newProber()
	}
	p.ports.share = p.PortsPerNamespace
	c, err := controller.NewTyped("activator-slices", mgr, controller.TypedOptions[types.NamespacedName]{
		Reconciler: runtime.LeaderOnly(p.Election, p), MaxConcurrentReconciles: workers,
		RateLimiter: runtime.Backoff[types.NamespacedName](),
		NewQueue:    runtime.FairKeyQueue,
	})
	if err != nil {
		return err
	}
	return errors.Join(
		c.Watch(&p.Trigger),
		c.Watch(runtime.OnElected(p.Election, p.wanted)),
		mgr.Add(manager.RunnableFunc(p.watchReplicas)),
		runtime.OnChange(ctx, mgr.GetCache(), &corev1.Service{}, func(old, service *corev1.Service) {
			p.Enqueue(client.ObjectKeyFromObject(cmp.Or(service, old)))
		}),
		runtime.OnChange(ctx, mgr.GetCache(), &discoveryv1.EndpointSlice{}, p.sliceChanged),
	)
}

// wanted names the Services to reconcile when a term begins. A Service with a Demand is queued by that Demand.
func (p *Publisher) wanted(ctx context.Context) []types.NamespacedName {
	keys := p.publishedServices(ctx)
	var list corev1.ServiceList
	_ = p.View.Cache.List(ctx, &list, client.UnsafeDisableDeepCopy) // a synced cache does not fail
	for i := range list.Items {
		if p.IdledElsewhere(&list.Items[i]) {
			keys = append(keys, client.ObjectKeyFromObject(&list.Items[i]))
		}
	}
	return keys
}

// sliceChanged runs in every replica, so a new leader knows which ports were in use a moment ago.
func (p *Publisher) sliceChanged(old, slice *discoveryv1.EndpointSlice) {
	key := ServiceOf(cmp.Or(slice, old))
	if old != nil && NamesPorts(old) {
		for _, port := range old.Ports {
			p.ports.release(ServicePort{ServiceOf(old), ptr.Deref(port.Name, "")}, time.Now())
		}
	}
	if slice != nil && NamesPorts(slice) {
		for _, port := range slice.Ports {
			p.ports.observe(ServicePort{key, ptr.Deref(port.Name, "")}, ptr.Deref(port.Port, 0))
		}
	}
	p.Enqueue(key)
}

// Demand records what a workload needs. With nil, Lull no longer manages it.
func (p *Publisher) Demand(ref api.Ref, demand Demand) {
	for _, key := range p.term.Get(p.Election).demands.set(ref, demand) {
		p.Enqueue(key)
	}
}

// Reconcile publishes, keeps or withdraws one Service's slices.
func (p *Publisher) Reconcile(ctx context.Context, key types.NamespacedName) (reconcile.Result, error) {
	term := p.term.Get(p.Election)
	state, _ := term.progress.Load(key)
	failed := state.failure != ""
	again, err := p.reconcile(ctx, &term.demands, key, &state)
	if apierrors.IsConflict(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		again, err = recheck, nil // the cache is behind, and its next event comes sooner
	}
	state.failure = ""
	if err != nil {
		state.failure = err.Error()
		again = 0
	}
	if state == (sliceProgress{}) {
		term.progress.Delete(key)
	} else {
		term.progress.Store(key, state)
	}
	if failed || err != nil {
		workloads, _ := term.demands.on(key)
		for _, ref := range workloads {
			p.failures.Notify(ref)
		}
	}
	return reconcile.Result{RequeueAfter: again}, err
}

func (p *Publisher) reconcile(
	ctx context.Context, demands *demands, key types.NamespacedName, state *sliceProgress,
) (again time.Duration, err error) {
	all, err := p.View.Slices(ctx, key)
	if err != nil {
		return 0, err
	}
	own := slices.DeleteFunc(slices.Clone(all), func(s *discoveryv1.EndpointSlice) bool { return !IsActivator(s) })
	service, err := p.View.Service(ctx, key)
	if client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	if err != nil || service.DeletionTimestamp != nil || service.Spec.Type == corev1.ServiceTypeExternalName {
		*state = sliceProgress{}
		return 0, p.delete(ctx, own)
	}
	again, err = p.route(ctx, demands, service, slices.DeleteFunc(own, keepsOldPods), state)
	remaining, releaseErr := p.releaseOldPods(ctx, service, all)
	if remaining {
		again = min(cmp.Or(again, recheck), recheck/4)
	}
	return again, errors.Join(err, releaseErr)
}

// route brings the slices that lead to the activator into line with the workloads' demands.
func (p *Publisher) route(
	ctx context.Context, demands *demands, service *corev1.Service, own []*discoveryv1.EndpointSlice, state *sliceProgress,
) (again time.Duration, err error) {
	if podspec.Headless(service) {
		*state = sliceProgress{}
		return 0, p.delete(ctx, own)
	}
	workloads, need := demands.on(client.ObjectKeyFromObject(service))
	undemanded, undemandedAsleep := p.undemanded(ctx, demands, own)
	if undemandedAsleep || p.IdledElsewhere(service) && !p.View.Uninstalling() {
		need = Always
	}
	served := need != Always && (need == UntilServed || len(own) > 0) && p.served(ctx, service, workloads)
	switch {
	case need == Always, need == UntilServed && !served:
		*state = sliceProgress{}
	case len(own) == 0:
		*state = sliceProgress{}
		return 0, nil
	case !slices.ContainsFunc(own, Withdrawn) &&
		state.keeps(served, len(workloads) > 0, len(undemanded) > 0 || len(WorkloadsOf(own[0])) == 0, time.Now()):
	case served || len(workloads) > 0:
		return p.withdraw(ctx, own, state)
	case time.Since(state.unwanted) < settle && p.leftWorkload(ctx, service, own):
		return recheck / 2, nil
	default:
		// With no pod, a proxy would fall back on a terminating activator, so the slice is deleted and not withdrawn.
		*state = sliceProgress{}
		return 0, p.delete(ctx, own)
	}
	needed := func(s *discoveryv1.EndpointSlice) bool { return copyNeeded(s, own, time.Now()) }
	complete, err := p.publish(ctx, service, slices.DeleteFunc(slices.Clone(own), needed), append(workloads, undemanded...))
	lingers := func(s *discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(s.Endpoints, func(e discoveryv1.Endpoint) bool { return !isReady(e) })
	}
	switch {
	case !complete:
		return 50 * time.Millisecond, err
	case need != Always || slices.ContainsFunc(own, needed) || slices.ContainsFunc(own, lingers):
		return recheck / 2, err
	case undemandedAsleep:
		return undemandedRecheck, err
	}
	return 0, err
}

// keeps decides whether a slice that nothing asks for any more should stay a little longer.
func (s *sliceProgress) keeps(served, managed, orphaned bool, now time.Time) bool {
	if s.unwanted.IsZero() {
		s.unwanted = now
	}
	if !served {
		s.served = time.Time{}
		return managed || orphaned && now.Sub(s.unwanted) < orphanTimeout
	}
	if s.served.IsZero() {
		s.served = now
	}
	return now.Sub(s.served) < settle
}

// undemanded returns the workloads that a slice names and that still exist, but have made no Demand in this term. Either the
// leader has not reconciled them yet, or it no longer manages them.
func (p *Publisher) undemanded(
	ctx context.Context, demands *demands, own []*discoveryv1.EndpointSlice,
) (undemanded []api.Ref, asleep bool) {
	for _, slice := range own {
		for _, ref := range WorkloadsOf(slice) {
			if demands.has(ref) || slices.Contains(undemanded, ref) {
				continue
			}
			w, err := p.View.Workload(ctx, ref)
			unknown := client.IgnoreNotFound(err) != nil
			if unknown || err == nil && !w.SwitchedOff() {
				undemanded, asleep = append(undemanded, ref), asleep || unknown || w.Asleep()
			}
		}
	}
	return undemanded, asleep
}

// RoomFor returns an error if the activator has too few ports for these Services, which are of one namespace.
func (p *Publisher) RoomFor(services []*corev1.Service) error {
	var users []ServicePort
	for _, service := range services {
		for _, port := range podspec.TCPPorts(service) {
			users = append(users, ServicePort{client.ObjectKeyFromObject(service), port.Name})
		}
	}
	return p.ports.room(p.Ports, users, time.Now())
}

// publish writes a slice for each IP family.
func (p *Publisher) publish(
	ctx context.Context, service *corev1.Service, own []*discoveryv1.EndpointSlice, workloads []api.Ref,
) (complete bool, err error) {
	replicas := p.replicas.Load()
	if replicas == nil {
		return false, nil
	}
	// A Service that gets only some of its ports would hold them for nothing.
	if err := p.RoomFor([]*corev1.Service{service}); err != nil {
		return false, err
	}
	var ports []discoveryv1.EndpointPort
	for _, port := range podspec.TCPPorts(service) {
		number, err := p.ports.allocate(p.Ports, ServicePort{client.ObjectKeyFromObject(service), port.Name}, time.Now())
		if err != nil {
			return false, err
		}
		ports = append(ports, discoveryv1.EndpointPort{
			Name: &port.Name, Protocol: ptr.To(corev1.ProtocolTCP), Port: &number, AppProtocol: port.AppProtocol,
		})
	}
	complete = true
	var written []*discoveryv1.EndpointSlice
	for _, family := range families(service) {
		want, have := newSlice(service, family, workloads, ports), &discoveryv1.EndpointSlice{}
		if i := slices.IndexFunc(own, func(s *discoveryv1.EndpointSlice) bool { return s.Name == want.Name }); i >= 0 {
			have, own = own[i], slices.Concat(own[:i], own[i+1:])
		}
		complete = p.listReplicas(ctx, *replicas, have, want) && complete
		err, written = errors.Join(err, p.write(ctx, have, want)), append(written, want)
	}
	if err != nil {
		return false, err
	}
	return complete, p.replace(ctx, own, written)
}

func (p *Publisher) write(ctx context.Context, have, want *discoveryv1.EndpointSlice) error {
	if have.Name == "" {
		err := p.Client.Create(ctx, want)
		if apierrors.IsAlreadyExists(err) {
			if p.View.Cache.Get(ctx, client.ObjectKeyFromObject(want), have) != nil || IsActivator(have) {
				return nil // it is Lull's own, and the cache is about to show it
			}
			return fmt.Errorf("EndpointSlice %s: the name is taken by a slice that is not Lull's (%s); rename that one",
				want.Name, api.ReasonNotOwned)
		}
		return p.outcome(err, "create", want)
	}
	same := equality.Semantic.DeepEqual
	if same(have.Ports, want.Ports) && same(have.Endpoints, want.Endpoints) && same(have.OwnerReferences, want.OwnerReferences) &&
		have.Labels[ProxyNameLabel] == want.Labels[ProxyNameLabel] && have.Labels[api.ExcludeFromBackup] == want.Labels[api.ExcludeFromBackup] &&
		have.Annotations[workloadsAnnotation] == want.Annotations[workloadsAnnotation] &&
		Withdrawn(have) == Withdrawn(want) {
		return nil
	}
	want.ResourceVersion = have.ResourceVersion
	return p.outcome(client.IgnoreNotFound(p.Client.Update(ctx, want)), "update", want)
}

func (p *Publisher) delete(ctx context.Context, own []*discoveryv1.EndpointSlice) error {
	var errs []error
	for _, slice := range own {
		err := p.Client.Delete(ctx, slice.DeepCopy(), client.Preconditions{UID: &slice.UID})
		errs = append(errs, p.outcome(client.IgnoreNotFound(err), "delete", slice))
	}
	return errors.Join(errs...)
}

// outcome logs a write that succeeded, and wraps the error of one that failed.
func (p *Publisher) outcome(err error, verb string, slice *discoveryv1.EndpointSlice) error {
	if err == nil {
		p.Log.Info("wrote the activator's slice", "verb", verb, "slice", client.ObjectKeyFromObject(slice).String(),
			"replicas", len(slice.Endpoints), "withdrawn", Withdrawn(slice))
		return nil
	}
	return fmt.Errorf("%s EndpointSlice %s/%s: %w", verb, slice.Namespace, slice.Name, err)
}
