package stats

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
)

const (
	// leaseSeconds is only for people who read the Lease. Lull judges a holder by its connections, not by the clock.
	leaseSeconds = 600
	// minRenewal is the least time between two writes that change no holder.
	minRenewal = time.Minute
	// settleTime lets holders find a replica that has just started, before their absence counts against them.
	settleTime = 5 * time.Second
	// newHolderGrace lets word of a new holder's stream get from one replica to the others.
	newHolderGrace = 500 * time.Millisecond
	swapAttempts   = 4
)

// leaseWriter writes each workload's Lease, on its sidecars' behalf.
type leaseWriter struct {
	*Options
	attached func(ref api.Ref, pod string) bool
	// serving is when this replica began to take sidecars.
	serving *atomic.Pointer[time.Time]
}

func holderOf(lease *coordinationv1.Lease) string {
	if lease == nil {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// readLease returns nil for a Lease that does not exist.
func (o *Options) readLease(ctx context.Context, from client.Reader, name string) (*coordinationv1.Lease, error) {
	var lease coordinationv1.Lease
	if err := from.Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: name}, &lease); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &lease, nil
}

// holderState is the state of a Lease's holder, as one sidecar sees it.
type holderState int

const (
	// vacant means that there is no holder, that its identity is malformed, or that its pod has gone.
	vacant holderState = iota
	yours
	// absent means that the holder's pod exists, but has no stream to the controller.
	absent
	alive
)

func (l *leaseWriter) judge(ctx context.Context, s *stream, identity string) holderState {
	id, err := protocol.ParsePodID(identity)
	if err != nil {
		return vacant
	}
	if id.Pod == s.pod { // perhaps an earlier pod of this name
		if slices.Contains(l.addrsOf(ctx, s), id.Addr) {
			return yours
		}
		return vacant
	}
	attached := l.attached(s.ref, id.Pod)
	pods, err := l.Directory.PodsOf(ctx, s.ref)
	at := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == id.Pod })
	switch {
	case at >= 0 && len(pods[at].Status.PodIPs) > 0 && !slices.Contains(workload.Addrs(pods[at]), id.Addr):
		return vacant
	case attached:
		return alive
	case err == nil && (at < 0 || pods[at].DeletionTimestamp != nil):
		return vacant
	case time.Since(*l.serving.Load()) < settleTime:
		return alive
	}
	return absent
}

func (l *leaseWriter) addrsOf(ctx context.Context, s *stream) []netip.Addr {
	pods, _ := l.Directory.PodsOf(ctx, s.ref) // on an error, the addresses from the handshake are used
	if pod := podByUID(pods, s.uid); pod != nil && len(pod.Status.PodIPs) > 0 {
		return workload.Addrs(pod)
	}
	return s.addrs
}

// describe is the Lease as the sidecar needs to see it. A holder that has gone is left out, so that no time
// is lost in dialling it.
func (l *leaseWriter) describe(ctx context.Context, s *stream, lease *coordinationv1.Lease, err error) protocol.Lease {
	if err != nil {
		return protocol.Lease{Error: err.Error()}
	}
	switch l.judge(ctx, s, holderOf(lease)) {
	case vacant:
		return protocol.Lease{}
	case yours:
		return protocol.Lease{Holder: holderOf(lease), Yours: true}
	}
	state := protocol.Lease{Holder: holderOf(lease)}
	var service corev1.Service
	if l.Client.Get(ctx, client.ObjectKeyFromObject(lease), &service) == nil && isOwn(&service, s.ref) {
		if addr, err := netip.ParseAddr(service.Spec.ClusterIP); err == nil {
			state.Service = netip.AddrPortFrom(addr, protocol.PeerPort)
		}
	}
	return state
}

// swap applies a claim by compare-and-swap. Its first attempt reads the cache, where a stale Lease costs only a conflict. It
// asks the API server before it tells a sidecar that another holds the Lease.
func (l *leaseWriter) swap(ctx context.Context, s *stream, writes *rate.Limiter, claim protocol.Claim) (*coordinationv1.Lease, error) {
	for attempt := range swapAttempts {
		var from client.Reader = l.Client
		if attempt > 0 {
			from = l.Live
		}
		lease, err := l.readLease(ctx, from, s.ref.StatsName())
		if err != nil {
			return nil, fmt.Errorf("read the Lease: %w", err)
		}
		holderState := l.judge(ctx, s, holderOf(lease))
		if holderState == absent && lease.Spec.AcquireTime != nil && time.Since(lease.Spec.AcquireTime.Time).Abs() < newHolderGrace {
			holderState = alive
		}
		if !entitled(claim, holderState, holderOf(lease)) {
			if attempt == 0 {
				continue
			}
			return lease, nil
		}
		now := time.Now()
		if holderState == yours && !claim.Release && lease.Spec.RenewTime != nil && now.Sub(lease.Spec.RenewTime.Time).Abs() < minRenewal {
			return lease, nil
		}
		identity := ""
		if !claim.Release {
			addrs := l.addrsOf(ctx, s)
			if len(addrs) == 0 {
				return nil, errors.New("the pod's address is not known yet")
			}
			identity = protocol.PodID{Pod: s.pod, Addr: addrs[0]}.String()
		}
		if writes.Tokens() < 1 {
			return nil, errors.New("the Lease is changing hands too often")
		}
		lease, err = l.writeLease(ctx, s.ref, lease, identity, now)
		if err == nil {
			writes.Allow()
			leaseWrites.Inc()
			return lease, nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("write the Lease: %w", err)
		}
	}
	return nil, errors.New("the Lease kept changing")
}

// entitled says whether a claim may write the Lease. One sidecar's suspicion is not enough to replace a holder, which must
// also be absent. Otherwise two pods with a NetworkPolicy between them would take the Lease from each other for ever.
func entitled(claim protocol.Claim, holderState holderState, identity string) bool {
	if claim.Release {
		return holderState == yours
	}
	return holderState == vacant || holderState == yours || holderState == absent && claim.Suspect == identity
}

// writeLease creates the Lease if it is nil.
func (l *leaseWriter) writeLease(
	ctx context.Context, ref api.Ref, lease *coordinationv1.Lease, identity string, now time.Time,
) (*coordinationv1.Lease, error) {
	exists := lease != nil
	if !exists {
		lease = &coordinationv1.Lease{}
	}
	l.mark(&lease.ObjectMeta, ref)
	spec, stamp := &lease.Spec, metav1.NewMicroTime(now)
	if identity != "" && identity != holderOf(lease) {
		spec.AcquireTime, spec.LeaseTransitions = &stamp, new(ptr.Deref(spec.LeaseTransitions, -1)+1)
	}
	spec.HolderIdentity, spec.RenewTime, spec.LeaseDurationSeconds = &identity, &stamp, new(int32(leaseSeconds))
	if exists {
		return lease, l.Client.Update(ctx, lease)
	}
	return lease, l.Client.Create(ctx, lease)
}
