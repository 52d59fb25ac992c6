package tuning

import "time"

// Each duration here covers a race, which the comment on its group names. One test checks how they relate to each other, and the
// chart's test checks them against the chart.

// A wake can race with a scale-down that the leader has already decided on.
const (
	// FenceTTL is how long the leader leaves the fence, lull.dev/woken-at, in place after it last changed.
	FenceTTL = 5 * time.Second
	// FenceCovers is how long after sending the fence a replica may deliver connections without sending it again.
	// Each side measures on its own clock.
	FenceCovers = 2 * time.Second
	// FenceWait is how long a connection waits for the fence when a pod is there to take it. If the API
	// server does not answer in that time, it cannot take a scale-down either.
	FenceWait = time.Second
	// DeletionLag is how long after a scale-down its pods may still be deleted, though it has been undone.
	DeletionLag = 2 * time.Second
)

// Proxies and load balancers follow a change of EndpointSlices with a delay.
const (
	// RoutingGrace is the default time that proxies get to follow a change of EndpointSlices.
	RoutingGrace = 4 * time.Second
	// PodsSettle is how long the pods must have served before the activator goes. After a sleep is called off, a
	// pod's failed probe may still be on its way to the slice.
	PodsSettle = 3 * time.Second
	// LastArrivals is how long connections still come to an activator that has been withdrawn. Until then, having no
	// connections does not show that it is no longer needed.
	LastArrivals = 2 * time.Second
	// PortLinger is how long a withdrawn port still leads to its Service, and is given to no other. It covers proxies
	// and load balancers that lag.
	PortLinger = 15 * time.Minute
	// StallLimit is how long a sleep may wait for its routes before it is given up. The next try comes as long after that.
	StallLimit = time.Minute
	// LoadBalancedStallLimit takes its place where a cloud's health checks have to follow too.
	LoadBalancedStallLimit = 10 * time.Minute
	// UnfitNetworkBackoff is the time between two tries where the network has shown that it would not lead clients to the activator.
	UnfitNetworkBackoff = 4 * time.Hour
)

// Clients and load balancers can go on using a placeholder's address, or a pod's, after it has left the Service.
const (
	// DNSTTL is the default for how long a client may use a name's answer. It is that of kubeadm's CoreDNS.
	DNSTTL = 30 * time.Second
	// LoadBalancerLag is the time that a cloud's load balancer gets to follow a change of pods. Lull cannot observe that.
	LoadBalancerLag = 30 * time.Second
	// PlaceholderLinger is the least that a placeholder which has left waits for one more client. Runtimes cache a name on
	// top of its TTL, so twice the TTL takes its place where that is longer.
	PlaceholderLinger = time.Minute
	// PlaceholderUnready is how long a placeholder fails its readiness probe before it exits: two probes, the kubelet's report, and the
	// proxies' grace.
	PlaceholderUnready = 4*time.Second + RoutingGrace
	// PlaceholderStop bounds how long a placeholder serves its last connections. PlaceholderEviction applies while its node is drained.
	PlaceholderStop     = 24 * time.Hour
	PlaceholderEviction = 30 * time.Second
	// AnswerTimeout is how long a placeholder waits for a replica's answer. It exceeds UnknownSource, which is how long a healthy
	// replica may wait for its cache to show the pod behind a client's address.
	AnswerTimeout = 5 * time.Second
	UnknownSource = 3 * time.Second
	// OfferTTL is how long a placeholder uses the pods' addresses without hearing from a controller. Other pods may get them later.
	OfferTTL = time.Minute
)

// A group's pods come and go faster than the other members learn of it.
const (
	// AddressLag is how long after a pod's first call, or after its end, the others' sidecars may learn of its address.
	AddressLag = 15 * time.Second
	// CallerStop is how long after their deletion deadline a workload still waits for the pods of those that call it.
	CallerStop = 2 * time.Minute
)

// A leader can fail while it has pods drained.
const (
	// DrainLimit bounds how long a pod stays out of its Service after the controller falls silent.
	DrainLimit = 10 * time.Second
	// DrainRepeat is the longest that a live leader goes without repeating the order to drain.
	DrainRepeat = 2 * time.Second
)

// Two replicas must never act as leader at once. Wakes need no leader, but a new replica is published only by one. A shorter Lease
// changes hands whenever the API server is slow.
const (
	// LeaseDuration is how long the other replicas wait for a leader that has fallen silent.
	LeaseDuration = 10 * time.Second
	// RenewDeadline is how long that leader tries to renew the Lease. Its term ends this long after the first try was due.
	RenewDeadline = 7 * time.Second
	// LeaseRetry is the time between two tries for the Lease.
	LeaseRetry = time.Second
)

// The kernel goes on accepting connections for a controller that hangs.
const (
	// Heartbeat is how often the controller tells the porter that it runs.
	Heartbeat = time.Second
	// PorterTimeout is how long the porter lets connections wait for a controller that has fallen silent.
	PorterTimeout = 10 * time.Second
)

// Clients still depend on a replica that is stopping, and on Lull during an uninstall.
const (
	// ControllerStop is the default for how long a stopping replica serves its connections, as a pool keeps those that it
	// opened in a wake. The kubelet must not kill it sooner.
	ControllerStop = time.Hour
	// WebhookStop outlasts the delay before a stopping webhook leaves its Service.
	WebhookStop = 5 * time.Second
	// UninstallTimeout is how long an uninstall gives pods to take over from the activator. Helm gives its hook five minutes.
	UninstallTimeout = 3 * time.Minute
	// UninstallPause is how long Lull stays off if the uninstall goes no further.
	UninstallPause = 15 * time.Minute
)

// ScaleRead bounds the read of an extra kind's scale. A held connection depends on that read, and must still get its
// answer at wake-timeout if the API server hangs.
const ScaleRead = 2 * time.Second
