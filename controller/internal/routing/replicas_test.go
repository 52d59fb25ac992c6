package routing

import (
	"context"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lull.dev/lull/internal/proxy"
)

// idleReplicas have no connections, and give one answer on every port.
type idleReplicas struct {
	Prober
	answer proxy.ProbeResult
}

func (n idleReplicas) ProbePort(context.Context, netip.AddrPort) proxy.ProbeResult { return n.answer }

func (idleReplicas) Serves(context.Context, *corev1.Pod, types.NamespacedName) bool { return false }

func TestAStoppingReplicaLeavesASliceOnlyOnceAnotherIsInIt(t *testing.T) {
	podAt := func(ip string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(ip)}, Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: ip}}}}
	}
	stopping, fresh := replica{pod: podAt("10.0.0.1")}, replica{pod: podAt("10.0.0.2"), ready: true}
	have := &discoveryv1.EndpointSlice{Endpoints: []discoveryv1.Endpoint{stopping.endpoint(netip.MustParseAddr("10.0.0.1"))}}
	for answer, listed := range map[proxy.ProbeResult]string{proxy.PortSilent: "10.0.0.1", proxy.PortOpen: "10.0.0.2"} {
		var p Publisher
		p.Network = idleReplicas{answer: answer}
		want := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(20000))}}}
		complete := p.listReplicas(t.Context(), []replica{stopping, fresh}, have, want)
		if complete != (answer == proxy.PortOpen) || len(want.Endpoints) != 1 || !isReady(want.Endpoints[0]) ||
			!slices.Equal(want.Endpoints[0].Addresses, []string{listed}) {
			t.Errorf("when the new replica's port gives %v, complete is %t, and the slice has %v", answer, complete, want.Endpoints)
		}
	}
}
