package sleep

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
)

// lastActivity has only what decides whether it is worth a write. noteTraffic adds the rest.
func lastActivity(before *v1alpha1.Activity, u *Memory) *v1alpha1.Activity {
	if u.Clock.LastActive().IsZero() {
		return before
	}
	activity := v1alpha1.Activity{}
	if peer := u.Clock.Peer; peer != nil && (before == nil || !before.Relayed) {
		activity.Peer, activity.Every = peer.Addr.String(), rhythm(peer)
	} else if before != nil { // This leader is new, nobody has called the pods, or the peer is not the client.
		activity = *before
	}
	activity.Time = stamp(u.Clock.LastActive())
	return &activity
}

func rhythm(peer *protocol.Peer) *metav1.Duration {
	if peer.Every <= 0 {
		return nil
	}
	return &metav1.Duration{Duration: max(peer.Every.Round(100*time.Millisecond), time.Millisecond)}
}

// noteTraffic adds to the next status what the samples say of the traffic. It looks at every sample, but changes a status that is not
// about to be written only for news.
func (r *Reconciler) noteTraffic(ctx context.Context, t *tracked, status *v1alpha1.SleeperStatus, s *Snapshot, now time.Time) {
	list := &t.callers
	if list.heard == nil {
		*list = recallCallers(&t.status)
	}
	if list.since = cmp.Or(list.since, now); slices.ContainsFunc(s.Pods, func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && !workload.HasContainer(&pod.Spec, api.SidecarContainer)
	}) {
		list.since = time.Time{}
	}
	news := r.takeCalls(ctx, list, s, status)
	list.expire(s.Pods, now)
	seen := r.observed(ctx, list, s, status.Observed)
	// With a list that is incomplete anyway, each passer-by would cost a write.
	news = news && list.missed.IsZero() || differs(seen, status.Observed)
	if !news && status.LastActivity == t.status.LastActivity {
		return
	}
	if last := t.unit.Clock.Peer; last != nil {
		named := r.name(ctx, s, status, last, t.unit.Clock.LastActive())
		status.LastActivity = &named[len(named)-1]
		status.LastActivity.Time = stamp(t.unit.Clock.LastActive())
	}
	status.Callers, status.Observed = slices.Clone(list.entries), seen
	for i := range status.Callers {
		a := &status.Callers[i]
		from, _, _ := strings.Cut(a.Pod, "/")
		a.MayProxy = a.Every != nil && from != "" && from != s.Ref.Namespace && r.Ingresses.MayExposeTraffic(ctx, from)
	}
}

func (r *Reconciler) takeCalls(ctx context.Context, list *callerList, s *Snapshot, status *v1alpha1.SleeperStatus) (news bool) {
	for _, pod := range s.Pods {
		sample, sampled := s.Samples[string(pod.UID)]
		if !sampled {
			continue
		}
		for _, call := range list.unheard(pod, sample, s.Settings.IdleAfter) {
			named := r.name(ctx, s, status, &call.Peer, sample.At.Add(-call.Ago))
			if unknown := named[0].Peer == ""; unknown || named[0].Relayed && len(r.relayed(s, status)) >= stats.MaxRelayed {
				list.missed = sample.At
			}
			for _, a := range named {
				if a.Peer != "" || a.Every != nil || len(named) == 1 {
					news = list.add(a) || news
				}
			}
		}
	}
	return news
}

// relayed lists the clients that have come through a stand-in since the last sleep began, or so shortly before that they were held.
func (r *Reconciler) relayed(s *Snapshot, status *v1alpha1.SleeperStatus) []stats.Relayed {
	return slices.DeleteFunc(r.Hub.Relayed(s.Ref), func(client stats.Relayed) bool {
		return len(status.History) > 0 && client.At.Add(tuning.FenceCovers).Before(status.History[len(status.History)-1].Slept.Time)
	})
}

// name says who is behind a peer. The last of its results has the peer's time and rhythm. Where that is a stand-in with several
// clients, these come before, and the last has no Peer.
func (r *Reconciler) name(
	ctx context.Context, s *Snapshot, status *v1alpha1.SleeperStatus, peer *protocol.Peer, at time.Time,
) (named []v1alpha1.Activity) {
	path, _, _ := strings.Cut(peer.Path, "?") // a query can hold a secret
	call := v1alpha1.Activity{
		Time: stamp(at), Port: int32(peer.Port), Outbound: peer.Outbound, Every: rhythm(peer), Path: fmt.Sprintf("%.100s", path),
	}
	pod := r.View.PodByIP(ctx, peer.Addr)
	if pod == nil || peer.Outbound || pod.Namespace != r.View.Namespace && pod.Labels[api.Role] == "" {
		return []v1alpha1.Activity{r.from(ctx, call, peer.Addr)}
	}
	for _, client := range r.relayed(s, status) {
		a := r.from(ctx, v1alpha1.Activity{Time: stamp(client.At), Port: int32(client.Port), Relayed: true}, client.Addr)
		if a.Port == call.Port && !slices.ContainsFunc(named, func(b v1alpha1.Activity) bool { return sameCaller(&a, &b) }) {
			named = append(named, a)
		}
	}
	if call.Relayed = true; len(named) == 1 {
		call.Peer, call.Pod, call.Workload, named = named[0].Peer, named[0].Pod, named[0].Workload, nil
	}
	return append(named, call)
}

// from completes a call with what the cluster knows of an address.
func (r *Reconciler) from(ctx context.Context, a v1alpha1.Activity, addr netip.Addr) v1alpha1.Activity {
	a.Peer = addr.String()
	if pod := r.View.PodByIP(ctx, addr); pod != nil && !pod.Spec.HostNetwork {
		a.Pod, a.Workload = pod.Namespace+"/"+pod.Name, fmt.Sprintf("%.320s", r.View.OwnerOf(ctx, pod))
	}
	return a
}

// observed has the facts that keep a workload up only under other settings, or once it is quiet. They stay while it has no sample.
func (r *Reconciler) observed(ctx context.Context, list *callerList, s *Snapshot, before *v1alpha1.Observed) *v1alpha1.Observed {
	if list.since.IsZero() {
		return nil
	}
	seen := &v1alpha1.Observed{Since: stamp(list.since)}
	if !list.missed.IsZero() {
		seen.MissedCaller = new(stamp(list.missed))
	}
	var lasting []netip.AddrPort
	sampled, before := false, cmp.Or(before, &v1alpha1.Observed{})
	for _, pod := range s.Pods {
		if outbound := s.Samples[string(pod.UID)].Outbound; outbound != nil {
			sampled, seen.WatchesAPI, lasting = true, seen.WatchesAPI || outbound.WatchesAPI, append(lasting, outbound.Lasting...)
		}
	}
	if !sampled {
		seen.WatchesAPI, seen.Outside = before.WatchesAPI, before.Outside
	}
	if len(lasting) == 0 || !blockers.Worker(s.Subject) {
		return seen
	}
	for _, peer := range lasting {
		if !slices.Contains(s.Settings.IgnorePorts, peer.Port()) &&
			(peer.String() == before.Outside || seen.Outside == "" && !r.View.InCluster(ctx, peer.Addr())) {
			seen.Outside = peer.String()
		}
	}
	return seen
}

// differs leaves out the times, which may wait for the next write.
func differs(a, b *v1alpha1.Observed) bool {
	if a == nil || b == nil {
		return a != b
	}
	return (a.MissedCaller == nil) != (b.MissedCaller == nil) || a.WatchesAPI != b.WatchesAPI || a.Outside != b.Outside
}
