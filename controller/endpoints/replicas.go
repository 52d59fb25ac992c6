package endpoints

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/cluster"
)

// HealthPort serves the controller's /healthz and /readyz.
const HealthPort = 8081

const (
	replicaCheckPeriod = 500 * time.Millisecond
	// replicaPatience lets a replica be slow, where a refusal counts at once.
	replicaPatience = 3 * time.Second
)

// watchReplicas keeps the list of replicas for one term. The leader asks each itself, since the API learns
// of a dead process seconds late, and of a dead node nearly a minute late.
func (p *Publisher) watchReplicas(ctx context.Context) {
	defer p.replicas.Store(nil)
	probe := &http.Client{Timeout: replicaPatience, Transport: &http.Transport{IdleConnTimeout: time.Minute}}
	defer probe.CloseIdleConnections()
	for ticks := time.Tick(replicaCheckPeriod); ; {
		found := p.liveReplicas(ctx, probe)
		old := p.replicas.Load()
		if ctx.Err() == nil && len(found) > 0 && (old == nil || !slices.EqualFunc(*old, found, sameReplica)) {
			p.replicas.Store(&found)
			for _, key := range p.published(ctx) {
				p.Enqueue(key)
			}
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func sameReplica(a, b replica) bool {
	return a.pod.UID == b.pod.UID && a.zone == b.zone && slices.Equal(a.pod.Status.PodIPs, b.pod.Status.PodIPs)
}

func (p *Publisher) liveReplicas(ctx context.Context, probe *http.Client) (live []replica) {
	pods, _ := p.View.Controllers(ctx) // with none found, the last list stands
	for _, pod := range pods {
		if !cluster.Ready(pod) || !answers(ctx, probe, pod) {
			continue
		}
		var node corev1.Node
		_ = p.View.Cache.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node, client.UnsafeDisableDeepCopy) // the zone is optional
		live = append(live, replica{pod: pod, zone: node.Labels[corev1.LabelTopologyZone]})
	}
	return live
}

func answers(ctx context.Context, probe *http.Client, pod *corev1.Pod) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, "http://"+net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(HealthPort))+"/readyz", nil)
	if err != nil {
		return false
	}
	response, err := probe.Do(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// published names the Services that have an activator's slice.
func (p *Publisher) published(ctx context.Context) (services []types.NamespacedName) {
	var list discoveryv1.EndpointSliceList
	_ = p.View.Cache.List(ctx, &list, client.MatchingLabels{discoveryv1.LabelManagedBy: api.ManagedByActivator}, client.UnsafeDisableDeepCopy) // a synced cache
	for i := range list.Items {
		services = append(services, ServiceOf(&list.Items[i]))
	}
	return services
}

// listens reports whether a replica has opened the ports. A bare connection wakes nothing.
func listens(ctx context.Context, addr netip.Addr, ports []discoveryv1.EndpointPort) bool {
	dialer := net.Dialer{Timeout: time.Second}
	for _, port := range ports {
		conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(addr, uint16(*port.Port)).String())
		if err != nil {
			return false
		}
		_ = conn.Close()
	}
	return true
}

// MissingFamily says why the activator cannot have an address of each of the Service's families, or nothing.
func (p *Publisher) MissingFamily(service *corev1.Service) string {
	replicas := p.replicas.Load()
	for _, family := range families(service) {
		if replicas != nil && !slices.ContainsFunc(*replicas, func(r replica) bool { _, has := addressOf(r.pod, family); return has }) {
			return fmt.Sprintf("Service %s cannot wake it: it has an %s address, and the controller's pods have none.", service.Name, family)
		}
	}
	return ""
}
