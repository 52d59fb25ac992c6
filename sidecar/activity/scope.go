package activity

import (
	"net/netip"
	"reflect"
	"slices"
	"time"

	"lull.dev/lull/internal/podconfig"
	"lull.dev/lull/internal/wire"
)

// Scope is a wire.Metering with its port names resolved against one pod. It never changes once made.
type Scope struct {
	wire.Metering
	// Served are the app's ports that a Service targets, and Metered those of them that are not ignored.
	Served, Metered []uint16
	// BusyPort is the port of the BusyCheck; zero if the pod has none of that name.
	BusyPort uint16
	// ForwardedAt is this pod's entry in PortForwards, or zero.
	ForwardedAt      time.Time
	ignored, scraped []uint16
}

// NewScope resolves the metering for the pod.
func NewScope(metering wire.Metering, pod *podconfig.Config) *Scope {
	s := &Scope{
		Metering: metering,
		Served:   resolve(metering.Ports, metering.PortNames, pod),
		ignored:  resolve(metering.IgnorePorts, metering.IgnorePortNames, pod),
		scraped:  resolve(metering.ScrapePorts, metering.ScrapePortNames, pod),
		BusyPort: metering.BusyCheck.Port,
	}
	if name := metering.BusyCheck.PortName; name != "" {
		if ports := resolve(nil, []string{name}, pod); len(ports) > 0 {
			s.BusyPort = ports[0]
		}
	}
	s.Metered = slices.DeleteFunc(slices.Clone(s.Served), s.IgnoresPort)
	return s
}

// resolve returns the app's own port numbers, also for a port that the http meter took over.
func resolve(numbers []uint16, names []string, pod *podconfig.Config) []uint16 {
	ports := slices.Clone(numbers)
	for _, container := range pod.Containers {
		for _, port := range container.Ports {
			if slices.Contains(names, port.Name) {
				ports = append(ports, port.Number)
			}
		}
	}
	for _, proxy := range pod.Proxies {
		if slices.Contains(names, proxy.Name) || slices.Contains(ports, proxy.Listen) {
			ports = append(slices.DeleteFunc(ports, func(port uint16) bool { return port == proxy.Listen }), proxy.App)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// Meters reports whether inbound traffic on the app's port counts.
func (s *Scope) Meters(port uint16) bool { return slices.Contains(s.Metered, port) }

// IgnoresPort reports whether ignore-ports lists the port.
func (s *Scope) IgnoresPort(port uint16) bool { return slices.Contains(s.ignored, port) }

// IsScrapePort reports whether the port is named for metrics.
func (s *Scope) IsScrapePort(port uint16) bool { return slices.Contains(s.scraped, port) }

// IgnoresPeer reports whether ignore-from covers the address.
func (s *Scope) IgnoresPeer(addr netip.Addr) bool {
	return slices.ContainsFunc(s.IgnoreFrom, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

// IsInside reports whether a peer sleeps together with the pod, whether it calls directly or through a relay.
func (s *Scope) IsInside(from netip.AddrPort) bool {
	return slices.Contains(s.Inside, from.Addr()) || from.Port() >= wire.FirstInsidePort && slices.Contains(s.Relays, from.Addr())
}

// Widens reports whether s counts a port or a direction that the earlier scope did not.
func (s *Scope) Widens(earlier *Scope) bool {
	return s.Outbound && !earlier.Outbound ||
		slices.ContainsFunc(s.Metered, func(port uint16) bool { return !earlier.Meters(port) })
}

// Equal reports whether the scope was made from this metering.
func (s *Scope) Equal(metering wire.Metering) bool { return reflect.DeepEqual(s.Metering, metering) }
