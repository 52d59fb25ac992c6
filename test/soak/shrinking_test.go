//go:build soak

package soak

import (
	"context"
	"flag"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/test/harness"
)

var shrinking = flag.Int("shrinking", 2, "workloads in light sleep, on three nodes only; with none, the emulated node is not started")

// fullCPU is in millicores.
const fullCPU = 200

func requestedCPU(pod *corev1.Pod) int64 {
	return pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
}

// addShrinking adds workloads that never go to zero. They run on the emulated node, since no other can resize a pod.
func (c *clients) addShrinking(ctx context.Context, n int) {
	c.e.AddQEMUNode()
	for i := range n {
		web := c.e.Deploy(fmt.Sprint("shrinking-", i), harness.OnQEMU, harness.Requests(fmt.Sprint(fullCPU, "m"), "32Mi"),
			harness.Setting("idle-after", "never"), harness.Setting("shrink-after", "5s"))
		c.awaitRoutes(web)
		c.shrinking = append(c.shrinking, web)
		c.sendBursts(ctx, web, uint64(100+i))
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(c.e.Clientset.CoreV1().RESTClient(), "pods", c.e.Namespace,
			fields.OneTermEqualSelector("spec.nodeName", harness.QEMUNode)),
		ObjectType: &corev1.Pod{},
		Handler:    cache.ResourceEventHandlerFuncs{UpdateFunc: func(old, pod any) { c.countShrink(old.(*corev1.Pod), pod.(*corev1.Pod)) }},
	})
	go informer.RunWithContext(ctx)
}

// countShrink also finds a pod that a light sleep has stopped, or has left with no record by which to restore it.
func (c *clients) countShrink(old, pod *corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if requestedCPU(pod) < requestedCPU(old) {
		c.counts.shrinks++
	}
	if requestedCPU(pod) < fullCPU && pod.Annotations[api.OriginalRequests] == "" {
		c.counts.wrongSleeps = append(c.counts.wrongSleeps, pod.Name+" is shrunk, and has no record of its requests")
	}
	for _, status := range pod.Status.ContainerStatuses {
		if status.RestartCount > 0 || pod.DeletionTimestamp != nil {
			c.counts.wrongSleeps = append(c.counts.wrongSleeps, "container "+status.Name+" of "+pod.Name+" was stopped")
		}
	}
}

// restoreAll shows that each of them still shrinks, and that traffic then gives it just the request that it began with.
func (c *clients) restoreAll() {
	for _, web := range c.shrinking {
		web.WaitState(v1alpha1.Shrunk)
		c.e.Eventually(web.Name+" to be restored", func() error {
			c.send(web, "/")
			pod := web.Pods()[0]
			return harness.Expect(requestedCPU(&pod) == fullCPU && pod.Annotations[api.OriginalRequests] == "",
				"it requests %dm, and its record is %q", requestedCPU(&pod), pod.Annotations[api.OriginalRequests])
		})
	}
}
