package netpol

import (
	"cmp"
	"net/netip"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// endpoint is one end of a connection. One with no namespace is not a pod.
type endpoint struct {
	namespace       string
	namespaceLabels labels.Set
	labels          labels.Set
	ports           []corev1.ContainerPort
	addrs           []netip.Addr
	// protocol is that by which it is called. Empty means TCP.
	protocol corev1.Protocol
}

// span is a range of ports, both ends included.
type span struct{ first, last int32 }

type direction int

const (
	ingress direction = iota
	egress
)

// policy is a NetworkPolicy with its selectors and addresses parsed. Those never change.
type policy struct {
	namespace, name string
	podSelector     metav1.LabelSelector
	pods            labels.Selector
	isolates        [2]bool
	rules           [2][]rule
	uid             types.UID
	// warned says that an Event has been written on this version of the policy, because it cuts its pods off.
	warned atomic.Bool
	// judgedByPods says that a finding on this version has depended on the pods that it selects.
	judgedByPods atomic.Bool
}

// rule admits any of its peers on any of its ports. An empty list stands for all.
type rule struct {
	peers []peer
	ports []networkingv1.NetworkPolicyPort
}

// peer is either pods or a block of addresses.
type peer struct {
	pods       labels.Selector // nil for a block
	namespaces labels.Selector // nil for the policy's own namespace
	block      netip.Prefix
	except     []netip.Prefix
}

func compile(source *networkingv1.NetworkPolicy) *policy {
	spec := source.Spec.DeepCopy()
	p := &policy{
		namespace: source.Namespace, name: source.Name, uid: source.UID, podSelector: spec.PodSelector, pods: selector(&spec.PodSelector),
	}
	unset := len(spec.PolicyTypes) == 0
	p.isolates[ingress] = unset || slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeIngress)
	p.isolates[egress] = unset && len(spec.Egress) > 0 || slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress)
	for _, r := range spec.Ingress {
		p.rules[ingress] = append(p.rules[ingress], rule{compilePeers(r.From), r.Ports})
	}
	for _, r := range spec.Egress {
		p.rules[egress] = append(p.rules[egress], rule{compilePeers(r.To), r.Ports})
	}
	return p
}

func compilePeers(sources []networkingv1.NetworkPolicyPeer) []peer {
	peers := make([]peer, len(sources))
	for i, source := range sources {
		switch {
		case source.IPBlock != nil:
			peers[i] = compileBlock(source.IPBlock)
		case source.NamespaceSelector != nil:
			peers[i] = peer{namespaces: selector(source.NamespaceSelector), pods: selector(cmp.Or(source.PodSelector, &metav1.LabelSelector{}))}
		case source.PodSelector != nil:
			peers[i] = peer{pods: selector(source.PodSelector)}
		}
		// A peer of a kind that this build does not know matches nothing, as the API asks.
	}
	return peers
}

// compileBlock fails closed: a block with an exception that cannot be read matches nothing.
func compileBlock(source *networkingv1.IPBlock) peer {
	block, err := netip.ParsePrefix(source.CIDR)
	if err != nil {
		return peer{}
	}
	p := peer{block: block}
	for _, text := range source.Except {
		except, err := netip.ParsePrefix(text)
		if err != nil {
			return peer{}
		}
		p.except = append(p.except, except)
	}
	return p
}

