package sleep

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/shrink"
)

const (
	// cpuReadTimeout bounds how long a metrics server that hangs can hold up a reconcile.
	cpuReadTimeout = 2 * time.Second
	// cpuRetryAfter keeps a cluster with no metrics API from being asked once for each workload.
	cpuRetryAfter = 20 * time.Second
)

// CPUReader asks the metrics API. A nil CPUReader stands for a cluster that has none.
type CPUReader struct {
	Client metricsclient.PodMetricsesGetter

	failed atomic.Pointer[failedRead]
}

type failedRead struct {
	at    time.Time
	noAPI bool
}

// podUse is what a workload's pods use, without Lull's sidecar. noAPI tells a cluster that has no metrics API from one whose API fails.
type podUse struct {
	byPod map[string]podReading
	noAPI bool
}

// podReading is a pod's mean use over a window that began at from.
type podReading struct {
	containers shrink.Usage
	from       time.Time
}

func (u podUse) busiest() (busiest cpuReading) {
	for pod, used := range u.byPod {
		reading := cpuReading{Pod: pod}
		for _, use := range used.containers {
			reading.Millicores += use.Millicores
		}
		if reading.Millicores > busiest.Millicores || reading.Millicores == busiest.Millicores && pod > busiest.Pod {
			busiest = reading
		}
	}
	return busiest
}

// Read gives the use of the pods. A cluster need not serve the metrics API, so a failure is no error: the workload is then judged by
// its traffic alone.
func (r *CPUReader) Read(ctx context.Context, pods []*corev1.Pod, selector labels.Selector) podUse {
	if r == nil || len(pods) == 0 {
		return podUse{noAPI: r == nil}
	}
	if failed := r.failed.Load(); failed != nil && time.Since(failed.at) < cpuRetryAfter {
		return podUse{noAPI: failed.noAPI}
	}
	if _, selectable := selector.Requirements(); !selectable { // An operator's object has no selector.
		selector = labels.SelectorFromValidatedSet(labels.Set{api.Injected: "true"})
	}
	ctx, cancel := context.WithTimeout(ctx, cpuReadTimeout)
	defer cancel()
	list, err := r.Client.PodMetricses(pods[0].Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		r.failed.Store(&failedRead{time.Now(), apierrors.IsNotFound(err)})
		return podUse{noAPI: apierrors.IsNotFound(err)}
	}
	byPod := map[string]podReading{}
	for _, item := range list.Items {
		if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == item.Name && pod.DeletionTimestamp == nil }) {
			continue
		}
		byPod[item.Name] = podReading{containers: shrink.Usage{}, from: item.Timestamp.Add(-item.Window.Duration)}
		for _, c := range item.Containers {
			if c.Name != api.SidecarContainer {
				byPod[item.Name].containers[c.Name] = shrink.Use{Millicores: c.Usage.Cpu().MilliValue(), Bytes: c.Usage.Memory().Value()}
			}
		}
	}
	return podUse{byPod: byPod}
}
