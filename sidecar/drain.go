package sidecar

import (
	"context"
	"time"

	"go.uber.org/zap"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/sidecar/internal/meter"
)

// setDrain starts, prolongs or (with a zero time) ends the drain. The caller holds mu.
func (s *Sidecar) setDrain(until time.Time) {
	changed := until.IsZero() != s.drainUntil.IsZero()
	s.drainUntil = until
	if changed && !until.IsZero() {
		s.drains++
	}
	if changed {
		s.log.Info("drain changed", zap.Bool("draining", !until.IsZero()))
		s.ready = false
		s.settleReadyPort()
		signal(s.drainChanged)
		signal(s.urgent)
	}
}

// settleReadyPort opens or closes the port to match the state. The caller holds mu.
func (s *Sidecar) settleReadyPort() {
	if s.awaitingListener || !s.drainUntil.IsZero() {
		s.sweep()
		s.readyPort.close()
	} else if err := s.readyPort.open(); err != nil {
		s.log.Error("cannot answer the readiness probe; will try again", zap.Error(err))
	}
}

// sweep accepts and closes the kubelet's probes of the ready port. Their source addresses show where its other probes come from,
// on any pod network. The caller holds mu.
func (s *Sidecar) sweep() { s.sockets.AddOwnAccepts(s.readyPort.sweep(s.sockets.AddNodeAddr)) }

// followDrains runs the early release at the start and after each drain, and watches each drain.
func (s *Sidecar) followDrains(ctx context.Context) {
	for ctx.Err() == nil {
		releasing, cancel := context.WithCancel(ctx)
		released := make(chan struct{})
		go func() {
			defer close(released)
			s.releaseEarly(releasing)
		}()
		for changed := false; !changed && ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-s.drainChanged:
				changed = true
			case <-time.After(protocol.Jitter(lookEvery)):
				s.mu.Lock()
				s.read(false)
				_, _ = s.outbound.Read(false) // this keeps its history whole, and the next sample reports any error
				s.settleReadyPort()
				s.mu.Unlock()
			}
		}
		cancel()
		<-released
		s.watchDrain(ctx)
	}
}

// watchDrain returns when no drain is in force. Until then it reports activity as soon as there is any.
func (s *Sidecar) watchDrain(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for known := time.Now().Add(-drainPoll); ; {
		s.mu.Lock()
		if time.Now().After(s.drainUntil) {
			s.setDrain(time.Time{})
			// The change is dealt with here, and must not cut short the early release that follows.
			select {
			case <-s.drainChanged:
			default:
			}
			s.mu.Unlock()
			return
		}
		began := time.Now()
		reading := s.read(false)
		s.mu.Unlock()
		last, _ := s.activity.Last()
		if last = meter.Later(last, reading.Doubt); last.After(known) {
			known = last
			signal(s.urgent)
		}
		// With thousands of sockets a scan is expensive, so scans take at most a tenth of the time.
		timer.Reset(max(drainPoll, 10*time.Since(began)))
		select {
		case <-ctx.Done():
			return
		case <-s.drainChanged:
		case <-timer.C:
		}
	}
}
