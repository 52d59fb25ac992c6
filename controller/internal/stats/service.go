package stats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/syncmap"
)

const (
	repairWorkers = 2
	portName      = "stats"
)

// serviceWriter gives each workload of several pods a Service that leads to its Lease's holder.
type serviceWriter struct {
	*Options
	// repairs has the workloads whose Service may be out of step.
	repairs workqueue.TypedRateLimitingInterface[api.Ref]
	// conflicts says which foreign object has the name of a workload's Service.
	conflicts runtime.PerTerm[syncmap.Map[api.Ref, string]]
	// forget is called for a workload that is not managed, and changed when its entry in conflicts changes.
	forget, changed func(api.Ref)

	mu sync.Mutex // covers misnamed
	// misnamed gives the workload of each Service or slice that has its marks under another name. It is almost always empty.
	misnamed map[objectName]api.Ref
}

// repairOrRetry does nothing in a replica that does not lead.
func (k *serviceWriter) repairOrRetry(ctx context.Context, ref api.Ref) {
	var err error
	if k.Election.Leadership().Leading() {
		bounded, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		err = k.repair(bounded, ref)
	}
	if err == nil {
		k.repairs.Forget(ref)
		return
	}
	k.repairs.AddRateLimited(ref)
	if ctx.Err() == nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) { // the cache was behind
		k.Log.Warn("cannot bring a stats Service in step; retrying", zap.Stringer("workload", ref), zap.Error(err))
	}
}

// repair gives a workload of several pods one stats Service, whose slice names the holder, and any other none.
func (k *serviceWriter) repair(ctx context.Context, ref api.Ref) error {
	lease, err := k.readLease(ctx, k.Client, ref.StatsName())
	if err != nil {
		return err
	}
	var pods []*corev1.Pod
	switch err = k.checkManaged(ctx, ref); {
	case errors.Is(err, errUnmanaged):
		k.forget(ref)
		if err = nil; lease != nil {
			err = k.remove(ctx, lease)
		}
	case err == nil:
		pods, err = k.Directory.PodsOf(ctx, ref)
	}
	if err != nil {
		return err
	}
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	several := len(pods) > 1

	if err := k.removeOthers(ctx, ref, several); err != nil {
		return err
	}
	var conflict string
	if several {
		id, _ := protocol.ParsePodID(holderOf(lease)) // a malformed holder is none
		if conflict, err = k.publish(ctx, ref, id); err != nil {
			return err
		}
	}
	k.noteConflict(ref, conflict)
	return nil
}

func (k *serviceWriter) noteConflict(ref api.Ref, conflict string) {
	conflicts := k.conflicts.Get(k.Election)
	if known, _ := conflicts.Load(ref); known == conflict {
		return
	}
	if conflict == "" {
		conflicts.Delete(ref)
	} else {
		conflicts.Store(ref, conflict)
	}
	k.changed(ref)
}

// objectName tells a Service from a slice of the same name.
type objectName struct {
	name    string
	isSlice bool
}

// noteName records whether a Service or slice with the workload's marks exists, if its name is not the workload's.
func (k *serviceWriter) noteName(ref api.Ref, object client.Object, exists bool) {
	_, isSlice := object.(*discoveryv1.EndpointSlice)
	k.mu.Lock()
	defer k.mu.Unlock()
	if key := (objectName{object.GetName(), isSlice}); exists && key.name != ref.StatsName() {
		k.misnamed[key] = ref
	} else {
		delete(k.misnamed, key)
	}
}

// removeOthers deletes the workload's own Services and slices, but for those of the right name if keep is set. It reads
// them by name: a list for each workload would make a new leader's work grow with the square of their number.
func (k *serviceWriter) removeOthers(ctx context.Context, ref api.Ref, keep bool) (errs error) {
	var names []string
	if !keep {
		names = append(names, ref.StatsName())
	}
	k.mu.Lock()
	for key, owner := range k.misnamed {
		if owner == ref {
			names = append(names, key.name)
		}
	}
	k.mu.Unlock()
	for _, name := range names {
		for _, object := range []client.Object{&discoveryv1.EndpointSlice{}, &corev1.Service{}} {
			err := k.Client.Get(ctx, client.ObjectKey{Namespace: k.Namespace, Name: name}, object)
			if err == nil && isOwn(object, ref) {
				err = k.remove(ctx, object)
			}
			errs = errors.Join(errs, client.IgnoreNotFound(err))
		}
	}
	return errs
}

