package activator

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/workload"
)

// Follow makes the activator's ports follow its slices. The replica turns ready only once all the ports are open, because a
// ready replica gets listed in the slices.
func (a *Activator) Follow(ctx context.Context, mgr manager.Manager) error {
	opened := make(chan struct{})
	markOpened := sync.OnceFunc(func() { close(opened) })
	a.Ports.Inherit(opened, a.adopt)
	return errors.Join(
		runtime.OnChange(ctx, mgr.GetCache(), &discoveryv1.EndpointSlice{}, a.sliceChanged),
		runtime.OnChange(ctx, mgr.GetCache(), &corev1.Pod{}, func(_, pod *corev1.Pod) {
			if pod != nil && workload.PassedProbes(pod, time.Now()) {
				a.Kick(pod.Namespace)
			}
			a.hideFromWaiter(pod)
		}),
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			// Opening again also repairs a port that was busy the first time.
			for ticks := time.Tick(time.Minute); ; {
				if a.openAll(ctx, mgr.GetCache()) == nil {
					markOpened()
				}
				a.closeLingering(time.Now())
				select {
				case <-ticks:
				case <-ctx.Done():
					return nil
				}
			}
		})),
		mgr.AddReadyzCheck("activator", func(*http.Request) error {
			select {
			case <-opened:
			default:
				return errors.New("starting")
			}
			if a.closing.Load() {
				return errors.New("stopping")
			}
			return nil
		}),
	)
}

func (a *Activator) sliceChanged(old, current *discoveryv1.EndpointSlice) {
	a.following.Lock()
	defer a.following.Unlock()
	if old != nil && routing.NamesPorts(old) {
		for _, port := range old.Ports {
			a.Withdraw(uint16(ptr.Deref(port.Port, 0)), servicePort(old, port))
		}
	}
	if current != nil {
		a.open(current)
	}
	a.Kick(cmp.Or(current, old).Namespace)
}

func (a *Activator) openAll(ctx context.Context, cache client.Reader) error {
	a.following.Lock()
	defer a.following.Unlock()
	var list discoveryv1.EndpointSliceList
	if err := cache.List(ctx, &list, client.MatchingLabels{discoveryv1.LabelManagedBy: api.ManagedByActivator},
		client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for i := range list.Items {
		a.open(&list.Items[i])
	}
	return nil
}

func (a *Activator) open(slice *discoveryv1.EndpointSlice) {
	if !routing.NamesPorts(slice) || routing.Withdrawn(slice) {
		return
	}
	for _, port := range slice.Ports {
		if port.Port == nil {
			continue
		}
		if err := a.Publish(uint16(*port.Port),
			Target{ServicePort: servicePort(slice, port), Workloads: routing.WorkloadsOf(slice)}); err != nil {
			a.log.Error("cannot open an activator port", zap.Error(err))
		}
	}
}

func servicePort(slice *discoveryv1.EndpointSlice, port discoveryv1.EndpointPort) routing.ServicePort {
	return routing.ServicePort{Service: routing.ServiceOf(slice), Name: ptr.Deref(port.Name, "")}
}
