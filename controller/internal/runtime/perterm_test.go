package runtime

import (
	"context"
	"testing"
	"testing/synctest"

	"lull.dev/lull/test/fakeclock"
)

func TestWhatALeaderLearnsEndsWithItsTerm(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		var election Election
		var learned PerTerm[int]
		for range 2 {
			*learned.Get(&election) = 7 // as a follower
			term, end := context.WithCancel(t.Context())
			election.Lead(term)
			*learned.Get(&election)++
			if got := *learned.Get(&election); got != 1 {
				t.Errorf("within a term it has %d", got)
			}
			end()
			synctest.Wait()
			if learned.value != nil {
				t.Error("a former leader still holds it")
			}
		}
	})
}
