//go:build soak

package soak

import (
	"slices"
	"sync"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/test/harness"
)

type fault struct {
	name   string
	inject func(*harness.Env, *clients)
}

var faults = []fault{
	{"None", func(*harness.Env, *clients) {}},
	{"Leader killed: activator published", killLeaderAt(&discoveryv1.EndpointSliceList{}, func(_, slice *discoveryv1.EndpointSlice) bool {
		return slice.Labels[discoveryv1.LabelManagedBy] == api.ManagedByActivator && slice.Generation == 1
	})},
	{"Leader killed: pods drained", killLeaderAt(&corev1.PodList{}, func(old, pod *corev1.Pod) bool {
		return harness.PodReady(*old) && !harness.PodReady(*pod) && pod.DeletionTimestamp == nil
	})},
	{"Leader killed: workload marked", killLeaderAt(&appsv1.DeploymentList{}, func(_, d *appsv1.Deployment) bool {
		return d.Annotations[api.IdledAt] != "" && *d.Spec.Replicas > 0 && d.Status.Replicas > 0
	})},
	{"Leader killed: scaled to zero", killLeaderAt(&appsv1.DeploymentList{}, func(old, d *appsv1.Deployment) bool {
		return *old.Spec.Replicas > 0 && *d.Spec.Replicas == 0
	})},
	{"Leader killed: scaled up", killLeaderAt(&appsv1.DeploymentList{}, func(old, d *appsv1.Deployment) bool {
		return *old.Spec.Replicas == 0 && *d.Spec.Replicas > 0
	})},
	{"Leader killed: pod ready, activator not yet withdrawn", killLeaderAt(&corev1.PodList{}, func(old, pod *corev1.Pod) bool {
		return !harness.PodReady(*old) && harness.PodReady(*pod)
	})},
	{"Lease holders killed", func(e *harness.Env, c *clients) {
		for _, w := range c.steady {
			e.Kill(w.Holder(), api.SidecarContainer)
		}
	}},
	{"Placeholders evicted", func(e *harness.Env, _ *clients) {
		var pods corev1.PodList
		e.Eventually("a placeholder", func() error {
			e.Must(e.Client.List(e.Ctx, &pods, client.InNamespace(e.Namespace), client.MatchingLabels{api.Role: api.RolePlaceholder}))
			pods.Items = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
				return !harness.PodReady(pod) || pod.DeletionTimestamp != nil
			})
			return harness.Expect(len(pods.Items) > 0, "none is ready")
		})
		for _, pod := range pods.Items {
			e.Must(client.IgnoreNotFound(e.Client.SubResource("eviction").Create(e.Ctx, &pod, &policyv1.Eviction{})))
		}
	}},
	{"API server down for 15 s", func(e *harness.Env, c *clients) {
		stopFor(e, "kube-apiserver", 15*time.Second)
		time.Sleep(40 * time.Second) // every component's watches back off
	}},
	{"kube-proxy restarted", func(e *harness.Env, _ *clients) { e.Restart("kube-proxy") }},
	{"kube-proxy down for 20 s", func(e *harness.Env, _ *clients) { stopFor(e, "kube-proxy", 20*time.Second) }},
	{"Sidecars cut off from the controller", func(e *harness.Env, _ *clients) {
		restore := e.CutStats()
		time.Sleep(3 * harness.IdleAfter)
		restore()
	}},
	{"Slices, Leases and Sleepers deleted", func(e *harness.Env, _ *clients) {
		e.Must(e.Client.DeleteAllOf(e.Ctx, &v1alpha1.Sleeper{}, client.InNamespace(e.Namespace)))
		e.Run("kubectl", "--namespace", harness.LullNamespace, "delete", "leases", "--all", "--wait=false")
		e.Must(e.Client.DeleteAllOf(e.Ctx, &discoveryv1.EndpointSlice{}, client.InNamespace(e.Namespace),
			client.MatchingLabels{discoveryv1.LabelManagedBy: api.ManagedByActivator}))
	}},
	{"Controller rolled while it holds connections", func(e *harness.Env, c *clients) {
		slow := e.Deploy("slow", harness.Asleep, harness.Args("-listen-delay=20s"))
		c.awaitRoutes(slow)
		var held sync.WaitGroup
		for range 50 {
			held.Go(func() { c.send(slow, "/") })
		}
		slow.WaitState(v1alpha1.Waking)
		e.RollController()
		held.Wait()
		e.Must(e.Client.Delete(e.Ctx, slow.Object()))
	}},
}

func stopFor(e *harness.Env, daemon string, d time.Duration) {
	start := e.StopDaemon(daemon)
	time.Sleep(d)
	start()
}

// killLeaderAt kills the leader outright at the first change of an object that marks a step.
func killLeaderAt[T client.Object](list client.ObjectList, marks func(old, changed T) bool) func(*harness.Env, *clients) {
	return func(e *harness.Env, c *clients) {
		leader := e.Leader()
		pid := e.PID(leader, "")
		// With no version, the API server gives up after 3 s unless an object of the kind changes, since the lab's etcd reports no
		// progress.
		changes, err := e.Client.Watch(e.Ctx, list,
			&client.ListOptions{Namespace: e.Namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
		e.Must(err)
		defer changes.Stop()
		defer time.AfterFunc(harness.WaitTimeout, changes.Stop).Stop()
		known, listed := map[string]T{}, time.Now().Add(time.Second)
		for change := range changes.ResultChan() {
			object, ok := change.Object.(T)
			if !ok {
				e.T.Fatalf("the watch failed: %v", change.Object)
			}
			if change.Type == watch.Deleted {
				continue
			}
			old, seen := known[object.GetName()]
			if known[object.GetName()] = object; !seen {
				old = object
			}
			if time.Now().After(listed) && marks(old, object) {
				harness.ExpectRestart(leader, "")
				c.excuse(lostWithProcess(c.routes, leader, time.Now()))
				e.Must(syscall.Kill(pid, syscall.SIGKILL))
				e.WaitRestarted(leader)
				// A new pod spares the next fault the kubelet's growing backoff.
				e.Must(e.Client.Delete(e.Ctx, &leader))
				return
			}
		}
		e.T.Fatal("the step never came")
	}
}
