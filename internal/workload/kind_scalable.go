package workload

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/tuning"
)

// scaled is part of the adapters of the kinds that have a scale subresource.
type scaled struct{}

func (scaled) complete(context.Context, *View, *Workload, client.Object) error { return nil }

func (scaled) mayOwn(w *Workload) client.ListOption {
	return client.MatchingFields{byOwner: ownerKey(w.Ref.Name)}
}

func (scaled) resize(ctx context.Context, v *View, w *Workload, size int32, annotations map[string]string) error {
	if len(annotations) > 0 {
		if err := v.Annotate(ctx, w, annotations); err != nil {
			return err
		}
	}
	if size > 0 {
		return v.Scale(ctx, w, size)
	}
	// A Deployment's controller answers the annotations with a write of its own, which may come first. That changes nothing that
	// the decision rested on, whereas every wake changes an annotation.
	for range 5 {
		err := v.Scale(ctx, w, 0)
		if !apierrors.IsConflict(err) {
			return err
		}
		live, liveErr := v.LiveWorkload(ctx, w.Ref)
		if liveErr != nil || !onlyStatusChanged(w, live) {
			return err
		}
		w.ResourceVersion = live.ResourceVersion
	}
	return fmt.Errorf("stop %s: it keeps changing", w.Ref)
}

func onlyStatusChanged(before, after *Workload) bool {
	return after.UID == before.UID && after.Generation == before.Generation && after.Replicas == before.Replicas &&
		maps.Equal(after.Annotations, before.Annotations)
}

// selectedOwner gives the controller of a pod that the workload's selector matches, or nil.
func selectedOwner(w *Workload, pod *corev1.Pod) *metav1.OwnerReference {
	if pod.Namespace != w.Ref.Namespace || !w.Selector.Matches(labels.Set(pod.Labels)) {
		return nil
	}
	return metav1.GetControllerOfNoCopy(pod)
}

func selectorOf(from *metav1.LabelSelector) labels.Selector {
	if from != nil && len(from.MatchExpressions) == 0 {
		return labels.SelectorFromValidatedSet(from.MatchLabels) // the API server has validated it
	}
	selector, err := metav1.LabelSelectorAsSelector(from)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

type deploymentAdapter struct{ scaled }

func (deploymentAdapter) newObject(Kind) client.Object   { return &appsv1.Deployment{} }
func (deploymentAdapter) newList(Kind) client.ObjectList { return &appsv1.DeploymentList{} }

func (deploymentAdapter) convert(w *Workload, object client.Object) {
	o := object.(*appsv1.Deployment)
	w.Replicas, w.Template, w.Selector = ptr.Deref(o.Spec.Replicas, 1), o.Spec.Template, selectorOf(o.Spec.Selector)
	w.Unobserved = o.Status.ObservedGeneration < o.Generation
	w.recreates = o.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
	w.outdated = o.Status.Replicas - o.Status.UpdatedReplicas
	for _, condition := range o.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			w.Failure = condition.Message
		}
	}
}

func (deploymentAdapter) owns(w *Workload, pod *corev1.Pod) bool {
	owner := selectedOwner(w, pod)
	return owner != nil && owner.Kind == "ReplicaSet" && ownerKey(ownerName(pod)) == ownerKey(w.Ref.Name)
}

type statefulSetAdapter struct{ scaled }

func (statefulSetAdapter) newObject(Kind) client.Object   { return &appsv1.StatefulSet{} }
func (statefulSetAdapter) newList(Kind) client.ObjectList { return &appsv1.StatefulSetList{} }

func (statefulSetAdapter) convert(w *Workload, object client.Object) {
	o := object.(*appsv1.StatefulSet)
	w.Replicas, w.Template, w.Selector = ptr.Deref(o.Spec.Replicas, 1), o.Spec.Template, selectorOf(o.Spec.Selector)
	w.Unobserved = o.Status.ObservedGeneration < o.Generation
	w.revision = o.Status.UpdateRevision
	w.Subdomain, w.firstOrdinal = o.Spec.ServiceName, ptr.Deref(o.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start
	w.Template.Spec.Volumes = withClaims(w.Template.Spec.Volumes, o.Spec.VolumeClaimTemplates)
	policy := o.Spec.PersistentVolumeClaimRetentionPolicy
	w.LosesVolumes = policy != nil && policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

func (statefulSetAdapter) owns(w *Workload, pod *corev1.Pod) bool {
	owner := selectedOwner(w, pod)
	return owner != nil && owner.UID == w.UID
}

// withClaims gives the volumes that a StatefulSet's pods get. A claim replaces a volume of the same name.
func withClaims(volumes []corev1.Volume, claims []corev1.PersistentVolumeClaim) []corev1.Volume {
	if len(claims) > 0 {
		volumes = slices.Clone(volumes)
	}
	for _, claim := range claims {
		volumes = append(slices.DeleteFunc(volumes, func(v corev1.Volume) bool { return v.Name == claim.Name }), corev1.Volume{
			Name: claim.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}},
		})
	}
	return volumes
}

