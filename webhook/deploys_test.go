package webhook

import (
	"encoding/json"
	"maps"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"lull.dev/lull/api"
)

func TestANewTemplateAtZero(t *testing.T) {
	type marks = map[string]string
	asleep := marks{api.IdledAt: "today", api.PreviousScale: "3"}
	with := func(key, value string) marks {
		return marks{api.IdledAt: "today", api.PreviousScale: "3", api.Prefix + key: value}
	}
	for name, c := range map[string]struct {
		old, updated, wantMarks marks
		replicas, want          int32
	}{
		"wakes a sleeper":                 {old: asleep, updated: asleep, wantMarks: asleep, want: 3},
		"keeps the manifest's replicas":   {old: asleep, updated: asleep, wantMarks: asleep, replicas: 1, want: 1},
		"not with wake-on-deploy off":     {old: asleep, updated: with("wake-on-deploy", "no"), wantMarks: with("wake-on-deploy", "no")},
		"not one that is stopped":         {old: asleep, updated: with("stopped", "true"), wantMarks: with("stopped", "true")},
		"an undo drops no marks":          {old: asleep, updated: marks{api.WokenAt: "last week"}, wantMarks: asleep, want: 3},
		"an undo brings back no old ones": {updated: with("woken-at", "last week")},
	} {
		encode := func(annotations marks, replicas int32) runtime.RawExtension {
			set := appsv1.StatefulSet{ObjectMeta: named("db", "", nil), Spec: appsv1.StatefulSetSpec{Replicas: &replicas, ServiceName: "kept"}}
			set.Annotations = annotations
			return runtime.RawExtension{Raw: must(json.Marshal(set))}
		}
		h, object := shop(nil), encode(c.updated, c.replicas)
		response := deploys{h.config, h.lookup}.Handle(t.Context(), admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{
			Namespace: "shop", OldObject: encode(c.old, 0), Object: object,
		}})
		got := fromYAML[appsv1.StatefulSet](string(must(must(jsonpatch.DecodePatch(must(json.Marshal(response.Patches)))).Apply(object.Raw))))
		if *got.Spec.Replicas != c.want || !maps.Equal(got.Annotations, c.wantMarks) || got.Spec.ServiceName != "kept" {
			t.Errorf("%s: got %d replicas and %v", name, *got.Spec.Replicas, got.Annotations)
		}
	}
}
