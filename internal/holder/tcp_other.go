//go:build !linux

package holder

import "syscall"

func limitRetransmission(_, _ string, _ syscall.RawConn) error { return nil }
