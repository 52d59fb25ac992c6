package endpoints

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/route"
)

// AwaitPublished says what keeps the activator from standing for the workload in the Service, or nothing.
//
// Deprecated: use Routes.
func (p *Publisher) AwaitPublished(ctx context.Context, service *corev1.Service, ref api.Ref) string {
	return route.ProgressOf(p.Routes(ctx, service, ref, nil)).Publishing.String()
}

// AwaitWithdrawn says where the pods have still to leave the Service, or nothing.
//
// Deprecated: use Routes.
func (p *Publisher) AwaitWithdrawn(ctx context.Context, service *corev1.Service, pods []*corev1.Pod) string {
	return route.ProgressOf(p.Routes(ctx, service, api.Ref{}, pods)).Withdrawing.String()
}

// AwaitRouted says that this node's proxy does not yet send the Service's traffic to the activator, or nothing.
//
// Deprecated: use Probe.
func (p *Publisher) AwaitRouted(ctx context.Context, service *corev1.Service) string {
	return route.ProgressOf(p.Probe(ctx, service)).Confirming.String()
}
