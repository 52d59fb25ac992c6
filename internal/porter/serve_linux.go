package porter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// store is the sockets that the porter holds.
type store map[uint16]message

// Serve holds sockets for one controller process after another, until ctx ends. It tells report of each process
// that it loses for any reason but its end.
func Serve(ctx context.Context, address string, report func(error)) error {
	listener, err := net.ListenUnix(network, &net.UnixAddr{Net: network, Name: address})
	if err != nil {
		return fmt.Errorf("wait for the controller: %w", err)
	}
	defer func() { _ = listener.Close() }()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	held := store{}
	defer func() {
		for port := range held {
			held.drop(port)
		}
	}()
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("accept the controller: %w", err)
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		if err := held.attend(conn); stop() && !errors.Is(err, io.EOF) {
			report(err)
		}
		_ = conn.Close()
	}
}

func (s store) attend(conn *net.UnixConn) error {
	for _, m := range s {
		if err := send(conn, m); err != nil {
			return err
		}
	}
	if err := send(conn, message{socket: noSocket}); err != nil {
		return err
	}
	for buffer := make([]byte, maxMessage); ; {
		m, err := receive(conn, buffer)
		if err != nil {
			return err
		}
		if s.drop(m.port); m.socket != noSocket {
			s[m.port] = m
		}
	}
}

func (s store) drop(port uint16) {
	if m, held := s[port]; held {
		_ = unix.Close(m.socket)
		delete(s, port)
	}
}
