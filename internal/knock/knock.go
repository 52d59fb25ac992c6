// Package knock tries an address without making a connection. The last packet of the handshake is held back and a reset goes in its
// place, so no program at the other end accepts, logs or counts anything.
package knock

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// Answer is what came back.
type Answer uint8

// The answers.
const (
	Silence Answer = iota
	Refused
	Open
)

// Timeout outlasts one lost packet.
const Timeout = 1500 * time.Millisecond

// At knocks once.
func At(ctx context.Context, address netip.AddrPort) Answer {
	answer, _ := knock(ctx, address)
	return answer
}

// Marked knocks once, and reports whether a listener with the Mark answered.
func Marked(ctx context.Context, address netip.AddrPort) bool {
	_, marked := knock(ctx, address)
	return marked
}

func knock(ctx context.Context, address netip.AddrPort) (answer Answer, marked bool) {
	dialer := net.Dialer{Timeout: Timeout, KeepAlive: -1, Control: holdBack}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return Refused, false
	}
	if err != nil {
		return Silence, false
	}
	defer func() { _ = conn.Close() }()
	return Open, bearsMark(conn)
}
