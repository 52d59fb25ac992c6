package activator

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/controller/internal/wake"
	"lull.dev/lull/internal/netpol"
	"lull.dev/lull/internal/podspec"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/internal/workload"
)

// Stats is what the activator needs of the *stats.Hub.
type Stats interface {
	EarlyReady(api.Ref) []stats.ReadyPod
	OnEarlyReady(func(api.Ref))
	OnPlaceholder(func(context.Context, *protocol.Conn, api.Ref, *corev1.Pod))
	SetHeld(ref api.Ref, n int)
	NoteRelayed(ref api.Ref, client netip.Addr, port uint16)
}

// Backing is the Cluster of a running controller. It reads only caches, so that it adds no API call to a wake.
type Backing struct {
	View     *workload.View
	Hub      Stats
	Waker    *wake.Waker
	Policies *netpol.Checker
	Unidler  Unidler
	Events   record.EventRecorder
	// WaitingPage, unless it is empty, replaces that page's template.
	WaitingPage string

	// denials has the workloads that lately got an Event about a denied client.
	denials    *cache.Expiring
	useDenials sync.Once

	// holding counts the held connections of each placeholder, and the activator's own under nil. reporting makes the sums
	// reach the Hub in the order of their changes.
	holding   *stats.HeldCounts[*placeholderStream]
	reporting sync.Mutex
}

// resolved is a Target's objects. Those that are gone are left out.
type resolved struct {
	service   *corev1.Service
	port      corev1.ServicePort
	workloads []*workload.Managed
}

func (b *Backing) resolve(ctx context.Context, target Target) (r resolved) {
	r.service, _ = b.View.Service(ctx, target.Service)
	if i := slices.IndexFunc(r.service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Name == target.Name }); i >= 0 {
		r.port = r.service.Spec.Ports[i]
	}
	for _, ref := range target.Workloads {
		if m, err := b.View.Managed(ctx, ref); err == nil {
			r.workloads = append(r.workloads, m)
		}
	}
	return r
}

// Rules implements Cluster. Where workloads share a Service, a client is ignored only if all ignore it, and
// admitted only if all admit it, since it could be sent to any of them.
func (b *Backing) Rules(ctx context.Context, target Target, source netip.Addr) protocol.Rules {
	r := b.resolve(ctx, target)
	// The Service or its port has gone.
	rules := protocol.Rules{Ignored: len(r.workloads) > 0, Stopped: len(r.workloads) > 0, Denied: r.port.Port == 0}
	var pods []netpol.Target
	// The controller is never a client, but the kernel completes the handshake of its SYN probe if the reset comes too late.
	probe := b.View.IsController(ctx, source)
	for i, m := range r.workloads {
		pods = append(pods, netpol.TargetOf(m))
		rules.Ignored = rules.Ignored && (probe || m.IgnoresPort(r.port) || b.View.IgnoresSource(ctx, m, source))
		rules.Stopped = rules.Stopped && m.Stopped() && m.Suspended()
		rules.ScrapePort = rules.ScrapePort || podspec.ForScrapes(r.port, workload.Ports(&m.Template.Spec))
		rules.Drowsy = rules.Ignored && (rules.Drowsy || b.drowsy(ctx, m.Ref))
		rules.WakeTimeout, rules.WaitingPage = max(rules.WakeTimeout, m.Settings.WakeTimeout), rules.WaitingPage || m.Settings.WaitingPage
		rules.Page = cmp.Or(rules.Page, b.page(ctx, m))
		if checks := m.HealthChecks(); i == 0 {
			rules.HealthChecks = checks
		} else {
			rules.HealthChecks.Paths = common(rules.HealthChecks.Paths, checks.Paths)
			rules.HealthChecks.Agents = common(rules.HealthChecks.Agents, checks.Agents)
		}
	}
	isOutside := func(m *workload.Managed) bool { return !b.isInside(ctx, m, m.Kind.OperatorServices, source) }
	if len(r.workloads) > 0 && !slices.ContainsFunc(r.workloads, isOutside) {
		rules.Inside, rules.Drowsy = true, b.drowsy(ctx, r.workloads[0].Ref)
	}
	if len(r.workloads) == 0 {
		defaults, _ := settings.Resolve(b.View.Defaults, nil, nil)
		rules.WakeTimeout, rules.HealthChecks = defaults.WakeTimeout, podspec.HealthChecks(&defaults)
		pods = append(pods, netpol.Target{Namespace: target.Service.Namespace, Labels: r.service.Spec.Selector})
	}
	for _, addr := range b.serving(ctx, target) {
		if pod := b.View.PodByIP(ctx, addr.Addr()); pod != nil {
			pods = append(pods, netpol.Target{Namespace: pod.Namespace, Labels: pod.Labels, Ports: workload.Ports(&pod.Spec)})
		}
	}
	denies := func(pod netpol.Target) bool { return !b.Policies.Admits(ctx, source, pod, r.port.TargetPort) }
	if !rules.Denied && slices.ContainsFunc(pods, denies) {
		rules.Denied = true
		b.announceDenial(r, source)
	}
	for _, m := range r.workloads {
		if port, known := podspec.TargetPort(r.port, m.PodIdentity().Ports); known {
			b.noteClient(m.Ref, source, uint16(port), rules)
		}
	}
	return rules
}

