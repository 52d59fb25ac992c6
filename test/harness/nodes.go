package harness

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// Node is one of a lab's nodes, numbered from 1.
type Node int

// AllNodes are those of a lab that was started with NODES=3.
var AllNodes = []Node{1, 2, 3}

// ThreeNodes is Serial for a test that needs a lab of three nodes, and is skipped in any other.
func ThreeNodes(t *testing.T, options ...EnvOption) *Env {
	t.Helper()
	if group := os.Getenv("E2E_GROUP"); group != "" && group != "nodes" {
		t.Skip("in another group")
	}
	e := Exclusive(t, options...)
	if len(e.Nodes()) < len(AllNodes) && os.Getenv("E2E_GROUP") == "" {
		t.Skip("it needs a lab that was started with NODES=3")
	}
	return e
}

// Nodes lists this lab's nodes, but for QEMUNode.
func (e *Env) Nodes() []Node {
	e.T.Helper()
	var nodes corev1.NodeList
	e.Must(e.Client.List(e.Ctx, &nodes))
	return AllNodes[:len(slices.DeleteFunc(nodes.Items, func(n corev1.Node) bool { return n.Name == QEMUNode }))]
}

// NodeOf gives the pod's node.
func NodeOf(pod corev1.Pod) Node {
	return AllNodes[slices.IndexFunc(AllNodes, func(n Node) bool { return n.Name() == pod.Spec.NodeName })]
}

// CutOff takes a node other than the first off the network, until restore is called or the test ends.
func (e *Env) CutOff(n Node) (restore func()) {
	e.T.Helper()
	e.needSerial()
	restore = func() { e.Lab("reconnect", strconv.Itoa(int(n))) }
	e.T.Cleanup(restore)
	e.Lab("disconnect", strconv.Itoa(int(n)))
	return restore
}

// Name returns the name of the Node object.
func (n Node) Name() string { return "node-" + n.letter() }

func (n Node) letter() string { return string(rune('a' + n - 1)) }

// Daemon names one of the node's own daemons, such as kubelet or kube-proxy.
func (n Node) Daemon(program string) string {
	if n == 1 {
		return program
	}
	return program + "-" + n.letter()
}

// NodeWithout gives a node that runs no pod of the component.
func (e *Env) NodeWithout(c Component) Node {
	pods := e.LullPods(c)
	return AllNodes[slices.IndexFunc(AllNodes, func(n Node) bool {
		return !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == n.Name() })
	})]
}

// FreezeDaemon keeps a daemon of the lab from running, until thaw is called or the test ends.
func (e *Env) FreezeDaemon(daemon string) (thaw func()) {
	e.T.Helper()
	e.needSerial()
	thaw = func() { e.Lab("thaw", daemon) }
	e.T.Cleanup(thaw)
	e.Lab("freeze", daemon)
	return thaw
}

// From gives a transport whose connections start on a node, and so follow that node's proxy. Each request has a new one.
func (e *Env) From(n Node) *http.Transport {
	e.T.Helper()
	there, err := os.Open(e.Lab("netns", strconv.Itoa(int(n))))
	e.Must(err)
	here, err := os.Open("/proc/thread-self/ns/net")
	e.Must(err)
	e.T.Cleanup(func() { e.Must(errors.Join(there.Close(), here.Close())) })
	return &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		runtime.LockOSThread()
		if err := unix.Setns(int(there.Fd()), unix.CLONE_NEWNET); err != nil {
			runtime.UnlockOSThread()
			return nil, err
		}
		conn, err := dialNamingSource(ctx, network, address)
		if unix.Setns(int(here.Fd()), unix.CLONE_NEWNET) == nil { // otherwise the thread ends with this goroutine
			runtime.UnlockOSThread()
		}
		return conn, err
	}}
}

// dialNamingSource puts the source port into a failed dial's error, since a node's connection tracking goes by it. The dialer closes
// its socket before it returns, so the port is read from a copy of the descriptor.
func dialNamingSource(ctx context.Context, network, address string) (net.Conn, error) {
	socket := -1
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		var err error
		return errors.Join(raw.Control(func(fd uintptr) { socket, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }), err)
	}}
	conn, err := dialer.DialContext(ctx, network, address)
	name, _ := unix.Getsockname(socket)
	_ = unix.Close(socket)
	source, known := name.(*unix.SockaddrInet4)
	if failed, ok := errors.AsType[*net.OpError](err); ok && known {
		failed.Source = &net.TCPAddr{Port: source.Port}
	}
	return conn, err
}

// GetFrom is Get, from a node.
func (w *Workload) GetFrom(n Node, path string) Response {
	w.env.T.Helper()
	return w.env.Do(Request{URL: w.URL(path), Client: &http.Client{Timeout: WaitTimeout, Transport: w.env.From(n)}})
}
