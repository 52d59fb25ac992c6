// Package stats is the controller's end of the stats path. Every replica takes sidecars' streams and
// writes their Leases; what they report flows on to the leader, and its directives flow back.
package stats

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
)

// Directory is what the Hub needs to know of the cluster. *workload.View implements it.
type Directory interface {
	// Identify finds the workload of a pod that has proved its name and UID.
	Identify(ctx context.Context, namespace, podName, podUID string) (api.Ref, *corev1.Pod, error)
	Managed(ctx context.Context, ref api.Ref) (*workload.Managed, error)
	Metering(ctx context.Context, ref api.Ref) (protocol.Metering, error)
	PodsOf(ctx context.Context, ref api.Ref) ([]*corev1.Pod, error)
}

// Options are what a Hub needs.
type Options struct {
	// Client reads Leases, Services and EndpointSlices from the cache. Live reads from the API server.
	Client    client.Client
	Live      client.Reader
	Directory Directory
	Election  *runtime.Election
	// Namespace is Lull's own, and Owner owns what the Hub creates there.
	Namespace string
	Owner     metav1.OwnerReference
	// Self is this replica's identity in the election.
	Self protocol.PodID
	// Addr is where to listen. Every replica uses the same port.
	Addr        string
	Certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// Roots verify the leader's certificate.
	Roots func() *x509.CertPool
	Log   *zap.Logger
	// Dial reaches the leader. It defaults to protocol.DialTCP.
	Dial protocol.DialFunc
}

// Observed is a pod's latest sample.
type Observed struct {
	protocol.Sample
	// At is when the sample was taken, on this replica's clock. It is late by the network's usual transit time.
	At time.Time
}

// Hub holds what the sidecars have reported, and joins the parts that serve them. Its methods are safe for concurrent use.
type Hub struct {
	Options
	keys      keyring
	admission admission
	auth      authenticator
	leases    leaseWriter
	services  serviceWriter
	// held has this replica's counts under nil.
	held              HeldCounts[*peer]
	early             earlyPods
	onChange, onEarly runtime.Listeners[api.Ref]
	servePlaceholder  func(context.Context, *protocol.Conn, api.Ref, *corev1.Pod)
	serving           atomic.Pointer[time.Time]
	// share signals that the workloads in unshared have a presence to send to the other replicas.
	share chan struct{}

	mu        sync.Mutex // covers the rest, and every workload, stream and peer
	workloads map[api.Ref]*workloadState
	unshared  map[api.Ref]struct{}
	// A replica has an uplink while it follows, and downlinks while it leads.
	uplink    *peer
	downlinks map[*peer]struct{}
}

// New returns a Hub that does nothing until it is run.
func New(options Options) *Hub {
	if options.Dial == nil {
		options.Dial = protocol.DialTCP
	}
	h := &Hub{
		Options: options, share: make(chan struct{}, 1),
		workloads: map[api.Ref]*workloadState{}, unshared: map[api.Ref]struct{}{}, downlinks: map[*peer]struct{}{},
	}
	h.keys = keyring{Options: &h.Options, reload: make(chan struct{}, 1), changed: h.closeStreams}
	h.auth = authenticator{Options: &h.Options, keys: &h.keys, reviews: rate.NewLimiter(reviewRate, reviewBurst)}
	h.leases = leaseWriter{Options: &h.Options, attached: h.attached, serving: &h.serving}
	h.services = serviceWriter{
		Options: &h.Options, forget: h.forget, changed: h.onChange.Notify, misnamed: map[objectName]api.Ref{},
		repairs: runtime.FairWorkloadQueue("", workqueue.NewTypedItemExponentialFailureRateLimiter[api.Ref](50*time.Millisecond, time.Minute)),
	}
	return h
}

// Samples returns each pod's latest sample, by UID. Only the leader hears from all. A sample stays for a
// while after its pod has gone.
func (h *Hub) Samples(ref api.Ref) map[string]Observed {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := h.workloads[ref]
	if w == nil {
		return nil
	}
	samples := make(map[string]Observed, len(w.samples))
	for uid, r := range w.samples {
		samples[uid] = *r
	}
	return samples
}

// Direct sends the workload's sidecars a directive, on the leader. One that repeats the last is sent only
// if it has a Drain, which also ends those pods' early readiness on every replica.
func (h *Hub) Direct(ref api.Ref, directive protocol.Directive) {
	if h.Election.Leadership().Leading() {
		h.direct(ref, directive, time.Now())
	}
}

func (h *Hub) direct(ref api.Ref, directive protocol.Directive, issued time.Time) {
	h.update(ref, func(w *workloadState) (changeSet changeSet) {
		if len(directive.Orders.Drain) == 0 && w.directive != nil && reflect.DeepEqual(*w.directive, directive) {
			return changeSet
		}
		w.directive, w.directedAt = &directive, issued
		changeSet.early = h.early.Remove(ref, func(pod ReadyPod) bool { return slices.Contains(directive.Orders.Drain, pod.UID) })
		for _, s := range w.streams {
			s.conn.Post(protocol.Message{Directive: &directive})
		}
		for p := range h.downlinks {
			p.conn.Post(protocol.Message{Workload: ref, Directive: &directive})
		}
		return changeSet
	})
}

// SetHeld records how many connections this replica holds for the workload. It does not block.
func (h *Hub) SetHeld(ref api.Ref, n int) {
	if h.held.Set(ref, nil, n) {
		h.update(ref, func(*workloadState) changeSet {
			h.shareSoon(ref)
			return changeSet{change: true}
		})
	}
}

// Held sums the workload's held connections over the replicas, on the leader.
func (h *Hub) Held(ref api.Ref) int {
	_, total := h.held.Of(ref, nil)
	return total
}

// EarlyReady lists the workload's pods that can take connections, whatever their status says, by UID.
func (h *Hub) EarlyReady(ref api.Ref) []ReadyPod { return h.early.Of(ref, time.Now()) }

// NotOwned says which foreign object has the name of the workload's stats Service, or is empty.
func (h *Hub) NotOwned(ref api.Ref) string {
	conflict, _ := h.services.conflicts.Get(h.Election).Load(ref)
	return conflict
}

// OnChange adds a function to call when a pod is first heard from, or again after a gap; when one of its samples may change a
// decision; and when Held or NotOwned changes. The function must not block.
func (h *Hub) OnChange(notify func(api.Ref)) { h.onChange.Add(notify) }

// OnEarlyReady adds a function to call when EarlyReady changes. The function must not block.
func (h *Hub) OnEarlyReady(notify func(api.Ref)) { h.onEarly.Add(notify) }

// changeSet says which listeners to tell.
type changeSet struct{ change, early bool }

// update changes a workload under the lock, and tells the listeners outside it. The sweep removes a
// workload that is left empty.
func (h *Hub) update(ref api.Ref, change func(*workloadState) changeSet) {
	h.mu.Lock()
	w := h.workloads[ref]
	if w == nil {
		w = &workloadState{}
		h.workloads[ref] = w
	}
	changeSet := change(w)
	h.mu.Unlock()
	if changeSet.change {
		h.onChange.Notify(ref)
	}
	if changeSet.early {
		h.onEarly.Notify(ref)
	}
}

func signal(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}
