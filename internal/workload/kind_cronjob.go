package workload

import (
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// cronJobAdapter gives a CronJob the size zero while it is suspended, and otherwise 1. Its Jobs own the pods, and run to their end.
type cronJobAdapter struct{}

func (cronJobAdapter) newObject(Kind) client.Object   { return &batchv1.CronJob{} }
func (cronJobAdapter) newList(Kind) client.ObjectList { return &batchv1.CronJobList{} }

func (cronJobAdapter) convert(w *Workload, object client.Object) {
	if !ptr.Deref(object.(*batchv1.CronJob).Spec.Suspend, false) {
		w.Replicas = 1
	}
}

func (cronJobAdapter) complete(context.Context, *View, *Workload, client.Object) error { return nil }

func (cronJobAdapter) mayOwn(*Workload) client.ListOption {
	return client.MatchingLabelsSelector{Selector: labels.Nothing()}
}

func (cronJobAdapter) owns(*Workload, *corev1.Pod) bool { return false }

// resize writes the field and the annotations at once, so that a CronJob that somebody else has suspended is never resumed.
func (cronJobAdapter) resize(ctx context.Context, v *View, w *Workload, size int32, annotations map[string]string) error {
	return v.patch(ctx, w, size, fmt.Appendf(nil, `{"spec":{"suspend":%t}}`, size == 0), annotations)
}
