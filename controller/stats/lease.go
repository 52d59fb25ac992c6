package stats

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/holder"
	"lull.dev/lull/internal/podconfig"
	"lull.dev/lull/internal/wire"
)

const (
	// leaseSeconds is for those who read the Lease. Lull judges a holder by its connections, not the clock.
	leaseSeconds = 600
	// minRenewal is the least time between two writes that change no holder.
	minRenewal = time.Minute
	// settleTime lets holders find a replica that has just started, before their absence counts against them.
	settleTime = 5 * time.Second
	// newHolderGrace lets word of a new holder's stream get from one replica to the others.
	newHolderGrace = 500 * time.Millisecond
	swapAttempts   = 4
)

func holderOf(lease *coordinationv1.Lease) string {
	if lease == nil {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// readLease returns nil for a Lease that does not exist.
func (h *Hub) readLease(ctx context.Context, from client.Reader, name string) (*coordinationv1.Lease, error) {
	var lease coordinationv1.Lease
	if err := from.Get(ctx, client.ObjectKey{Namespace: h.Namespace, Name: name}, &lease); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &lease, nil
}

// tenure is how a Lease's holder stands, as far as one sidecar is concerned.
type tenure int

const (
	// vacant: there is no holder, it is malformed, or its pod has gone.
	vacant tenure = iota
	yours
	// absent: its pod exists, and has no stream to the controller.
	absent
	alive
)

func (h *Hub) judge(ctx context.Context, s *stream, identity string) tenure {
	id, err := holder.Parse(identity)
	if err != nil {
		return vacant
	}
	if id.Pod == s.pod { // perhaps an earlier pod of this name
		if slices.Contains(h.addrsOf(ctx, s), id.Addr) {
			return yours
		}
		return vacant
	}
	h.mu.Lock()
	w := h.workloads[s.ref]
	attached := w != nil && w.attached(id.Pod)
	h.mu.Unlock()
	pods, err := h.Directory.PodsOf(ctx, s.ref)
	at := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == id.Pod })
	switch {
	case at >= 0 && len(pods[at].Status.PodIPs) > 0 && !slices.Contains(statusAddrs(pods[at]), id.Addr):
		return vacant
	case attached:
		return alive
	case err == nil && (at < 0 || pods[at].DeletionTimestamp != nil):
		return vacant
	case time.Since(*h.serving.Load()) < settleTime:
		return alive
	}
	return absent
}

func (h *Hub) addrsOf(ctx context.Context, s *stream) []netip.Addr {
	pods, _ := h.Directory.PodsOf(ctx, s.ref) // on an error the hello's addresses stand
	if pod := podByUID(pods, s.uid); pod != nil && len(pod.Status.PodIPs) > 0 {
		return statusAddrs(pod)
	}
	return s.addrs
}

// describe is the Lease as the sidecar needs to see it. A holder that has gone is left out, so that no time
// is lost in dialling it.
func (h *Hub) describe(ctx context.Context, s *stream, lease *coordinationv1.Lease, err error) wire.Lease {
	if err != nil {
		return wire.Lease{Error: err.Error()}
	}
	switch h.judge(ctx, s, holderOf(lease)) {
	case vacant:
		return wire.Lease{}
	case yours:
		return wire.Lease{Holder: holderOf(lease), Yours: true}
	}
	state := wire.Lease{Holder: holderOf(lease)}
	var service corev1.Service
	if h.Client.Get(ctx, client.ObjectKeyFromObject(lease), &service) == nil && isOwn(&service, s.ref) {
		if addr, err := netip.ParseAddr(service.Spec.ClusterIP); err == nil {
			state.Service = netip.AddrPortFrom(addr, podconfig.PeerPort)
		}
	}
	return state
}

func (h *Hub) answer(ctx context.Context, s *stream, w *workload, claim wire.Claim) {
	s.claimMu.Lock()
	defer s.claimMu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	if errors.Is(h.checkManaged(ctx, s.ref), errUnmanaged) {
		s.conn.Close()
		return
	}
	lease, err := h.swap(ctx, s, w, claim)
	state := h.describe(ctx, s, lease, err)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		s.told = state.Holder
	}
	s.conn.Post(wire.Message{Lease: &state})
}

// swap is the compare-and-swap. It starts from the cache, where a stale Lease costs only a conflict; but it
// tells no sidecar that another holds the Lease without asking the API server.
func (h *Hub) swap(ctx context.Context, s *stream, w *workload, claim wire.Claim) (*coordinationv1.Lease, error) {
	for attempt := range swapAttempts {
		var from client.Reader = h.Client
		if attempt > 0 {
			from = h.Live
		}
		lease, err := h.readLease(ctx, from, ObjectName(s.ref))
		if err != nil {
			return nil, fmt.Errorf("read the Lease: %w", err)
		}
		tenure := h.judge(ctx, s, holderOf(lease))
		if tenure == absent && lease.Spec.AcquireTime != nil && time.Since(lease.Spec.AcquireTime.Time).Abs() < newHolderGrace {
			tenure = alive
		}
		if !entitled(claim, tenure, holderOf(lease)) {
			if attempt == 0 {
				continue
			}
			return lease, nil
		}
		now := time.Now()
		if tenure == yours && !claim.Release && lease.Spec.RenewTime != nil && now.Sub(lease.Spec.RenewTime.Time).Abs() < minRenewal {
			return lease, nil
		}
		identity := ""
		if !claim.Release {
			addrs := h.addrsOf(ctx, s)
			if len(addrs) == 0 {
				return nil, errors.New("the pod's address is not known yet")
			}
			identity = holder.ID{Pod: s.pod, Addr: addrs[0]}.String()
		}
		if w.writes.Tokens() < 1 {
			return nil, errors.New("the Lease is changing hands too often")
		}
		lease, err = h.writeLease(ctx, s.ref, lease, identity, now)
		if err == nil {
			w.writes.Allow()
			leaseWrites.Inc()
			return lease, nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("write the Lease: %w", err)
		}
	}
	return nil, errors.New("the Lease kept changing")
}

// entitled says whether a claim may write the Lease. One witness is not enough to depose a holder: a
// NetworkPolicy between the pods would have them take the Lease from each other for ever.
func entitled(claim wire.Claim, tenure tenure, identity string) bool {
	if claim.Release {
		return tenure == yours
	}
	return tenure == vacant || tenure == yours || tenure == absent && claim.Suspect == identity
}

// writeLease creates the Lease if it is nil.
func (h *Hub) writeLease(ctx context.Context, ref api.Ref, lease *coordinationv1.Lease, identity string, now time.Time) (*coordinationv1.Lease, error) {
	exists := lease != nil
	if !exists {
		lease = &coordinationv1.Lease{}
	}
	h.mark(&lease.ObjectMeta, ref)
	spec, stamp := &lease.Spec, metav1.NewMicroTime(now)
	if identity != "" && identity != holderOf(lease) {
		spec.AcquireTime, spec.LeaseTransitions = &stamp, new(ptr.Deref(spec.LeaseTransitions, -1)+1)
	}
	spec.HolderIdentity, spec.RenewTime, spec.LeaseDurationSeconds = &identity, &stamp, new(int32(leaseSeconds))
	if exists {
		return lease, h.Client.Update(ctx, lease)
	}
	return lease, h.Client.Create(ctx, lease)
}
