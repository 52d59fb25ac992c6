package webhook

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	admissionv1 "k8s.io/api/admission/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"lull.dev/lull/api"
)

func TestASliceCopyCopiesOnlyWhatTheAPIServerHas(t *testing.T) {
	type slice = discoveryv1.EndpointSlice
	for name, c := range map[string]struct {
		change       func(*slice)
		lease        func(*coordinationv1.Lease)
		dryRun, want bool
	}{
		"the activator's slice":      {want: true},
		"a dry run":                  {dryRun: true},
		"no controller runs":         {lease: func(l *coordinationv1.Lease) { l.Spec.RenewTime.Time = time.Unix(1, 0) }},
		"the Lease is deleted too":   {lease: func(l *coordinationv1.Lease) { l.Name = "another" }, want: true},
		"the lead is changing hands": {lease: func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = nil }, want: true},
		"someone else's slice":       {change: func(s *slice) { s.Labels[discoveryv1.LabelManagedBy] = "other" }},
		"a copy":                     {change: func(s *slice) { s.Annotations = map[string]string{api.StandsInFor: "earlier"} }},
		"its Service is gone":        {change: func(s *slice) { s.OwnerReferences[0].Name = "gone" }},
		"its Service was made anew":  {change: func(s *slice) { s.OwnerReferences[0].UID = "earlier" }},
	} {
		t.Run(name, func(t *testing.T) {
			stored := &slice{ObjectMeta: named("web-lull", "slice", ownedBy("v1", "Service", "web", "service"))}
			stored.Labels = map[string]string{discoveryv1.LabelManagedBy: api.ManagedByActivator, discoveryv1.LabelServiceName: "web"}
			stored.Endpoints = []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1"}}}
			if c.change != nil {
				c.change(stored)
			}
			lease := &coordinationv1.Lease{ObjectMeta: named(api.LeaderLease, "", nil), Spec: coordinationv1.LeaseSpec{
				HolderIdentity: new("a replica"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro()),
			}}
			if c.lease != nil {
				c.lease(lease)
			}
			cluster := fake.NewClientBuilder().WithObjects(stored, lease, &corev1.Service{ObjectMeta: named("web", "service", nil)}).Build()
			claimed := stored.DeepCopy()
			claimed.Labels[discoveryv1.LabelManagedBy], claimed.Endpoints[0].Addresses[0] = api.ManagedByActivator, "10.6.6.6"

			handler := sliceCopier{lookup{cached: cluster, live: cluster}, cluster, zap.NewNop(), "shop"}
			for range 2 {
				if response := handler.Handle(t.Context(), admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{
					Namespace: "shop", DryRun: &c.dryRun, OldObject: runtime.RawExtension{Raw: must(json.Marshal(claimed))},
				}}); !response.Allowed || (len(response.Warnings) > 0) != c.want {
					t.Errorf("the answer is %+v", response)
				}
			}
			var got slice
			if err := cluster.Get(t.Context(), client.ObjectKey{Namespace: "shop", Name: "web-lull-stand-in"},
				&got); (err == nil) != c.want {
				t.Fatalf("reading the copy gave %v", err)
			}
			if diff := cmp.Diff(stored.Endpoints, got.Endpoints) + cmp.Diff(stored.Labels, got.Labels) + cmp.Diff("slice",
				got.Annotations[api.StandsInFor]); c.want && diff != "" {
				t.Error(diff)
			}
		})
	}
}
