package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Kind is a kind of object that Lull can stop and start. To support another sort of kind, write an adapter and choose its Traits.
type Kind struct {
	schema.GroupVersionKind
	Resource string
	Traits
	adapter adapter
}

// Traits are all that other packages may know of how a kind differs from the rest.
type Traits struct {
	// Scalable says that its size is a number of pods, which an autoscaler may choose.
	Scalable bool
	// Drainable says that its pods may be made unready before they stop. An operator might fail over instead.
	Drainable bool
	// PlainPods says that its pods are just the app, and that its controller keeps no more than their number. Lull may then
	// delete one, pin its images, or run a placeholder with its labels.
	PlainPods bool
	// Ordinals says that its pods have stable names, and that no two of one name run at once.
	Ordinals bool
	// Stateful says that it is likelier to be called than to call.
	Stateful bool
	// ReplicaSets says that it copies its annotations to those, and reports in its own status why they cannot create pods.
	ReplicaSets bool
	// OperatorServices says that an operator makes its Services, which may lack a selector or exist only for its pods to meet.
	OperatorServices bool
	// BuiltIn says that it has a Go type, and indexes in the cache.
	BuiltIn bool
}

// adapter reads and writes the objects of a kind.
type adapter interface {
	// newObject and newList return what a read fills.
	newObject(Kind) client.Object
	newList(Kind) client.ObjectList
	// convert fills in what the object itself says.
	convert(w *Workload, object client.Object)
	// complete fills in what takes further reads.
	complete(ctx context.Context, v *View, w *Workload, object client.Object) error
	// mayOwn narrows a list of pods to those that owns must judge.
	mayOwn(w *Workload) client.ListOption
	owns(w *Workload, pod *corev1.Pod) bool
	// resize writes the annotations, and then the size or both at once. It brings w up to date, or gives a Conflict error if
	// the object has changed since w was read.
	resize(ctx context.Context, v *View, w *Workload, size int32, annotations map[string]string) error
	// sleepFields and rememberSize implement Kind.Fields and Kind.Remember.
	sleepFields(ctx context.Context, kind Kind, definitions client.Reader) (Fields, error)
	rememberSize(changed Fields, old, applied *unstructured.Unstructured) error
}

var scalableTraits = Traits{Scalable: true, Drainable: true, PlainPods: true}

// The kinds that are always managed. A CronJob is stopped only with its group, so ExtraKinds.All leaves it out.
var (
	Deployment = Kind{
		appsv1.SchemeGroupVersion.WithKind("Deployment"), "deployments",
		Traits{Scalable: true, Drainable: true, PlainPods: true, ReplicaSets: true, BuiltIn: true}, deploymentAdapter{},
	}
	StatefulSet = Kind{
		appsv1.SchemeGroupVersion.WithKind("StatefulSet"), "statefulsets",
		Traits{Scalable: true, Drainable: true, PlainPods: true, Ordinals: true, Stateful: true, BuiltIn: true}, statefulSetAdapter{},
	}
	CronJob = Kind{batchv1.SchemeGroupVersion.WithKind("CronJob"), "cronjobs", Traits{BuiltIn: true}, cronJobAdapter{}}
)

// ScalableKind describes a custom resource with a scale subresource.
func ScalableKind(kind schema.GroupVersionKind, resource string) Kind {
	return Kind{kind, resource, scalableTraits, customAdapter{}}
}

// EmptyObject returns an object of the kind to read into.
func EmptyObject(kind Kind) client.Object { return kind.adapter.newObject(kind) }

func objectList(kind Kind) client.ObjectList { return kind.adapter.newList(kind) }

// untyped is part of the adapters of the chart's kinds, which have no Go type here.
type untyped struct{}

func (untyped) newObject(kind Kind) client.Object {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind.GroupVersionKind)
	return object
}

func (untyped) newList(kind Kind) client.ObjectList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return list
}

// ExtraKinds holds the kinds that the chart adds. It is a flag.Value for "group/version/Kind/resource".
type ExtraKinds []Kind

func (e *ExtraKinds) String() string {
	var names []string
	for _, kind := range *e {
		names = append(names, kind.GroupKind().String())
	}
	return strings.Join(names, ",")
}

// Set adds one kind. One that sleeps by a patch is written as JSON.
func (e *ExtraKinds) Set(text string) (err error) {
	var kind Kind
	if parts := strings.Split(text, "/"); strings.HasPrefix(text, "{") {
		kind, err = parsePatched(text)
	} else if len(parts) == 4 && !slices.Contains(parts[1:], "") {
		kind = ScalableKind(schema.GroupVersionKind{Group: parts[0], Version: parts[1], Kind: parts[2]}, parts[3])
	} else {
		err = errors.New("write it as group/version/Kind/resource")
	}
	if err != nil {
		return fmt.Errorf("kind %q: %w", text, err)
	}
	if taken, found := e.Named(kind.Kind); found {
		return fmt.Errorf("kind %q: %s is already managed, and their Sleepers would share names", text, taken.GroupKind())
	}
	*e = append(*e, kind)
	return nil
}

// All returns the built-in kinds and then the extra ones.
func (e ExtraKinds) All() []Kind { return append([]Kind{Deployment, StatefulSet}, e...) }

// Named finds a managed kind by its name, in any case.
func (e ExtraKinds) Named(name string) (Kind, bool) {
	for _, kind := range e.All() {
		if strings.EqualFold(kind.Kind, name) {
			return kind, true
		}
	}
	return Kind{}, false
}
