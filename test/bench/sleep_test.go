//go:build bench

package bench

import (
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"lull.dev/lull/test/harness"
)

var released = flag.String("released", "99268b2", "the commit that falling asleep is compared with")

func TestFallingAsleep(t *testing.T) {
	e, _ := exclusive(t)
	now := timeSleeps(e)
	e.InstallCommit(*released)
	before := timeSleeps(e)
	report(t, "From the last answer to zero, with an `idle-after` of 10 s: p50, p95",
		seconds(median(now))+", "+seconds(quantile(now, 95)),
		"the first release: "+seconds(median(before))+", "+seconds(quantile(before, 95)), "no slower", median(now) <= median(before))
}

// timeSleeps has a few workloads share the runs, since a sleep is nearly all waiting.
func timeSleeps(e *harness.Env) (took []time.Duration) {
	const workloads = 4
	e = e.NewNamespace(harness.NamespaceSetting("idle-after", "10s"))
	var mu sync.Mutex
	var all sync.WaitGroup
	for i := range workloads {
		web := e.Deploy(fmt.Sprint("web-", i))
		all.Go(func() {
			for range max(1, *runs/workloads) {
				web.WaitAsleep()
				rest()
				web.Get("/")
				web.WaitWithdrawn()
				rest()
				web.Get("/")
				answered := time.Now()
				for web.Replicas() > 0 && time.Since(answered) < harness.Patience {
					time.Sleep(20 * time.Millisecond)
				}
				mu.Lock()
				took = append(took, time.Since(answered))
				mu.Unlock()
			}
		})
	}
	all.Wait()
	return took
}
