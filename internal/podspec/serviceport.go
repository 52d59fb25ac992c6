package podspec

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lull.dev/lull/api/settings"
)

// IsTCP reports whether the activator could stand in for the port.
func IsTCP(port corev1.ServicePort) bool {
	return port.Protocol == "" || port.Protocol == corev1.ProtocolTCP
}

// TCPPorts lists the Service's ports that the activator could stand in for.
func TCPPorts(service *corev1.Service) []corev1.ServicePort {
	return slices.DeleteFunc(slices.Clone(service.Spec.Ports), func(port corev1.ServicePort) bool { return !IsTCP(port) })
}

// Headless reports whether the Service's clients dial pods directly.
func Headless(service *corev1.Service) bool { return service.Spec.ClusterIP == corev1.ClusterIPNone }

// ForScrapersOnly reports whether a headless Service has no client to strand. It has no target while there is no pod.
func ForScrapersOnly(service *corev1.Service, declared []corev1.ContainerPort) bool {
	return Headless(service) && len(service.Spec.Ports) > 0 &&
		!slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return ServesClients(port, declared) })
}

// NamesPods reports whether clients find the workload's pods by the Service's name.
func NamesPods(s *settings.Settings, service *corev1.Service, declared []corev1.ContainerPort) bool {
	return Headless(service) && !ForScrapersOnly(service, declared) && !slices.Contains(s.IgnoreServices, service.Name)
}

// ReachablePorts lists the ports that the Service's clients can call. A headless one only gives addresses, so that is also every port
// that the pods declare.
func ReachablePorts(s *settings.Settings, service *corev1.Service, declared []corev1.ContainerPort) []corev1.ServicePort {
	ports := service.Spec.Ports
	if !NamesPods(s, service, declared) {
		return ports
	}
	for _, p := range declared {
		port := corev1.ServicePort{Name: p.Name, Protocol: p.Protocol, Port: p.ContainerPort, TargetPort: intstr.FromInt32(p.ContainerPort)}
		if !slices.ContainsFunc(ports, func(listed corev1.ServicePort) bool {
			target, _ := TargetPort(listed, declared)
			return target == p.ContainerPort && IsTCP(listed) == IsTCP(port)
		}) {
			ports = append(slices.Clip(ports), port)
		}
	}
	return ports
}

// TargetPort resolves the port for a pod that declares these container ports.
func TargetPort(port corev1.ServicePort, declared []corev1.ContainerPort) (int32, bool) {
	if port.TargetPort.Type == intstr.Int {
		return cmp.Or(port.TargetPort.IntVal, port.Port), true
	}
	for _, p := range declared {
		if p.Name == port.TargetPort.StrVal {
			return p.ContainerPort, true
		}
	}
	return 0, false
}

// PortIgnored reports whether ignore-ports names the port or its target, by number or by name.
func PortIgnored(s *settings.Settings, port corev1.ServicePort, declared []corev1.ContainerPort) bool {
	target, _ := TargetPort(port, declared)
	listed := func(numbers []uint16) bool {
		return slices.Contains(numbers, uint16(port.Port)) || slices.Contains(numbers, uint16(target))
	}
	return listed(s.IgnorePorts) || port.Protocol == corev1.ProtocolUDP && listed(s.IgnoreUDPPorts) ||
		anyName(port, declared, func(name string) bool { return slices.Contains(s.IgnorePortNames, name) })
}

// ForScrapes reports whether the port, or the container's behind it, is named for metrics.
func ForScrapes(port corev1.ServicePort, declared []corev1.ContainerPort) bool {
	return namedFor(port, declared, "metrics", "metric", "exporter")
}

// ServesClients is false for a port that only monitoring and probes would call. Those never wake a workload.
func ServesClients(port corev1.ServicePort, declared []corev1.ContainerPort) bool {
	return !ForScrapes(port, declared) && !namedFor(port, declared, "health", "healthz", "probe", "probes", "pprof")
}

// ForMonitoring reports whether a container's port is named for metrics or for probes.
func ForMonitoring(declared corev1.ContainerPort) bool {
	port := corev1.ServicePort{Name: declared.Name}
	return !ServesClients(port, nil) ||
		namedFor(port, nil, "prom", "prometheus", "monitoring", "telemetry", "healthcheck", "liveness", "readiness", "readyz")
}

func namedFor(port corev1.ServicePort, declared []corev1.ContainerPort, words ...string) bool {
	return anyName(port, declared, func(name string) bool {
		for part := ""; name != ""; { // An iterator would allocate, and this runs many times in each reconcile.
			if part, name, _ = strings.Cut(name, "-"); slices.Contains(words, part) {
				return true
			}
		}
		return false
	})
}

// anyName tries the name of the Service's port, and those of the container's behind it.
func anyName(port corev1.ServicePort, declared []corev1.ContainerPort, matches func(string) bool) bool {
	target, _ := TargetPort(port, declared)
	return matches(port.Name) || matches(port.TargetPort.StrVal) || slices.ContainsFunc(declared, func(p corev1.ContainerPort) bool {
		return p.ContainerPort == target && cmp.Or(p.Protocol, corev1.ProtocolTCP) == cmp.Or(port.Protocol, corev1.ProtocolTCP) &&
			matches(p.Name)
	})
}
