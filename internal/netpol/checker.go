// Package netpol evaluates NetworkPolicies, so that the activator is neither a way round them nor shut
// out by them. It follows the rules of the networking.k8s.io API.
package netpol

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
)

// Staleness is how long a Checker may miss a change of policies. Up to fewPolicies are listed on every call. More are listed only once
// in that time, because the cost of listing is then the number of policies times the number of workloads.
const Staleness = time.Second

const fewPolicies = 64

// Target describes the pods of a workload.
type Target struct {
	Namespace string
	Labels    map[string]string
	Ports     []corev1.ContainerPort
	// Protocol is that by which they are called. Empty means TCP.
	Protocol corev1.Protocol
}

// TargetOf describes the pods that a workload has, or will have.
func TargetOf(m *workload.Managed) Target {
	pod := m.PodIdentity()
	return Target{Namespace: m.Ref.Namespace, Labels: pod.Labels, Ports: pod.Ports}
}

// Checker answers questions about the policies that its reader shows. It is safe for concurrent use.
type Checker struct {
	// Unenforced has it find no policy, for a network that enforces none. Set it before the first use.
	Unenforced bool

	reader         client.Reader
	podByIP        func(context.Context, netip.Addr) *corev1.Pod
	lullNamespace  string
	activatorPorts span

	mu   sync.Mutex // covers last and read
	last *index
	read time.Time

	scanCache scanCache
	// warning is locked while WarnCutOff runs, so that only one search runs at a time.
	warning sync.Mutex
}

// NewChecker returns a Checker. The reader should be a cache of NetworkPolicies, Namespaces and Pods.
// podByIP returns nil for an address that no pod has. activatorPorts are the first and the last.
func NewChecker(
	reader client.Reader, podByIP func(context.Context, netip.Addr) *corev1.Pod, lullNamespace string, activatorPorts [2]int32,
) *Checker {
	return &Checker{reader: reader, podByIP: podByIP, lullNamespace: lullNamespace, activatorPorts: span{activatorPorts[0], activatorPorts[1]}}
}

// index holds all the cluster's policies, each list in order of name. It never changes.
type index struct {
	byVersion   map[version]*policy
	byNamespace map[string]policies
	// crossNamespace has the egress policies that can admit pods of other namespaces.
	crossNamespace policies
	anyEgress      bool
}

type version struct {
	types.NamespacedName
	resourceVersion string
}

func versionOf(p *networkingv1.NetworkPolicy) version {
	return version{client.ObjectKeyFromObject(p), p.ResourceVersion}
}

func (c *Checker) index(ctx context.Context) (*index, error) {
	if c.Unenforced {
		return &index{}, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last != nil && len(c.last.byVersion) > fewPolicies && time.Since(c.read) < Staleness {
		return c.last, nil
	}
	var list networkingv1.NetworkPolicyList
	if err := c.reader.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list NetworkPolicies: %w", err)
	}
	c.read = time.Now()
	if !c.last.isCurrent(list.Items) {
		c.last = newIndex(list.Items, c.last)
	}
	return c.last, nil
}

func (x *index) isCurrent(items []networkingv1.NetworkPolicy) bool {
	if x == nil || len(x.byVersion) != len(items) {
		return false
	}
	for i := range items {
		if x.byVersion[versionOf(&items[i])] == nil {
			return false
		}
	}
	return true
}

func newIndex(items []networkingv1.NetworkPolicy, previous *index) *index {
	x := &index{byVersion: map[version]*policy{}, byNamespace: map[string]policies{}}
	all := make(policies, len(items))
	for i := range items {
		key := versionOf(&items[i])
		if previous != nil {
			all[i] = previous.byVersion[key]
		}
		if all[i] == nil {
			all[i] = compile(&items[i])
		}
		x.byVersion[key] = all[i]
	}
	slices.SortFunc(all, func(a, b *policy) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
	})
	for _, p := range all {
		x.byNamespace[p.namespace] = append(x.byNamespace[p.namespace], p)
		x.anyEgress = x.anyEgress || p.isolates[egress]
	}
	x.crossNamespace = slices.DeleteFunc(all, func(p *policy) bool {
		return !p.isolates[egress] || !p.crossesNamespaces() || x.overLimit(p.namespace)
	})
	return x
}

// overLimit reports whether a namespace has too many policies to compare each with each.
func (x *index) overLimit(namespace string) bool {
	return len(x.byNamespace[namespace]) > tuning.MaxNamespacePolicies
}

func (x *index) isolating(d direction, pod *endpoint) policies {
	return x.byNamespace[pod.namespace].isolating(d, pod.labels)
}

// endpoint describes pods with these labels.
func (c *Checker) endpoint(ctx context.Context, namespace string, podLabels labels.Set) (*endpoint, error) {
	var object corev1.Namespace
	err := c.reader.Get(ctx, client.ObjectKey{Name: namespace}, &object, client.UnsafeDisableDeepCopy)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read Namespace %s: %w", namespace, err)
	}
	namespaceLabels := object.Labels
	if namespaceLabels[corev1.LabelMetadataName] == "" {
		namespaceLabels = labels.Merge(namespaceLabels, labels.Set{corev1.LabelMetadataName: namespace})
	}
	return &endpoint{namespace: namespace, namespaceLabels: namespaceLabels, labels: podLabels}, nil
}

// pods lists the pods that run or will run. The caller must not change them.
func (c *Checker) pods(ctx context.Context, namespace string, s labels.Selector) ([]corev1.Pod, error) {
	var list corev1.PodList
	if err := c.reader.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: s},
		client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list pods in namespace %q: %w", namespace, err)
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	}), nil
}

// destination describes the target, with the addresses that its pods have now if a rule could ask for them.
func (c *Checker) destination(ctx context.Context, target Target, withAddrs bool) (*endpoint, error) {
	destination, err := c.endpoint(ctx, target.Namespace, target.Labels)
	if err != nil {
		return nil, err
	}
	destination.ports, destination.protocol = target.Ports, target.Protocol
	if !withAddrs {
		return destination, nil
	}
	pods, err := c.pods(ctx, target.Namespace, labels.SelectorFromValidatedSet(target.Labels))
	for i := range pods {
		destination.addrs = append(destination.addrs, addrsOf(&pods[i])...)
	}
	return destination, err
}

// activators describes each controller pod that has an address, or else one with only the standard labels.
func (c *Checker) activators(ctx context.Context) ([]*endpoint, error) {
	standard, err := c.endpoint(ctx, c.lullNamespace, workload.ComponentLabels)
	if err != nil {
		return nil, err
	}
	pods, err := c.pods(ctx, c.lullNamespace, labels.SelectorFromValidatedSet(workload.ComponentLabels))
	if err != nil {
		return nil, err
	}
	var found []*endpoint
	for i := range pods {
		if one := *standard; len(addrsOf(&pods[i])) > 0 {
			one.labels, one.addrs = pods[i].Labels, addrsOf(&pods[i])
			found = append(found, &one)
		}
	}
	if len(found) == 0 {
		found = append(found, standard)
	}
	return found, nil
}

func addrsOf(pod *corev1.Pod) []netip.Addr {
	var addrs []netip.Addr
	for _, ip := range append([]corev1.PodIP{{IP: pod.Status.PodIP}}, pod.Status.PodIPs...) {
		if addr, err := netip.ParseAddr(ip.IP); err == nil && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
