package sleep

import (
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/test/clustertest"
)

// pausedCronJob is one that a person has suspended.
const pausedCronJob = "paused"

func TestANewLeaderGoesOnWithASleepOnceTheWorkersHaveStopped(t *testing.T) {
	h := simulate(t, 0, scenario{group: true}.options(), func(h *history) {
		workersRun := func() bool {
			return slices.ContainsFunc(clustertest.All[*appsv1.Deployment](h.api), func(d *appsv1.Deployment) bool {
				return d.Name != web.Name && *d.Spec.Replicas > 0
			})
		}
		h.until(time.Minute, "the workers to stop", func() bool { return !workersRun() })
		h.with(func() {
			h.depose()
			// A leader whose cache still shows the workers running cannot know of the sleep, and in doubt it wakes the group.
			h.electAt = h.electAt.Add(h.cacheLag)
		})
		h.until(time.Minute, "the rest to sleep", func() bool {
			if workersRun() {
				h.failf("the new leader has woken the workers")
			}
			return h.asleep()
		})
	})
	if len(h.faults) > 0 {
		t.Errorf("%s\n%s", h.faults[0], h.trace)
	}
}

func (h *history) editNamespace(edit func(*corev1.Namespace)) {
	_, _ = clustertest.Edit(h.api, client.ObjectKey{Name: web.Namespace}, "", edit)
}

// formGroup puts the workload in a group with two workers and two CronJobs.
func (h *history) formGroup() {
	h.editNamespace(func(n *corev1.Namespace) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, api.Prefix+"group", "shop") })
	for name, size := range map[string]int32{"mailer": 1, "indexer": 2} {
		worker := clustertest.Deployment(name, size, nil)
		worker.Spec.Template.Spec.Containers, h.sizes[name] = []corev1.Container{{Name: "app"}}, size
		h.api.Put(worker)
	}
	for _, name := range []string{"tick", pausedCronJob} {
		h.api.Put(&batchv1.CronJob{
			ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: name},
			Spec:       batchv1.CronJobSpec{Schedule: "* * * * *", Suspend: new(name == pausedCronJob)},
		})
	}
}

func (h *history) workerFinishing() bool {
	return slices.ContainsFunc(h.pods, func(p *process) bool { return !p.exitsAt.IsZero() })
}

// judgeGroup requires that a group is not half asleep for long, except while a worker finishes its job. It allows for a few
// elections and outages in a row, and for the wait for a frozen proxy, after which a sleep is given up. It needs world.mu.
func (h *history) judgeGroup() {
	all := clustertest.All[*appsv1.Deployment](h.api)
	whole := !slices.ContainsFunc(all, func(d *appsv1.Deployment) bool { return (*d.Spec.Replicas == 0) != (*all[0].Spec.Replicas == 0) })
	if whole || h.workerFinishing() {
		h.wholeAt, h.stalled = time.Now(), 0
	}
	if slices.ContainsFunc(h.proxies[:], func(p nodeProxy) bool { return time.Since(p.synced) > grace }) {
		h.stalled = min(h.stalled+tick, tuning.StallLimit)
	}
	if time.Since(h.wholeAt)-h.stalled > time.Minute {
		h.wholeAt = time.Now()
		h.failf("the group has been half asleep for a minute")
	}
}
