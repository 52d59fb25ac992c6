package routing

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/clustertest"
	"lull.dev/lull/test/fakeclock"
)

const system = "lull-system"

// rig is a cluster whose proxies sync once a second. The replica runs on node-0.
type rig struct {
	*Beacon
	*clustertest.Client
	t     *testing.T
	cache *clustertest.Cache

	lock sync.Mutex // covers the rest
	// routes has where each node's node port leads.
	routes              map[netip.Addr]netip.AddrPort
	frozen, unreachable map[netip.Addr]bool
	forbidden           bool
	rounds, dials       int
}

func addrOf(node int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 240, byte(node >> 8), byte(node)})
}

func newNode(n int, ready corev1.ConditionStatus, labels map[string]string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", n), Labels: labels}, Status: corev1.NodeStatus{
		Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeHostName, Address: "host"}, {Type: corev1.NodeInternalIP, Address: addrOf(n).String()},
		},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}},
	}}
}

func withNodes(t *testing.T, nodes int, test func(*rig)) {
	fakeclock.Test(t, func(t *testing.T) {
		server := clustertest.NewAPI(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: "self"}, Spec: corev1.PodSpec{NodeName: "node-0"},
		})
		r := &rig{
			t: t, cache: clustertest.NewCache(server), Client: &clustertest.Client{API: server, Travel: func() error { return nil }},
			routes: map[netip.Addr]netip.AddrPort{}, frozen: map[netip.Addr]bool{}, unreachable: map[netip.Addr]bool{},
		}
		for n := range nodes {
			server.Put(newNode(n, corev1.ConditionTrue, nil))
			r.routes[addrOf(n)] = netip.AddrPort{}
		}
		r.Beacon = NewBeacon(BeaconOptions{
			View: &workload.View{Cache: r.cache, Live: r.Client, Namespace: system}, Client: writer{r.Client, r}, Dial: r.dial,
			Log:  logr.Discard(),
			Self: protocol.PodID{Pod: "self", Addr: netip.MustParseAddr("10.244.0.1")},
		})
		r.sync()
		go func() { _ = r.Run(t.Context()) }() // never fails
		test(r)
	})
}

type writer struct {
	client.Client
	rig *rig
}

func (w writer) Create(ctx context.Context, object client.Object, _ ...client.CreateOption) (err error) {
	w.rig.with(func() {
		if w.rig.forbidden {
			err = apierrors.NewForbidden(corev1.Resource("services"), BeaconName, errors.New("exceeded quota"))
		}
	})
	if err != nil {
		return err
	}
	return w.Client.Create(ctx, object)
}

func (w writer) Update(ctx context.Context, object client.Object, _ ...client.UpdateOption) error {
	w.rig.with(func() { w.rig.rounds++ })
	return w.Client.Update(ctx, object)
}

func (r *rig) with(do func()) {
	r.lock.Lock()
	defer r.lock.Unlock()
	do()
}

func (r *rig) dial(_ context.Context, address netip.AddrPort) (port int32, answered bool) {
	r.with(func() {
		r.dials++
		to := r.routes[address.Addr()]
		port, answered = int32(to.Port()), to.Addr() == r.Self.Addr && !r.unreachable[address.Addr()]
	})
	return port, answered
}

func (r *rig) sync() {
	r.cache.CatchUp(func(reflect.Type) bool { return true })
	for _, backend := range Backends(clustertest.All[*discoveryv1.EndpointSlice](r.API), "") {
		r.with(func() {
			for node := range r.routes {
				if !r.frozen[node] {
					r.routes[node] = backend.AddrPort
				}
			}
		})
	}
}

// await asks for a proof for the length of the routing grace, as a sleep does. It returns what is still awaited then.
func (r *rig) await() Wait { return r.awaitFrom(time.Now()) }

func (r *rig) awaitFrom(seen time.Time) Wait {
	for end := time.Now().Add(tuning.RoutingGrace); time.Now().Before(end); r.sync() {
		r.Ask(seen)
		time.Sleep(time.Second)
		synctest.Wait()
	}
	return r.Proof().Covering(seen)
}

func (r *rig) wantProved() {
	r.t.Helper()
	seen := time.Now()
	if wait := r.awaitFrom(seen); wait.Pending() || !r.Proof().Until.After(seen) {
		r.t.Fatalf("it waits for %q, with a proof until %s", wait, r.Proof().Until)
	}
}