// noteClient tells the leader of a client whose connection would count. The workload's sidecar sees only the stand-in's address.
func (b *Backing) noteClient(ref api.Ref, source netip.Addr, port uint16, rules protocol.Rules) {
	if source.IsValid() && !rules.Denied && !rules.Stopped && !rules.Ignored && !rules.Inside {
		b.Hub.NoteRelayed(ref, source, port)
	}
}

// announceDenial tells each workload once a minute at most, so that a port scan cannot crowd out other Events.
func (b *Backing) announceDenial(r resolved, source netip.Addr) {
	b.useDenials.Do(func() { b.denials = cache.NewExpiring() })
	for _, m := range r.workloads {
		if _, sent := b.denials.Get(m.UID); !sent {
			b.denials.Set(m.UID, struct{}{}, time.Minute)
			b.Events.Eventf(m.Reference(), corev1.EventTypeWarning, string(api.ReasonConnectionsRefused),
				"A NetworkPolicy does not admit %s to Service %s, "+
					"so the activator refused it. If the network admits it all the same, "+
					"add it to a policy, or turn networkPolicy.enforce off in Lull's chart.", source, r.service.Name)
		}
	}
}

func (b *Backing) drowsy(ctx context.Context, ref api.Ref) bool {
	sleeper := b.View.Sleeper(ctx, ref)
	return sleeper != nil && sleeper.Status.State == v1alpha1.Drowsy
}

func common(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(item string) bool { return !slices.Contains(b, item) })
}

// serving returns the Service's ready backends. A tenant can write any address into a slice, and the activator can reach
// addresses that the tenant cannot. So only Lull's own slices and the pods of the Service's namespace are trusted.
func (b *Backing) serving(ctx context.Context, target Target) (addrs []netip.AddrPort) {
	all, _ := b.View.Slices(ctx, target.Service) // with an error there are none, and connections wait
	for _, backend := range routing.Backends(all, target.Name) {
		if backend.Ready && (backend.Origin == routing.ExternalOrigin ||
			backend.Origin == routing.PodOrigin && b.isPodOf(ctx, target.Service.Namespace, backend)) {
			addrs = append(addrs, backend.AddrPort)
		}
	}
	return addrs
}

func (b *Backing) isPodOf(ctx context.Context, namespace string, backend routing.Backend) bool {
	var pod corev1.Pod
	err := b.View.Cache.Get(ctx, client.ObjectKey{Namespace: namespace, Name: backend.Name}, &pod, client.UnsafeDisableDeepCopy)
	return err == nil && !workload.Finished(&pod) && slices.ContainsFunc(pod.Status.PodIPs, func(ip corev1.PodIP) bool {
		return ip.IP == backend.AddrPort.Addr().String()
	})
}

