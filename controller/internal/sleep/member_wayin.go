package sleep

import (
	"net/netip"
	"slices"
	"time"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/blockers"
)

// reconnectTime keeps a tunnel up while it reconnects. A member still counts as a way in for this long after its connection has
// gone, or for its idle-after if that is longer.
const reconnectTime = time.Minute

// memberMemory is what the leader remembers of a member between decisions.
type memberMemory struct {
	outside     netip.AddrPort
	outsideSeen time.Time
	// plainStarts counts, for each callee that is taken to be needed at the start, the wakes since the last sign of that.
	plainStarts map[string]int32
}

// findWayIn looks for a connection on which visitors could reach a member that has no Service. It does not wait to see the member
// call another, since a tunnel that nobody has visited yet has called none, and nothing could wake it for its first visitor.
func (m *memberMemory) findWayIn(s *Snapshot, now time.Time, inCluster func(netip.Addr) bool) netip.AddrPort {
	if !s.grouped() || s.Suspended() || !blockers.Worker(s.Subject) {
		m.outside = netip.AddrPort{}
		return m.outside
	}
	var lasting []netip.AddrPort
	for _, pod := range s.Pods {
		if outbound := s.Samples[string(pod.UID)].Outbound; outbound != nil && pod.DeletionTimestamp == nil {
			lasting = append(lasting, outbound.Lasting...)
		}
	}
	counts := func(peer netip.AddrPort) bool {
		return !slices.Contains(s.Settings.IgnorePorts, peer.Port()) && !inCluster(peer.Addr())
	}
	switch i := slices.IndexFunc(lasting, counts); {
	case i >= 0 && slices.Contains(lasting, m.outside) && counts(m.outside): // the same one, so that its message does not change
		m.outsideSeen = now
	case i >= 0:
		m.outside, m.outsideSeen = lasting[i], now
	case m.outside.IsValid() && (!counts(m.outside) || now.Sub(m.outsideSeen) > max(s.Settings.IdleAfter, reconnectTime)):
		m.outside = netip.AddrPort{}
	}
	return m.outside
}

// asMember gives the reason for which a quiet member stays up, though its group may sleep.
func (d *decider) asMember() blockers.Verdict {
	if !d.wayIn.IsValid() {
		return blockers.Verdict{}
	}
	return blockers.New(api.ReasonWayIn, "It has no Service and keeps a connection to %s, outside the cluster, "+
		"as a tunnel does. So it stays up, and its calls wake its group as a visitor's would. "+
		"If nothing arrives that way, add %d to %signore-ports.", d.wayIn, d.wayIn.Port(), api.Prefix)
}
