package stats

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/protocol"
)

const (
	// keepFor is how long a sample is kept after it has gone stale, so that a gap can be told from a pod that has never
	// reported.
	keepFor = time.Minute
	// cacheLag is how long a pod that has said hello may be missing from the cache.
	cacheLag = 2 * time.Second
	// Early-ready pods are checked each second. The sweep only frees memory, so it runs less often.
	checkEvery = time.Second
	sweepEvery = 10 * time.Second
)

// workloadState is what this replica knows of one workload. Each part ends with a connection, expires, or is released, so
// nothing grows with pod churn.
type workloadState struct {
	samples    map[string]*Observed
	directive  *protocol.Directive
	directedAt time.Time
	streams    []*stream
	// elsewhere names the pods that are attached to other replicas. The leader has an entry for each follower, and a follower
	// has one for all the others.
	elsewhere map[*peer][]string
	// relayed are the latest clients of its stand-ins, oldest first.
	relayed []Relayed
	// The workload's streams share these budgets, so a pod can use up only its own workload's.
	bytes, writes *rate.Limiter
}

// entry is a sample as it is passed on, with the pod's addresses while it is early-ready.
func (h *Hub) entry(ref api.Ref, sample *Observed, now time.Time) protocol.Entry {
	return protocol.Entry{Sample: sample.Sample, Age: now.Sub(sample.At), Addrs: h.early.Addrs(ref, sample.Pod)}
}

func (w *workloadState) empty() bool {
	return len(w.samples)+len(w.streams)+len(w.elsewhere) == 0 && w.directive == nil
}

// current returns the directive for a sidecar or replica that has just connected, or nil.
func (w *workloadState) current(now time.Time) *protocol.Directive {
	if w.directive == nil {
		return nil
	}
	directive := w.directive.Aged(now.Sub(w.directedAt))
	return &directive
}

func (w *workloadState) freshness() time.Duration {
	if w.directive == nil {
		return protocol.Metering{}.Freshness()
	}
	return w.directive.Metering.Freshness()
}

// store keeps the sample if it is the pod's newest. One sample can come by two paths, as when two pods
// both believe that they hold the Lease, and each pod still has one record.
func (w *workloadState) store(next *Observed, now time.Time) (kept, changed bool) {
	last := w.samples[next.Pod]
	if last != nil && (last.Boot == next.Boot && last.Seq >= next.Seq || last.Boot != next.Boot && next.At.Before(last.At)) {
		return false, false
	}
	if w.samples == nil {
		w.samples = map[string]*Observed{}
	}
	w.samples[next.Pod] = next
	return true, last == nil || now.Sub(last.At) > w.freshness() || w.matters(last, next)
}

// matters reports whether a pod's next sample may change a decision, which would otherwise wait for its own timer.
func (w *workloadState) matters(last, next *Observed) bool {
	// A pod that has been quiet for long may be all that runs of a sleeping group, which its first visit has to wake.
	var idleAfter time.Duration
	if w.directive != nil {
		idleAfter = w.directive.Metering.IdleAfter
	}
	resumed := idleAfter > 0 && next.Quiet < last.Quiet && last.Quiet+next.At.Sub(last.At) >= idleAfter/2
	resumed = resumed || w.directive != nil && w.directive.Watch && next.Resumed(last.Quiet, next.At.Sub(last.At)) // Shrunk pods wait for it.
	return resumed || working(next) != working(last) ||
		next.Draining || last.Draining || next.Barrier != last.Barrier || next.Fault != last.Fault ||
		len(next.Called()) > len(last.Called()) || next.Volumes.Answers() != last.Volumes.Answers()
}

func working(sample *Observed) bool { return sample.Outbound != nil && sample.Outbound.Working }

// noteReadiness takes the pod's latest sample, and reports whether that changes its early readiness. It needs mu, so that an
// order to drain cannot come between.
func (h *Hub) noteReadiness(ref api.Ref, w *workloadState, latest *Observed, addrs []netip.Addr, now time.Time) bool {
	directive := w.current(now)
	if latest.Ready && !latest.Draining && (directive == nil || !slices.Contains(directive.Orders.Drain, latest.Pod)) {
		return h.early.Add(ref, ReadyPod{UID: latest.Pod, Addrs: addrs, At: latest.At})
	}
	return h.early.Remove(ref, func(pod ReadyPod) bool { return pod.UID == latest.Pod })
}

// storeReport stores a report that has been verified, and passes it on. A follower sends every new sample to the leader, and
// the leader sends what concerns early readiness to the other followers. from is nil for a report straight from a sidecar.
func (h *Hub) storeReport(ref api.Ref, message protocol.Message, from *peer) {
	now := time.Now()
	h.update(ref, func(w *workloadState) (all changeSet) {
		var up, down []protocol.Entry
		for _, entry := range message.Report {
			kept, changed := w.store(&Observed{entry.Sample, entry.Taken(now, message.Delay)}, now)
			latest := w.samples[entry.Pod]
			// One sample can come by two paths, and it may be only the second that has a verified address.
			isLatest := latest.Boot == entry.Boot && latest.Seq == entry.Seq
			readied := isLatest && h.noteReadiness(ref, w, latest, entry.Addrs, now)
			if !kept && !readied {
				continue
			}
			all = changeSet{all.change || changed, all.early || readied}
			entry = h.entry(ref, latest, now)
			if h.uplink != nil && from == nil {
				up = append(up, entry)
			}
			if readied || entry.Addrs != nil {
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

// sweep drops what has expired.
func (h *Hub) sweep(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for ref, w := range h.workloads {
		maps.DeleteFunc(w.samples, func(_ string, sample *Observed) bool { return now.Sub(sample.At) > w.freshness()+keepFor })
		if _, waiting := h.unshared[ref]; w.empty() && !waiting {
			delete(h.workloads, ref)
		}
	}
}

// checkEarly ends the early readiness of pods that have gone: their addresses may be given to others.
func (h *Hub) checkEarly(ctx context.Context, now time.Time) {
	for _, ref := range h.early.Workloads() {
		pods, err := h.Directory.PodsOf(ctx, ref)
		known := client.IgnoreNotFound(err) == nil
		if h.early.Remove(ref, func(ready ReadyPod) bool {
			pod, age := podByUID(pods, ready.UID), now.Sub(ready.At)
			return age >= earlyReadyLasts || known && pod == nil && age > cacheLag || pod != nil && pod.DeletionTimestamp != nil
		}) {
			h.onEarly.Notify(ref)
		}
	}
}

// forget drops all that is known of a workload, here and on the followers, and closes its sidecars' streams.
func (h *Hub) forget(ref api.Ref) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := h.workloads[ref]
	if w == nil {
		return
	}
	w.samples, w.directive = nil, nil
	h.early.Remove(ref, func(ReadyPod) bool { return true })
	for _, s := range w.streams {
		s.conn.Close()
	}
	for p := range h.downlinks {
		p.conn.Post(protocol.Message{Workload: ref, Forget: true})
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
