package placeholder

import (
	"testing"
	"time"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/tuning"
)

func TestItLeavesItsServicesBeforeItExits(t *testing.T) {
	const lead, linger, session = tuning.PlaceholderUnready, 10 * time.Second, 5 * time.Minute
	deleted := time.Unix(1e9, 0)
	withGrace := func(grace time.Duration) *protocol.PlaceholderConfig {
		return &protocol.PlaceholderConfig{Grace: grace, Linger: linger, SessionLinger: session}
	}
	openUntil := func(end time.Duration) func(time.Duration) Clients {
		return func(at time.Duration) Clients { return Clients{Open: at < end} }
	}
	arrivingUntil := func(end time.Duration) func(time.Duration) Clients {
		return func(at time.Duration) Clients { return Clients{Last: deleted.Add(min(at, end))} }
	}
	forwarded := func(time.Duration) Clients { return Clients{Forwarded: true} }
	returning := func(at time.Duration) Clients { return Clients{Open: at != time.Minute && at < 2*time.Minute} }
	for name, c := range map[string]struct {
		config        *protocol.PlaceholderConfig
		clients       func(time.Duration) Clients
		unready, exit time.Duration
	}{
		"it has no client":                   {withGrace(0), openUntil(0), linger, linger + lead},
		"its last client has gone":           {withGrace(tuning.PlaceholderStop), openUntil(time.Minute), time.Minute, time.Minute + lead},
		"clients still arrive for a minute":  {withGrace(0), arrivingUntil(time.Minute), time.Minute + linger, time.Minute + linger + lead},
		"it has served a port-forward":       {withGrace(0), forwarded, session, session + lead},
		"its grace period runs out":          {withGrace(30 * time.Second), openUntil(time.Hour), 30*time.Second - lead, 30 * time.Second},
		"its namespace is deleted":           {withGrace(time.Second), openUntil(time.Hour), 0, time.Second},
		"a client comes while it is unready": {withGrace(0), returning, time.Minute, 2 * time.Minute},
		"the controller has never answered":  {nil, openUntil(0), 0, 0},
		"the controller needs it gone":       {&protocol.PlaceholderConfig{}, openUntil(time.Hour), 0, 0},
	} {
		s := BeginShutdown(deleted)
		for at := time.Duration(0); at <= c.exit; at += time.Second {
			if ready, exit := s.Advance(deleted.Add(at), c.config, c.clients(at)); ready != (at < c.unready) || exit != (at == c.exit) {
				t.Errorf("%s: after %s, ready is %t and exit is %t", name, at, ready, exit)
				break
			}
		}
	}
}
