//go:build soak

package soak

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/test/harness"
)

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
