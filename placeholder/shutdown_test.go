package placeholder

import (
	"testing"
	"time"

	"lull.dev/lull/internal/tuning"
)

func TestItLeavesItsServicesBeforeItExits(t *testing.T) {
	const lead = tuning.PlaceholderUnready
	until := func(end time.Duration) func(time.Duration) bool {
		return func(at time.Duration) bool { return at < end }
	}
	for name, c := range map[string]struct {
		grace         time.Duration
		needed        func(time.Duration) bool
		unready, exit time.Duration
	}{
		"its last client has gone":  {tuning.PlaceholderStop, until(time.Minute), time.Minute, time.Minute + lead},
		"its grace period runs out": {30 * time.Second, until(time.Hour), 30*time.Second - lead, 30 * time.Second},
		"its namespace is deleted":  {time.Second, until(time.Hour), 0, time.Second},
		"a client comes while it is unready": {
			0, func(at time.Duration) bool { return at != time.Minute && at < 2*time.Minute }, time.Minute, 2 * time.Minute,
		},
	} {
		deleted := time.Unix(1e9, 0)
		s := beginShutdown(deleted)
		for at := time.Duration(0); at <= c.exit; at += time.Second {
			if ready, exit := s.advance(deleted.Add(at), c.grace, c.needed(at)); ready != (at < c.unready) || exit != (at == c.exit) {
				t.Errorf("%s: after %s, ready is %t and exit is %t", name, at, ready, exit)
				break
			}
		}
	}
}
