package runtime

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// OnChange calls changed, which must not block, for each object that the cache has or comes to have. The
// old object is nil for a new one, and the new one for a deleted one.
func OnChange[T client.Object](ctx context.Context, informers cache.Informers, kind T, changed func(old, current T)) error {
	informer, err := informers.GetInformer(ctx, kind, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watch %T: %w", kind, err)
	}
	typed := func(cached any) T {
		if missed, ok := cached.(toolscache.DeletedFinalStateUnknown); ok {
			cached = missed.Obj
		}
		object, _ := cached.(T)
		return object
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(added any) { changed(typed(nil), typed(added)) },
		UpdateFunc: func(old, current any) { changed(typed(old), typed(current)) },
		DeleteFunc: func(deleted any) { changed(typed(deleted), typed(nil)) },
	})
	return err
}

// Trigger is a source that any goroutine can feed. It drops what comes before its controller has started,
// so pair it with OnElected.
type Trigger[R comparable] struct {
	queue atomic.Pointer[workqueue.TypedRateLimitingInterface[R]]
}

// Start implements source.TypedSource.
func (t *Trigger[R]) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
	t.queue.Store(&queue)
	return nil
}

// Enqueue asks for a reconcile. It never blocks.
func (t *Trigger[R]) Enqueue(request R) {
	if queue := t.queue.Load(); queue != nil {
		(*queue).Add(request)
	}
}

// EnqueueAfter asks for a reconcile after a wait.
func (t *Trigger[R]) EnqueueAfter(request R, wait time.Duration) {
	if queue := t.queue.Load(); queue != nil {
		(*queue).AddAfter(request, wait)
	}
}

// Backoff retries at least every 5 s, because workloads wait on these retries once the API server is back.
func Backoff[R comparable]() workqueue.TypedRateLimiter[R] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[R](50*time.Millisecond, 5*time.Second)
}
