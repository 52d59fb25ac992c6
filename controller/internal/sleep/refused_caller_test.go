package sleep

import (
	"net/netip"
	"testing"
	"time"

	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/internal/protocol"
)

func TestAServedCallerThatWouldBeRefusedIsRemembered(t *testing.T) {
	router, friend := protocol.Peer{Addr: netip.MustParseAddr("10.0.0.1"), Port: 8080}, protocol.Peer{
		Addr: netip.MustParseAddr("10.1.0.2"), Port: 8080,
	}
	var c refusals
	for _, step := range []struct {
		name        string
		now, called time.Duration
		peer        protocol.Peer
		barred      bool
		want        bool
	}{
		{"admitted", 0, 0, router, false, false},
		{"barred only after its call", time.Minute, 0, router, true, false},
		{"served though barred", time.Hour, time.Hour, router, true, true},
		{"another has called since", 2 * time.Hour, 2 * time.Hour, friend, true, true},
		{"the policy is corrected", 3 * time.Hour, 2 * time.Hour, friend, false, false},
		{"served again", 4 * time.Hour, 4 * time.Hour, router, true, true},
		{"long gone", refusedMemory + 5*time.Hour, 4 * time.Hour, router, true, false},
	} {
		now := epoch.Add(step.now)
		samples := map[string]stats.Observed{"a": {At: now, Sample: protocol.Sample{Quiet: step.now - step.called, Peer: &step.peer}}}
		got := c.findRefused(samples, time.Second, now, func(peer protocol.Peer) bool { return step.barred && peer == router })
		if (got == netip.MustParseAddrPort("10.0.0.1:8080")) != step.want {
			t.Errorf("%s: %q", step.name, got)
		}
	}
}
