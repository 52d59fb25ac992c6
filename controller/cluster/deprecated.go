package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api/settings"
	"lull.dev/lull/controller/internal/watches"
	"lull.dev/lull/internal/serviceport"
)

// OnChange calls changed for each object that the cache has or comes to have.
//
// Deprecated: add an event handler to the informer.
func OnChange[T client.Object](ctx context.Context, informers cache.Informers, kind T, changed func(old, current T)) error {
	return watches.OnChange(ctx, informers, kind, changed)
}

// Trigger is a source that any goroutine can feed. Exported types of other packages embed it under this name.
type Trigger[R comparable] struct{ trigger watches.Trigger[R] }

// Start implements source.TypedSource.
func (t *Trigger[R]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
	return t.trigger.Start(ctx, queue)
}

// Enqueue asks for a reconcile. It never blocks.
func (t *Trigger[R]) Enqueue(request R) { t.trigger.Enqueue(request) }

// Backoff retries soon and never rarely.
//
// Deprecated: use a rate limiter of package workqueue.
func Backoff[R comparable]() workqueue.TypedRateLimiter[R] { return watches.Backoff[R]() }

// IsTCP reports whether the activator could stand in for the port.
//
// Deprecated: compare the port's Protocol.
func IsTCP(port corev1.ServicePort) bool { return serviceport.IsTCP(port) }

// TargetPort resolves the port for a pod with these container ports.
//
// Deprecated: the Service's EndpointSlices have the resolved port.
func TargetPort(port corev1.ServicePort, ports []corev1.ContainerPort) (int32, bool) {
	return serviceport.Target(port, ports)
}

// IgnoresPort reports whether ignore-ports names the Service's port or its target.
//
// Deprecated: use Managed.IgnoresPort.
func IgnoresPort(s *settings.Settings, port corev1.ServicePort, declared []corev1.ContainerPort) bool {
	return serviceport.Ignored(s, port, declared)
}
