package routing

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
)

const (
	// beaconPeriod is the time between two probes of the nodes.
	beaconPeriod = 200 * time.Millisecond
	// refusedPause is how long the beacon waits to try again in a cluster that forbids its Service.
	refusedPause = time.Minute
	dialsAtOnce  = 128
)

// BeaconOptions are what a Beacon needs.
type BeaconOptions struct {
	View   *workload.View
	Client client.Client
	// Owner owns the Service.
	Owner metav1.OwnerReference
	Self  protocol.PodID
	// Off disables the beacon. A sleep then relies on the routing grace alone.
	Off bool
	// Dial gives the beacon's port that an address leads to, or false if there is no answer.
	Dial func(ctx context.Context, address netip.AddrPort) (port int32, answered bool)
	Log  logr.Logger
}

// Beacon shows how far each node's Service proxy has followed the EndpointSlices. A nil Beacon proves nothing.
//
// A proxy applies slices in the order of their writes. In each round, the beacon points one NodePort Service at the next of a
// few ports. A node whose node port leads to that port has also applied every change from before the round. Any replica can
// run a round, and one round serves every caller that waits.
type Beacon struct {
	BeaconOptions
	asks chan struct{}

	// Only Run uses these two.
	survey survey
	// began is when the latest round began.
	began time.Time

	mu sync.Mutex // covers the rest
	// asked is the latest time that a proof is wanted for.
	asked time.Time
	proof Proof
	// unproved says where nothing can be proved.
	unproved string
}

// NewBeacon returns a Beacon that has yet to be run.
func NewBeacon(options BeaconOptions) *Beacon {
	return &Beacon{BeaconOptions: options, asks: make(chan struct{}, 1), survey: newSurvey(), unproved: "no round could be made"}
}

// Ask requests a proof of the changes that were stored before a time. Call it again for as long as the proof is awaited.
func (b *Beacon) Ask(before time.Time) {
	if b == nil || b.Off {
		return
	}
	b.mu.Lock()
	if before.After(b.asked) {
		b.asked = before
	}
	b.mu.Unlock()
	select {
	case b.asks <- struct{}{}:
	default:
	}
}

// Proof is what the nodes have shown so far.
func (b *Beacon) Proof() Proof {
	if b == nil {
		return Proof{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.proof
}

// Run serves Ask until ctx ends.
func (b *Beacon) Run(ctx context.Context) error {
	for unfinished := false; ; {
		// A recent round is probed without further requests. After that, a lagging node is dialled only while a caller waits.
		if !unfinished || time.Since(b.began) > tuning.RoutingGrace {
			select {
			case <-b.asks:
			case <-ctx.Done():
				return nil
			}
		}
		var err error
		pause := beaconPeriod
		unfinished, err = b.step(ctx)
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			b.survey = newSurvey()
			b.publish(Proof{}, err.Error())
			pause = refusedPause
		}
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && ctx.Err() == nil {
			b.Log.Error(err, "cannot prove how far the nodes have followed")
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}

// step begins a round if one is due, and looks at the nodes that have not shown the latest.
func (b *Beacon) step(ctx context.Context) (unfinished bool, err error) {
	nodes, err := b.nodes(ctx)
	if err != nil {
		return false, err
	}
	b.survey.keep(nodes)
	defer func() { b.publish(b.survey.proof(nodes, b.began), b.survey.unproved(nodes)) }()
	b.mu.Lock()
	wanted := !b.began.After(b.asked)
	b.mu.Unlock()
	// No round begins while a node lags. Otherwise the ports could wrap around to the one that the node still shows.
	due := wanted && len(b.survey.laggards(nodes, b.began)) == 0
	if !due && len(b.survey.behind(nodes, b.began)) == 0 {
		return wanted, nil
	}
	now := time.Now()
	signal, advanced, err := b.signal(ctx, due)
	if err != nil {
		return true, err
	}
	if advanced {
		b.began = now
		b.Log.V(1).Info("began a round", "port", signal.port, "nodes", len(nodes))
	}
	b.probeNodes(ctx, b.survey.behind(nodes, b.began), signal)
	return wanted || len(b.survey.behind(nodes, b.began)) > 0, b.storeReach(ctx, signal.slice)
}

func (b *Beacon) probeNodes(ctx context.Context, nodes []node, at signal) {
	ports, answered := make([]int32, len(nodes)), make([]bool, len(nodes))
	var dials errgroup.Group
	dials.SetLimit(dialsAtOnce)
	for i, n := range nodes {
		dials.Go(func() error {
			ports[i], answered[i] = b.Dial(ctx, netip.AddrPortFrom(n.addr, at.nodePort))
			return nil
		})
	}
	_ = dials.Wait() // no dial returns an error
	for i, n := range nodes {
		if answered[i] {
			b.survey.reach = b.survey.reach.or(reach{own: n.own, others: !n.own})
		}
		if answered[i] && ports[i] == at.port {
			b.survey.shown[n.name] = b.began
		}
	}
}

func (b *Beacon) publish(proof Proof, unproved string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.proof = proof
	b.unproved = unproved
}
