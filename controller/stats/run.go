package stats

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/internal/holder"
)

// SetupWithManager runs the Hub with the manager, in every replica.
func (h *Hub) SetupWithManager(mgr manager.Manager) error {
	for _, kind := range []client.Object{&coordinationv1.Lease{}, &corev1.Service{}, &discoveryv1.EndpointSlice{}, &corev1.Pod{}} {
		if err := cluster.OnChange(context.Background(), mgr.GetCache(), kind, h.observe); err != nil {
			return err
		}
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		listener, err := holder.ListenTCP(ctx, h.Addr)
		if err != nil {
			return fmt.Errorf("listen for sidecars: %w", err)
		}
		return h.Serve(ctx, listener)
	}))
}

// observe takes a change in the cache. before is nil for a new object, and after for a deleted one.
func (h *Hub) observe(before, after client.Object) {
	object := after
	if object == nil {
		object = before
	}
	switch object := object.(type) {
	case nil:
	case *corev1.Pod:
		counted := before == nil || after == nil || (before.GetDeletionTimestamp() == nil) != (after.GetDeletionTimestamp() == nil)
		if ref, ok := api.ParseTarget(object.Namespace, object.Annotations[api.Target]); ok && counted {
			h.repairs.Add(ref)
		}
	case *coordinationv1.Lease:
		was, _ := before.(*coordinationv1.Lease)
		is, _ := after.(*coordinationv1.Lease)
		if ref, ok := workloadOf(object); ok && (was == nil || is == nil || holderOf(was) != holderOf(is)) {
			h.leaseChanged(ref, holderOf(is))
			h.repairs.Add(ref)
		}
	default:
		if object.GetNamespace() != h.Namespace {
			return
		}
		ref, ok := workloadOf(object)
		if !ok { // it may be a stranger that has the name of a workload's objects
			if lease, err := h.readLease(context.Background(), h.Client, object.GetName()); err == nil && lease != nil {
				ref, ok = workloadOf(lease)
			}
		}
		if ok {
			h.repairs.Add(ref)
		}
	}
}

// Ready is a readiness check: it passes once the Hub takes sidecars.
func (h *Hub) Ready(*http.Request) error {
	if h.serving.Load() == nil {
		return errors.New("the stats listener is waiting for Secret " + KeySecret)
	}
	return nil
}

// Serve runs the Hub on the listener until ctx ends, and closes it.
func (h *Hub) Serve(ctx context.Context, listener net.Listener) error {
	defer context.AfterFunc(ctx, func() { _ = listener.Close(); h.repairs.ShutDown() })()
	own, err := netip.ParseAddrPort(listener.Addr().String())
	if err != nil {
		_ = listener.Close()
		return fmt.Errorf("read the stats listener's port: %w", err)
	}
	var goroutines sync.WaitGroup // each ends with ctx
	defer goroutines.Wait()
	keyed := make(chan struct{})
	goroutines.Go(func() { h.keepKey(ctx, sync.OnceFunc(func() { close(keyed) })) })
	select {
	case <-keyed:
	case <-ctx.Done():
		return nil
	}

	goroutines.Go(func() { h.followLeader(ctx, own.Port()) })
	goroutines.Go(func() { _ = h.Election.While(h.lead)(ctx) }) // never fails
	goroutines.Go(func() { h.tend(ctx) })
	for range repairWorkers {
		goroutines.Go(func() { h.repairUntilShutDown(ctx) })
	}
	h.serving.Store(new(time.Now()))
	h.accept(ctx, listener, &goroutines)
	return nil
}

func (h *Hub) tend(ctx context.Context) {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.share:
			h.sharePresence()
		case now := <-ticker.C:
			h.sweep(ctx, now)
			h.gate.sweep(now)
		}
	}
}