// Offer implements Cluster.
func (b *Backing) Offer(ctx context.Context, target Target) protocol.Offer {
	r := b.resolve(ctx, target)
	listed := protocol.Offer{Backends: b.serving(ctx, target), Asleep: b.idledElsewhere(r.service)}
	return b.offer(ctx, r, listed, func(pod *corev1.Pod) bool { return podspec.Selects(r.service, pod.Labels) })
}

// offer completes an Offer that has only the backends known to be ready. behind says which pods may be added to it.
func (b *Backing) offer(ctx context.Context, r resolved, offer protocol.Offer, behind func(*corev1.Pod) bool) protocol.Offer {
	blocked := false
	for _, m := range r.workloads {
		offer.Asleep = offer.Asleep || m.Asleep() && !m.Stopped()
		pods, _ := b.View.Pods(ctx, m.Workload) // with an error there are none, and connections wait
		offer.Backends = append(offer.Backends, b.unlisted(r, m, pods, behind)...)
		for _, pod := range pods {
			if m.Settings.Group != "" && !m.Suspended() && behind(pod) && workload.MayBeDrained(pod) {
				offer.Unready = append(offer.Unready, atPort(r.port, workload.Ports(&pod.Spec), workload.Addrs(pod))...)
			}
		}
		if m.Settings.MaxScale > 0 {
			offer.Expected, offer.PerPod = offer.Expected+int(m.Replicas), int(math.Ceil(m.Settings.Target))
		}
		starting, waits := b.awaitedDependencies(ctx, m)
		blocked = blocked || waits
		offer.Awaited = append(offer.Awaited, workload.Addrs(slices.Concat(pods, starting)...)...)
	}
	if blocked {
		offer.Backends = nil
	}
	offer.Backends, offer.Unready = oneFamily(r.service, offer.Backends), oneFamily(r.service, offer.Unready)
	return offer
}

// oneFamily makes a dual-stack pod one backend, not two. The Service's first family is the one that it surely serves.
func oneFamily(service *corev1.Service, addrs []netip.AddrPort) []netip.AddrPort {
	v6 := len(service.Spec.IPFamilies) > 0 && service.Spec.IPFamilies[0] == corev1.IPv6Protocol
	otherFamily := func(a netip.AddrPort) bool { return a.Addr().Is6() != v6 }
	if slices.ContainsFunc(addrs, func(a netip.AddrPort) bool { return !otherFamily(a) }) {
		addrs = slices.DeleteFunc(addrs, otherFamily)
	}
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	return slices.Compact(addrs)
}

// unlisted returns the pods that can serve although no slice says so. Their probes have passed but they are not yet called
// ready, or else the sidecar is broken and the app is not.
func (b *Backing) unlisted(r resolved, m *workload.Managed, pods []*corev1.Pod, behind func(*corev1.Pod) bool) (backends []netip.AddrPort) {
	if m.Suspended() {
		return nil
	}
	reported := b.Hub.EarlyReady(m.Metered())
	for _, pod := range pods {
		var addrs []netip.Addr
		ports := workload.Ports(&pod.Spec)
		switch i := slices.IndexFunc(reported, func(e stats.ReadyPod) bool { return e.UID == string(pod.UID) }); {
		case pod.DeletionTimestamp != nil || !behind(pod):
		case workload.Bypassed(pod):
			addrs = workload.Addrs(pod)
			// The http meter has taken over the port's name in the pod. In the template the name still belongs to the app's
			// port.
			if port, _ := podspec.TargetPort(r.port, ports); port >= protocol.FirstProxyPort {
				ports = workload.Ports(&m.Template.Spec)
			}
		case m.Settings.EarlyRelease == settings.ReleaseWhenReady:
		case i >= 0 && workload.PodFailure(pod) == "":
			addrs = reported[i].Addrs
		case workload.PassedProbes(pod, time.Now()):
			addrs = workload.Addrs(pod)
		}
		backends = append(backends, atPort(r.port, ports, addrs)...)
	}
	return backends
}

