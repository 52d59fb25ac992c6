// Package fakeclock runs a test under the fake clock of testing/synctest.
package fakeclock

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// running keeps two tests from changing GOMAXPROCS at once.
var running sync.Mutex

// Test is synctest.Test on one processor. In Go 1.26, all the timers of a bubble share one context of the race detector, and two
// that fire at once on different threads corrupt it, which crashes the test binary. The detector loses nothing on one processor,
// since it judges by synchronization and not by timing.
func Test(t *testing.T, test func(*testing.T)) {
	t.Helper()
	running.Lock()
	defer running.Unlock()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, test)
}
