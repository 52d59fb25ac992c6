package placeholder

import (
	"cmp"
	"time"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/tuning"
)

// Shutdown times the exit of a placeholder that has been deleted. It must be unready for a while first: a Service with no ready endpoint
// falls back on every terminating one that still serves, and would send clients to a process that has gone.
type Shutdown struct {
	// grace is the grace period from which deadline was last set.
	grace                         time.Duration
	began, deadline, unreadySince time.Time
}

// Clients is what a placeholder knows of its clients.
type Clients struct {
	// Last is when a client was last led to a pod.
	Last time.Time
	// Open says that it has a connection or a flow now, and Forwarded that it has ever served a port-forward.
	Open, Forwarded bool
}

// BeginShutdown starts the clock when the placeholder is told to stop.
func BeginShutdown(now time.Time) *Shutdown {
	return &Shutdown{began: now, deadline: now.Add(tuning.PlaceholderStop)}
}

// Advance says whether the placeholder should still be ready, and whether it may exit. config is nil until the controller has sent one.
func (s *Shutdown) Advance(now time.Time, config *protocol.PlaceholderConfig, clients Clients) (ready, exit bool) {
	if config == nil || config.Linger == 0 {
		return false, true
	}
	if config.Grace > 0 && config.Grace != s.grace {
		s.grace, s.deadline = config.Grace, now.Add(config.Grace)
	}
	linger := config.Linger
	if clients.Forwarded {
		linger = max(linger, config.SessionLinger)
	}
	needed := clients.Open || now.Sub(s.began) < linger || now.Sub(clients.Last) < linger
	if !needed || s.deadline.Sub(now) <= tuning.PlaceholderUnready {
		s.unreadySince = cmp.Or(s.unreadySince, now)
	}
	return s.unreadySince.IsZero(), !now.Before(s.deadline) || !needed && now.Sub(s.unreadySince) >= tuning.PlaceholderUnready
}
