// Package podnet runs a package's tests in a network namespace of their own that resembles a pod's. The
// sidecar has fixed ports and sees every socket around it, so it cannot be tested in a shared one.
package podnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Addresses in the namespace. All are local to it, so a test can connect from any of them.
var (
	Pod, Pod6       = netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("2001:db8::10")
	Node, Node6     = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")
	Client, Client6 = netip.MustParseAddr("198.51.100.7"), netip.MustParseAddr("2001:db8:1::7")
	Loopback        = netip.MustParseAddr("127.0.0.1")
)

const insideVariable = "LULL_TEST_PODNET"

var unavailable error

// Main is the body of a TestMain. Where no namespace can be made, it runs the tests that need none.
func Main(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		unavailable = configure()
		os.Exit(m.Run())
	}
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Env = append(os.Environ(), insideVariable+"=1")
	again.Stdout, again.Stderr = os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if os.Geteuid() != 0 {
		again.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		again.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		again.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if unavailable = again.Start(); unavailable != nil {
		os.Exit(m.Run())
	}
	if again.Wait() != nil {
		os.Exit(1)
	}
}

// Require skips a test that has no namespace to run in. In CI that is a failure.
func Require(t testing.TB) {
	t.Helper()
	if unavailable != nil && os.Getenv("CI") != "" {
		t.Fatalf("cannot make a network namespace: %v", unavailable)
	} else if unavailable != nil {
		t.Skipf("cannot make a network namespace: %v", unavailable)
	}
}

func configure() error {
	v4, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(v4) }()
	v6, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(v6) }()

	// NewIfreq fails only for a long name.
	up, _ := unix.NewIfreq("lo")
	up.SetUint16(unix.IFF_UP)
	err = unix.IoctlIfreq(v4, unix.SIOCSIFFLAGS, up)
	for i, addr := range []netip.Addr{Pod, Node, Client} {
		alias, _ := unix.NewIfreq(fmt.Sprint("lo:", i))
		err = errors.Join(err, alias.SetInet4Addr(addr.AsSlice()), unix.IoctlIfreq(v4, unix.SIOCSIFADDR, alias))
		err = errors.Join(err, alias.SetInet4Addr([]byte{255, 255, 255, 255}), unix.IoctlIfreq(v4, unix.SIOCSIFNETMASK, alias))
	}
	for _, addr := range []netip.Addr{Pod6, Node6, Client6} {
		request := struct {
			addr          [16]byte
			prefix, index uint32
		}{addr.As16(), 128, 1}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(v6), unix.SIOCSIFADDR, uintptr(unsafe.Pointer(&request))); errno != 0 {
			err = errors.Join(err, errno)
		}
	}
	return err
}

// Dialer connects from the given address.
func Dialer(from netip.Addr) *net.Dialer {
	return &net.Dialer{
		LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0)),
		Control: func(_, _ string, raw syscall.RawConn) error {
			// Choosing the port at connect lets one in TIME_WAIT be used again.
			return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) })
		},
	}
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
