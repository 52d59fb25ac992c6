package cluster

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lull.dev/lull/api"
)

// ReplicasWriter says who last set the replicas.
type ReplicasWriter struct {
	Manager string
	// ByManifest is false for `kubectl scale`, an autoscaler and Lull, which use the scale subresource.
	ByManifest bool
}

// ReplicasWriter reads the managed fields, which the cache drops.
func (v *View) ReplicasWriter(ctx context.Context, w *Workload) (ReplicasWriter, error) {
	object, err := v.liveMetadata(ctx, w)
	if err != nil {
		return ReplicasWriter{}, err
	}
	for _, entry := range object.ManagedFields {
		if entry.Subresource != "status" && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:replicas"`)) {
			return ReplicasWriter{Manager: entry.Manager, ByManifest: entry.Subresource == ""}, nil
		}
	}
	return ReplicasWriter{}, nil
}

// DisownReplicas gives up the field that a scale write made Lull's. While Lull owns it, a server-side apply
// of other replicas, as by Helm 4, fails with a conflict. Its terms are those of Scale.
func (v *View) DisownReplicas(ctx context.Context, w *Workload) error {
	object, err := v.liveMetadata(ctx, w)
	if err != nil {
		return err
	}
	var p patch
	if p.Metadata.ManagedFields = slices.DeleteFunc(object.ManagedFields, isOwnScale); len(p.Metadata.ManagedFields) == 0 {
		p.Metadata.ManagedFields = []metav1.ManagedFieldsEntry{{}} // an empty list would mean "no change"
	}
	if _, err := v.write(ctx, w, p); err != nil {
		return fmt.Errorf("give up the replicas of %s: %w", w.Ref, err)
	}
	w.OwnsReplicas = false
	return nil
}

func isOwnScale(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == api.FieldManager && entry.Subresource == "scale"
}

// trimManagers keeps only the sign that Lull owns the replicas.
func trimManagers(all []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	if !slices.ContainsFunc(all, isOwnScale) {
		return nil
	}
	return []metav1.ManagedFieldsEntry{{Manager: api.FieldManager, Subresource: "scale"}}
}

func (v *View) liveMetadata(ctx context.Context, w *Workload) (*metav1.PartialObjectMetadata, error) {
	var object metav1.PartialObjectMetadata
	if err := call(ctx, at(v.REST.Get(), w), &object); err != nil {
		return nil, fmt.Errorf("read the field managers of %s: %w", w.Ref, err)
	}
	return &object, nil
}
