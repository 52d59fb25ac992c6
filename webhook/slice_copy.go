package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"lull.dev/lull/api"
)

// sliceCopier handles someone else's deletion of an activator's slice. The controller writes the slice again at once, but a proxy
// that has seen the Service empty refuses its clients until its next sync. So the webhook makes a copy first. A finalizer
// would also do, but would block the deletion of a namespace whenever Lull is not running.
type sliceCopier struct {
	lookup lookup
	writer client.Writer
	log    *zap.Logger
	// namespace is Lull's own.
	namespace string
}

// Handle admits the deletion whatever happens.
func (h sliceCopier) Handle(ctx context.Context, request admission.Request) admission.Response {
	if request.DryRun != nil && *request.DryRun {
		return admission.Allowed("")
	}
	covered, err := h.cover(ctx, request)
	switch {
	case err != nil:
		h.log.Warn("Admitting the deletion of a slice with no copy", zap.String("namespace", request.Namespace), zap.Error(err))
		return admission.Allowed("").WithWarnings("Clients are refused until Lull has written this slice again: " + err.Error())
	case covered:
		return admission.Allowed("").WithWarnings("Lull writes this slice again for as long as its workload sleeps.")
	}
	return admission.Allowed("")
}

func (h sliceCopier) cover(ctx context.Context, request admission.Request) (covered bool, err error) {
	// The request has no name when a whole collection is deleted.
	var named metav1.PartialObjectMetadata
	if err := json.Unmarshal(request.OldObject.Raw, &named); err != nil {
		return false, fmt.Errorf("decode the slice: %w", err)
	}
	// Anyone in the cluster can call this port, so the copy is of what the API server has, not of what they sent.
	var slice discoveryv1.EndpointSlice
	if err := h.lookup.live.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: named.Name}, &slice); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	owner := metav1.GetControllerOfNoCopy(&slice)
	if slice.Labels[discoveryv1.LabelManagedBy] != api.ManagedByActivator || slice.Annotations[api.StandsInFor] != "" || owner == nil {
		return false, nil
	}
	var service corev1.Service
	if err := h.lookup.cached.Get(ctx, client.ObjectKey{Namespace: slice.Namespace, Name: owner.Name}, &service); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	if service.UID != owner.UID || service.DeletionTimestamp != nil {
		return false, nil
	}
	if gone, err := h.controllerGone(ctx); gone || err != nil {
		return false, err
	}
	return h.create(ctx, &slice)
}

// create writes a copy of the slice, and changes the argument in doing so.
func (h sliceCopier) create(ctx context.Context, slice *discoveryv1.EndpointSlice) (created bool, err error) {
	metav1.SetMetaDataAnnotation(&slice.ObjectMeta, api.StandsInFor, string(slice.UID))
	slice.ObjectMeta = metav1.ObjectMeta{
		Namespace: slice.Namespace, Name: slice.Name + "-stand-in",
		Labels: slice.Labels, Annotations: slice.Annotations, OwnerReferences: slice.OwnerReferences,
	}
	err = h.writer.Create(ctx, slice, client.FieldOwner(api.FieldManager))
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return false, nil
	}
	return true, client.IgnoreAlreadyExists(err)
}

// controllerGone reports whether the Lease shows that no controller would remove the copy, which would then stay and lead nowhere.
// A Lease that has been deleted does not show that, nor one that has just been released for the next leader.
func (h sliceCopier) controllerGone(ctx context.Context) (bool, error) {
	var lease coordinationv1.Lease
	if err := h.lookup.live.Get(ctx, client.ObjectKey{Namespace: h.namespace, Name: api.LeaderLease}, &lease); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	spec := &lease.Spec
	// Twice the duration allows for the next leader's election, and for another node's clock.
	limit := 2 * time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0)) * time.Second
	return spec.RenewTime == nil || time.Since(spec.RenewTime.Time) >= limit, nil
}
