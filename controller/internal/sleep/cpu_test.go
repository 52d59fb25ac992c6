package sleep

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	metricsfake "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1/fake"

	"lull.dev/lull/api"
)

func TestWorkIsWellAboveRest(t *testing.T) {
	for name, c := range map[string]struct {
		every    time.Duration
		readings []int64
		busy     bool
	}{
		"an idle app":                                   {time.Minute, []int64{2, 3, 1}, false},
		"a garbage collection":                          {time.Minute, []int64{2, 52}, false},
		"just past the margin":                          {time.Minute, []int64{2, 53}, true},
		"a JVM that is never quite still":               {time.Minute, []int64{40, 110, 90}, false},
		"a job that has ended":                          {time.Minute, []int64{2, 900, 4}, false},
		"a job that began with the pod":                 {time.Minute, []int64{200, 200, 200}, true},
		"a broker that has idled at that for hours":     {time.Hour, []int64{200, 210, 190}, false},
		"a computation that has gone on for a full day": {12 * time.Hour, []int64{1000, 1000, 1000}, true},
	} {
		var h cpuHistory
		now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		for _, millicores := range c.readings {
			now = now.Add(c.every)
			h = h.Add(cpuReading{Pod: "a", Millicores: millicores}, now)
		}
		if h.Busy() != c.busy {
			t.Errorf("%s: busy is %t, with a threshold of %dm", name, h.Busy(), h.Threshold())
		}
		if h.Add(cpuReading{}, now).Busy() {
			t.Errorf("%s: it stays busy though the metrics API has gone", name)
		}
	}
}

func TestReadsTheBusiestOwnPodWithoutTheSidecar(t *testing.T) {
	used := func(pod, app, sidecar string) metricsv1beta1.PodMetrics {
		cpu := func(amount string) corev1.ResourceList {
			return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
		}
		return metricsv1beta1.PodMetrics{
			ObjectMeta: metav1.ObjectMeta{Name: pod}, Timestamp: metav1.NewTime(epoch), Window: metav1.Duration{Duration: time.Minute},
			Containers: []metricsv1beta1.ContainerMetrics{{Name: "app", Usage: cpu(app)}, {Name: api.SidecarContainer, Usage: cpu(sidecar)}},
		}
	}
	var failure error
	fake := &clienttesting.Fake{}
	fake.AddReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &metricsv1beta1.PodMetricsList{
			Items: []metricsv1beta1.PodMetrics{used("a", "5m", "900m"), used("b", "70m", "1m"), used("other", "2", "1m")},
		}, failure
	})
	reader := &CPUReader{Client: &metricsfake.FakeMetricsV1beta1{Fake: fake}}
	pods := []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, {ObjectMeta: metav1.ObjectMeta{Name: "b"}}}
	got := reader.Read(t.Context(), pods, labels.Everything())
	if got.busiest() != (cpuReading{Pod: "b", Millicores: 70}) || !got.byPod["a"].from.Equal(epoch.Add(-time.Minute)) {
		t.Errorf("got %+v", got)
	}
	failure = errors.New("not served")
	for range 3 {
		if got := reader.Read(t.Context(), pods, labels.Everything()); got.busiest() != (cpuReading{}) || got.noAPI {
			t.Errorf("got %+v from a metrics API that fails", got)
		}
	}
	if asked := len(fake.Actions()); asked != 2 {
		t.Errorf("it asked %d times, and should have given up after the first failure", asked)
	}
	failure, reader = apierrors.NewNotFound(metricsv1beta1.Resource("pods"), ""), &CPUReader{Client: reader.Client}
	for range 2 {
		if got := reader.Read(t.Context(), pods, labels.Everything()); !got.noAPI {
			t.Errorf("got %+v with no metrics API", got)
		}
	}
}
