package fakeclock

import (
	"runtime"
	"sync"
	"testing"
	"time"
)

// With synctest.Test in its place, this crashes under the race detector.
func TestTimersMayFireAtOnce(t *testing.T) {
	before := runtime.GOMAXPROCS(0)
	Test(t, func(t *testing.T) {
		began := time.Now()
		var timers sync.WaitGroup
		for range 4 {
			timers.Go(func() {
				for range 50_000 {
					<-time.After(0)
				}
				time.Sleep(time.Hour)
			})
		}
		timers.Wait()
		if took := time.Since(began); took != time.Hour {
			t.Errorf("the clock moved by %s", took)
		}
	})
	if after := runtime.GOMAXPROCS(0); after != before {
		t.Errorf("GOMAXPROCS went from %d to %d", before, after)
	}
}
