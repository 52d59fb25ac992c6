package app

import (
	"io"
	"net"
)

func eachConn(handle func(net.Conn)) func(net.Listener) error {
	return func(listener net.Listener) error {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			go func() {
				defer func() { _ = conn.Close() }()
				handle(conn)
			}()
		}
	}
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func drain(conn net.Conn) {
	if received, err := io.ReadAll(conn); err == nil {
		_, _ = conn.Write(received)
	}
}

func greet(conn net.Conn) {
	if _, err := io.WriteString(conn, Greeting); err == nil {
		echo(conn)
	}
}