func selector(source *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(source)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func (p peer) contains(addr netip.Addr) bool {
	return p.block.Contains(addr) && !slices.ContainsFunc(p.except, func(except netip.Prefix) bool { return except.Contains(addr) })
}

// selectsNamespace reports whether a peer of a policy in the namespace home selects pods of the other's namespace.
func (p peer) selectsNamespace(home string, other *endpoint) bool {
	if p.namespaces == nil {
		return other.namespace == home
	}
	return other.namespace != "" && p.namespaces.Matches(other.namespaceLabels)
}

func (r rule) matches(home string, other *endpoint) bool {
	return len(r.peers) == 0 || slices.ContainsFunc(r.peers, func(p peer) bool {
		if p.pods == nil {
			return slices.ContainsFunc(other.addrs, p.contains)
		}
		return p.selectsNamespace(home, other) && p.pods.Matches(other.labels)
	})
}

// open appends the ports of the destination that the rule opens.
func (r rule) open(spans []span, destination *endpoint) []span {
	if len(r.ports) == 0 {
		return append(spans, span{0, 65535})
	}
	for _, port := range r.ports {
		switch {
		case ptr.Deref(port.Protocol, corev1.ProtocolTCP) != cmp.Or(destination.protocol, corev1.ProtocolTCP):
		case port.Port == nil:
			spans = append(spans, span{0, 65535})
		case port.EndPort != nil:
			spans = append(spans, span{port.Port.IntVal, *port.EndPort})
		default:
			if number := destination.resolve(*port.Port); number != 0 {
				spans = append(spans, span{number, number})
			}
		}
	}
	return spans
}

// resolve gives 0 for a name that the pod lacks. Only a rule that opens all ports covers 0.
func (p *endpoint) resolve(port intstr.IntOrString) int32 {
	if port.Type == intstr.Int {
		return port.IntVal
	}
	for _, declared := range p.ports {
		if declared.Name == port.StrVal && cmp.Or(declared.Protocol, corev1.ProtocolTCP) == cmp.Or(p.protocol, corev1.ProtocolTCP) {
			return declared.ContainerPort
		}
	}
	return 0
}

func covers(spans []span, want span) bool {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	next := want.first
	for _, s := range spans {
		if s.first <= next {
			next = max(next, s.last+1)
		}
	}
	return next > want.last
}

// policies are the policies that bear on one pod in one direction. Their rules add up.
type policies []*policy

func (all policies) isolating(d direction, pod labels.Set) policies {
	var found policies
	for _, p := range all {
		if p.isolates[d] && p.pods.Matches(pod) {
			found = append(found, p)
		}
	}
	return found
}

// opens reports whether the rules for which match is true open all the wanted ports of the destination.
func (all policies) opens(d direction, destination *endpoint, want span, match func(home string, r rule) bool) bool {
	var spans []span
	for _, p := range all {
		for _, r := range p.rules[d] {
			if !match(p.namespace, r) {
				continue
			}
			before := len(spans)
			// Return early, since a client may be waiting and there may be thousands more rules.
			if spans = r.open(spans, destination); covers(spans[before:], want) {
				return true
			}
		}
	}
	return covers(spans, want)
}

// allow reports whether a connection passes these policies. With none, the pod is not isolated.
func (all policies) allow(d direction, source, destination *endpoint, want span) bool {
	other := source
	if d == egress {
		other = destination
	}
	return len(all) == 0 || all.opens(d, destination, want, func(home string, r rule) bool { return r.matches(home, other) })
}

// fixedLabels are the labels that every pod of the policy has.
func (p *policy) fixedLabels() labels.Set { return p.podSelector.MatchLabels }

// includes reports whether p is sure to select every pod that the other selects.
func (p *policy) includes(other *policy) bool {
	ours, selects := p.pods.Requirements()
	theirs, _ := other.pods.Requirements()
	return selects && !slices.ContainsFunc(ours, func(need labels.Requirement) bool {
		if other.fixedLabels().Has(need.Key()) {
			return !need.Matches(other.fixedLabels())
		}
		return !slices.ContainsFunc(theirs, need.Equal)
	})
}

// excludes reports whether the selector is sure to miss every pod that has these labels.
func excludes(s labels.Selector, fixed labels.Set) bool {
	needs, selects := s.Requirements()
	return !selects || slices.ContainsFunc(needs, func(need labels.Requirement) bool {
		return fixed.Has(need.Key()) && !need.Matches(fixed)
	})
}

// crossesNamespaces reports whether the policy's egress rules can admit pods of other namespaces.
func (p *policy) crossesNamespaces() bool {
	return slices.ContainsFunc(p.rules[egress], func(r rule) bool {
		return len(r.peers) == 0 || slices.ContainsFunc(r.peers, func(p peer) bool { return p.pods == nil || p.namespaces != nil })
	})
}
