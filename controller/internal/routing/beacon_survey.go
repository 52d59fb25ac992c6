package routing

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
)

// node is a node that is Ready and should run a Service proxy.
type node struct {
	name string
	addr netip.Addr
	// own says that this replica runs there.
	own bool
}

func (b *Beacon) nodes(ctx context.Context) (nodes []node, err error) {
	var all corev1.NodeList
	if err := b.View.Cache.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	var self corev1.Pod
	if err := b.View.Cache.Get(ctx, client.ObjectKey{Namespace: b.View.Namespace, Name: b.Self.Pod}, &self,
		client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("read this replica's pod: %w", err)
	}
	for i := range all.Items {
		if n := &all.Items[i]; nodeReady(n) && hasProxy(n) {
			nodes = append(nodes, node{name: n.Name, addr: nodeAddress(n, b.Self.Addr.Is6()), own: n.Name == self.Spec.NodeName})
		}
	}
	slices.SortFunc(nodes, func(a, b node) int { return cmp.Compare(a.name, b.name) })
	return nodes, nil
}

func nodeReady(n *corev1.Node) bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// hasProxy is false for virtual nodes, which serve no node port, and for nodes that are labelled to be skipped.
func hasProxy(n *corev1.Node) bool {
	skipped, _ := api.ParseBool(n.Labels[api.SkipProof])
	return !skipped && n.Labels["type"] != "virtual-kubelet" && n.Labels["eks.amazonaws.com/compute-type"] != "fargate"
}

// nodeAddress returns the zero address for a node with no address of the family. Such a node never answers.
func nodeAddress(n *corev1.Node, v6 bool) netip.Addr {
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range n.Status.Addresses {
			if addr, err := netip.ParseAddr(address.Address); err == nil && address.Type == kind && addr.Is6() == v6 {
				return addr
			}
		}
	}
	return netip.Addr{}
}

// reach says which nodes' ports a replica can reach in this cluster. A node that is silent may be behind a firewall, but it may
// also have a stalled proxy that still leads to a replica that has gone. So what one replica has learned is stored for the next.
type reach struct {
	// own is for the node that the replica runs on. Its traffic passes no firewall, but a pod may be unable to reach itself through
	// a node port.
	own, others bool
}

func (r reach) or(other reach) reach {
	return reach{own: r.own || other.own, others: r.others || other.others}
}

func (r reach) has(n node) bool { return n.own && r.own || !n.own && r.others }

// survey is what the nodes have answered.
type survey struct {
	reach reach
	// shown has the start of the latest round that each node has shown.
	shown map[string]time.Time
}

func newSurvey() survey { return survey{shown: map[string]time.Time{}} }

// keep forgets the nodes that have gone. One that comes back must show a round anew.
func (s survey) keep(nodes []node) {
	maps.DeleteFunc(s.shown, func(name string, _ time.Time) bool {
		_, found := slices.BinarySearchFunc(nodes, name, func(n node, name string) int { return cmp.Compare(n.name, name) })
		return !found
	})
}

// awaited returns the nodes that a proof waits for.
func (s survey) awaited(nodes []node) []node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n node) bool { return !s.reach.has(n) })
}

// behind returns the nodes that have not shown the round. laggards returns those of them that a proof waits for.
func (s survey) behind(nodes []node, round time.Time) []node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n node) bool { return !s.shown[n.name].Before(round) })
}

func (s survey) laggards(nodes []node, round time.Time) []node {
	return s.behind(s.awaited(nodes), round)
}

func (s survey) proof(nodes []node, round time.Time) Proof {
	awaited := s.awaited(nodes)
	if len(awaited) == 0 {
		return Proof{}
	}
	slowest := slices.MinFunc(awaited, func(a, b node) int { return s.shown[a.name].Compare(s.shown[b.name]) })
	proof := Proof{Until: s.shown[slowest.name], Later: WaitFor("the nodes' proxies to follow")}
	if lagging := s.behind(awaited, round); len(lagging) > 0 {
		proof.Later = WaitFor(fmt.Sprintf("the Service proxy of %s to follow; if there is none, "+
			"or a firewall hides the node ports, label the node %s=true",
			names(lagging), api.SkipProof))
	}
	return proof
}

// unproved says which nodes a proof leaves to the routing grace.
func (s survey) unproved(nodes []node) string {
	if silent := len(nodes) - len(s.awaited(nodes)); silent > 0 {
		return fmt.Sprintf("%d of %d nodes do not answer on the node port of Service %s", silent, len(nodes), BeaconName)
	}
	return ""
}

func names(nodes []node) string {
	const most = 3
	var list []string
	for _, n := range nodes[:min(len(nodes), most)] {
		list = append(list, "node "+n.name)
	}
	if len(nodes) > most {
		list = append(list, fmt.Sprintf("and %d more", len(nodes)-most))
	}
	return strings.Join(list, ", ")
}
