package cluster

import (
	"context"
	"net/netip"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
)

// Members are those of the workload's group, as the leader last wrote them, itself included. It has none if it is in no group.
func (v *View) Members(ctx context.Context, m *Managed) []v1alpha1.Member {
	var group v1alpha1.SleepGroup
	if !m.Enabled || m.Settings.Group == "" || v.Cache.Get(ctx, client.ObjectKey{Namespace: m.Ref.Namespace, Name: m.Settings.Group}, &group, shared) != nil ||
		!slices.ContainsFunc(group.Status.Members, func(member v1alpha1.Member) bool { return member.Workload == m.Ref.Target() }) {
		return nil
	}
	return group.Status.Members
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

// PodsOfJob lists them, the finished ones too.
func (v *View) PodsOfJob(ctx context.Context, job *batchv1.Job) ([]*corev1.Pod, error) {
	var list corev1.PodList
	err := v.Cache.List(ctx, &list, client.InNamespace(job.Namespace), client.MatchingFields{byOwner: ownerKey(job.Name)}, shared)
	return slices.DeleteFunc(pointers(list.Items), func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, job) }), err
}

// Starting reports whether a pod of the namespace may already have an address that the cache does not show.
func (v *View) Starting(ctx context.Context, namespace string) bool {
	pods, _ := v.listPods(ctx, client.InNamespace(namespace), client.MatchingFields{byIP: noAddress})
	return len(pods) > 0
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
