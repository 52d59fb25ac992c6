package stats

import (
	"cmp"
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

	"go.uber.org/zap"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/protocol"
)

// SetupWithManager runs the Hub with the manager, in every replica.
func (h *Hub) SetupWithManager(mgr manager.Manager) error {
	for _, kind := range []client.Object{&coordinationv1.Lease{}, &corev1.Service{}, &discoveryv1.EndpointSlice{}, &corev1.Pod{}} {
		if err := runtime.OnChange(context.Background(), mgr.GetCache(), kind, h.observe); err != nil {
			return err
		}
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		listener, err := protocol.ListenTCP(ctx, h.Addr)
		if err != nil {
			return fmt.Errorf("listen for sidecars: %w", err)
		}
		return h.Serve(ctx, listener)
	}))
}

// observe takes a change in the cache. before is nil for a new object, and after for a deleted one.
func (h *Hub) observe(before, after client.Object) {
	switch object := cmp.Or(after, before).(type) {
	case nil:
	case *corev1.Pod:
		counted := before == nil || after == nil || (before.GetDeletionTimestamp() == nil) != (after.GetDeletionTimestamp() == nil)
		if ref, ok := api.ParseTarget(object.Namespace, object.Annotations[api.Target]); ok && counted {
			h.services.repairs.Add(ref)
		}
	case *coordinationv1.Lease:
		was, _ := before.(*coordinationv1.Lease)
		is, _ := after.(*coordinationv1.Lease)
		if ref, ok := workloadOf(object); ok && (was == nil || is == nil || holderOf(was) != holderOf(is)) {
			h.leaseChanged(ref, holderOf(is))
			h.services.repairs.Add(ref)
		}
	default:
		if object.GetNamespace() != h.Namespace {
			return
		}
		ref, ok := workloadOf(object)
		if ok {
			h.services.noteName(ref, object, after != nil)
		} else { // it may be someone else's object that has the name of a workload's Service
			if lease, err := h.readLease(context.Background(), h.Client, object.GetName()); err == nil && lease != nil {
				ref, ok = workloadOf(lease)
			}
		}
		if ok {
			h.services.repairs.Add(ref)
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
	defer context.AfterFunc(ctx, func() { _ = listener.Close(); h.services.repairs.ShutDown() })()
	own, err := netip.ParseAddrPort(listener.Addr().String())
	if err != nil {
		_ = listener.Close()
		return fmt.Errorf("read the stats listener's port: %w", err)
	}
	var goroutines sync.WaitGroup // each ends with ctx
	defer goroutines.Wait()
	keyed := make(chan struct{})
	goroutines.Go(func() { h.keys.watchKey(ctx, sync.OnceFunc(func() { close(keyed) })) })
	select {
	case <-keyed:
	case <-ctx.Done():
		return nil
	}

	goroutines.Go(func() { h.followLeader(ctx, own.Port()) })
	goroutines.Go(func() { _ = h.Election.While(h.lead)(ctx) }) // never fails
	goroutines.Go(func() { h.runTimers(ctx) })
	goroutines.Go(func() { runtime.Work(ctx, h.services.repairs, repairWorkers, h.services.repairOrRetry) })
	h.serving.Store(new(time.Now()))
	h.accept(ctx, listener, &goroutines)
	return nil
}

func (h *Hub) runTimers(ctx context.Context) {
	checks, sweeps := time.Tick(checkEvery), time.Tick(sweepEvery)
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.share:
			h.sharePresence()
		case now := <-checks:
			h.checkEarly(ctx, now)
			h.admission.sweep(now)
		case now := <-sweeps:
			h.sweep(now)
		}
	}
}

// Release drops the memory, Lease and stats Service of a workload that is gone or no longer managed. It does nothing for a
// managed workload, whose sidecars would only create them again.
func (h *Hub) Release(ctx context.Context, ref api.Ref) error {
	if err := h.checkManaged(ctx, ref); !errors.Is(err, errUnmanaged) {
		return err
	}
	h.forget(ref)
	lease, err := h.readLease(ctx, h.Client, ref.StatsName())
	if lease == nil { // any other leftover object is found by its own event
		return err
	}
	return h.services.repair(ctx, ref)
}

// lead lasts for one term. It makes up for the repairs that were skipped while another led.
func (h *Hub) lead(term context.Context) {
	var (
		leases   coordinationv1.LeaseList
		services corev1.ServiceList
	)
	marked := []client.ListOption{client.InNamespace(h.Namespace), client.HasLabels{Label}, client.UnsafeDisableDeepCopy}
	if err := errors.Join(h.Client.List(term, &leases, marked...), h.Client.List(term, &services, marked...)); err != nil {
		h.Log.Warn("cannot list the stats Leases and Services", zap.Error(err))
	}
	for i := range leases.Items {
		h.observe(nil, &leases.Items[i])
	}
	for i := range services.Items {
		h.observe(nil, &services.Items[i])
	}

	<-term.Done()
	h.mu.Lock()
	defer h.mu.Unlock()
	for p := range h.downlinks {
		p.conn.Close()
	}
}