func (r *rig) wantWaitFor(node string) {
	r.t.Helper()
	if wait := r.await().String(); !strings.Contains(wait, "proxy of "+node+" to follow") {
		r.t.Fatalf("it waits for %q, and not for just %s", wait, node)
	}
}

func TestOneRoundServesAllWhoWait(t *testing.T) {
	const nodes, sleepers = 500, 1000
	withNodes(t, nodes, func(r *rig) {
		r.wantProved()
		r.with(func() { r.rounds, r.dials = 0, 0 })
		var seen []time.Time
		for range sleepers {
			seen = append(seen, time.Now())
			time.Sleep(time.Microsecond)
		}
		for _, at := range seen {
			r.Ask(at)
		}
		r.awaitFrom(seen[sleepers-1])
		for _, at := range seen {
			if wait := r.Proof().Covering(at); wait.Pending() {
				r.t.Fatalf("one still waits for %s", wait)
			}
		}
		var dials int
		r.with(func() { dials = r.dials })
		time.Sleep(time.Hour)
		r.with(func() {
			if looks := int(time.Second/beaconPeriod) + 2; r.rounds != 1 || dials > looks*nodes || r.dials != dials {
				r.t.Errorf("it took %d rounds and %d dials, and %d more at rest", r.rounds, dials, r.dials-dials)
			}
		})
	})
}

func TestALaggingNodeIsNamedUntilItCatchesUp(t *testing.T) {
	for _, node := range []int{0, 2} {
		withNodes(t, 3, func(r *rig) {
			r.wantProved()
			r.with(func() { r.frozen[addrOf(node)] = true })
			for range 2 * ports {
				r.wantWaitFor(fmt.Sprint("node node-", node))
			}
			r.with(func() { clear(r.frozen) })
			r.wantProved()
		})
	}
}

func TestASilentNodeIsAwaitedUnlessItIsExcused(t *testing.T) {
	for why, excused := range map[string]*corev1.Node{
		"not ready": newNode(2, corev1.ConditionUnknown, nil),
		"labelled":  newNode(2, corev1.ConditionTrue, map[string]string{api.SkipProof: "True"}),
		"virtual":   newNode(2, corev1.ConditionTrue, map[string]string{"type": "virtual-kubelet"}),
	} {
		t.Run(why, func(t *testing.T) {
			withNodes(t, 3, func(r *rig) {
				r.with(func() { r.frozen[addrOf(2)] = true })
				r.wantWaitFor("node node-2")
				r.API.Put(excused)
				r.wantProved()
			})
		})
	}
}

func TestWhereNothingCanBeSeenTheGraceStandsIn(t *testing.T) {
	for unproved, prepare := range map[string]func(*rig){
		"2 of 3 nodes":   func(r *rig) { r.unreachable[addrOf(1)], r.unreachable[addrOf(2)] = true, true },
		"1 of 3 nodes":   func(r *rig) { r.unreachable[addrOf(0)] = true },
		"exceeded quota": func(r *rig) { r.forbidden = true },
	} {
		withNodes(t, 3, func(r *rig) {
			r.with(func() { prepare(r) })
			wait := r.await()
			r.mu.Lock()
			defer r.mu.Unlock()
			if wait.Pending() || !strings.Contains(r.unproved, unproved) {
				r.t.Errorf("it waits for %q, and says %q in place of %q", wait, r.unproved, unproved)
			}
		})
	}
}

func TestARoundOutlivesWhatHappensToItsSlice(t *testing.T) {
	for what, harm := range map[string]func(*rig, *discoveryv1.EndpointSlice){
		"deleted": func(r *rig, slice *discoveryv1.EndpointSlice) { r.API.Remove(slice) },
		"taken by a replica that has gone": func(r *rig, slice *discoveryv1.EndpointSlice) {
			slice.Endpoints[0].Addresses = []string{"10.244.0.2"}
			r.API.Put(slice)
		},
	} {
		t.Run(what, func(t *testing.T) {
			withNodes(t, 3, func(r *rig) {
				r.wantProved()
				r.with(func() { r.frozen[addrOf(2)] = true })
				r.wantWaitFor("node node-2")
				harm(r, clustertest.All[*discoveryv1.EndpointSlice](r.API)[0].DeepCopy())
				r.with(func() { clear(r.frozen) })
				r.wantProved()
			})
		})
	}
}
