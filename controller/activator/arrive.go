package activator

import (
	"fmt"
	"time"

	"lull.dev/lull/controller/internal/network"
	"lull.dev/lull/controller/wake"
)

// silence is how long a client may say nothing before it is taken to wait for a server that speaks first.
const silence = 300 * time.Millisecond

// greet decides what a new connection means. Only those that count are held.
func (g *gate) greet(conn network.Conn) {
	g.greeting.Add(1)
	defer g.greeting.Add(-1)
	greeting := conn.Greeting(silence)
	if greeting.Left {
		conn.Close() // a TCP health check, a port scan, or the leader's own dial
		return
	}
	h, firstByte := greeting.Head, greeting.FirstByte
	target, source := *g.target(), conn.Source()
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
	case h != nil && isScrape(h, rules.ScrapePort):
		answerScrape(conn, h, asleep())
	case h != nil && rules.HealthChecks.Match(h.Method, h.Target, h.Agent):
		answerHealthy(conn, h)
	case rules.Ignored && (rules.Drowsy || asleep()):
		refuse(conn, refusedIgnored, "")
	case h != nil && rules.WaitingPage && h.Browser && asleep():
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

// isScrape reports whether the request is certainly one for metrics.
func isScrape(h *network.Head, onScrapePort bool) bool {
	return h.Method == "GET" && (h.Scraper || onScrapePort && h.Target == "/metrics")
}

// browserRequest gives the request of a connection that arrived silent, if it has since turned out to be a browser's.
func (c *held) browserRequest() *network.Head {
	if !c.mayBrowse {
		return nil
	}
	h, settled := c.conn.Head()
	c.mayBrowse = !settled
	if h == nil || !h.Browser {
		return nil
	}
	return h
}
