//go:build !linux

package endpoints

import (
	"net"
	"time"
)

func urgentDataComes(*net.TCPConn, time.Time) bool { return false }
