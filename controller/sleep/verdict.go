package sleep

import (
	"cmp"
	"context"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/internal/obstacle"
)

// Verdict is a reason with its explanation. The zero value is "nothing in the way".
type Verdict obstacle.Verdict

func verdict(reason api.Reason, format string, args ...any) Verdict {
	return Verdict(obstacle.New(reason, format, args...))
}

// Found reports whether there is a verdict.
func (v Verdict) Found() bool { return obstacle.Verdict(v).Found() }

// LeftAlone reports whether the verdict makes the workload Unmanaged, rather than merely awake.
func (v Verdict) LeftAlone() bool { return obstacle.Verdict(v).LeftAlone() }

// Obstacle gives the first thing in the workload's own objects that rules out sleep, whatever the traffic, where there are no placeholders.
func Obstacle(s *cluster.Subject) Verdict {
	stranded, _ := obstacle.Route(context.Background(), s, obstacle.Network{}) // with no readers it cannot fail
	return Verdict(cmp.Or(obstacle.Of(s), stranded))
}
