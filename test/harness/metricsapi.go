package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// MetricsWindow is the time over which the lab's metrics API averages CPU. The metrics-server of a real cluster takes 15 s or more.
const MetricsWindow = 2 * time.Second

const metricsAPIPath = "/apis/metrics.k8s.io/v1beta1"

// An ExternalName needs no endpoints, so the API is available as soon as it is registered.
const metricsAPIManifest = `
apiVersion: v1
kind: Service
metadata: {name: metrics-api}
spec: {type: ExternalName, externalName: %[1]s}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: %[2]s, name: metrics-api, port: %[3]d}
`

// ServeMetricsAPI serves the pods of metrics.k8s.io until the test ends, with the CPU and memory that the containers on the first node
// and on QEMUNode really use. The test must be Serial, since discovery fails for a moment as an API comes and goes.
func (e *Env) ServeMetricsAPI() {
	e.T.Helper()
	e.needSerial()
	// The lab prints <its /proc>/<a process of the node>/ns/net.
	m := &metricsAPI{cluster: e.Cluster, node: filepath.Dir(filepath.Dir(e.Lab("netns", "1")))}
	m.pods.Store(&[]metricsv1beta1.PodMetrics{})
	m.qemuPods.Store(&[]metricsv1beta1.PodMetrics{})
	var measuring sync.WaitGroup
	measuring.Go(func() {
		m.measureUntil(e.T.Context(), MetricsWindow, &m.pods, func() (usageReader, error) { return m.read, nil })
	})
	measuring.Go(func() { m.measureQEMU(e.T.Context()) })
	e.T.Cleanup(measuring.Wait)

	mux := http.NewServeMux()
	mux.HandleFunc("GET "+metricsAPIPath, listMetricsResources)
	mux.HandleFunc("GET "+metricsAPIPath+"/pods", m.list)
	mux.HandleFunc("GET "+metricsAPIPath+"/namespaces/{namespace}/pods", m.list)
	mux.HandleFunc("GET "+metricsAPIPath+"/namespaces/{namespace}/pods/{name}", m.get)
	server := e.newNodeServer(mux)
	server.StartTLS()

	// An API that is registered and not served would block the deletion of every namespace.
	e.T.Cleanup(func() { e.Kubectl("delete", "--ignore-not-found", "apiservice/v1beta1.metrics.k8s.io") })
	e.Apply(fmt.Sprintf(metricsAPIManifest, NodeIP, e.Namespace, server.Listener.Addr().(*net.TCPAddr).Port))
	e.Eventually("the metrics API", func() error {
		return e.Clientset.Discovery().RESTClient().Get().AbsPath(metricsAPIPath, "pods").Do(e.Ctx).Error()
	})
}

type metricsAPI struct {
	cluster *Cluster
	// node is the folder in the lab's /proc of a process that has the node's mounts.
	node string
	// pods are those of the first node.
	pods, qemuPods measuredPods
}

type measuredPods = atomic.Pointer[[]metricsv1beta1.PodMetrics]

func (m *metricsAPI) allPods() []metricsv1beta1.PodMetrics {
	return slices.Concat(*m.pods.Load(), *m.qemuPods.Load())
}

// containerUsage is what a container's processes have used up to a moment.
type containerUsage struct {
	at            time.Time
	cpu           time.Duration
	residentBytes int64
	// cores is the rate since the reading before, where there was one, and window is the time between the two.
	cores  *float64
	window time.Duration
}

// usageReader fails for a container that is not running, or not on its node.
type usageReader func(corev1.Pod, corev1.ContainerStatus) (containerUsage, error)

// measureUntil reports a pod once each of its running containers has been read twice, as metrics-server does.
func (m *metricsAPI) measureUntil(ctx context.Context, window time.Duration, into *measuredPods, look func() (usageReader, error)) {
	var earlier map[string]containerUsage
	for tick := time.Tick(window); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		var pods corev1.PodList
		read, err := look()
		if err != nil || m.cluster.Client.List(ctx, &pods) != nil {
			continue // the figures grow old, which their timestamps show
		}
		latest, measured := map[string]containerUsage{}, []metricsv1beta1.PodMetrics{}
		for _, pod := range pods.Items {
			if metrics, complete := measure(pod, read, earlier, latest); complete {
				measured = append(measured, metrics)
			}
		}
		earlier = latest
		into.Store(&measured)
	}
}

