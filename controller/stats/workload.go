package stats

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/wire"
)

const (
	// earlyFor is ample for the kubelet's own verdict to reach the slices.
	earlyFor = 30 * time.Second
	// keepFor is how long a sample outlives its freshness, so that a gap can be told from a pod never heard.
	keepFor = time.Minute
	// cacheLag is how long a pod that has said hello may be missing from the cache.
	cacheLag   = 2 * time.Second
	sweepEvery = time.Second
)

// workload is what this replica knows of one workload. Each part ends with a connection, expires, or is
// released, so nothing grows with pod churn.
type workload struct {
	samples    map[string]*record
	directive  *wire.Directive
	directedAt time.Time
	streams    []*stream
	held       int
	// elsewhere has each follower's presence on the leader, and everyone else's on a follower.
	elsewhere map[*peer]wire.Presence
	notOwned  string
	// The workload's streams share these budgets, so a pod can use up only its own workload's.
	bytes, writes *rate.Limiter
}

type record struct {
	Observed
	// addrs is set while the pod is early-ready.
	addrs []netip.Addr
}

func (r *record) entry(now time.Time) wire.Entry {
	return wire.Entry{Sample: r.Sample, Age: now.Sub(r.At), Addrs: r.addrs}
}

func (w *workload) empty() bool {
	return len(w.samples)+len(w.streams)+len(w.elsewhere)+w.held == 0 && w.directive == nil && w.notOwned == ""
}

// current is the directive to give a newcomer, or nil.
func (w *workload) current(now time.Time) *wire.Directive {
	if w.directive == nil {
		return nil
	}
	directive := w.directive.Aged(now.Sub(w.directedAt))
	return &directive
}

func (w *workload) freshness() time.Duration {
	if w.directive == nil {
		return wire.Metering{}.Freshness()
	}
	return w.directive.Metering.Freshness()
}

// store keeps the sample if it is the pod's newest. One sample can come by two paths, as when two pods
// both believe that they hold the Lease, and each pod still has one record.
func (w *workload) store(next *record, now time.Time) (kept bool, told news) {
	directive := w.current(now)
	if !next.Ready || next.Draining || len(next.addrs) == 0 || directive != nil && slices.Contains(directive.Orders.Drain, next.Pod) {
		next.addrs = nil
	}
	last := w.samples[next.Pod]
	switch {
	case last == nil:
		if w.samples == nil {
			w.samples = map[string]*record{}
		}
		w.samples[next.Pod] = next
		return true, news{change: true, early: next.addrs != nil}
	case last.Boot == next.Boot && last.Seq == next.Seq && last.addrs == nil && next.addrs != nil:
		last.addrs = next.addrs // only the second path could vouch for the address
		return true, news{early: true}
	case last.Boot == next.Boot && last.Seq >= next.Seq, last.Boot != next.Boot && next.At.Before(last.At):
		return false, news{}
	}
	if next.addrs == nil && next.Ready && !next.Draining {
		next.addrs = last.addrs
	}
	w.samples[next.Pod] = next
	return true, news{
		change: next.Draining || last.Draining || next.Barrier != last.Barrier || next.Fault != last.Fault ||
			now.Sub(last.At) > w.freshness(),
		early: !slices.Equal(next.addrs, last.addrs),
	}
}

// take stores a report and passes it on: all that is new to the leader, and from there what concerns early
// readiness to the other followers. The entries are trusted. from is nil for a sidecar's report.
func (h *Hub) take(ref api.Ref, message wire.Message, from *peer) {
	now := time.Now()
	h.update(ref, func(w *workload) (all news) {
		var up, down []wire.Entry
		for _, entry := range message.Report {
			kept, told := w.store(&record{Observed{entry.Sample, entry.Taken(now, message.Delay)}, entry.Addrs}, now)
			if !kept {
				continue
			}
			all = news{all.change || told.change, all.early || told.early}
			entry = w.samples[entry.Pod].entry(now)
			if h.uplink != nil && from == nil {
				up = append(up, entry)
			}
			if told.early || entry.Addrs != nil {
				down = append(down, entry)
			}
		}
		h.uplink.report(ref, up)
		for p := range h.downlinks {
			if p != from {
				p.report(ref, down)
			}
		}
		return all
	})
}

// sweep drops what has expired, and the early readiness of pods that have gone: their addresses may be
// given to others.
func (h *Hub) sweep(ctx context.Context, now time.Time) {
	var early []api.Ref
	h.mu.Lock()
	for ref, w := range h.workloads {
		hasEarly := false
		for uid, r := range w.samples {
			if r.addrs != nil {
				hasEarly = true
			} else if now.Sub(r.At) > w.freshness()+keepFor {
				delete(w.samples, uid)
			}
		}
		if hasEarly {
			early = append(early, ref)
		}
		if _, waiting := h.unshared[ref]; w.empty() && !waiting {
			delete(h.workloads, ref)
		}
	}
	h.mu.Unlock()

	for _, ref := range early {
		pods, err := h.Directory.PodsOf(ctx, ref)
		known := client.IgnoreNotFound(err) == nil
		h.update(ref, func(w *workload) (told news) {
			for uid, r := range w.samples {
				pod, age := podByUID(pods, uid), now.Sub(r.At)
				gone := known && pod == nil && age > cacheLag || pod != nil && pod.DeletionTimestamp != nil
				if r.addrs != nil && (gone || age >= earlyFor) {
					r.addrs, told.early = nil, true
				}
			}
			return told
		})
	}
}

// forget drops all that is known of a workload, here and on the followers, and hangs up on its sidecars.
func (h *Hub) forget(ref api.Ref) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := h.workloads[ref]
	if w == nil {
		return
	}
	w.samples, w.directive, w.notOwned = nil, nil, ""
	for _, s := range w.streams {
		s.conn.Close()
	}
	for p := range h.downlinks {
		p.conn.Post(wire.Message{Workload: ref, Forget: true})
	}
}

func podByUID(pods []*corev1.Pod, uid string) *corev1.Pod {
	for _, pod := range pods {
		if string(pod.UID) == uid {
			return pod
		}
	}
	return nil
}

func statusAddrs(pod *corev1.Pod) []netip.Addr {
	var addrs []netip.Addr
	for _, ip := range pod.Status.PodIPs {
		if addr, err := netip.ParseAddr(ip.IP); err == nil {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}
