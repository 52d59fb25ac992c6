package stats

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
)

// stream is a sidecar's connection. All that it says is about the workload that its hello proved.
type stream struct {
	conn     *protocol.Conn
	ref      api.Ref
	pod, uid string
	// addrs are the pod's verified addresses at the time of the hello, or none.
	addrs []netip.Addr

	claims  *rate.Limiter
	claimMu sync.Mutex // one claim at a time
	// knownHolder is the holder that this sidecar last heard of. Hub.mu covers it.
	knownHolder string
}

func newStream(conn *protocol.Conn, ref api.Ref, pod *corev1.Pod, hello protocol.Hello, from netip.Addr) *stream {
	return &stream{
		conn: conn, ref: ref, pod: pod.Name, uid: string(pod.UID), addrs: verifiedAddrs(pod, hello.Addrs, from),
		claims: rate.NewLimiter(claimRate, claimBurst),
	}
}

// verifiedAddrs prefers the pod's status. Until that has an address, the one that the hello came from will
// do if the pod also claims it; the two differ where the traffic was masqueraded.
func verifiedAddrs(pod *corev1.Pod, claimed []netip.Addr, from netip.Addr) []netip.Addr {
	if addrs := workload.Addrs(pod); len(addrs) > 0 {
		return addrs
	}
	if slices.Contains(claimed, from) && from.String() != pod.Status.HostIP {
		return []netip.Addr{from}
	}
	return nil
}

// attach registers the stream, and tells it the settings and the state of the Lease.
func (h *Hub) attach(ctx context.Context, s *stream) error {
	h.mu.Lock()
	w := h.workloads[s.ref]
	directed := w != nil && w.directive != nil
	h.mu.Unlock()
	var own protocol.Directive
	if !directed {
		var err error
		if own.Metering, err = h.Directory.Metering(ctx, s.ref); err != nil {
			return err
		}
	}
	lease, err := h.readLease(ctx, h.Client, s.ref.StatsName())
	state := h.leases.describe(ctx, s, lease, err)

	h.update(s.ref, func(w *workloadState) changeSet {
		same := 0
		for _, other := range slices.Backward(w.streams) {
			if other.uid == s.uid {
				if same++; same >= maxPodStreams {
					other.conn.Close()
				}
			}
		}
		if w.bytes == nil {
			w.bytes, w.writes = rate.NewLimiter(byteRate, byteBurst), rate.NewLimiter(writeRate, writeBurst)
		}
		w.streams, s.knownHolder = append(w.streams, s), state.Holder
		h.shareSoon(s.ref)
		directive := w.current(time.Now())
		if directive == nil {
			directive = &own
		}
		s.conn.Post(protocol.Message{Directive: directive, Lease: &state})
		return changeSet{}
	})
	streamsOpen.Inc()
	return nil
}

func (h *Hub) detach(s *stream) {
	streamsOpen.Dec()
	h.update(s.ref, func(w *workloadState) changeSet {
		w.streams = slices.DeleteFunc(w.streams, func(other *stream) bool { return other == s })
		h.shareSoon(s.ref)
		w.notifyVacancy()
		return changeSet{}
	})
}

func (h *Hub) serveStream(ctx context.Context, s *stream) {
	var claims sync.WaitGroup
	defer claims.Wait()
	defer h.detach(s)
	h.mu.Lock()
	w := h.workloads[s.ref] // the sweep keeps a workload that has a stream
	h.mu.Unlock()

	// A sidecar that has hung must not keep the Lease. Its reporting interval is known only from a directive.
	readTimeout := func() time.Duration {
		h.mu.Lock()
		defer h.mu.Unlock()
		if w.directive == nil {
			return keepFor
		}
		return w.freshness()
	}
	for {
		message, err := s.conn.Receive(readTimeout())
		if err != nil {
			if errors.Is(err, protocol.ErrSignature) || errors.Is(err, protocol.ErrTooLarge) || errors.Is(err, protocol.ErrVersion) {
				refusals.WithLabelValues("frame").Inc()
			}
			h.Log.Debug("a sidecar's stream ended", zap.Stringer("workload", s.ref), zap.String("pod", s.pod), zap.Error(err))
			return
		}
		if len(message.Report) > protocol.MaxEntries ||
			!w.bytes.AllowN(time.Now(), max(message.Size, frameCost*max(len(message.Report), 1))) ||
			message.Claim != nil && !s.claims.Allow() {
			refusals.WithLabelValues("rate").Inc()
			return
		}
		if len(message.Report) > 0 {
			message.Report = h.verify(ctx, s, w, message.Report)
			h.storeReport(s.ref, message, nil)
		}
		if claim := message.Claim; claim != nil {
			// The API server may be slow, and the next report may be the one that a client waits for.
			claims.Go(func() { h.answer(ctx, s, w, *claim) })
		}
	}
}

