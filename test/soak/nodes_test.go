//go:build soak

package soak

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/test/harness"
)

var sleepers = flag.Int("sleepers", 1000, "workloads that sleep while the controller is rolled")

// nodeFaults need three nodes.
var nodeFaults = []fault{
	{"One node's proxy 60 s behind", func(e *harness.Env, _ *clients) {
		thaw := e.FreezeDaemon(e.NodeWithout(harness.Controller).Daemon("kube-proxy"))
		time.Sleep(time.Minute)
		thaw()
	}},
	{"Each node drained", drainEachNode},
	{"A node cut off for 70 s", func(e *harness.Env, c *clients) {
		leader := harness.NodeOf(e.Leader())
		others := slices.DeleteFunc(slices.Clone(harness.AllNodes[1:]), func(n harness.Node) bool { return n == leader })
		loseNode(e, c, others[0], func() (revive func()) { return func() {} })
	}},
	{"The leader's node killed for 70 s", func(e *harness.Env, c *clients) {
		leader := e.Leader()
		for ; harness.NodeOf(leader) == 1; leader = e.Leader() { // the first node has the control plane
			e.Run("kubectl", "cordon", harness.NodeName)
			e.Must(e.Client.Delete(e.Ctx, &leader))
			e.WaitRetired(harness.Controller)
			e.WaitLull()
			e.Run("kubectl", "uncordon", harness.NodeName)
		}
		node := harness.NodeOf(leader)
		loseNode(e, c, node, func() (revive func()) {
			revive = e.StopDaemon(node.Daemon("kubelet"))
			for _, container := range leader.Spec.Containers {
				e.Kill(leader, container.Name)
			}
			return revive
		})
	}},
	{"Controller rolled among many sleepers", rollAmongSleepers},
}

// drainEachNode spares the sleepers' pods. Each is its workload's only one, and drops its requests when it is evicted, Lull or no Lull.
func drainEachNode(e *harness.Env, c *clients) {
	for _, w := range c.steady {
		e.Kubectl("create", "poddisruptionbudget", w.Name, "--selector=app="+w.Name, "--min-available=1")
	}
	spared := []string{"app!=checked"}
	for _, w := range c.bursty {
		spared = append(spared, "app!="+w.Name)
	}
	for _, node := range e.Nodes() {
		e.Run("kubectl", "drain", node.Name(), "--pod-selector="+strings.Join(spared, ","), "--delete-emptydir-data", "--timeout=3m")
		e.WaitLull()
		e.Run("kubectl", "uncordon", node.Name())
	}
}

// loseNode takes a node away for longer than Kubernetes needs to notice. lostWithNode says which requests may fail meanwhile.
func loseNode(e *harness.Env, c *clients, node harness.Node, kill func() (revive func())) {
	outage := nodeOutage{node: node, replicas: e.LullPods(harness.Controller), lost: time.Now()}
	reconnect := e.CutOff(node)
	revive := kill()
	time.Sleep(time.Until(outage.lost.Add(70 * time.Second)))
	var pods corev1.PodList
	e.Must(e.Client.List(e.Ctx, &pods, client.InNamespace(e.Namespace)))
	outage.pods, outage.reconnected = pods.Items, time.Now()
	reconnect()
	revive()
	e.Run("kubectl", "wait", "node/"+node.Name(), "--for=condition=Ready", "--timeout=2m")
	e.WaitLull()
	e.Restart(node.Daemon("kube-proxy")) // its watches would take up to a minute to notice
	time.Sleep(activatorRemoval)
	outage.recovered = time.Now()
	c.excuse(lostWithNode(c.routes, outage))
	// A pod that was admitted while the API server called the webhook on that node has no sidecar, as its Event says.
	for _, w := range append(slices.Clone(c.bursty), c.worker) {
		if slices.ContainsFunc(w.Pods(), func(pod corev1.Pod) bool { return !harness.HasSidecar(pod) }) {
			e.T.Logf("%s has a pod with no sidecar", w.Name)
			e.Kubectl("rollout", "restart", w.Target())
		}
	}
}

// rollAmongSleepers checks each sleeper's route as soon as the old replicas have gone.
func rollAmongSleepers(e *harness.Env, c *clients) {
	many := e.NewNamespace()
	all := make([]*harness.Workload, *sleepers)
	for i := range all {
		all[i] = many.Deploy(fmt.Sprint("sleeper-", i), harness.Asleep)
	}
	// Kubernetes gets through about three a second, and the roll would wait in the same queue.
	e.Within(15*time.Minute, "Kubernetes to settle every Deployment", func() error {
		time.Sleep(5 * time.Second) // listing them all is expensive
		var list appsv1.DeploymentList
		e.Must(e.Client.List(e.Ctx, &list, client.InNamespace(many.Namespace)))
		left := slices.DeleteFunc(list.Items, func(d appsv1.Deployment) bool {
			return slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
				return c.Reason == "NewReplicaSetAvailable"
			})
		})
		return harness.Expect(len(left) == 0, "%d are left", len(left))
	})
	e.Within(5*time.Minute, "every sleeper to be published", func() error {
		var list discoveryv1.EndpointSliceList
		e.Must(e.Client.List(e.Ctx, &list, client.InNamespace(many.Namespace),
			client.MatchingLabels{discoveryv1.LabelManagedBy: api.ManagedByActivator}))
		published := slices.DeleteFunc(list.Items, func(s discoveryv1.EndpointSlice) bool { return len(s.Endpoints) < 2 })
		return harness.Expect(len(published) == len(all), "%d are", len(published))
	})
	began := time.Now()
	e.RollController()
	e.T.Logf("the roll took %.0f s", time.Since(began).Seconds())
	var checks sync.WaitGroup
	for some := range slices.Chunk(all, 50) {
		checks.Go(func() {
			for _, w := range some {
				c.check(w)
			}
		})
	}
	checks.Wait()
	for _, w := range all[:min(len(all), 5)] {
		c.send(w, "/")
	}
}
