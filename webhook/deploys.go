package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
)

// deploys handles a new pod template for a workload at zero. It wakes a sleeper in that same write: were the controller to
// do it a moment later, `helm upgrade --wait` could see a finished rollout of no pods in between.
type deploys struct {
	config Config
	lookup lookup
}

// Handle admits the change whatever happens. The chart calls it only when the template changes.
func (h deploys) Handle(ctx context.Context, request admission.Request) admission.Response {
	response, err := h.patch(ctx, request)
	if err != nil {
		h.config.Log.Warn("Leaving a deploy to the controller", zap.String("namespace", request.Namespace), zap.String("name", request.Name), zap.Error(err))
		return admission.Allowed("")
	}
	return response
}

func (h deploys) patch(ctx context.Context, request admission.Request) (admission.Response, error) {
	// A StatefulSet has its metadata and replicas in the same places, and nothing else is touched.
	var old, updated appsv1.Deployment
	if err := errors.Join(json.Unmarshal(request.OldObject.Raw, &old), json.Unmarshal(request.Object.Raw, &updated)); err != nil {
		return admission.Response{}, fmt.Errorf("decode the workload: %w", err)
	}
	namespace, err := h.lookup.namespace(ctx, request.Namespace)
	if err != nil {
		return admission.Response{}, err
	}
	changed := updated.DeepCopy()
	// `kubectl rollout undo` brings back the annotations that an old ReplicaSet had copied, and drops the true ones.
	for _, key := range api.StateAnnotations {
		delete(changed.Annotations, key)
		if value, has := old.Annotations[key]; has {
			metav1.SetMetaDataAnnotation(&changed.ObjectMeta, key, value)
		}
	}
	set, _ := settings.Resolve(h.config.Defaults, namespace.Annotations, changed.Annotations)
	asleep := old.Annotations[api.IdledAt] != "" && ptr.Deref(old.Spec.Replicas, 1) == 0 && ptr.Deref(updated.Spec.Replicas, 1) == 0
	if asleep && set.WakeOnDeploy && !set.Stopped {
		changed.Spec.Replicas = new(set.WakeScale(api.ParsePreviousScale(old.Annotations)))
	}
	return patchBetween(&updated, changed)
}
