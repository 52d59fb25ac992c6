// Package network is all that the activator and the publisher ask of the network. Each has the kernel's by default, and the
// simulation gives them its own.
package network

import (
	"context"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"lull.dev/lull/controller/internal/knock"
)

// Prober tries the ways to the activator.
type Prober interface {
	// Answers reports whether a controller's pod does, and whether it says that it is ready.
	Answers(ctx context.Context, pod *corev1.Pod) (alive, ready bool)
	// Serves reports whether it may have connections of the Service.
	Serves(ctx context.Context, pod *corev1.Pod, service types.NamespacedName) bool
	// Closed signals that a pod that has answered may have stopped.
	Closed() <-chan struct{}
	Knock(ctx context.Context, address netip.AddrPort) knock.Answer
	// KnockFrom has a controller's pod knock at each address. It gives nothing if that does not say.
	KnockFrom(ctx context.Context, pod *corev1.Pod, addresses []netip.AddrPort) []knock.Answer
	// ReachesActivator makes one connection that is harmless wherever it arrives, and reports whether that was an activator.
	ReachesActivator(ctx context.Context, address string) bool
}

// Ports are those that an activator listens on.
type Ports interface {
	// Inherit takes over the ports of the process that ran before. adopt gets each port's label, and gives what serves its
	// connections, or nil to close it. None is served until informed is closed.
	Inherit(informed <-chan struct{}, adopt func(port uint16, label []byte) (serve func(Conn)))
	// Open calls serve for each connection. For a port that is open, it only changes the label.
	Open(port uint16, label []byte, serve func(Conn)) error
	Close(port uint16)
	// Arrives reports whether one of so many knocks at an address arrives at the port.
	Arrives(ctx context.Context, port uint16, address netip.AddrPort, knocks int) bool
}

// Head is what the activator needs of an HTTP/1 request.
type Head struct {
	Method, Target, Agent string
	// Scraper says that it has a header that only scrapers send, and Browser that a person is looking at the answer.
	Scraper, Browser bool
}

// Greeting is what a client has sent so far.
type Greeting struct {
	// FirstByte is zero while it is silent.
	FirstByte time.Time
	// Head is nil unless it speaks HTTP/1.
	Head *Head
	// Left says that it has closed for good, with nothing sent.
	Left bool
}

// Presence is whether a client still waits.
type Presence uint8

// The presences.
const (
	Present Presence = iota
	// Finished has closed its side. It may have given up, or may be waiting for the answer: TCP cannot tell.
	Finished
	Gone
)

// Conn is a client's connection. Nothing is read from it until it is answered or joined, so one attempt at a pod costs the
// next nothing.
type Conn interface {
	Source() netip.Addr
	// Greeting waits so long for the first bytes, and then for the rest of a head.
	Greeting(silence time.Duration) Greeting
	// Head never waits. It reports false if more bytes could still make one.
	Head() (head *Head, settled bool)
	Presence() Presence
	// Join dials a backend. retired says whether a client that reconnected would be routed past this replica.
	Join(ctx context.Context, backend netip.AddrPort, retired func() bool) (Pipe, error)
	// Answer, Reset and Close each end it.
	Answer(response []byte)
	Reset()
	Close()
}

// Pipe joins a client to a backend.
type Pipe interface {
	// Run copies both ways until both have ended.
	Run()
}
