package sleep

import (
	"net/netip"
	"time"

	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/internal/protocol"
)

// refusedMemory outlasts a weekend, when the caller is away and the workload would otherwise sleep.
const refusedMemory = 7 * 24 * time.Hour

// refusals finds a client that the pods serve but the activator would refuse. A network may admit more than its NetworkPolicies
// say, by policies of its own kind or by enforcing none, and only the pods' real callers show that.
type refusals struct {
	// judged is the time of the latest call that was checked. An earlier call is not checked again, since the policies may have
	// changed after it.
	judged  time.Time
	refused protocol.Peer
	called  time.Time
}

// findRefused takes in the latest samples, and gives the address of a caller that would be refused, with the port that it calls.
func (c *refusals) findRefused(
	samples map[string]stats.Observed, jitter time.Duration, now time.Time, refuses func(protocol.Peer) bool,
) netip.AddrPort {
	before := c.judged.Add(jitter)
	for _, sample := range samples {
		peer, at := sample.Peer, sample.At.Add(-sample.Quiet)
		if peer == nil || peer.Outbound || peer.Addr.IsLoopback() || !at.After(before) {
			continue
		}
		if at.After(c.judged) {
			c.judged = at
		}
		if refuses(*peer) {
			c.refused, c.called = *peer, at
		}
	}
	if now.Sub(c.called) > refusedMemory || !refuses(c.refused) {
		c.called = time.Time{}
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(c.refused.Addr, c.refused.Port)
}
