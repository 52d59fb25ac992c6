package shrink

import (
	"context"
	"fmt"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
)

// Namespace is what else in a workload's namespace bears on its requests.
type Namespace struct {
	LimitRanges []corev1.LimitRange
	// VPA names the VerticalPodAutoscaler that sets them, if there is one. One that only recommends does not count.
	VPA string
}

// NamespaceObjects are those from which each workload's Namespace follows.
type NamespaceObjects struct {
	limitRanges []corev1.LimitRange
	vpas        []vpa
}

// ReadNamespace needs a reader whose scheme has had AddToScheme.
func ReadNamespace(ctx context.Context, reader client.Reader, namespace string) (NamespaceObjects, error) {
	var ranges corev1.LimitRangeList
	if err := reader.List(ctx, &ranges, client.InNamespace(namespace)); err != nil {
		return NamespaceObjects{}, fmt.Errorf("list the LimitRanges of namespace %s: %w", namespace, err)
	}
	var vpas vpaList
	err := reader.List(ctx, &vpas, client.InNamespace(namespace))
	if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
		return NamespaceObjects{}, fmt.Errorf("list the VerticalPodAutoscalers of namespace %s: %w", namespace, err)
	}
	return NamespaceObjects{ranges.Items, vpas.Items}, nil
}

// For takes a workload, and the one by which its operator runs its pods.
func (o NamespaceObjects) For(refs ...api.Ref) Namespace {
	found := Namespace{LimitRanges: o.limitRanges}
	for _, v := range o.vpas {
		target := api.Ref{Namespace: v.Namespace, Kind: v.Spec.TargetRef.Kind, Name: v.Spec.TargetRef.Name}
		if slices.Contains(refs, target) && v.Spec.UpdatePolicy.UpdateMode != "Off" {
			found.VPA = v.Name
		}
	}
	return found
}

// AddToScheme adds as much of the VerticalPodAutoscaler as Lull reads. Declaring it here spares a large module.
func AddToScheme(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "autoscaling.k8s.io", Version: "v1"}
	scheme.AddKnownTypeWithName(version.WithKind("VerticalPodAutoscaler"), &vpa{})
	scheme.AddKnownTypeWithName(version.WithKind("VerticalPodAutoscalerList"), &vpaList{})
	metav1.AddToGroupVersion(scheme, version)
}

type vpa struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		TargetRef    autoscalingv1.CrossVersionObjectReference `json:"targetRef"`
		UpdatePolicy struct {
			UpdateMode string `json:"updateMode"`
		} `json:"updatePolicy"`
	} `json:"spec"`
}

func (v *vpa) DeepCopyObject() runtime.Object { return &vpa{v.TypeMeta, *v.DeepCopy(), v.Spec} }

type vpaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []vpa `json:"items"`
}

func (l *vpaList) DeepCopyObject() runtime.Object {
	copied := &vpaList{l.TypeMeta, *l.DeepCopy(), slices.Clone(l.Items)}
	for i := range copied.Items {
		copied.Items[i].ObjectMeta = *l.Items[i].DeepCopy()
	}
	return copied
}
