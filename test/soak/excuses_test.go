//go:build soak

package soak

import (
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"lull.dev/lull/test/harness"
)

// This file has the only failures that the soak accepts. Each rule is one that docs/internals/reliability.md states.

const (
	// killDelay is how long after SIGKILL was sent a process may still accept a connection.
	killDelay = 100 * time.Millisecond
	// resetDelay is how long the kernel may take to close a killed process's connections, and a busy client to notice.
	resetDelay = 5 * time.Second
	// proxyLag is how long after an address has left a Service's slices a proxy may still send connections to it.
	proxyLag = 4 * time.Second
	// activatorRemoval is the time for the other replica to notice a silent one, and for the proxies to follow.
	activatorRemoval = 4*time.Second + proxyLag
	// conntrackTimeout is how long Linux remembers where it sent a SYN that had no answer: nf_conntrack_tcp_timeout_syn_sent.
	conntrackTimeout = 120 * time.Second
)

func (f failure) refused() bool { return errors.Is(f.err, syscall.ECONNREFUSED) }

func (f failure) timedOut() bool {
	var err net.Error
	return errors.As(f.err, &err) && err.Timeout()
}

// sourcePort is that of a connection that was never established, and otherwise 0.
func (f failure) sourcePort() int {
	if dial, ok := errors.AsType[*net.OpError](f.err); ok && dial.Op == "dial" {
		if source, known := dial.Source.(*net.TCPAddr); known {
			return source.Port
		}
	}
	return 0
}

// repeats reports whether the client's node took f for a repetition of lost's unanswered SYN, and so sent it to the same dead address,
// whatever the Service listed by then. kube-proxy clears such entries for UDP only.
func (f failure) repeats(lost failure) bool {
	sameFlow := f.from == lost.from && f.workload == lost.workload && f.sourcePort() != 0 && f.sourcePort() == lost.sourcePort()
	return sameFlow && !lost.refused() && f.began.After(lost.began) && f.began.Before(lost.ended.Add(conntrackTimeout))
}

// lostWithProcess accepts a request that the killed replica can have held. Its Service led to that replica, it was in flight at the
// kill, and its connection broke then. The porter is there so that nobody is refused or left waiting, so neither is accepted.
func lostWithProcess(routes *routeHistory, replica corev1.Pod, killed time.Time) func(failure) bool {
	return func(f failure) bool {
		inFlight := f.began.Before(killed.Add(killDelay)) && f.ended.After(killed)
		broke := f.status == 0 && !f.refused() && !f.timedOut() && f.ended.Before(killed.Add(resetDelay))
		return inFlight && broke && routes.ledTo(f, replica)
	}
}

// nodeOutage describes a node that was off the network.
type nodeOutage struct {
	node harness.Node
	// The node was off the network from lost until reconnected, and its proxy was up to date again at recovered.
	lost, reconnected, recovered time.Time
	// replicas are the controller's pods at the start, and pods are the workloads' at the end. Both are from all nodes.
	replicas, pods []corev1.Pod
}

// lostWithNode accepts a request whose client was on the node, or that can have been sent to a pod or an activator there.
func lostWithNode(routes *routeHistory, o nodeOutage) func(failure) bool {
	there := func(pod corev1.Pod) bool { return pod.Spec.NodeName == o.node.Name() }
	return func(f failure) bool {
		if f.ended.Before(o.lost) || f.began.After(o.recovered) {
			return false
		}
		routedThere := func(pod corev1.Pod) bool { return there(pod) && routes.ledTo(f, pod) }
		own := slices.DeleteFunc(slices.Clone(o.pods), func(pod corev1.Pod) bool { return pod.Labels["app"] != f.workload })
		// A workload with a second pod elsewhere must answer again once Kubernetes has taken the lost one out of its Service.
		noOtherPod := slices.ContainsFunc(own, there) &&
			(!f.ofSteady() || !slices.ContainsFunc(own, func(pod corev1.Pod) bool { return !there(pod) }))
		// A SYN that is still being repeated when the node is back finds its process dead, and is refused.
		unanswered := f.status == 0 && (!f.refused() || f.ended.After(o.reconnected))
		toActivator := unanswered && f.began.Before(o.lost.Add(activatorRemoval)) && slices.ContainsFunc(o.replicas, routedThere)
		return f.from == o.node || noOtherPod || slices.ContainsFunc(own, routedThere) || toActivator
	}
}

// routeHistory records when each Service of a namespace had each address as a ready endpoint.
type routeHistory struct {
	mu       sync.Mutex // covers listings
	listings map[string][]listing
}

// listing is a time for which one slice had an address. to is zero while it lasts.
type listing struct {
	slice    types.UID
	address  string
	from, to time.Time
}

// recordRoutes uses an informer, which outlasts a restart of the API server.
func recordRoutes(e *harness.Env) *routeHistory {
	h := &routeHistory{listings: map[string][]listing{}}
	changed := func(object any) { h.record(object.(*discoveryv1.EndpointSlice), time.Now()) }
	discovery := e.Clientset.DiscoveryV1().RESTClient()
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(discovery, "endpointslices", e.Namespace, fields.Everything()),
		ObjectType:    &discoveryv1.EndpointSlice{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    changed,
			UpdateFunc: func(_, after any) { changed(after) },
			DeleteFunc: func(object any) {
				if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
					object = missed.Obj
				}
				changed(&discoveryv1.EndpointSlice{ObjectMeta: object.(*discoveryv1.EndpointSlice).ObjectMeta})
			},
		},
	})
	go informer.RunWithContext(e.T.Context())
	return h
}

// record ends the slice's listings, and begins one for each address that is ready now.
func (h *routeHistory) record(slice *discoveryv1.EndpointSlice, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	service := slice.Labels[discoveryv1.LabelServiceName]
	for i, l := range h.listings[service] {
		if l.slice == slice.UID && l.to.IsZero() {
			h.listings[service][i].to = now
		}
	}
	for _, endpoint := range slice.Endpoints {
		// A Service with no ready endpoint falls back on those that are terminating and still serving.
		if ptr.Deref(endpoint.Conditions.Ready, true) || ptr.Deref(endpoint.Conditions.Serving, false) {
			h.listings[service] = append(h.listings[service], listing{slice: slice.UID, address: endpoint.Addresses[0], from: now})
		}
	}
}

// ledTo reports whether a proxy can have sent the request to the pod. The informer can lag as a proxy does, so both ends have slack.
func (h *routeHistory) ledTo(f failure, pod corev1.Pod) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.listings[f.workload], func(l listing) bool {
		return l.address == pod.Status.PodIP && l.from.Before(f.began.Add(proxyLag)) &&
			(l.to.IsZero() || l.to.After(f.began.Add(-proxyLag)))
	})
}
