package endpoints

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/backends"
	"lull.dev/lull/controller/cluster"
)

// Banner is how an activator of the first release answers a client that closes its side without sending anything. Later
// ones send a byte of urgent data. Either lets the leader see where a ClusterIP leads, with a connection that is harmless
// wherever it arrives.
const Banner = "lull: nothing was sent, so nothing was woken\n"

// routedDials in a row must reach the activator. A proxy that stopped while it had both the activator and a pod
// picks between them at random, and passes so many by chance once in ten million times.
const routedDials = 40

// Each of the methods below says what is still awaited, and nothing once it has happened.

// AwaitPublished waits for the activator to stand for the workload in the Service's slices and NEGs.
func (p *Publisher) AwaitPublished(ctx context.Context, service *corev1.Service, ref api.Ref) string {
	key := client.ObjectKeyFromObject(service)
	all, _ := p.View.Slices(ctx, key) // with an error there are none, and the wait goes on
	for _, family := range families(service) {
		i := slices.IndexFunc(all, func(s *discoveryv1.EndpointSlice) bool {
			return IsActivator(s) && s.Name == sliceName(service.Name, family)
		})
		if i < 0 || !slices.Contains(WorkloadsOf(all[i]), ref) || slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
			return cluster.IsTCP(port) && len(backends.Of(all[i:i+1], port.Name)) == 0
		}) {
			p.mu.Lock()
			defer p.mu.Unlock()
			if failure := p.progress[key].failure; failure != "" {
				return fmt.Sprintf("the activator's EndpointSlice of Service %s: %.500s", service.Name, failure)
			}
			return "the activator's EndpointSlice of Service " + service.Name
		}
	}
	if !p.NEGs(service).Activator {
		return "the activator to be healthy in the NEGs of Service " + service.Name
	}
	return ""
}

// AwaitWithdrawn waits for the pods to leave the Service's slices and NEGs.
func (p *Publisher) AwaitWithdrawn(ctx context.Context, service *corev1.Service, pods []*corev1.Pod) string {
	ready, err := p.readyBackends(ctx, service)
	for _, pod := range pods {
		if err != nil || slices.ContainsFunc(ready, func(b backends.Backend) bool { return b.UID == pod.UID }) {
			return fmt.Sprintf("pod %s to leave Service %s", pod.Name, service.Name)
		}
	}
	othersServe := slices.ContainsFunc(ready, func(b backends.Backend) bool { return b.Origin == backends.Pod })
	if !othersServe && !p.NEGs(service).PodsGone {
		return "its pods to leave the NEGs of Service " + service.Name
	}
	return ""
}

// AwaitRouted waits for this node's proxy to send the Service's traffic to the activator. Nothing
// acknowledges that other nodes do, so this only catches a proxy that is down or far behind.
func (p *Publisher) AwaitRouted(ctx context.Context, service *corev1.Service) string {
	i := slices.IndexFunc(service.Spec.Ports, cluster.IsTCP)
	if ready, _ := p.readyBackends(ctx, service); i < 0 || len(ready) > 0 {
		return "" // other backends share the traffic, so a dial shows nothing
	}
	address := net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(int(service.Spec.Ports[i].Port)))
	for range routedDials {
		if !reachesActivator(ctx, address) {
			return fmt.Sprintf("connections from the controller to Service %s (%s) to arrive at the activator; check the cluster's Service proxy, "+
				"and that no NetworkPolicy stops the controller's pods from reaching each other", service.Name, address)
		}
	}
	return ""
}

func (p *Publisher) readyBackends(ctx context.Context, service *corev1.Service) (ready []backends.Backend, err error) {
	all, err := p.View.Slices(ctx, client.ObjectKeyFromObject(service))
	for _, port := range service.Spec.Ports {
		ready = append(ready, slices.DeleteFunc(backends.Of(all, port.Name), func(b backends.Backend) bool {
			return !b.Ready || b.Origin == backends.Activator
		})...)
	}
	return ready, err
}

func reachesActivator(ctx context.Context, address string) bool {
	deadline := time.Now().Add(500 * time.Millisecond)
	dialer := net.Dialer{Deadline: deadline}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return false
	}
	tcp := conn.(*net.TCPConn)
	defer func() { _ = tcp.Close() }()
	// The reset tells the activator that no client waits here.
	if errors.Join(tcp.SetLinger(0), tcp.SetDeadline(deadline), tcp.CloseWrite()) != nil {
		return false
	}
	if urgentDataComes(tcp, deadline) {
		return true
	}
	answer := make([]byte, len(Banner))
	_, err = io.ReadFull(conn, answer)
	return err == nil && string(answer) == Banner
}

// Stands reports whether the Service has an activator's slice.
func (p *Publisher) Stands(ctx context.Context, service *corev1.Service) bool {
	all, _ := p.View.Slices(ctx, client.ObjectKeyFromObject(service))
	return slices.ContainsFunc(all, IsActivator)
}
