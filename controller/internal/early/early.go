// Package early knows the pods whose sidecar has seen them become ready, before the kubelet has said so.
package early

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"lull.dev/lull/api"
)

// Lasts is ample for the kubelet's own verdict to reach the slices.
const Lasts = 30 * time.Second

// Pod was ready At that time.
type Pod struct {
	UID   string
	Addrs []netip.Addr
	At    time.Time
}

// Pods is safe for concurrent use. Its zero value is empty.
type Pods struct {
	mu   sync.Mutex
	pods map[api.Ref]map[string]Pod
}

// Add records a pod that is ready, and reports whether that gives the workload a new address. A pod that comes with no
// address keeps those that it has, and is left out if it has none.
func (p *Pods) Add(ref api.Ref, pod Pod) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.pods[ref][pod.UID].Addrs
	if len(pod.Addrs) == 0 {
		pod.Addrs = known
	}
	if len(pod.Addrs) == 0 {
		return false
	}
	if p.pods == nil {
		p.pods = map[api.Ref]map[string]Pod{}
	}
	if p.pods[ref] == nil {
		p.pods[ref] = map[string]Pod{}
	}
	p.pods[ref][pod.UID] = pod
	return !slices.Equal(known, pod.Addrs)
}

// Remove drops those of the workload's pods that match, and reports whether there were any.
func (p *Pods) Remove(ref api.Ref, matches func(Pod) bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	pods := p.pods[ref]
	before := len(pods)
	maps.DeleteFunc(pods, func(_ string, pod Pod) bool { return matches(pod) })
	if len(pods) == 0 {
		delete(p.pods, ref)
	}
	return len(pods) < before
}

// Addrs is nil for a pod that is not here.
func (p *Pods) Addrs(ref api.Ref, uid string) []netip.Addr {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pods[ref][uid].Addrs
}

// Of lists those of the workload that have not lapsed, by UID.
func (p *Pods) Of(ref api.Ref, now time.Time) []Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	pods := slices.SortedFunc(maps.Values(p.pods[ref]), func(a, b Pod) int { return cmp.Compare(a.UID, b.UID) })
	return slices.DeleteFunc(pods, func(pod Pod) bool { return now.Sub(pod.At) >= Lasts })
}

// Workloads names those that have any.
func (p *Pods) Workloads() []api.Ref {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.pods))
}