// measure adds the pod's containers to latest, by ID, and compares them with earlier.
func measure(pod corev1.Pod, read usageReader, earlier, latest map[string]containerUsage) (_ metricsv1beta1.PodMetrics, complete bool) {
	metrics := metricsv1beta1.PodMetrics{
		TypeMeta:   metricsType("PodMetrics"),
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, Labels: pod.Labels},
	}
	complete = true
	for _, status := range append(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses...) {
		now, err := read(pod, status)
		if err != nil {
			continue
		}
		if before, known := earlier[status.ContainerID]; known && now.at.After(before.at) {
			// The time of a process that was started from outside, as an exec probe is, leaves the sum when it ends.
			now.window = now.at.Sub(before.at)
			now.cores = new(max(0, now.cpu-before.cpu).Seconds() / now.window.Seconds())
		} else { // A kubelet repeats its reading until it has another.
			now.cores, now.window = before.cores, before.window
		}
		if latest[status.ContainerID] = now; now.cores == nil {
			complete = false
			continue
		}
		if metrics.Timestamp.IsZero() || now.at.Before(metrics.Timestamp.Time) { // A pod's time is that of its oldest reading.
			metrics.Timestamp.Time, metrics.Window.Duration = now.at, now.window
		}
		metrics.Containers = append(metrics.Containers, metricsv1beta1.ContainerMetrics{Name: status.Name, Usage: corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(*now.cores*1e9), resource.Nano),
			corev1.ResourceMemory: *resource.NewQuantity(now.residentBytes, resource.BinarySI),
		}})
	}
	return metrics, complete && len(metrics.Containers) > 0
}

// read sums the processes in the container's own /proc, since the first node has no cgroups to ask.
func (m *metricsAPI) read(_ corev1.Pod, status corev1.ContainerStatus) (containerUsage, error) {
	const clockTick = 10 * time.Millisecond
	id := strings.TrimPrefix(status.ContainerID, "containerd://")
	pid, err := os.ReadFile(filepath.Join(m.node, "root/run/containerd/io.containerd.runtime.v2.task/k8s.io", id, "init.pid"))
	if err != nil {
		return containerUsage{}, err
	}
	proc, err := procfs.NewFS(filepath.Join(filepath.Dir(m.node), string(pid), "root/proc"))
	if err != nil {
		return containerUsage{}, err
	}
	processes, err := proc.AllProcs()
	usage := containerUsage{at: time.Now()}
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil { // it may have ended
			usage.cpu += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * clockTick
			usage.residentBytes += int64(stat.ResidentMemory())
		}
	}
	return usage, err
}

func (m *metricsAPI) list(w http.ResponseWriter, r *http.Request) {
	selector, err := labels.Parse(r.URL.Query().Get("labelSelector"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	list := metricsv1beta1.PodMetricsList{TypeMeta: metricsType("PodMetricsList")}
	for _, pod := range m.allPods() {
		if namespace := r.PathValue("namespace"); (namespace == "" || namespace == pod.Namespace) &&
			selector.Matches(labels.Set(pod.Labels)) {
			list.Items = append(list.Items, pod)
		}
	}
	writeJSON(w, list)
}

func (m *metricsAPI) get(w http.ResponseWriter, r *http.Request) {
	for _, pod := range m.allPods() {
		if pod.Namespace == r.PathValue("namespace") && pod.Name == r.PathValue("name") {
			writeJSON(w, pod)
			return
		}
	}
	http.NotFound(w, r)
}

func listMetricsResources(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, metav1.APIResourceList{
		TypeMeta:     metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"},
		GroupVersion: metricsv1beta1.SchemeGroupVersion.String(),
		APIResources: []metav1.APIResource{{Name: "pods", Kind: "PodMetrics", Namespaced: true, Verbs: []string{"get", "list"}}},
	})
}

func metricsType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: metricsv1beta1.SchemeGroupVersion.String(), Kind: kind}
}

func writeJSON[T any](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}
