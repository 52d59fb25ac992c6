package httpmeter

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A connection keeps a small buffer, and borrows a large one while its reads fill it.
const (
	smallBuffer = 4 << 10
	largeBuffer = 128 << 10
)

var (
	smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
)

// pump hands what it reads to sink, until either fails. A clean end is io.EOF.
func (m *Meter) pump(from *net.TCPConn, sink func([]byte) error) error {
	small := smallBuffers.Get().(*[smallBuffer]byte)
	defer smallBuffers.Put(small)
	for {
		n, err := relay(from, small[:], sink)
		if err == nil && n == smallBuffer && m.spareBuffers.Load() > 0 {
			m.spareBuffers.Add(-1)
			large := largeBuffers.Get().(*[largeBuffer]byte)
			for err == nil && n >= smallBuffer {
				n, err = relay(from, large[:], sink)
			}
			largeBuffers.Put(large)
			m.spareBuffers.Add(1)
		}
		if err != nil {
			return err
		}
	}
}

func relay(from *net.TCPConn, buffer []byte, sink func([]byte) error) (int, error) {
	n, err := from.Read(buffer)
	if err != nil {
		return 0, err
	}
	return n, sink(buffer[:n])
}

// listen sets keep-alives on the listener, whose connections inherit them: Go would set them on each anew.
func listen(port uint16) (*net.TCPListener, error) {
	const keepAliveSeconds = 15
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepAliveSeconds)
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveSeconds)
		})
	}}
	config.SetMultipathTCP(false) // Multipath TCP would make each accept slower.
	listener, err := config.Listen(context.Background(), "tcp", ":"+strconv.Itoa(int(port)))
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

var dialer = net.Dialer{
	KeepAlive: -1,
	Control: func(_, _ string, raw syscall.RawConn) error {
		// All of these connections have the same two addresses, so TIME_WAIT would use up the ports at 500
		// a second. With this, a closed socket is dropped once the app has its FIN.
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_LINGER2, -1) })
	},
}

// dial waits for an app whose backlog is full for as long as the kernel does, as the client would without the meter.
func dial(app netip.AddrPort) (*net.TCPConn, error) {
	return dialer.DialTCP(context.Background(), "tcp", netip.AddrPort{}, app)
}

// redial gives up soon, since its callers hold a session's lock.
func redial(app netip.AddrPort) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), redialLimit)
	defer cancel()
	return dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, app)
}

// descriptorLimit is how many files and sockets the process may have open. Zero is unknown.
func descriptorLimit() int64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int64(min(limit.Cur, math.MaxInt64))
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

func control(conn syscall.Conn, do func(fd int)) {
	// It fails only for a closed connection, of which there is nothing to know.
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { do(int(fd)) })
	}
}

// queued reports whether the connection is alive and holds data that has not left yet.
func queued(conn *net.TCPConn) (yes bool) {
	control(conn, func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		yes = err == nil && info.State != unix.BPF_TCP_CLOSE && info.Notsent_bytes > 0
	})
	return yes
}

func unread(conn *net.TCPConn) (yes bool) {
	control(conn, func(fd int) {
		waiting, err := unix.IoctlGetInt(fd, unix.SIOCINQ)
		yes = err != nil || waiting > 0
	})
	return yes
}

// closedFirst reports whether the app provably closed before it had any of the request. A FIN acknowledges
// all that its sender has received, and before is what had passed by the time of the request.
func closedFirst(upstream *net.TCPConn, cause error, before traffic) (yes bool) {
	if !errors.Is(cause, io.EOF) {
		return false
	}
	control(upstream, func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		// The SYN counts as a byte. After a reset, which a write may have taken for its own error, the
		// read ends as if by a FIN; but only a real one adds a byte to what was received.
		yes = err == nil && info.Bytes_acked <= before.sent+1 && info.Bytes_received == before.received+1
	})
	return yes
}
