package stats

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/holder"
	"lull.dev/lull/internal/podconfig"
)

const (
	repairWorkers = 2
	portName      = "stats"
)

// Release drops the memory, Lease and stats Service of a workload that is gone, has opted out or whose
// Namespace has. For any other it does nothing, since the sidecars would only make them again.
func (h *Hub) Release(ctx context.Context, ref api.Ref) error {
	if err := h.checkManaged(ctx, ref); !errors.Is(err, errUnmanaged) {
		return err
	}
	h.forget(ref)
	lease, err := h.readLease(ctx, h.Client, ObjectName(ref))
	if lease == nil { // any other remains are found by their own events
		return err
	}
	return h.repair(ctx, ref)
}

// lead lasts for one term. It makes up for the repairs that were skipped while another led.
func (h *Hub) lead(term context.Context) {
	var (
		leases   coordinationv1.LeaseList
		services corev1.ServiceList
	)
	marked := []client.ListOption{client.InNamespace(h.Namespace), client.HasLabels{Label}, client.UnsafeDisableDeepCopy}
	if err := errors.Join(h.Client.List(term, &leases, marked...), h.Client.List(term, &services, marked...)); err != nil {
		h.Log.Warn("cannot list the stats Leases and Services", zap.Error(err))
	}
	for i := range leases.Items {
		h.observe(nil, &leases.Items[i])
	}
	for i := range services.Items {
		h.observe(nil, &services.Items[i])
	}

	<-term.Done()
	h.mu.Lock()
	defer h.mu.Unlock()
	for p := range h.downlinks {
		p.conn.Close()
	}
	for _, w := range h.workloads {
		w.notOwned = ""
	}
}

func (h *Hub) repairUntilShutDown(ctx context.Context) {
	for {
		ref, shutDown := h.repairs.Get()
		if shutDown {
			return
		}
		var err error
		if h.Election.Standing().Leading() {
			errand, cancel := context.WithTimeout(ctx, apiTimeout)
			err = h.repair(errand, ref)
			cancel()
		}
		if err == nil {
			h.repairs.Forget(ref)
		} else {
			h.repairs.AddRateLimited(ref)
			if ctx.Err() == nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) { // the cache was behind
				h.Log.Warn("cannot bring a stats Service in step; retrying", zap.Stringer("workload", ref), zap.Error(err))
			}
		}
		h.repairs.Done(ref)
	}
}

// repair gives a workload of several pods one stats Service, whose slice names the holder, and any other none.
func (h *Hub) repair(ctx context.Context, ref api.Ref) error {
	lease, err := h.readLease(ctx, h.Client, ObjectName(ref))
	if err != nil {
		return err
	}
	var pods []*corev1.Pod
	switch err = h.checkManaged(ctx, ref); {
	case errors.Is(err, errUnmanaged):
		h.forget(ref)
		if err = nil; lease != nil {
			err = h.remove(ctx, lease)
		}
	case err == nil:
		pods, err = h.Directory.PodsOf(ctx, ref)
	}
	if err != nil {
		return err
	}
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	several := len(pods) > 1

	if err := h.removeOthers(ctx, ref, several); err != nil {
		return err
	}
	var stranger string
	if several {
		id, _ := holder.Parse(holderOf(lease)) // a malformed holder is none
		if stranger, err = h.publish(ctx, ref, id); err != nil {
			return err
		}
	}
	h.update(ref, func(w *workload) news {
		changed := w.notOwned != stranger
		w.notOwned = stranger
		return news{change: changed}
	})
	return nil
}

// removeOthers deletes the workload's own Services and slices, but for those of the right name if keep is set.
func (h *Hub) removeOthers(ctx context.Context, ref api.Ref, keep bool) error {
	var (
		services corev1.ServiceList
		slices   discoveryv1.EndpointSliceList
		found    []client.Object
	)
	name := ObjectName(ref)
	marked := []client.ListOption{client.InNamespace(h.Namespace), client.MatchingLabels{Label: name}}
	if err := errors.Join(h.Client.List(ctx, &services, marked...), h.Client.List(ctx, &slices, marked...)); err != nil {
		return fmt.Errorf("list the stats Services of %s: %w", ref, err)
	}
	for i := range slices.Items {
		found = append(found, &slices.Items[i])
	}
	for i := range services.Items {
		found = append(found, &services.Items[i])
	}
	for _, object := range found {
		if isOwn(object, ref) && (!keep || object.GetName() != name) {
			if err := h.remove(ctx, object); err != nil {
				return err
			}
		}
	}
	return nil
}

// remove deletes this very object, and not one that has taken its name since.
func (h *Hub) remove(ctx context.Context, object client.Object) error {
	if err := h.Client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %T %s: %w", object, object.GetName(), err)
	}
	return nil
}

// publish writes the Service and its slice, or says which stranger has their name.
func (h *Hub) publish(ctx context.Context, ref api.Ref, id holder.ID) (stranger string, err error) {
	key := client.ObjectKey{Namespace: h.Namespace, Name: ObjectName(ref)}
	service, slice := &corev1.Service{}, &discoveryv1.EndpointSlice{}
	for _, named := range []struct {
		kind   string
		object client.Object
	}{{"Service", service}, {"EndpointSlice", slice}} {
		err := h.Client.Get(ctx, key, named.object)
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
		return "", nil // the first holder will tell the family
	default:
		family = service.Spec.IPFamilies[0]
	}
	// Neither object's family can be changed. Its deletion brings the workload here again.
	if len(service.Spec.IPFamilies) > 0 && service.Spec.IPFamilies[0] != family {
		return "", h.remove(ctx, service)
	}
	if slice.Name != "" && slice.AddressType != discoveryv1.AddressType(family) {
		return "", h.remove(ctx, slice)
	}

	if err := h.write(ctx, service, func() {
		h.mark(&service.ObjectMeta, ref)
		service.Spec.Selector = nil
		service.Spec.Ports = []corev1.ServicePort{{
			Name: portName, Protocol: corev1.ProtocolTCP, Port: podconfig.PeerPort, TargetPort: intstr.FromInt32(podconfig.PeerPort),
		}}
		if len(service.Spec.IPFamilies) == 0 {
			service.Spec.IPFamilies = []corev1.IPFamily{family}
		}
	}); err != nil {
		return "", err
	}
	return "", h.write(ctx, slice, func() {
		h.mark(&slice.ObjectMeta, ref)
		slice.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}}
		slice.Labels[discoveryv1.LabelServiceName], slice.Labels[discoveryv1.LabelManagedBy] = service.Name, api.ManagedByStats
		slice.AddressType = discoveryv1.AddressType(family)
		slice.Ports = []discoveryv1.EndpointPort{{Name: new(portName), Protocol: new(corev1.ProtocolTCP), Port: new(int32(podconfig.PeerPort))}}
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
func (h *Hub) write(ctx context.Context, object client.Object, change func()) (err error) {
	before := object.DeepCopyObject().(client.Object)
	change()
	switch {
	case before.GetName() == "":
		err = h.Client.Create(ctx, object)
	case !equality.Semantic.DeepEqual(before, object):
		err = h.Client.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	}
	if err != nil {
		return fmt.Errorf("write %T %s: %w", object, object.GetName(), err)
	}
	return nil
}