func atPort(port corev1.ServicePort, declared []corev1.ContainerPort, addrs []netip.Addr) (backends []netip.AddrPort) {
	if number, ok := podspec.TargetPort(port, declared); ok {
		for _, addr := range addrs {
			backends = append(backends, netip.AddrPortFrom(addr, uint16(number)))
		}
	}
	return backends
}

// awaitedDependencies reports whether the workload would meet a dependency that is not up, behind a Service
// where no activator could hold its connection. It returns the pods of those too.
func (b *Backing) awaitedDependencies(ctx context.Context, m *workload.Managed) (pods []*corev1.Pod, waits bool) {
	dependencies, _, _ := b.View.Dependencies(ctx, m)
	for _, dependency := range dependencies {
		s, err := b.View.Subject(ctx, dependency)
		if err != nil || s.SwitchedOff() || s.Asleep() && s.Stopped() {
			continue
		}
		held := s.WakeServices()
		for _, service := range s.Services {
			if len(service.Spec.Ports) == 0 || slices.Contains(held, service) {
				continue
			}
			target := Target{}
			target.Service.Namespace, target.Service.Name, target.Name = service.Namespace, service.Name, service.Spec.Ports[0].Name
			if !slices.ContainsFunc(s.Pods, workload.Ready) || podspec.IsTCP(service.Spec.Ports[0]) && len(b.serving(ctx, target)) == 0 {
				pods, waits = append(pods, s.Pods...), true
			}
		}
	}
	return pods, waits
}

// Wake implements Cluster.
func (b *Backing) Wake(ctx context.Context, target Target, cause wake.Cause) (time.Time, error) {
	covered, errs := time.Now().Add(tuning.FenceCovers), make([]error, len(target.Workloads)+1)
	untils := make([]time.Time, len(target.Workloads))
	var wakes sync.WaitGroup
	for i, ref := range target.Workloads {
		wakes.Go(func() { untils[i], errs[i] = b.Waker.Wake(ctx, ref, cause) })
	}
	if service, err := b.View.Service(ctx, target.Service); err == nil && b.idledElsewhere(service) {
		errs[len(errs)-1] = b.Unidler.Wake(ctx, target.Service)
	}
	wakes.Wait()
	if len(untils) > 0 {
		covered = slices.MinFunc(untils, time.Time.Compare)
	}
	return covered, errors.Join(errs...)
}

// Held implements Cluster.
func (b *Backing) Held(ref api.Ref, count int) { b.setHeld(ref, nil, count) }

func (b *Backing) setHeld(ref api.Ref, at *placeholderStream, count int) {
	b.reporting.Lock()
	defer b.reporting.Unlock()
	if b.holding == nil {
		b.holding = &stats.HeldCounts[*placeholderStream]{}
	}
	b.holding.Set(ref, at, count)
	_, total := b.holding.Of(ref, at)
	b.Hub.SetHeld(ref, total)
}

// Refused implements Cluster.
func (b *Backing) Refused(ctx context.Context, target Target) {
	for _, m := range b.resolve(ctx, target).workloads {
		b.Events.Eventf(m.Reference(), corev1.EventTypeWarning, string(api.ReasonConnectionsRefused),
			"The activator is full, and has refused connections to Service %s. "+
				"Raise the controller's --max-held, or lower %swake-timeout.", target.Service.Name, api.Prefix)
	}
}

// Unidler wakes the Services that another tool has put to sleep. An add-on provides it.
type Unidler interface {
	Idled(*corev1.Service) bool
	Wake(context.Context, types.NamespacedName) error
}

func (b *Backing) idledElsewhere(service *corev1.Service) bool {
	return b.Unidler != nil && b.Unidler.Idled(service)
}
