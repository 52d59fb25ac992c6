package protocol

import (
	"net/netip"
	"time"

	"lull.dev/lull/internal/http1"
	"lull.dev/lull/internal/tuning"
)

// Sample is what one sidecar knows of its pod at one moment. It holds durations, never clock times, so
// nodes need not agree on the time.
type Sample struct {
	// Pod is the pod's UID: a StatefulSet reuses names.
	Pod string `json:"pod"`
	// Boot is random for each run of the sidecar, and Seq rises within it. A sample that arrives by two
	// paths is recognised by them.
	Boot uint64 `json:"boot"`
	Seq  uint64 `json:"seq"`

	// Quiet is the time since the last activity, or since the sidecar started. It is zero while a request
	// is in flight.
	Quiet time.Duration `json:"quiet"`
	// Concurrency and RPS are means since the previous sample. They are measured only where
	// Metering.Load asks for them.
	Concurrency float64 `json:"concurrency,omitempty"`
	RPS         float64 `json:"rps,omitempty"`
	// Connections counts the open connections on metered ports.
	Connections int `json:"connections,omitempty"`
	// Peer caused the last activity.
	Peer *Peer `json:"peer,omitempty"`
	// Others are the rest of the recent peers, without Path and Agent.
	Others *[]Caller `json:"others,omitempty"`
	// Fault says why the meter cannot see. A sample with a fault proves nothing.
	Fault string `json:"fault,omitempty"`

	// Work is the latest answer to Metering.BusyCheck. A sidecar that is too old to ask leaves it empty.
	Work Work `json:"work,omitempty"`

	// Outbound describes the connections that the pod has opened. A sidecar that is too old for that leaves it out.
	Outbound *Outbound `json:"outbound,omitempty"`
	// Volumes answers the latest Orders.Inspect.
	Volumes *Inspection `json:"volumes,omitempty"`

	// Calls are the addresses that the pod dialled in its first minute. They are left out once that is well past. A pointer keeps
	// a Sample comparable.
	Calls *[]Call `json:"calls,omitempty"`
	// CountsUDP says that Quiet takes datagrams into account. A sidecar that is too old for that leaves it unset.
	CountsUDP bool `json:"countsUDP,omitempty"`

	// Ready says that the sidecar has seen the pod's own probes pass, and that the pod is not draining.
	// It is set only while that knowledge is fresh: around the pod's start, and just after a drain.
	Ready bool `json:"ready,omitempty"`
	// Draining says that the sidecar fails its readiness probe, as ordered.
	Draining bool `json:"draining,omitempty"`
	// Drains counts the drains that this run of the sidecar has begun, so that the leader can tell that one was interrupted. A
	// sidecar that is too old for that leaves it out.
	Drains uint64 `json:"drains,omitempty"`
	// Barrier repeats Orders.Barrier. The kernel was read after that order arrived.
	Barrier uint64 `json:"barrier,omitempty"`
}

// Resumed reports whether there has been activity since an earlier sample, which was taken so long before.
func (s Sample) Resumed(earlierQuiet, elapsed time.Duration) bool {
	return s.Quiet < max(earlierQuiet, elapsed)
}

// Work is what an app says of itself.
type Work string

// The answers to a BusyCheck.
const (
	Working    Work = "busy"
	NotWorking Work = "idle"
)

// BusyCheck is where the app answers 200 while it is at work.
type BusyCheck struct {
	Port     uint16 `json:"port,omitempty"`
	PortName string `json:"portName,omitempty"`
	Path     string `json:"path,omitempty"`
}

// Peer is the other end of some traffic.
type Peer struct {
	Addr netip.Addr `json:"addr"`
	// Port is the pod's own port, or the peer's for outbound traffic.
	Port     uint16 `json:"port"`
	Outbound bool   `json:"outbound,omitempty"`
	// Every is the usual gap between this peer's bursts of activity; zero if it came only once.
	Every time.Duration `json:"every,omitempty"`
	// Path and Agent are known to the http meter alone.
	Path  string `json:"path,omitempty"`
	Agent string `json:"agent,omitempty"`
	// Inside says that it sleeps together with the pod. Its traffic is load, but no activity, and so never leaves the sidecar.
	Inside bool `json:"-"`
}

// Caller is a peer, with the time since its last activity.
type Caller struct {
	Peer
	Ago time.Duration `json:"ago"`
}

// MaxOthers bounds Sample.Others.
const MaxOthers = 8

// Callers gives the Peer and the Others.
func (s Sample) Callers() (callers []Caller) {
	if s.Peer != nil {
		callers = append(callers, Caller{*s.Peer, s.Quiet})
	}
	if s.Others != nil {
		callers = append(callers, *s.Others...)
	}
	return callers
}

// Call is an address that a pod has connected to.
type Call struct {
	Addr netip.Addr `json:"addr"`
	// AtStart says that it did so before it served anyone.
	AtStart bool `json:"atStart,omitempty"`
}

// Called gives the Calls.
func (s Sample) Called() []Call {
	if s.Calls == nil {
		return nil
	}
	return *s.Calls
}