// verify keeps the entries of the workload's own pods, and gives the ready ones their verified addresses.
func (h *Hub) verify(ctx context.Context, s *stream, w *workloadState, entries []protocol.Entry) []protocol.Entry {
	pods := sync.OnceValue(func() []*corev1.Pod {
		pods, _ := h.Directory.PodsOf(ctx, s.ref) // on an error no pod is known, and the next report tries again
		return pods
	})
	kept := entries[:0]
	for _, entry := range entries {
		entry.Sample, entry.Addrs = entry.Bounded(), nil
		h.mu.Lock()
		known := w.samples[entry.Pod] != nil
		h.mu.Unlock()
		if !known && entry.Pod != s.uid && podByUID(pods(), entry.Pod) == nil {
			continue
		}
		if entry.Ready {
			pod := podByUID(pods(), entry.Pod)
			if pod != nil {
				entry.Addrs = workload.Addrs(pod)
			}
			if entry.Addrs == nil && entry.Pod == s.uid {
				entry.Addrs = s.addrs
			}
			if pod != nil && pod.DeletionTimestamp != nil {
				entry.Ready = false
			}
		}
		kept = append(kept, entry)
	}
	return kept
}

// attached reports whether the pod has a stream to any replica, which is how a holder is known to be alive.
func (h *Hub) attached(ref api.Ref, pod string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := h.workloads[ref]
	return w != nil && w.attached(pod)
}

func (w *workloadState) attached(pod string) bool {
	for _, pods := range w.elsewhere {
		if slices.Contains(pods, pod) {
			return true
		}
	}
	return slices.ContainsFunc(w.streams, func(s *stream) bool { return s.pod == pod })
}

// notifyVacancy tells the sidecars that report directly when their holder's stream has gone.
func (w *workloadState) notifyVacancy() {
	for _, s := range w.streams {
		if id, err := protocol.ParsePodID(s.knownHolder); err == nil && !w.attached(id.Pod) {
			s.knownHolder = ""
			s.conn.Post(protocol.Message{Recheck: true})
		}
	}
}

// leaseChanged makes the sidecars that know another holder read the Lease again, as after someone has deleted or edited it.
func (h *Hub) leaseChanged(ref api.Ref, holder string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if w := h.workloads[ref]; w != nil {
		for _, s := range w.streams {
			if s.knownHolder != holder {
				s.conn.Post(protocol.Message{Recheck: true})
			}
		}
	}
}

// closeStreams makes every sidecar reconnect after the key has changed. A holder with the old key could not accept a follower
// with the new one.
func (h *Hub) closeStreams() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.workloads {
		for _, s := range w.streams {
			s.conn.Close()
		}
	}
}

func (h *Hub) answer(ctx context.Context, s *stream, w *workloadState, claim protocol.Claim) {
	s.claimMu.Lock()
	defer s.claimMu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	if errors.Is(h.checkManaged(ctx, s.ref), errUnmanaged) {
		s.conn.Close()
		return
	}
	lease, err := h.leases.swap(ctx, s, w.writes, claim)
	state := h.leases.describe(ctx, s, lease, err)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		s.knownHolder = state.Holder
	}
	s.conn.Post(protocol.Message{Lease: &state})
}
