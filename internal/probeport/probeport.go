// Package probeport gives a program that serves nothing a port to be probed on, since admission policies often want probes in
// every container.
package probeport

import (
	"context"
	"fmt"
	"net"
	"time"
)

// Open accepts and closes connections, until the process ends, on the port that the chart's TCP probes dial.
func Open(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":8082")
	if err != nil {
		return fmt.Errorf("listen for probes: %w", err)
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				time.Sleep(time.Second) // out of descriptors; the kernel answers probes meanwhile
				continue
			}
			_ = conn.Close()
		}
	}()
	return nil
}
