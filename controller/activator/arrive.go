package activator

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"go.uber.org/zap"

	"lull.dev/lull/controller/wake"
)

const (
	// silence is how long a client may say nothing before it is taken to wait for a server that speaks first.
	silence = 300 * time.Millisecond
	// Connections that have been accepted but not yet held or answered are bounded for each port, where the
	// rest wait in the kernel's backlog, and over all ports, where the rest are reset.
	maxArrivingPerPort = 256
	maxArriving        = 16384
)

func (g *gate) accept() {
	slots := make(chan struct{}, maxArrivingPerPort)
	for {
		slots <- struct{}{}
		conn, err := g.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			g.log.Warn("cannot accept a connection", zap.Stringer("service", g.target().Service), zap.Error(err))
			time.Sleep(100 * time.Millisecond) // out of descriptors: give others time to close
			<-slots
			continue
		}
		go func() {
			defer func() { g.arriving.Add(-1); <-slots }()
			if g.arriving.Add(1) > maxArriving {
				drop(conn, refusedFull.label)
				return
			}
			g.greet(conn)
		}()
	}
}

// greet decides what a new connection means. Only those that count are held.
func (g *gate) greet(conn *net.TCPConn) {
	var firstByte time.Time
	h, isHTTP, err := peekHead(conn, time.Now().Add(silence), func() { firstByte = time.Now() })
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) && (!errors.Is(err, io.EOF) || !stillReads(conn)) {
		_ = conn.Close() // a TCP health check, a port scan, or the leader's own dial
		return
	}
	target, source := *g.target(), conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	rules := g.cluster.Rules(g.ctx, target, source)
	now := time.Now()
	g.lastArrival.Store(now.UnixNano())
	asleep := func() bool { return len(g.cluster.Offer(g.ctx, target).Backends) == 0 }
	c := &held{conn: conn, arrived: now, deadline: now.Add(rules.WakeTimeout), counts: !rules.Ignored, source: source}
	cause := wake.Cause{FirstByte: firstByte, Text: fmt.Sprintf("%s connected to Service %s", source, target.Service.Name)}
	switch {
	case rules.Denied:
		drop(conn, refusedPolicy)
	case rules.Stopped:
		refuse(conn, refusedStopped, "")
	case isHTTP && h.isScrape(rules.ScrapePort):
		answerScrape(conn, h, asleep())
	case isHTTP && rules.HealthChecks.Match(h.method, h.target, h.agent):
		answerHealthy(conn, h)
	case rules.Ignored && (rules.Drowsy || asleep()):
		refuse(conn, refusedIgnored, "")
	case isHTTP && rules.WaitingPage && h.fromBrowser() && asleep():
		g.wake(now, cause)
		answerWaiting(conn, h, target.Service.Name, g.cluster.Failure(g.ctx, target))
	default:
		if c.counts {
			g.wake(now, cause)
		} else {
			c.deadline = now.Add(dialTimeout) // it may use a pod that is there, but not wait for one
		}
		c.mayBrowse = rules.WaitingPage && firstByte.IsZero()
		g.hold(c)
	}
}

// turnsOutBrowser reports whether a connection that arrived silent now has a browser's request. It never waits.
func (c *held) turnsOutBrowser() (h head, is bool) {
	if !c.mayBrowse {
		return h, false
	}
	const fin = 1 // counts as a byte
	if info := tcpInfo(c.conn); info == nil || info.Bytes_received <= fin {
		return h, false
	}
	result := partial
	_ = peek(c.conn, func(data []byte) bool { // a connection that has failed is swept as gone
		h, result = parseHead(data)
		return true
	})
	c.mayBrowse = result == partial
	return h, result == complete && h.fromBrowser()
}
