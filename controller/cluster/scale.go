package cluster

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/timing"
)

// scale reads both autoscaling/v1 and the older Scale that a DeploymentConfig serves, whose selector is a map.
type scale struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Replicas int32 `json:"replicas"`
	} `json:"spec"`
	Status struct {
		Selector       json.RawMessage `json:"selector"`
		TargetSelector string          `json:"targetSelector"`
	} `json:"status"`
}

func (s *scale) selector() string {
	text := s.Status.TargetSelector
	var set labels.Set
	if json.Unmarshal(s.Status.Selector, &text) != nil && json.Unmarshal(s.Status.Selector, &set) == nil && text == "" {
		return set.String()
	}
	return text
}

// readScale asks the API server once for each version of the object: only it knows where a custom
// resource keeps its replicas.
func (v *View) readScale(ctx context.Context, w *Workload) error {
	known, _ := v.scales.Load(w.Ref)
	s, ok := known.(*scale)
	if !ok || s.Metadata.ResourceVersion != w.ResourceVersion {
		ctx, cancel := context.WithTimeout(ctx, timing.ScaleRead)
		defer cancel()
		s = &scale{}
		if err := call(ctx, at(v.REST.Get(), w).Suffix("scale"), s); err != nil {
			// Not wrapped: a kind with no scale subresource answers 404, though the object is there.
			return fmt.Errorf("read the scale subresource of %s: %v", w.Ref, err)
		}
		v.scales.Store(w.Ref, s)
		if s.Metadata.ResourceVersion != w.ResourceVersion {
			// The replicas are newer than the annotations, and a decision needs both from one moment.
			live, err := v.LiveWorkload(ctx, w.Ref)
			if err == nil {
				*w = *live
			}
			return err
		}
	}
	w.Replicas = s.Spec.Replicas
	if selector, err := labels.Parse(s.selector()); err == nil && !selector.Empty() {
		w.Selector = selector
	} else if len(w.Template.Labels) > 0 {
		w.Selector = labels.SelectorFromValidatedSet(w.Template.Labels)
	}
	if len(w.Template.Labels) == 0 {
		w.Template.Labels, _ = labels.ConvertSelectorToLabelsMap(s.selector()) // a set-based one gives none
	}
	return nil
}

// Forget drops what is kept of a workload that is gone.
func (v *View) Forget(ref api.Ref) { v.scales.Delete(ref) }

type patch struct {
	Metadata struct {
		ResourceVersion string                      `json:"resourceVersion"`
		Annotations     map[string]*string          `json:"annotations,omitempty"`
		ManagedFields   []metav1.ManagedFieldsEntry `json:"managedFields,omitempty"`
	} `json:"metadata"`
	Spec *replicasPatch `json:"spec,omitempty"`
}

type replicasPatch struct {
	Replicas int32 `json:"replicas"`
}

// Scale writes the replicas through the scale subresource, and brings w up to date. If the workload has
// changed since w was read it gives a Conflict error: decide again.
func (v *View) Scale(ctx context.Context, w *Workload, replicas int32) error {
	if _, err := v.write(ctx, w, patch{Spec: &replicasPatch{replicas}}, "scale"); err != nil {
		return fmt.Errorf("scale %s to %d: %w", w.Ref, replicas, err)
	}
	w.Replicas, w.OwnsReplicas = replicas, true
	return nil
}

// Annotate sets annotations, or removes those whose value is empty, on the same terms as Scale.
func (v *View) Annotate(ctx context.Context, w *Workload, changes map[string]string) error {
	var p patch
	p.Metadata.Annotations = map[string]*string{}
	for key, value := range changes {
		if p.Metadata.Annotations[key] = nil; value != "" {
			p.Metadata.Annotations[key] = &value
		}
	}
	written, err := v.write(ctx, w, p)
	if err != nil {
		return fmt.Errorf("annotate %s: %w", w.Ref, err)
	}
	w.Annotations, w.Generation = written.Annotations, written.Generation
	return nil
}

func (v *View) write(ctx context.Context, w *Workload, p patch, subresource ...string) (*metav1.PartialObjectMetadata, error) {
	p.Metadata.ResourceVersion = w.ResourceVersion
	body, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	var written metav1.PartialObjectMetadata
	request := at(v.REST.Patch(types.MergePatchType), w).Suffix(subresource...).Param("fieldManager", api.FieldManager)
	if err := call(ctx, request.Body(body), &written); err != nil {
		return nil, err
	}
	w.ResourceVersion = written.ResourceVersion
	return &written, nil
}

func at(request *rest.Request, w *Workload) *rest.Request {
	root := "/apis/" + w.Kind.Group
	if w.Kind.Group == "" {
		root = "/api"
	}
	return request.AbsPath(root, w.Kind.Version).Namespace(w.Ref.Namespace).Resource(w.Kind.Resource).Name(w.Ref.Name)
}

func call[T any](ctx context.Context, request *rest.Request, into *T) error {
	result := request.SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, into)
}
