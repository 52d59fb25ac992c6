package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/storage"
	"lull.dev/lull/internal/workload"
)

// podsAtRisk are those that the controller judges. The template stands in for a workload that has none.
func (w *Workload) podsAtRisk() []*corev1.Pod {
	if w.Subject.Settings.Volumes == settings.DiscardVolumes {
		return nil
	}
	pods := w.livePods()
	if len(pods) == 0 {
		return []*corev1.Pod{{ObjectMeta: w.Subject.Template.ObjectMeta, Spec: w.Subject.Template.Spec}}
	}
	return pods
}

// keepsData is the verdict that the controller gives once the workload is quiet. Only its status tells what the volumes hold.
func (w *Workload) keepsData() blockers.Verdict {
	keep := func(message string) blockers.Verdict {
		return blockers.Verdict{Reason: api.ReasonKeepsData, Message: message}
	}
	pods := w.podsAtRisk()
	for _, pod := range pods {
		if loss := storage.Declared(pod.Annotations, &pod.Spec, w.Subject.Stores); loss.Found() {
			return keep(loss.Message())
		}
	}
	if found := cmp.Or(w.Status.KeepsData, Reported(w.Status, api.ReasonKeepsData).Message); found != "" && len(pods) > 0 {
		return keep(found)
	}
	for _, pod := range pods {
		if loss := storage.Inspected(pod, nil); loss.Evidence == storage.NotMounted && workload.HasContainer(&pod.Spec, api.SidecarContainer) {
			return keep(loss.Message())
		}
	}
	return blockers.Verdict{}
}

// ToInspect lists the paths of the emptyDir volumes in which Lull may yet find data.
func (w *Workload) ToInspect() (paths []string) {
	for _, pod := range w.podsAtRisk() {
		for _, mount := range storage.ToInspect(pod.Annotations, &pod.Spec) {
			if !slices.Contains(paths, mount.Path) {
				paths = append(paths, mount.Path)
			}
		}
	}
	return paths
}

// RestartMayLoseData reports whether its pods may hold the only copy of some data.
func (w *Workload) RestartMayLoseData() bool {
	return slices.ContainsFunc(w.podsAtRisk(), func(pod *corev1.Pod) bool { return storage.MayHold(pod, w.Subject.Stores) })
}
