package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"k8s.io/apimachinery/pkg/util/intstr"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/healthcheck"
	"lull.dev/lull/internal/limits"
	"lull.dev/lull/internal/wire"
)

// Subject is a workload with the objects around it.
type Subject struct {
	*Managed
	Pods     []*corev1.Pod
	Services []*corev1.Service
	HPA      *autoscalingv2.HorizontalPodAutoscaler
	// Dependents are the workloads whose depends-on names this one.
	Dependents []*Workload
}

// Subject reads the objects around a workload.
func (v *View) Subject(ctx context.Context, m *Managed) (s *Subject, err error) {
	s = &Subject{Managed: m}
	if s.Pods, err = v.Pods(ctx, m.Workload); err != nil {
		return nil, err
	}
	if s.Services, err = v.Services(ctx, m.Workload, s.Pods); err != nil {
		return nil, err
	}
	if s.HPA, err = v.HPA(ctx, m.Ref); err != nil {
		return nil, err
	}
	s.Dependents, err = v.dependents(ctx, m)
	return s, err
}

// HPA returns the HorizontalPodAutoscaler of the workload, or nil.
func (v *View) HPA(ctx context.Context, ref api.Ref) (*autoscalingv2.HorizontalPodAutoscaler, error) {
	var list autoscalingv2.HorizontalPodAutoscalerList
	if err := v.Cache.List(ctx, &list, client.InNamespace(ref.Namespace), client.MatchingFields{byTarget: targetKey(ref.Kind, ref.Name)}, shared); err != nil {
		return nil, fmt.Errorf("list the HPAs of %s: %w", ref, err)
	}
	var first *autoscalingv2.HorizontalPodAutoscaler
	for _, hpa := range pointers(list.Items) {
		if first == nil || hpa.Name < first.Name {
			first = hpa
		}
	}
	return first, nil
}

// WakeServices are the Services through which the activator stands in for the workload.
func (s *Subject) WakeServices() []*corev1.Service {
	return slices.DeleteFunc(slices.Clone(s.Services), func(service *corev1.Service) bool {
		return slices.Contains(s.Settings.IgnoreServices, service.Name) || service.Spec.ClusterIP == corev1.ClusterIPNone ||
			!slices.ContainsFunc(service.Spec.Ports, IsTCP)
	})
}

// WakePorts are the target ports on which a connection wakes the workload.
func (s *Subject) WakePorts() (ports []intstr.IntOrString) {
	for _, service := range s.WakeServices() {
		for _, port := range service.Spec.Ports {
			if IsTCP(port) && !s.IgnoresPort(port) {
				ports = append(ports, port.TargetPort)
			}
		}
	}
	return ports
}

// HealthChecks are the requests that the workload's settings ignore.
func (m *Managed) HealthChecks() healthcheck.Rules {
	return healthcheck.Rules{Paths: m.Settings.IgnorePaths, Agents: m.Settings.IgnoreAgents}
}

// Metering says what the workload's sidecars should count.
func (v *View) Metering(ctx context.Context, ref api.Ref) (wire.Metering, error) {
	m, err := v.Managed(ctx, ref)
	if err != nil {
		return wire.Metering{}, err
	}
	s, err := v.Subject(ctx, m)
	if err != nil {
		return wire.Metering{}, err
	}
	return v.MeteringOf(ctx, s)
}

