package harness

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"lull.dev/lull/test/app"
)

// QEMUNode is the node that has a kernel of its own, and so enforces limits and resizes pods. It has one emulated core and 2 GiB.
// Two of its pods cannot reach each other through a ClusterIP.
const QEMUNode = "node-qemu"

const (
	qemuIP    = "10.240.1.2"
	qemuTaint = "lab.local/qemu"
)

// WithQEMU is Serial for a test whose pods run [OnQEMU].
func WithQEMU(t *testing.T, options ...EnvOption) *Env {
	t.Helper()
	if group := os.Getenv("E2E_GROUP"); group != "" && group != "qemu" {
		t.Skip("in another group")
	}
	e := Exclusive(t, options...)
	e.AddQEMUNode()
	return e
}

// AddQEMUNode boots QEMUNode with the test app, the sidecar and these of the lab's images. It removes the node when the test ends,
// unless KEEP is set.
func (e *Env) AddQEMUNode(images ...string) {
	e.T.Helper()
	e.needSerial()
	if runtime.GOARCH != "amd64" {
		e.T.Skip(QEMUNode + " runs only on amd64")
	}
	if os.Getenv("KEEP") == "" {
		e.T.Cleanup(func() { e.Lab("qemu-down") })
	}
	e.Lab(append([]string{"qemu-up", app.Image, e.LullPods(Controller)[0].Spec.Containers[0].Image}, images...)...)
}

// ScheduleOnlyOnQEMU sends every new pod of a one-node lab to QEMUNode, until the test ends.
func (e *Env) ScheduleOnlyOnQEMU() {
	e.T.Helper()
	e.T.Cleanup(func() { e.Run("kubectl", "uncordon", NodeName) })
	e.Run("kubectl", "cordon", NodeName)
	e.Run("kubectl", "taint", "node", QEMUNode, qemuTaint+"-")
}

// OnQEMU puts the pods on QEMUNode.
func OnQEMU(s *Spec) {
	s.Pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: QEMUNode}
	s.Pod.Spec.Tolerations = append(s.Pod.Spec.Tolerations, corev1.Toleration{Key: qemuTaint, Operator: corev1.TolerationOpExists})
}

// Requests sets the app's requests, such as "100m" and "64Mi".
func Requests(cpu, memory string) Option {
	return func(s *Spec) { s.App().Resources.Requests = cpuAndMemory(cpu, memory) }
}

// Limits sets the app's limits.
func Limits(cpu, memory string) Option {
	return func(s *Spec) { s.App().Resources.Limits = cpuAndMemory(cpu, memory) }
}

func cpuAndMemory(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// Cgroup is what the kernel of QEMUNode holds a container to. A limit of zero is none.
type Cgroup struct {
	// CPUWeight follows from the CPU request.
	CPUWeight                   int64
	MillicoreLimit, MemoryLimit int64
}

// Cgroup reads the cgroup of a running container on QEMUNode, without any traffic to its pod. "" means the first container.
func (e *Env) Cgroup(pod corev1.Pod, container string) (Cgroup, error) {
	container = cmp.Or(container, pod.Spec.Containers[0].Name)
	i := slices.IndexFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == container })
	if i < 0 {
		return Cgroup{}, fmt.Errorf("pod %s has no status of container %s", pod.Name, container)
	}
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[i].ContainerID, "containerd://")
	response, err := FetchOK(e.Ctx, Request{URL: "http://" + qemuIP + "/cgi-bin/cgroup?" + id})
	if err != nil {
		return Cgroup{}, err
	}
	var cgroup Cgroup
	var quota, period int64
	files := strings.ReplaceAll(string(response.Body), "max", "0")
	if _, err := fmt.Sscan(files, &cgroup.CPUWeight, &quota, &period, &cgroup.MemoryLimit); err != nil {
		return Cgroup{}, fmt.Errorf("the cgroup of container %s of pod %s reads %q: %w", container, pod.Name, response.Body, err)
	}
	cgroup.MillicoreLimit = 1000 * quota / period
	return cgroup, nil
}