// customAdapter is for the chart's extraKinds.
type customAdapter struct {
	scaled
	untyped
}

func (customAdapter) convert(w *Workload, object client.Object) {
	o := object.(*unstructured.Unstructured)
	// By convention the pod template is here. One of another shape is as good as none.
	if template, ok, _ := unstructured.NestedMap(o.Object, "spec", "template"); ok {
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(template, &w.Template)
		w.Template.ResourceVersion = hashOf(&w.Template)
	}
	w.LosesVolumes = deletesClaims(o)
}

func deletesClaims(o *unstructured.Unstructured) bool {
	policy, _, _ := unstructured.NestedString(o.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled")
	return policy == string(appsv1.DeletePersistentVolumeClaimRetentionPolicyType)
}

// complete gives no error, since one object's broken scale must not fail the many reads that look at a whole namespace.
func (customAdapter) complete(ctx context.Context, v *View, w *Workload, _ client.Object) error {
	if w.Unreadable = v.readScale(ctx, w); w.Unreadable != nil && !w.Idled() {
		w.Replicas = 1
	}
	return nil
}

func (customAdapter) mayOwn(w *Workload) client.ListOption {
	return client.MatchingLabelsSelector{Selector: w.Selector}
}

// owns goes by what the webhook has found, since a custom resource may own its pods through any chain of objects.
func (customAdapter) owns(w *Workload, pod *corev1.Pod) bool {
	owner := selectedOwner(w, pod)
	target, injected := pod.Annotations[api.Target]
	return owner != nil && owner.Kind != "Sleeper" && (!injected || target == w.Ref.Target())
}

// scaleRetry is how long a failed read of a scale is remembered. Otherwise each decision in its namespace would repeat the request.
const scaleRetry = 5 * time.Second

// scaleRead is the outcome of reading the scale of one version of an object.
type scaleRead struct {
	version string
	at      time.Time
	scale   *autoscalingv1.Scale
	err     error
}

// readScale asks the API server once for each version of the object: only it knows where a custom resource keeps its replicas.
func (v *View) readScale(ctx context.Context, w *Workload) error {
	read, known := v.scales.Load(w.Ref)
	if !known || read.version != w.ResourceVersion || read.err != nil && time.Since(read.at) >= scaleRetry {
		ctx, cancel := context.WithTimeout(ctx, tuning.ScaleRead)
		defer cancel()
		scale, err := v.remote(w).Scale(ctx)
		if read = (scaleRead{w.ResourceVersion, time.Now(), scale, nil}); err == nil {
			read.version = scale.ResourceVersion
		} else { // not wrapped: a kind with no scale subresource answers 404, though the object is there
			read.err = fmt.Errorf("read the scale subresource of %s: %v", w.Ref, err)
		}
		v.scales.Store(w.Ref, read)
		if read.version != w.ResourceVersion {
			// The replicas are newer than the annotations, and a decision needs both from one moment.
			live, err := v.LiveWorkload(ctx, w.Ref)
			if err != nil {
				return err
			}
			*w = *live
			return live.Unreadable
		}
	}
	if read.err != nil {
		return read.err
	}
	w.Replicas = read.scale.Spec.Replicas
	if selector, err := labels.Parse(read.scale.Status.Selector); err == nil && !selector.Empty() {
		w.Selector = selector
	} else if len(w.Template.Labels) > 0 {
		w.Selector = labels.SelectorFromValidatedSet(w.Template.Labels)
	}
	if len(w.Template.Labels) == 0 {
		w.Template.Labels, _ = labels.ConvertSelectorToLabelsMap(read.scale.Status.Selector) // a set-based one gives none
	}
	return nil
}
