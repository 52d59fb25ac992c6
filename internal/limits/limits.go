// Package limits bounds what one tenant can make the shared controller hold or do. Each limit lies above real use, and
// what goes past it is refused on the tenant's own object. docs/security.md lists them.
package limits

const (
	// SettingBytes bounds a setting's value.
	SettingBytes = 8 << 10
	// ListItems bounds the entries of a setting that is a list.
	ListItems = 256
	// UnknownSettings bounds the misspelt names on one object that get a suggestion.
	UnknownSettings = 8
	// Dependencies bounds the names that depends-on leads to from one workload, directly or not.
	Dependencies = 128
	// IgnoredAddresses bounds what ignore-from stands for, with its namespaces' pods.
	IgnoredAddresses = 5000
	// NamespaceIgnoredAddresses bounds the sum of those over a namespace's workloads.
	NamespaceIgnoredAddresses = 250_000
	// NamespacePolicies bounds the NetworkPolicies of a namespace that are compared with each other.
	NamespacePolicies = 500
	// NamespaceExternalWorkloads bounds those of one namespace that are checked and published.
	NamespaceExternalWorkloads = 500
	// NamespacePorts is the default for how many of the activator's ports one namespace may hold.
	NamespacePorts = 2000
	// NamespaceNEGPorts bounds the Service ports of one namespace that get NEGs.
	NamespaceNEGPorts = 500
	// Placeholders bounds those of one workload, and PlaceholderPorts the ports of each.
	Placeholders     = 32
	PlaceholderPorts = 256
	// GroupMembers bounds the workloads and CronJobs of one group.
	GroupMembers = 200
	// InsidePods bounds the pods whose calls to each other do not count.
	InsidePods = 500
	// NEGZones bounds the zones in a Service's record of its NEGs that are taken up before the cloud has listed them.
	NEGZones = 16
)
