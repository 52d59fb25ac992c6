package placeholder

import (
	"cmp"
	"time"

	"lull.dev/lull/internal/tuning"
)

// shutdown times the exit of a placeholder that has been deleted. It must be unready for a while first: a Service with no ready endpoint
// falls back on every terminating one that still serves, and would send clients to a process that has gone.
type shutdown struct {
	// grace is the grace period from which deadline was last set.
	grace                  time.Duration
	deadline, unreadySince time.Time
}

func beginShutdown(now time.Time) shutdown {
	return shutdown{deadline: now.Add(tuning.PlaceholderStop)}
}

// advance takes the grace period of the deletion, if that is known, and whether a client may still need the placeholder.
func (s *shutdown) advance(now time.Time, grace time.Duration, needed bool) (ready, exit bool) {
	if grace > 0 && grace != s.grace {
		s.grace, s.deadline = grace, now.Add(grace)
	}
	if !needed || s.deadline.Sub(now) <= tuning.PlaceholderUnready {
		s.unreadySince = cmp.Or(s.unreadySince, now)
	}
	return s.unreadySince.IsZero(), !now.Before(s.deadline) || !needed && now.Sub(s.unreadySince) >= tuning.PlaceholderUnready
}
