package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
)

// Workload is an object of any managed kind, as its adapter reads it.
type Workload struct {
	Ref             api.Ref
	Kind            Kind
	UID             types.UID
	ResourceVersion string
	Generation      int64
	Labels          map[string]string
	Annotations     map[string]string
	Deleting        bool
	// Owner is the object that controls this one, if any.
	Owner *metav1.OwnerReference

	Replicas int32
	// ownsFields says that the managed fields may give Lull more than its annotations.
	ownsFields bool
	Selector   labels.Selector
	// Template is trimmed like a cached pod. For a kind that has none, it holds the selector's labels.
	Template corev1.PodTemplateSpec
	// Subdomain is the Service under whose name each pod has one of its own.
	Subdomain    string
	firstOrdinal int32
	// LosesVolumes says that scaling down would delete volume claims.
	LosesVolumes bool
	// TemplateHash changes with the pod template.
	TemplateHash string
	// Unobserved says that the workload's controller has not yet seen its latest spec.
	Unobserved bool
	// outdated counts a Deployment's pods of earlier templates, and revision is what a StatefulSet's latest pods are labelled with.
	outdated int32
	revision string
	// object is an operator's object as it was read. It is shared with the cache.
	object *unstructured.Unstructured
	// runs is the workload by which an operator runs the pods. Where it has none, observed describes a pod that runs now.
	runs     *Workload
	observed *PodIdentity
	// Failure says why pods cannot be created, as under a full quota.
	Failure string
	// Unreadable says why the scale of an extra kind cannot be read. Replicas is then a guess from the annotations.
	Unreadable error
	// recreates says that a rollout stops the old pods before it starts new ones.
	recreates bool
}

// SingleWriter reports whether, at this size, a new pod must not start before the old one has ended. A StatefulSet sees to that
// itself, and so does an operator.
func (w *Workload) SingleWriter(replicas int32) bool {
	if w.Kind.Ordinals || !w.Kind.PlainPods {
		return false
	}
	return w.recreates || replicas == 1 && slices.ContainsFunc(w.Template.Spec.Volumes, func(v corev1.Volume) bool {
		claim := v.PersistentVolumeClaim
		return claim != nil && !claim.ReadOnly || v.HostPath != nil || v.NFS != nil && !v.NFS.ReadOnly
	})
}

// Metered is the workload for which the pods' sidecars report: the one that an operator runs them by, or else this.
func (w *Workload) Metered() api.Ref {
	if w.runs != nil {
		return w.runs.Ref
	}
	return w.Ref
}

// PodIdentity is what a NetworkPolicy judges a pod by.
type PodIdentity struct {
	Labels map[string]string      `json:"labels"`
	Ports  []corev1.ContainerPort `json:"ports,omitempty"`
}

// PodIdentity describes the workload's pods, whether or not it has any now.
func (w *Workload) PodIdentity() (identity PodIdentity) {
	if w.observed != nil {
		return *w.observed
	}
	if text := w.Annotations[api.IdledPod]; text != "" && len(w.Template.Labels) == 0 && json.Unmarshal([]byte(text), &identity) == nil {
		return identity
	}
	return PodIdentity{Labels: w.Template.Labels, Ports: Ports(&w.Template.Spec)}
}

// IdledPod is the value that a sleep gives that annotation. It is empty for a kind whose template says the same.
func (w *Workload) IdledPod() string {
	if w.observed == nil {
		return w.Annotations[api.IdledPod]
	}
	encoded, _ := json.Marshal(w.observed) // plain data cannot fail
	return string(encoded)
}

// Idled reports whether the workload has the annotation api.IdledAt, whatever its replicas.
func (w *Workload) Idled() bool { return w.Annotations[api.IdledAt] != "" }

// Suspended reports whether the workload has been told to run no pod, by Lull or by anyone else.
func (w *Workload) Suspended() bool { return w.Replicas == 0 }

// Asleep reports whether it was Lull that suspended the workload.
func (w *Workload) Asleep() bool { return w.Suspended() && w.Idled() }

