// Package route describes where a Service's traffic goes, in terms that name no cloud.
package route

// Balancer says where a Service's load balancer sends traffic, over all its ports.
type Balancer struct {
	// Activator says that the load balancer finds the activator healthy, so the pods may drain.
	Activator bool
	// Pods says that it finds a pod healthy, so the activator may be withdrawn.
	Pods bool
	// PodsGone says that no pod is attached to it.
	PodsGone bool
}
