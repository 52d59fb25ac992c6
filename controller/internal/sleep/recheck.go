package sleep

import (
	"context"
	"hash/crc32"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/netpol"
)

// A change to a workload or to an object of its own brings a reconcile at once. A change that may bear on many workloads, such as that
// of an IngressClass or of another namespace's policy, only brings their next recheck forward. So however often a tenant makes such
// changes, no other workload is reconciled for them more than once in restingRecheck.

const (
	// restingRecheck is the period for what is polled, and the longest wait for a change that may bear on many workloads.
	restingRecheck = 30 * time.Second
	// sleeperResync is the period for a sleeper that has nothing to poll. It covers a missed event, and what does a sleeper no harm
	// meanwhile, such as an ignored namespace that has grown past its limit.
	sleeperResync = 10 * time.Minute
)

// sleeperRecheck is how long the decision on a sleeper stays valid if no watch reports a change. Most of a large cluster's workloads
// sleep, so polling them all would be most of the leader's work.
func (s *Snapshot) sleeperRecheck() time.Duration {
	polled := !s.Kind.BuiltIn || // its scale, or its operator's jobs
		len(s.Pods)+len(s.Placeholders) > 0 || s.PlaceholderFor != "" || // their deadlines and their nodes
		s.routes.LoadBalanced || // the activator's health in a NEG
		s.Annotations[api.IdledServices] != "" // Services that do not select its template
	if polled {
		return restingRecheck
	}
	return sleeperResync
}

// untilRecheck gives each object its own second of a period. Rechecks would otherwise come in the same bursts as the events before
// them, such as an election, and a wake that meets such a burst is slower. They share whole seconds, since a process that wakes for each
// uses more CPU.
func untilRecheck(ref api.Ref, period time.Duration, now time.Time) time.Duration {
	second := time.Duration(crc32.ChecksumIEEE([]byte(ref.String()))) * time.Second
	return period - (time.Duration(now.UnixNano())+second%period)%period
}

// changedNamespaces are those whose workloads are yet to be scheduled for a recheck.
type changedNamespaces struct {
	mu    sync.Mutex
	names sets.Set[string]
}

func (c *changedNamespaces) add(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names == nil {
		c.names = sets.New[string]()
	}
	c.names.Insert(name)
}

func (c *changedNamespaces) take() (names sets.Set[string]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	names, c.names = c.names, nil
	return names
}

// RecheckIn has the workloads of a namespace, or of all where it is empty, reconciled within about restingRecheck. It never blocks.
func (r *Reconciler) RecheckIn(namespace string) { r.changed.Get(r.Election).add(namespace) }

// scheduleRechecks lasts for one term. It holds each change back until the policy checker is sure to see that too.
func (r *Reconciler) scheduleRechecks(term context.Context) {
	for {
		changed := r.changed.Get(r.Election).take()
		select {
		case <-time.After(netpol.Staleness):
		case <-term.Done():
			return
		}
		if len(changed) == 0 {
			continue
		}
		all, now := r.units.Get(r.Election), time.Now()
		for ref := range r.tracked.Get(r.Election).All {
			if changed.HasAny("", ref.Namespace) {
				wait := untilRecheck(ref, restingRecheck, now)
				r.queue.EnqueueAfter(all.schedule(ref, now.Add(wait)), wait)
			}
		}
	}
}