// MaxCalls bounds Sample.Calls.
const MaxCalls = 32

// Directive is all that the controller wants of a workload's sidecars. Each replaces the one before.
type Directive struct {
	Metering Metering `json:"metering"`
	Orders   Orders   `json:"orders"`
	// NobodyWaits tells the sidecar to leave the probing of a starting pod to the kubelet.
	NobodyWaits bool `json:"nobodyWaits,omitempty"`
	// Watch says that pods are shrunk until the first activity, so the sidecar is to report that without waiting for its Interval.
	Watch bool `json:"watch,omitempty"`
}

// Metering says what counts as activity, and how often to report it.
type Metering struct {
	// Interval is the time between samples.
	Interval time.Duration `json:"interval"`
	// Ports are the target ports of the workload's Services. A sidecar resolves PortNames against its own
	// pod. With neither, as for a worker, only AllPorts makes inbound traffic count.
	Ports     []uint16 `json:"ports,omitempty"`
	PortNames []string `json:"portNames,omitempty"`
	// AllPorts says that clients count on the pod's other ports too, which no Service targets. SkipPorts and SkipPortNames are
	// left out of that: they are for monitoring, or ignore-ports names the Service's port in front of them.
	AllPorts      bool     `json:"allPorts,omitempty"`
	SkipPorts     []uint16 `json:"skipPorts,omitempty"`
	SkipPortNames []string `json:"skipPortNames,omitempty"`
	// IgnorePorts and IgnorePortNames do not count; for outbound traffic they are the peer's ports.
	IgnorePorts     []uint16           `json:"ignorePorts,omitempty"`
	IgnorePortNames []string           `json:"ignorePortNames,omitempty"`
	IgnoreFrom      []netip.Prefix     `json:"ignoreFrom,omitempty"`
	HealthChecks    http1.HealthChecks `json:"healthChecks"`
	// Scrapers are the monitoring servers that have been seen to call. ScrapePorts and ScrapePortNames are named for
	// metrics, so any caller there may be one.
	Scrapers        []netip.Addr `json:"scrapers,omitempty"`
	ScrapePorts     []uint16     `json:"scrapePorts,omitempty"`
	ScrapePortNames []string     `json:"scrapePortNames,omitempty"`
	// Inside are the pods that sleep together with this one, whose calls do not count. Relays are the activators and
	// placeholders, which may call on behalf of those.
	Inside []netip.Addr `json:"inside,omitempty"`
	Relays []netip.Addr `json:"relays,omitempty"`
	// InsideServices are the cluster IPs of the Services in front of Inside. The pod's own connections show those addresses.
	InsideServices []netip.Addr `json:"insideServices,omitempty"`
	// Replicas are the workload's pods, where Inside lacks them. They count as clients only on the ports of a Service.
	Replicas []netip.Addr `json:"replicas,omitempty"`
	// Grouped says that Inside are a group's pods, which call at any time and with no fixed period.
	Grouped bool `json:"grouped,omitempty"`
	// Balanced says that a cloud's load balancer checks the ports' health, from addresses that it shares with clients.
	Balanced bool `json:"balanced,omitempty"`
	// UDPPorts are the target ports on which datagrams count.
	UDPPorts []uint16 `json:"udpPorts,omitempty"`
	// PortForwards has the time of the last port-forward to each pod, by UID, for as long as session-hold. It is by the
	// webhook's clock, which costs a little precision and no safety where that is off.
	PortForwards map[string]time.Time `json:"portForwards,omitempty"`
	BusyCheck    BusyCheck            `json:"busyCheck,omitzero"`
	// IdleAfter is zero for never.
	IdleAfter time.Duration `json:"idleAfter,omitempty"`

	// Connections and Outbound are the keep-awake setting.
	Connections bool `json:"connections,omitempty"`
	Outbound    bool `json:"outbound,omitempty"`
	// Load asks for Concurrency and RPS, which cost more to measure.
	Load bool `json:"load,omitempty"`
}

// FirstInsidePort begins the source ports from which a relay dials for a client that is inside. They lie above those that
// the kernel picks, so a sidecar can judge a relayed connection by its real client with no message about it.
const FirstInsidePort = 61000

// Orders are the steps of falling asleep.
type Orders struct {
	// Drain lists the UIDs of the pods that must fail their readiness probe. The order lapses DrainLimit
	// after it was last received, so the leader repeats it.
	Drain []string `json:"drain,omitempty"`
	// Barrier, whenever it changes, asks each sidecar for a sample at once.
	Barrier uint64 `json:"barrier,omitempty"`
	// Inspect, whenever it changes to a value other than zero, asks each sidecar to look at its pod's emptyDir volumes.
	Inspect uint64 `json:"inspect,omitempty"`
}

// DrainLimit bounds how long a pod stays out of its Service after the controller falls silent.
const DrainLimit = tuning.DrainLimit

// Freshness is the age past which a sample proves nothing: three missed samples, and time for a new
// Lease holder to take over.
func (m Metering) Freshness() time.Duration { return 3*m.Interval + 5*time.Second }
