package sleep

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/protocol/link"
	"lull.dev/lull/test/clustertest"
)

// This file has the simulation's workloads. Their methods need world.mu, except for those that a sidecar's link calls.

// podState is what the kubelet knows of any pod.
type podState struct {
	*corev1.Pod
	addr    netip.Addr
	stop    context.CancelFunc
	probeAt time.Time
	ready   bool
}

// process is a workload's pod as it really is. Its sidecar has the real link to the controller, and a meter that is never wrong.
// The server is the worst kind of app, which dies the moment that its pod is deleted. A worker takes a while to finish its job.
type process struct {
	podState
	world *world
	// busyTill is the end of its last request, and sampledTill what that was when the controller asked for the last sample.
	listensAt, busyTill, sampledTill, drainTill time.Time
	// exitsAt is set once a worker has been told to stop.
	exitsAt         time.Time
	barrier, drains uint64
	metering        protocol.Metering
}

func (p *process) Urgent() <-chan struct{} { return nil }

func (p *process) Sample() (sample protocol.Sample) {
	p.world.with(func() {
		sample = protocol.Sample{Quiet: max(0, time.Since(p.busyTill)), Draining: time.Now().Before(p.drainTill), Drains: p.drains}
		if p.world.meter != nil {
			p.world.meter(p, &sample)
		}
	})
	return sample
}

func (p *process) Apply(directive protocol.Directive) {
	p.world.with(func() {
		wasDraining := time.Now().Before(p.drainTill)
		if p.drainTill = (time.Time{}); slices.Contains(directive.Orders.Drain, string(p.UID)) {
			if p.drainTill = time.Now().Add(protocol.DrainLimit); !wasDraining {
				p.drains++
			}
		}
		if barrier := directive.Orders.Barrier; barrier != p.barrier && barrier != 0 {
			p.sampledTill = p.busyTill
		}
		p.barrier, p.metering = directive.Orders.Barrier, directive.Metering
	})
}

// lastRequestOf gives the end of the last request that Lull must not cut.
func (w *world) lastRequestOf(p *process) time.Time {
	if w.operated {
		return p.sampledTill
	}
	return p.busyTill
}

func (w *world) nextAddr() netip.Addr {
	w.started++
	return netip.MustParseAddr(fmt.Sprint("10.244.1.", w.started))
}

func (w *world) storedPod(name string) *corev1.Pod {
	all := clustertest.All[*corev1.Pod](w.api)
	if i := slices.IndexFunc(all, func(pod *corev1.Pod) bool { return pod.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

// followDeletions is the kubelet, which signals a pod that has been deleted and removes it once it has exited.
func (w *world) followDeletions(now time.Time) {
	w.pods = slices.DeleteFunc(w.pods, func(p *process) bool {
		switch stored := w.storedPod(p.Name); {
		case stored != nil && stored.DeletionTimestamp == nil:
			return false
		case p.Labels["app"] == web.Name && w.lastRequestOf(p).After(now):
			w.failf("pod %s was deleted in the middle of a request", p.Name)
		case p.Labels["app"] != web.Name && p.exitsAt.IsZero():
			p.exitsAt = now.Add(w.upTo(20 * time.Second))
		}
		if now.Before(p.exitsAt) {
			return false
		}
		p.stop()
		w.api.Remove(p.Pod)
		return true
	})
}

// followReplicas is the ReplicaSet's controller, with Lull's webhook.
func (w *world) followReplicas(deployment *appsv1.Deployment, now time.Time) {
	counted := slices.DeleteFunc(clustertest.All[*corev1.Pod](w.api), func(pod *corev1.Pod) bool {
		return pod.Labels["app"] != deployment.Name || pod.Labels[api.Role] != "" || pod.DeletionTimestamp != nil
	})
	for _, pod := range counted[min(len(counted), int(*deployment.Spec.Replicas)):] {
		if gated(pod) {
			w.api.Remove(pod)
			continue
		}
		_, _ = clustertest.Edit(w.api, client.ObjectKeyFromObject(pod), "", func(pod *corev1.Pod) { clustertest.Terminate(pod, 30) })
		w.followDeletions(now)
	}
	for range int(*deployment.Spec.Replicas) - len(counted) {
		addr := w.nextAddr()
		pod := newPod(fmt.Sprint("pod-", w.started), false, now)
		pod.Namespace, pod.Labels = web.Namespace, deployment.Spec.Template.Labels
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: deployment.Name + "-1", Controller: new(true)}}
		pod.Spec.Containers[0] = deployment.Spec.Template.Spec.Containers[0]
		pod = w.startShrunk(pod)
		if deployment.Annotations[api.Stopping] != "" {
			pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: api.Stopping}}
			w.api.Put(pod)
			continue
		}
		pod.Status.Phase, pod.Status.PodIPs = corev1.PodRunning, []corev1.PodIP{{IP: addr.String()}}
		w.api.Put(pod)
		w.startPod(pod, addr, now)
	}
}

func (w *world) startPod(pod *corev1.Pod, addr netip.Addr, now time.Time) {
	ctx, stop := context.WithCancel(w.ctx)
	p := &process{podState: podState{Pod: pod, addr: addr, stop: stop}, world: w, listensAt: now.Add(w.upTo(4 * time.Second)), busyTill: now}
	w.pods = append(w.pods, p)
	go link.Run(ctx, link.Options{
		Namespace: pod.Namespace, Pod: pod.Name, UID: string(pod.UID), Addrs: []netip.Addr{addr}, ReadFile: w.filesOf(pod), Dial: w.dialer(addr),
		Listen: func(context.Context) (net.Listener, error) {
			return w.network.Listen(netip.AddrPortFrom(addr, protocol.PeerPort)), nil
		},
	}, p)
}

// probe is the kubelet's readiness probe.
func (w *world) probe(p *podState, ready bool, now time.Time) {
	if now.Before(p.probeAt) {
		return
	}
	if p.probeAt = now.Add(time.Second); ready != p.ready {
		p.ready = ready
		w.notef("the probe of %s says ready: %t", p.Name, ready)
		w.after(500*time.Millisecond, func() {
			_, _ = clustertest.Edit(w.api, client.ObjectKeyFromObject(p), "", func(pod *corev1.Pod) { // it may be gone
				pod.Status.Conditions = newPod("", ready, time.Now()).Status.Conditions
			})
		})
	}
}

// herdKind is a custom resource whose operator runs the Deployment of the same name.
const herdKind = `{"group": "test.lull.dev", "version": "v1", "kind": "Herd", "resource": "herds", "runs": {"kind": "Deployment"},
	"sleep": {"spec": {"size": 0}}, "wake": {"spec": {"size": "$previous"}}}`

func newHerd(size int32) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "test.lull.dev/v1", "kind": "Herd",
		"metadata": map[string]any{"namespace": web.Namespace, "name": web.Name}, "spec": map[string]any{"size": int64(size)},
	}}
}

func sizeOf(object client.Object) (size int32, isWorkload bool) {
	switch o := object.(type) {
	case *appsv1.Deployment:
		return *o.Spec.Replicas, true
	case *unstructured.Unstructured:
		size, found, _ := unstructured.NestedInt64(o.Object, "spec", "size")
		return int32(size), found
	}
	return 0, false
}

// operate is the Herd's operator.
func (w *world) operate() {
	for _, herd := range clustertest.All[*unstructured.Unstructured](w.api) {
		if size, _ := sizeOf(herd); size != *w.deployment().Spec.Replicas {
			_, _ = clustertest.Edit(w.api, web, "", func(d *appsv1.Deployment) { d.Spec.Replicas = &size })
		}
	}
}