// MeteringOf is Metering, for a workload that has been read. It cuts IgnoreFrom just past its limit.
func (v *View) MeteringOf(ctx context.Context, s *Subject) (wire.Metering, error) {
	set := &s.Settings
	metering := wire.Metering{
		IgnorePorts: set.IgnorePorts, IgnorePortNames: set.IgnorePortNames, IdleAfter: set.IdleAfter,
		BusyCheck: wire.BusyCheck(set.BusyCheck), PortForwards: portForwards(s, time.Now()),
		HealthChecks: s.HealthChecks(), Connections: set.KeepAwakeConnections, Outbound: set.KeepAwakeOutbound,
		Load: set.MaxScale > 0 && s.HPA == nil,
	}
	metering.Interval = sampleInterval(set.IdleAfter, metering.Load)
	declared := Ports(&s.Template.Spec)
	for _, service := range s.Services {
		for _, port := range service.Spec.Ports {
			if !IsTCP(port) || IgnoresPort(set, port, declared) {
				continue
			}
			addTarget(&metering.Ports, &metering.PortNames, port)
			if IsScrapePort(port, declared) {
				addTarget(&metering.ScrapePorts, &metering.ScrapePortNames, port)
			}
		}
	}
	var err error
	if metering.IgnoreFrom, err = v.withoutActivators(ctx, set.IgnoreCIDRs); err != nil {
		return wire.Metering{}, err
	}
	for _, namespace := range set.IgnoreNamespaces {
		if namespace == v.Namespace {
			continue // the activator's connections are real clients'
		}
		pods, err := v.listPods(ctx, client.InNamespace(namespace))
		if err != nil {
			return wire.Metering{}, err
		}
		for _, pod := range pods {
			for _, addr := range Addrs(pod) {
				metering.IgnoreFrom = append(metering.IgnoreFrom, netip.PrefixFrom(addr, addr.BitLen()))
			}
		}
	}
	// The cache lists pods in any order, and a directive is sent again whenever it differs.
	slices.SortFunc(metering.IgnoreFrom, netipx.ComparePrefix)
	metering.IgnoreFrom = slices.Compact(metering.IgnoreFrom)
	metering.IgnoreFrom = metering.IgnoreFrom[:min(len(metering.IgnoreFrom), limits.IgnoredAddresses+1)]
	return metering, nil
}

// addTarget adds the port's target to the one of two sorted lists that suits it.
func addTarget(numbers *[]uint16, names *[]string, port corev1.ServicePort) {
	if number, ok := TargetPort(port, nil); ok {
		*numbers = insertSorted(*numbers, uint16(number))
	} else {
		*names = insertSorted(*names, port.TargetPort.StrVal)
	}
}

func insertSorted[T cmp.Ordered](list []T, item T) []T {
	if at, found := slices.BinarySearch(list, item); !found {
		return slices.Insert(list, at, item)
	}
	return list
}

// withoutActivators cuts the controller's pods out of the ranges: what they pass on has been judged by its real source.
func (v *View) withoutActivators(ctx context.Context, ranges []netip.Prefix) ([]netip.Prefix, error) {
	if len(ranges) == 0 {
		return nil, nil
	}
	controllers, err := v.Controllers(ctx)
	if err != nil {
		return nil, err
	}
	var builder netipx.IPSetBuilder
	for _, prefix := range ranges {
		builder.AddPrefix(prefix)
	}
	for _, pod := range controllers {
		for _, addr := range Addrs(pod) {
			builder.Remove(addr)
		}
	}
	set, err := builder.IPSet()
	return set.Prefixes(), err
}

// portForwards are those that may still be open, for all that Lull can tell.
func portForwards(s *Subject, now time.Time) (byPod map[string]time.Time) {
	for _, pod := range s.Pods {
		if at := PodTime(pod, api.PortForwardAt); now.Sub(at) < max(s.Settings.SessionHold, s.Settings.IdleAfter) {
			if byPod == nil {
				byPod = map[string]time.Time{}
			}
			byPod[string(pod.UID)] = at
		}
	}
	return byPod
}

// sampleInterval is long where that costs nothing: the last check before sleep asks for a fresh sample anyway.
func sampleInterval(idleAfter time.Duration, load bool) time.Duration {
	const shortest, longest = time.Second, 10 * time.Second
	switch {
	case load:
		return shortest
	case idleAfter == 0:
		return longest
	}
	return min(max(idleAfter/5, shortest), longest)
}

// IgnoresSource reports whether ignore-from covers the address.
func (v *View) IgnoresSource(ctx context.Context, m *Managed, addr netip.Addr) bool {
	if slices.ContainsFunc(m.Settings.IgnoreCIDRs, func(p netip.Prefix) bool { return p.Contains(addr) }) {
		return true
	}
	if len(m.Settings.IgnoreNamespaces) == 0 {
		return false
	}
	pod := v.PodByIP(ctx, addr)
	return pod != nil && slices.Contains(m.Settings.IgnoreNamespaces, pod.Namespace)
}
