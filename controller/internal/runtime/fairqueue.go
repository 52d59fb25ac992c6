package runtime

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"lull.dev/lull/api"
)

// In these work queues namespaces take turns. However much work one namespace makes, another waits behind only one item of it.

// FairWorkloadQueue is a controller's NewQueue option, for a controller of workloads.
func FairWorkloadQueue(name string, limiter workqueue.TypedRateLimiter[api.Ref]) workqueue.TypedRateLimitingInterface[api.Ref] {
	return newQueue(name, limiter, func(ref api.Ref) string { return ref.Namespace })
}

// FairKeyQueue is the same for a controller of objects' keys.
func FairKeyQueue(
	name string, limiter workqueue.TypedRateLimiter[types.NamespacedName],
) workqueue.TypedRateLimitingInterface[types.NamespacedName] {
	return newQueue(name, limiter, func(key types.NamespacedName) string { return key.Namespace })
}

// FairRequestQueue is the same for a controller of plain requests.
func FairRequestQueue(
	name string, limiter workqueue.TypedRateLimiter[reconcile.Request],
) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	return newQueue(name, limiter, func(request reconcile.Request) string { return request.Namespace })
}

func newQueue[T comparable](
	name string, limiter workqueue.TypedRateLimiter[T], namespaceOf func(T) string,
) workqueue.TypedRateLimitingInterface[T] {
	ready := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[T]{
		Name: name, Queue: &turns[T]{namespaceOf: namespaceOf, waiting: map[string][]T{}},
	})
	delayed := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[T]{Name: name, Queue: ready})
	return workqueue.NewTypedRateLimitingQueueWithConfig(limiter, workqueue.TypedRateLimitingQueueConfig[T]{DelayingQueue: delayed})
}

// turns is a work queue's storage. The queue locks it, and keeps duplicates out.
type turns[T comparable] struct {
	namespaceOf func(T) string
	waiting     map[string][]T
	// order has each namespace with work, once.
	order  []string
	length int
}

func (q *turns[T]) Touch(T) {}

func (q *turns[T]) Len() int { return q.length }

func (q *turns[T]) Push(item T) {
	namespace := q.namespaceOf(item)
	if len(q.waiting[namespace]) == 0 {
		q.order = append(q.order, namespace)
	}
	q.waiting[namespace] = append(q.waiting[namespace], item)
	q.length++
}

func (q *turns[T]) Pop() T {
	namespace := q.order[0]
	items := q.waiting[namespace]
	q.order = q.order[1:]
	q.length--
	if len(items) == 1 {
		delete(q.waiting, namespace)
	} else {
		q.waiting[namespace] = items[1:]
		q.order = append(q.order, namespace)
	}
	return items[0]
}

// Work hands a queue's items to so many workers, until ctx ends. It is for a queue that no controller owns.
func Work(ctx context.Context, queue workqueue.TypedInterface[api.Ref], workers int, do func(context.Context, api.Ref)) {
	defer context.AfterFunc(ctx, queue.ShutDown)()
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for ref, shutDown := queue.Get(); !shutDown; ref, shutDown = queue.Get() {
				do(ctx, ref)
				queue.Done(ref)
			}
		})
	}
	running.Wait()
}
