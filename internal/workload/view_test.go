package workload_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/clustertest"
	"lull.dev/lull/test/fakeclock"
)

func TestSettingsFollowTheWorkloadAndItsNamespace(t *testing.T) {
	view, kube := clustertest.New(t, clustertest.Deployment("web", 1, nil))
	for _, c := range []struct {
		object client.Object
		key    client.ObjectKey
		value  time.Duration
	}{
		{&corev1.Namespace{}, client.ObjectKey{Name: clustertest.Shop}, time.Hour},
		{&corev1.Namespace{}, client.ObjectKey{Name: clustertest.Shop}, 2 * time.Hour},
		{&appsv1.Deployment{}, client.ObjectKey{Namespace: clustertest.Shop, Name: "web"}, 3 * time.Hour},
	} {
		err := kube.Get(t.Context(), c.key, c.object)
		c.object.SetAnnotations(map[string]string{api.Prefix + "idle-after": c.value.String()})
		if err = errors.Join(err, kube.Update(t.Context(), c.object)); err != nil {
			t.Fatal(err)
		}
		if m, err := view.Managed(t.Context(), clustertest.Ref("web")); err != nil || m.Settings.IdleAfter != c.value {
			t.Errorf("after it was set to %s on the %T: %+v, %v", c.value, c.object, m, err)
		}
	}
}

// hung is a cache that has every object, and an API server that never answers.
type hung struct{ client.Reader }

func (hung) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	return nil
}

func (hung) RoundTrip(request *http.Request) (*http.Response, error) {
	<-request.Context().Done()
	return nil, request.Context().Err()
}

func TestReadingAnExtraKindDoesNotWaitForAHungAPIServer(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		rollout := workload.ScalableKind(schema.GroupVersionKind{Group: "argoproj.io", Version: "v1alpha1", Kind: "Rollout"}, "rollouts")
		view := &workload.View{Cache: hung{}, Clients: clustertest.Clients(t, "api.invalid", hung{}), Kinds: workload.ExtraKinds{rollout}}
		began := time.Now()
		for range 2 { // the second read remembers the failure of the first
			w, err := view.Workload(t.Context(), api.Ref{Namespace: "shop", Kind: rollout.Kind, Name: "web"})
			if err != nil {
				t.Fatalf("this would fail every read of the namespace's workloads: %v", err)
			}
			if w.Unreadable == nil || !strings.Contains(w.Unreadable.Error(), "scale subresource") || w.Suspended() ||
				time.Since(began) != tuning.ScaleRead {
				t.Errorf("after %s: %d replicas, and %v", time.Since(began), w.Replicas, w.Unreadable)
			}
		}
	})
}