// SwitchedOff reports whether somebody other than Lull has suspended the workload. No request wakes it then.
func (w *Workload) SwitchedOff() bool { return w.Suspended() && !w.Idled() }

// PreviousScale is the replica count before the sleep; 1 where the record is damaged.
func (w *Workload) PreviousScale() int32 { return api.ParsePreviousScale(w.Annotations) }

// Reference is what an Event recorder needs for `kubectl describe` to find the Event.
func (w *Workload) Reference() *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: w.Kind.GroupVersion().String(), Kind: w.Kind.Kind,
		Namespace: w.Ref.Namespace, Name: w.Ref.Name, UID: w.UID,
	}
}

// Workload reads a workload from the cache. One that is gone gives a NotFound error.
func (v *View) Workload(ctx context.Context, ref api.Ref) (*Workload, error) {
	return v.readWorkload(ctx, v.Cache, ref)
}

// LiveWorkload reads a workload from the API server.
func (v *View) LiveWorkload(ctx context.Context, ref api.Ref) (*Workload, error) {
	return v.readWorkload(ctx, v.Live, ref)
}

func (v *View) readWorkload(ctx context.Context, from client.Reader, ref api.Ref) (*Workload, error) {
	kind, known := v.Kinds.Named(ref.Kind)
	if !known || kind.Kind != ref.Kind {
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: ref.Kind}, ref.Name)
	}
	object := EmptyObject(kind)
	if err := from.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, object, shared); err != nil {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	w := Convert(kind, object)
	return w, kind.adapter.complete(ctx, v, w, object)
}

// Workloads lists the workloads of a namespace, or of all where it is empty.
func (v *View) Workloads(ctx context.Context, namespace string) ([]api.Ref, error) {
	return v.findWorkloads(ctx, namespace)
}

// findWorkloads narrows the built-in kinds by an index. The extra kinds have none, and are all returned.
func (v *View) findWorkloads(ctx context.Context, namespace string, index ...client.ListOption) ([]api.Ref, error) {
	var refs []api.Ref
	for _, kind := range v.Kinds.All() {
		list, options := objectList(kind), []client.ListOption{client.InNamespace(namespace), shared}
		if kind.BuiltIn {
			options = append(options, index...)
		}
		err := v.Cache.List(ctx, list, options...)
		if err == nil {
			err = meta.EachListItem(list, func(item runtime.Object) error {
				object := item.(client.Object)
				refs = append(refs, api.Ref{Namespace: object.GetNamespace(), Kind: kind.Kind, Name: object.GetName()})
				return nil
			})
		}
		if err != nil && !meta.IsNoMatchError(err) { // a CRD may be installed after Lull
			return nil, fmt.Errorf("list %s: %w", kind.Resource, err)
		}
	}
	return refs, nil
}

// Convert reads an object of the given kind. An extra kind's replicas and selector are left to its scale.
func Convert(kind Kind, object client.Object) *Workload {
	w := &Workload{
		Ref:  api.Ref{Namespace: object.GetNamespace(), Kind: kind.Kind, Name: object.GetName()},
		Kind: kind, UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(), Generation: object.GetGeneration(),
		Labels: object.GetLabels(), Annotations: object.GetAnnotations(),
		Deleting: object.GetDeletionTimestamp() != nil, Owner: metav1.GetControllerOf(object),
		Selector: labels.Nothing(), ownsFields: lullOwnsFields(object.GetManagedFields()),
	}
	kind.adapter.convert(w, object)
	w.TemplateHash = w.Template.ResourceVersion
	return w
}

// RollingOut reports whether any of the pods is of another template than the one that a wake would start.
func (w *Workload) RollingOut(pods []*corev1.Pod) bool {
	versions := sets.New[string]()
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil {
			versions.Insert(api.Revision(pod.Labels))
		}
	}
	if w.revision != "" {
		versions.Insert(w.revision)
	}
	return w.outdated > 0 || len(versions) > 1
}
