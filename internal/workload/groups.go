package workload

import (
	"context"
	"net/netip"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/tuning"
)

// Group is the workload's SleepGroup, or nil if none lists it.
func (v *View) Group(ctx context.Context, m *Managed) *v1alpha1.SleepGroup {
	var group v1alpha1.SleepGroup
	if !m.Enabled || m.Settings.Group == "" ||
		v.Cache.Get(ctx, client.ObjectKey{Namespace: m.Ref.Namespace, Name: m.Settings.Group}, &group, shared) != nil ||
		!slices.ContainsFunc(group.Status.Members, func(member v1alpha1.Member) bool { return member.Workload == m.Ref.Target() }) {
		return nil
	}
	return &group
}

// Members are those that sleep and wake with the workload, as the leader last wrote them, itself included. A tunnel is left
// out, because it never sleeps and its calls come from visitors. A workload in no group has none.
func (v *View) Members(ctx context.Context, m *Managed) []v1alpha1.Member {
	group := v.Group(ctx, m)
	if group == nil {
		return nil
	}
	wayIn := func(member v1alpha1.Member) bool { return member.StaysUp == api.ReasonWayIn }
	if !slices.ContainsFunc(group.Status.Members, wayIn) {
		return group.Status.Members
	}
	return slices.DeleteFunc(slices.Clone(group.Status.Members), wayIn)
}

// NoteCall records in the SleepGroup that a member, given as Kind/name, has called the workload. Any replica may.
func (v *View) NoteCall(ctx context.Context, caller string, callee *Managed) error {
	group := v.Group(ctx, callee).DeepCopy()
	if group == nil {
		return nil
	}
	tried := false
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		// A caller that polls comes just as the leader writes the group's sleep, and the cache may lag for longer than the retries last.
		if key := client.ObjectKeyFromObject(group); tried {
			group = &v1alpha1.SleepGroup{}
			if err := v.Live.Get(ctx, key, group); err != nil {
				return client.IgnoreNotFound(err)
			}
		}
		tried = true
		members := group.Status.Members
		i := slices.IndexFunc(members, func(member v1alpha1.Member) bool { return member.Workload == caller })
		if i < 0 || slices.Contains(members[i].Calls, callee.Ref.Target()) {
			return nil
		}
		members[i].Calls = append(members[i].Calls, callee.Ref.Target())
		return v.Writer.Update(ctx, group)
	})
}

// OwnerOf names the workload or the CronJob that a pod runs for, or failing those its owner or itself, as Kind/name.
func (v *View) OwnerOf(ctx context.Context, pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	var job batchv1.Job
	switch {
	case pod.Annotations[api.Target] != "":
		return pod.Annotations[api.Target]
	case owner == nil:
		return "Pod/" + pod.Name
	case owner.Kind == "ReplicaSet":
		return "Deployment/" + ownerName(pod)
	case owner.Kind == "Job" && v.Cache.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: owner.Name}, &job, shared) == nil:
		if parent := metav1.GetControllerOfNoCopy(&job); parent != nil {
			owner = parent
		}
	}
	return owner.Kind + "/" + owner.Name
}

// PodsOfJob lists a Job's pods, including those that have finished.
func (v *View) PodsOfJob(ctx context.Context, job *batchv1.Job) []*corev1.Pod {
	var list corev1.PodList
	_ = v.Cache.List(ctx, &list, client.InNamespace(job.Namespace), client.MatchingFields{byOwner: ownerKey(job.Name)},
		shared) // a synced cache
	return slices.DeleteFunc(pointers(list.Items), func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, job) })
}

// Starting reports whether a pod of the namespace may already have an address that the cache does not show. One that has been on
// its node for a while with none is stuck, as on a volume that cannot be mounted, and calls nobody.
func (v *View) Starting(ctx context.Context, namespace string) bool {
	pods, _ := v.listPods(ctx, client.InNamespace(namespace), client.MatchingFields{byIP: noAddress})
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return time.Since(ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp).Time) < tuning.AddressLag
	})
}

// InCluster reports whether the address is that of a pod, a Service or a node.
func (v *View) InCluster(ctx context.Context, addr netip.Addr) bool {
	if addr = addr.Unmap(); addr.IsLoopback() || addr.IsLinkLocalUnicast() || v.PodByIP(ctx, addr) != nil {
		return true
	}
	var services corev1.ServiceList
	_ = v.Cache.List(ctx, &services, client.MatchingFields{byIP: addr.String()}, shared) // a synced cache
	if len(services.Items) > 0 {
		return true
	}
	var nodes corev1.NodeList
	_ = v.Cache.List(ctx, &nodes, shared) // a synced cache
	return slices.ContainsFunc(pointers(nodes.Items), func(node *corev1.Node) bool {
		return slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == addr.String() })
	})
}

// Behind names the workloads of a namespace that a connection to an address would reach.
func (v *View) Behind(ctx context.Context, namespace string, addr netip.Addr) []api.Ref {
	if pod := v.PodByIP(ctx, addr); pod != nil && pod.Namespace == namespace {
		return v.Candidates(pod)
	}
	var services corev1.ServiceList
	_ = v.Cache.List(ctx, &services, client.InNamespace(namespace), client.MatchingFields{byIP: addr.String()}, shared) // a synced cache
	var refs []api.Ref
	for _, service := range pointers(services.Items) {
		candidates, _ := v.MaySelect(ctx, service)
		for _, kind := range v.Kinds { // an operator's Service may have no selector
			candidates = append(candidates, api.Ref{Namespace: namespace, Kind: kind.Kind, Name: service.Name})
		}
		for _, ref := range candidates {
			if w, err := v.Workload(ctx, ref); err == nil {
				if pods, _ := v.Pods(ctx, w); w.Selects(service, pods) {
					refs = append(refs, ref)
				}
			}
		}
	}
	return refs
}