// remove deletes this very object, and not one that has taken its name since.
func (k *serviceWriter) remove(ctx context.Context, object client.Object) error {
	if err := k.Client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %T %s: %w", object, object.GetName(), err)
	}
	return nil
}

// publish writes the Service and its slice, or says which foreign object has their name.
func (k *serviceWriter) publish(ctx context.Context, ref api.Ref, id protocol.PodID) (conflict string, err error) {
	key := client.ObjectKey{Namespace: k.Namespace, Name: ref.StatsName()}
	service, slice := &corev1.Service{}, &discoveryv1.EndpointSlice{}
	for _, named := range []struct {
		kind   string
		object client.Object
	}{{"Service", service}, {"EndpointSlice", slice}} {
		err := k.Client.Get(ctx, key, named.object)
		if client.IgnoreNotFound(err) != nil {
			return "", fmt.Errorf("read %s %s: %w", named.kind, key, err)
		}
		if err == nil && !isOwn(named.object, ref) {
			return fmt.Sprintf("%s %s is not Lull's, and has the name of this workload's stats Service. Sidecars that cannot "+
				"reach their Lease holder report directly; delete or rename it to give them that route", named.kind, key), nil
		}
	}

	family := corev1.IPv4Protocol
	switch {
	case id.Addr.Is6():
		family = corev1.IPv6Protocol
	case id.Addr.Is4():
	case len(service.Spec.IPFamilies) == 0:
		return "", nil // the family is not known until there is a holder
	default:
		family = service.Spec.IPFamilies[0]
	}
	// The IP family of either object is immutable, so the object is deleted. That event queues the workload again.
	if len(service.Spec.IPFamilies) > 0 && service.Spec.IPFamilies[0] != family {
		return "", k.remove(ctx, service)
	}
	if slice.Name != "" && slice.AddressType != discoveryv1.AddressType(family) {
		return "", k.remove(ctx, slice)
	}

	if err := k.write(ctx, service, func() {
		k.mark(&service.ObjectMeta, ref)
		service.Spec.Selector = nil
		service.Spec.Ports = []corev1.ServicePort{{
			Name: portName, Protocol: corev1.ProtocolTCP, Port: protocol.PeerPort, TargetPort: intstr.FromInt32(protocol.PeerPort),
		}}
		if len(service.Spec.IPFamilies) == 0 {
			service.Spec.IPFamilies = []corev1.IPFamily{family}
		}
	}); err != nil {
		return "", err
	}
	return "", k.write(ctx, slice, func() {
		k.mark(&slice.ObjectMeta, ref)
		slice.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}}
		slice.Labels[discoveryv1.LabelServiceName], slice.Labels[discoveryv1.LabelManagedBy] = service.Name, api.ManagedByStats
		slice.AddressType = discoveryv1.AddressType(family)
		slice.Ports = []discoveryv1.EndpointPort{
			{Name: new(portName), Protocol: new(corev1.ProtocolTCP), Port: new(int32(protocol.PeerPort))},
		}
		slice.Endpoints = nil
		if id.Addr.IsValid() {
			slice.Endpoints = []discoveryv1.Endpoint{{
				Addresses:  []string{id.Addr.String()},
				Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			}}
		}
	})
}

// write applies change to an object that was read, or that is empty, and sends any difference.
func (k *serviceWriter) write(ctx context.Context, object client.Object, change func()) (err error) {
	before := object.DeepCopyObject().(client.Object)
	change()
	switch {
	case before.GetName() == "":
		err = k.Client.Create(ctx, object)
	case !equality.Semantic.DeepEqual(before, object):
		err = k.Client.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	}
	if err != nil {
		return fmt.Errorf("write %T %s: %w", object, object.GetName(), err)
	}
	return nil
}
