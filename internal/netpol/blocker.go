package netpol

import (
	"context"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
)

// Blocker says why a client that can reach these ports of the target now could not reach them through
// the activator, with the policy to add. It is empty where there is no such reason. Of several blockers
// it always gives the same one.
func (c *Checker) Blocker(ctx context.Context, target Target, ports []intstr.IntOrString) (Finding, error) {
	d, found, err := c.judge(ctx, target, ports)
	if d == nil || found.Found() {
		return found, err
	}
	p, err := d.firstCuttingOff(ctx, d.index.crossNamespace)
	if p == nil {
		return Finding{}, err
	}
	return d.adviseEgress(p, "this workload"), nil
}

// judge gives the blocker, if any, in the target's namespace or Lull's. The path is nil if no policy applies to it.
func (c *Checker) judge(ctx context.Context, target Target, ports []intstr.IntOrString) (*activatorPath, Finding, error) {
	d, err := c.activatorPath(ctx, target, ports)
	if d == nil {
		return nil, Finding{}, err
	}
	if d.index.overLimit(target.Namespace) {
		return d, Finding{Problem: fmt.Sprintf("Its namespace has more than %d NetworkPolicies, "+
			"which is too many to tell whether they would let it wake. Merge some.", tuning.MaxNamespacePolicies)}, nil
	}
	for _, leg := range []func(*endpoint) Finding{d.intoTarget, d.outOfActivator, d.intoActivator} {
		for _, activator := range d.activators {
			if found := leg(activator); found.Found() {
				return d, found, nil
			}
		}
	}
	p, err := d.firstCuttingOff(ctx, d.index.byNamespace[target.Namespace])
	switch {
	case err != nil:
		return nil, Finding{}, err
	case p != nil:
		return d, d.adviseEgress(p, "this workload"), nil
	}
	return d, Finding{}, nil
}

func (c *Checker) activatorPath(ctx context.Context, target Target, ports []intstr.IntOrString) (*activatorPath, error) {
	x, err := c.index(ctx)
	if err != nil {
		return nil, err
	}
	if len(ports) == 0 || len(x.byNamespace[target.Namespace])+len(x.byNamespace[c.lullNamespace])+len(x.crossNamespace) == 0 {
		return nil, nil
	}
	d := &activatorPath{Checker: c, index: x}
	if d.target, err = c.destination(ctx, target, x.anyEgress); err != nil {
		return nil, err
	}
	if d.activators, err = c.activators(ctx); err != nil {
		return nil, err
	}
	if len(d.target.addrs) == 0 { // The workload sleeps and has no address. As in Admits, the activators' addresses are used.
		d.target.addrs = d.activators[0].addrs
	}
	d.ingressPolicies = x.isolating(ingress, d.target)
	for _, port := range ports {
		// A port that is closed to everyone has no client to cut off.
		number := d.target.resolve(port)
		if len(d.ingressPolicies) == 0 || d.ingressPolicies.opens(ingress, d.target, span{number, number},
			func(string, rule) bool { return true }) {
			d.ports = append(d.ports, span{number, number})
		}
	}
	return d, nil
}

// activatorPath is the path from clients through the activator to one target.
type activatorPath struct {
	*Checker
	index           *index
	target          *endpoint
	ingressPolicies policies
	ports           []span
	activators      []*endpoint
}

func (d activatorPath) intoTarget(activator *endpoint) Finding {
	for _, port := range d.ports {
		if !d.ingressPolicies.allow(ingress, activator, d.target, port) {
			// The new policy selects pods that are isolated already, so it takes nothing from any pod.
			return advise(d.ingressPolicies[0], fmt.Sprintf("does not admit Lull's activator to port %d", port.first), "lull-ingress",
				networkingv1.NetworkPolicySpec{
					PodSelector: d.ingressPolicies[0].podSelector,
					PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
					Ingress:     []networkingv1.NetworkPolicyIngressRule{{From: d.activatorPeer()}},
				})
		}
	}
	return Finding{}
}

func (d activatorPath) outOfActivator(activator *endpoint) Finding {
	egressPolicies := d.index.isolating(egress, activator)
	for _, port := range d.ports {
		if !egressPolicies.allow(egress, activator, d.target, port) {
			return advise(egressPolicies[0], fmt.Sprintf("does not let Lull's activator out to port %d of these pods", port.first),
				"lull-to-pods", networkingv1.NetworkPolicySpec{
					PodSelector: metav1.LabelSelector{MatchLabels: workload.ComponentLabels},
					PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress},
					Egress: []networkingv1.NetworkPolicyEgressRule{
						{To: []networkingv1.NetworkPolicyPeer{{NamespaceSelector: &metav1.LabelSelector{}}}},
					},
				})
		}
	}
	return Finding{}
}

