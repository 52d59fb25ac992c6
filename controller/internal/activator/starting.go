package activator

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
)

// Identify implements Cluster.
func (b *Backing) Identify(ctx context.Context, target Target, source netip.Addr) protocol.Startup {
	return b.identify(ctx, target.Service.Namespace, source)
}

// identify says whether the source of a check is a pod that is starting. From another namespace only an init container or a Job
// counts: an ingress controller checks every backend that it has while it starts, and must not wake them all.
func (b *Backing) identify(ctx context.Context, namespace string, source netip.Addr) protocol.Startup {
	now := time.Now()
	starting := func(pod *corev1.Pod) bool {
		return pod.Namespace != b.View.Namespace &&
			(workload.Initializing(pod, now) || pod.Namespace == namespace && workload.NotYetReady(pod, now))
	}
	// This is read first, so that a pod which gets its address between the two reads is in one of them.
	unaddressed := b.View.PodsWithoutAddress(ctx)
	switch pod := b.View.PodByIP(ctx, source); {
	case pod != nil && starting(pod):
		return protocol.Starting
	case pod == nil && !source.IsLoopback() && slices.ContainsFunc(unaddressed, starting):
		return protocol.MaybeStarting
	}
	return protocol.NotStarting
}

// Waiters implements Cluster.
func (b *Backing) Waiters(ctx context.Context, target Target) protocol.Waiters {
	service, err := b.View.Service(ctx, target.Service)
	if err != nil {
		return protocol.Waiters{} // nobody can wait for a Service that has gone
	}
	return b.waiters(ctx, service.Namespace, func(host string) bool { return workload.NamesService(host, service) })
}

// placeholderWaiters also has those that name one of the workload's pods, before a headless Service.
func (b *Backing) placeholderWaiters(ctx context.Context, s *workload.Subject, podName string) protocol.Waiters {
	return b.waiters(ctx, s.Ref.Namespace, func(host string) bool {
		if podName != "" {
			host = strings.TrimPrefix(host, podName+".")
		}
		return slices.ContainsFunc(s.Services, func(service *corev1.Service) bool { return workload.NamesService(host, service) })
	})
}

func (b *Backing) waiters(ctx context.Context, namespace string, awaited func(host string) bool) (waiters protocol.Waiters) {
	// This keeps a placeholder's config small. It allows for a node with 250 dual-stack pods.
	const maxExcepted = 512
	var nodes []string
	for _, pod := range firstFew(b.View.PortWaiters(ctx, namespace, awaited)) {
		if addrs := workload.Addrs(pod); len(addrs) > 0 {
			waiters.Addrs = append(waiters.Addrs, addrs...)
		} else if !slices.Contains(nodes, pod.Spec.NodeName) {
			nodes = append(nodes, pod.Spec.NodeName)
			if ranges, used := b.View.PodRanges(ctx, pod.Spec.NodeName); len(waiters.Except)+len(used) <= maxExcepted {
				waiters.Ranges, waiters.Except = append(waiters.Ranges, ranges...), append(waiters.Except, used...)
			}
		}
	}
	return waiters
}

// hideFromWaiter keeps the ports of its namespace closed to a pod that waits for one.
func (a *Activator) hideFromWaiter(pod *corev1.Pod) {
	ports, inKernel := a.Ports.(*tcpPorts)
	if !inKernel || pod == nil || len(workload.AwaitedHosts(pod)) == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for port, g := range a.byNumber {
		if g.target().Service.Namespace != pod.Namespace {
			continue
		}
		if listener := ports.listener(port); listener != nil {
			g.queue.HideFromWaiters(listener)
		}
	}
}
