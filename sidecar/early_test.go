package sidecar

import (
	"context"
	"slices"
	"testing"
	"time"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/test/fakeclock"
)

func TestReadinessProber(t *testing.T) {
	const second = time.Second
	// passing says when a probe passes: from the first moment to the second, from the third, and so on.
	type passing []time.Duration
	for _, c := range []struct {
		name               string
		startup, readiness *protocol.Probe
		starts, readies    passing
		// want has the moments at which Ready changes, each up to a probe's pause late.
		want []time.Duration
	}{
		{
			name:      "is prompt, and stops when the kubelet knows",
			readiness: &protocol.Probe{PeriodSeconds: 10}, readies: passing{2 * second},
			want: []time.Duration{2 * second, 18 * second},
		},
		{
			name:      "honours the initial delay",
			readiness: &protocol.Probe{InitialDelaySeconds: 5}, readies: passing{0},
			want: []time.Duration{5 * second, 12 * second},
		},
		{
			name:    "waits for the startup probe",
			startup: &protocol.Probe{}, starts: passing{3 * second}, readiness: &protocol.Probe{}, readies: passing{0},
			want: []time.Duration{3 * second, 12 * second},
		},
		{
			name:      "needs an unbroken streak, a period apart",
			readiness: &protocol.Probe{PeriodSeconds: 2, SuccessThreshold: 3}, readies: passing{0, 3 * second, 5 * second},
			want: []time.Duration{9 * second, 17 * second},
		},
		{
			name:      "withdraws and renews",
			readiness: &protocol.Probe{}, readies: passing{0, second, 2 * second},
			want: []time.Duration{0, second, 2 * second, 9 * second},
		},
		{name: "gives up on an app that never passes", readiness: &protocol.Probe{}},
	} {
		t.Run(c.name, func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				always := make(chan struct{})
				close(always)
				began := time.Now()
				var got []time.Duration
				e := readinessProber{
					pod:   &protocol.SidecarEnv{Containers: []protocol.Container{{Startup: c.startup, Readiness: c.readiness}}},
					start: began, awaited: func() <-chan struct{} { return always }, listens: func() bool { return true },
					setReady: func(bool) { got = append(got, time.Since(began)) },
					passes: func(_ context.Context, p *protocol.Probe) bool {
						moments := c.readies
						if p == c.startup {
							moments = c.starts
						}
						past, _ := slices.BinarySearch(moments, time.Since(began)+1)
						return past%2 == 1
					},
				}
				e.run(t.Context())
				onTime := func(got, want time.Duration) bool { return want <= got && got <= want+want/100+confirmEvery }
				if !slices.EqualFunc(got, c.want, onTime) || len(got) > 0 && got[0] > c.want[0]+pace(c.want[0]) {
					t.Errorf("Ready changed at %v, want %v", got, c.want)
				}
			})
		})
	}
}