// intoActivator wants the activator's ports open to everyone, or to all pods if the target admits only pods.
func (d activatorPath) intoActivator(activator *endpoint) Finding {
	ingressPolicies := d.index.isolating(ingress, activator)
	if len(ingressPolicies) == 0 || len(d.ports) == 0 {
		return Finding{}
	}
	onlyPods := len(d.ingressPolicies) > 0 && !slices.ContainsFunc(d.ports, func(port span) bool {
		return d.ingressPolicies.opens(ingress, d.target, port, func(_ string, r rule) bool {
			return len(r.peers) == 0 || slices.ContainsFunc(r.peers, func(p peer) bool { return p.pods == nil })
		})
	})
	wideEnough := func(_ string, r rule) bool {
		allPods := slices.ContainsFunc(r.peers, func(p peer) bool { return p.namespaces != nil && p.namespaces.Empty() && p.pods.Empty() })
		allAddresses := slices.ContainsFunc(r.peers, func(p peer) bool { return p.block.Bits() == 0 && len(p.except) == 0 })
		return len(r.peers) == 0 || allPods && (onlyPods || allAddresses)
	}
	if ingressPolicies.opens(ingress, activator, d.activatorPorts, wideEnough) {
		return Finding{}
	}
	return advise(ingressPolicies[0], "does not admit every client to Lull's activator", "lull-from-clients", networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: workload.ComponentLabels},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
		Ingress:     []networkingv1.NetworkPolicyIngressRule{{Ports: d.activatorRange()}},
	})
}

// firstCuttingOff gives the first policy that cutsOff its pods. It judges policies, not running pods, since a client may itself be
// asleep, or be tonight's Job.
func (d activatorPath) firstCuttingOff(ctx context.Context, candidates policies) (*policy, error) {
	for _, p := range candidates {
		if !p.isolates[egress] {
			continue
		}
		cutOff, err := d.cutsOff(ctx, p)
		if err != nil {
			return nil, err
		}
		if cutOff {
			return p, nil
		}
	}
	return nil, nil
}

func (d activatorPath) adviseEgress(p *policy, workload string) Finding {
	return advise(p, "lets its pods out to "+workload+" but not to Lull's activator", "lull-egress", networkingv1.NetworkPolicySpec{
		PodSelector: p.podSelector,
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress},
		Egress:      []networkingv1.NetworkPolicyEgressRule{{To: d.activatorPeer(), Ports: d.activatorRange()}},
	})
}

// cutsOff reports whether pods of the egress policy p can reach the target but not the activator.
func (d activatorPath) cutsOff(ctx context.Context, p *policy) (bool, error) {
	reached := slices.DeleteFunc(slices.Clone(d.ports), func(port span) bool { return !policies{p}.allow(egress, nil, d.target, port) })
	if len(reached) == 0 {
		return false, nil
	}
	neighbours := slices.DeleteFunc(slices.Clone(d.index.byNamespace[p.namespace]), func(q *policy) bool { return !q.isolates[egress] })
	certain := slices.DeleteFunc(slices.Clone(neighbours), func(q *policy) bool { return q != p && !q.includes(p) })
	if d.reachActivators(certain) || d.isLull(p) {
		return false, nil
	}
	if admitted, err := d.mayEnter(ctx, p, reached); err != nil || !admitted {
		return false, err
	}
	if !d.reachActivators(neighbours) {
		return true, nil
	}
	// Another policy lets pods out to the activator, but its selector does not show whether it covers these pods. Check those that
	// run.
	p.judgedByPods.Store(true)
	pods, err := d.pods(ctx, p.namespace, p.pods)
	for i := range pods {
		if !d.reachActivators(neighbours.isolating(egress, pods[i].Labels)) {
			return true, nil
		}
	}
	return len(pods) == 0, err
}

// DependsOnPodsOf reports whether a change among a namespace's pods could alter a finding on another workload.
func (c *Checker) DependsOnPodsOf(namespace string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return namespace == c.lullNamespace ||
		c.last != nil && slices.ContainsFunc(c.last.byNamespace[namespace], func(p *policy) bool { return p.judgedByPods.Load() })
}

// isLull reports whether the policy is for Lull's own pods, which are no client of any Service.
func (d activatorPath) isLull(p *policy) bool { return p.namespace == d.lullNamespace }

func (d activatorPath) reachActivators(egressPolicies policies) bool {
	return !slices.ContainsFunc(d.activators, func(activator *endpoint) bool {
		return !egressPolicies.allow(egress, nil, activator, d.activatorPorts)
	})
}

// mayEnter reports whether the target's ingress rules might admit some pod of the policy p.
func (d activatorPath) mayEnter(ctx context.Context, p *policy, ports []span) (bool, error) {
	if len(d.ingressPolicies) == 0 {
		return true, nil
	}
	clients, err := d.endpoint(ctx, p.namespace, p.fixedLabels())
	if err != nil {
		return false, err
	}
	mayMatch := func(home string, r rule) bool {
		return len(r.peers) == 0 || slices.ContainsFunc(r.peers, func(from peer) bool {
			return from.pods == nil || from.selectsNamespace(home, clients) && !excludes(from.pods, clients.labels)
		})
	}
	return slices.ContainsFunc(ports, func(port span) bool { return d.ingressPolicies.opens(ingress, d.target, port, mayMatch) }), nil
}
