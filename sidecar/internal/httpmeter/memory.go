package httpmeter

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// The sidecar would take every connection with it if it were killed for its memory. So half of its limit goes to
// sessions, and an eighth to large buffers. The rest is for the program, the collector and the kernel's sockets.
const (
	// sessionCost is two goroutines, their small buffers and the parser.
	sessionCost = 24 << 10
	// sessionSockets are the client's, the app's, and the one that is about to replace the app's.
	sessionSockets = 3
	// A full meter closes a twentieth of its sessions at once, since finding the stalest means looking at all.
	shedShare = 20
)

// budget gives how many sessions and large buffers fit in the limits on memory and on descriptors. Zero is no limit.
func budget(memory, descriptors int64) (sessions, buffers int64) {
	memory, descriptors = cmp.Or(memory, math.MaxInt64), cmp.Or(descriptors, math.MaxInt64)
	return max(min(memory/2/sessionCost, descriptors/sessionSockets), 1), memory / 8 / largeBuffer
}

// makeRoom returns once there is room for one more session. It closes those that have been idle longest between two requests, as
// any server may. While there are none, new clients wait in the kernel's backlog.
func (m *Meter) makeRoom() {
	for m.full() && !m.stopping.Load() {
		type idler struct {
			*session
			since time.Time
		}
		var idle []idler
		for _, s := range m.snapshot() {
			if since, isIdle := s.idleSince(); isIdle {
				idle = append(idle, idler{s, since})
			}
		}
		slices.SortFunc(idle, func(a, b idler) int { return a.since.Compare(b.since) })
		for _, s := range idle[:min(len(idle), int(m.maxSessions/shedShare)+1)] {
			s.closeIfIdle()
		}
		time.Sleep(acceptPause)
	}
}

func (m *Meter) full() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return int64(len(m.sessions)) >= m.maxSessions
}

// idle reports whether the client has asked for nothing that is still to come. The caller holds mu.
func (s *session) idle() bool {
	silent := !s.parser.clientSent && s.lastFromApp.IsZero() && time.Since(s.opened) > portCheckAge
	return silent || s.parser.atRest() && !s.writing && time.Since(s.lastFromApp) > staleAfter
}

func (s *session) idleSince() (time.Time, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastFromApp.IsZero() {
		return s.opened, s.idle()
	}
	return s.lastFromApp, s.idle()
}

func (s *session) closeIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle() && !unread(s.client) && !queued(s.client) {
		_ = s.client.Close()
	}
}
