package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/podspec"
)

// managedByKubernetes marks the slices that follow a Service's selector.
const managedByKubernetes = "endpointslice-controller.k8s.io"

// selectorChanges handles a Service whose new selector has no ready pod, as when it is switched to a sleeping workload.
// Kubernetes empties its slices before the controller can publish the activator, and a proxy that has seen that refuses
// clients until its next sync. So the webhook first copies the slices with the pods that serve now, and the controller removes
// the copies.
type selectorChanges struct{ sliceCopier }

// Handle admits the change whatever happens.
func (h selectorChanges) Handle(ctx context.Context, request admission.Request) admission.Response {
	if ptr.Deref(request.DryRun, false) {
		return admission.Allowed("")
	}
	if err := h.keepPods(ctx, request); err != nil {
		h.log.Warn("Admitting a new selector with no copy of the slice", zap.String("namespace", request.Namespace),
			zap.String("service", request.Name), zap.Error(err))
		const risk = "If the new selector's workload sleeps, clients may be refused for a second: "
		return admission.Allowed("").WithWarnings(risk + err.Error())
	}
	return admission.Allowed("")
}

func (h selectorChanges) keepPods(ctx context.Context, request admission.Request) error {
	var updated corev1.Service
	if err := json.Unmarshal(request.Object.Raw, &updated); err != nil {
		return fmt.Errorf("decode the Service: %w", err)
	}
	// Anyone in the cluster can call this port, so all that is copied comes from the API server.
	var stored corev1.Service
	if err := h.lookup.cached.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: request.Name}, &stored); err != nil {
		return client.IgnoreNotFound(err)
	}
	if !podspec.Selective(&stored) || !podspec.Selective(&updated) || podspec.SelectorText(&stored) == podspec.SelectorText(&updated) {
		return nil
	}
	if served, err := h.anyReadyPod(ctx, stored.Namespace, updated.Spec.Selector); served || err != nil {
		return err
	}
	if gone, err := h.controllerGone(ctx); gone || err != nil {
		return err
	}
	var list discoveryv1.EndpointSliceList
	ofService := client.MatchingLabels{discoveryv1.LabelServiceName: stored.Name, discoveryv1.LabelManagedBy: managedByKubernetes}
	if err := h.lookup.live.List(ctx, &list, client.InNamespace(stored.Namespace), ofService); err != nil {
		return fmt.Errorf("list the Service's slices: %w", err)
	}
	var errs []error
	for _, slice := range list.Items {
		slice.Endpoints = slices.DeleteFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			return !ptr.Deref(e.Conditions.Ready, true) || e.TargetRef == nil || e.TargetRef.Kind != podKind.Kind ||
				e.TargetRef.Namespace != stored.Namespace
		})
		if len(slice.Endpoints) > 0 && metav1.IsControlledBy(&slice, &stored) {
			slice.Labels[discoveryv1.LabelManagedBy], slice.Labels[api.ExcludeFromBackup] = api.ManagedByActivator, "true"
			slice.Annotations = map[string]string{podspec.OldSelector: podspec.SelectorText(&stored)}
			// Kubernetes' own reference blocks the Service's deletion, which the webhook may not ask for.
			slice.OwnerReferences = []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "Service", Name: stored.Name, UID: stored.UID, Controller: new(true)},
			}
			_, err := h.create(ctx, &slice)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (h selectorChanges) anyReadyPod(ctx context.Context, namespace string, selector map[string]string) (bool, error) {
	// A workload with more pods than this is not asleep, and a needless copy is removed at once.
	const enough = 20
	var pods corev1.PodList
	if err := h.lookup.live.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels(selector),
		client.Limit(enough)); err != nil {
		return false, fmt.Errorf("list the pods of the new selector: %w", err)
	}
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	}), nil
}
