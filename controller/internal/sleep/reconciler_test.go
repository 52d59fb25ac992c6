package sleep

import (
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/test/clustertest"
)

// undisturbed runs a script in the simulation's world, with no fault but those that it makes.
func undisturbed(t *testing.T, script func(*history)) {
	t.Helper()
	if h := simulate(t, 1, options{grace: grace, proves: true}, script); len(h.faults) > 0 {
		t.Errorf("%v\n%s", h.faults, h.trace)
	}
}

func (h *history) status() (status v1alpha1.SleeperStatus) {
	for _, sleeper := range clustertest.All[*v1alpha1.Sleeper](h.api) {
		status = sleeper.Status
	}
	return status
}

func (h *history) published() bool {
	return slices.ContainsFunc(clustertest.All[*discoveryv1.EndpointSlice](h.api), routing.IsActivator)
}

func (h *history) set(name, value string) {
	if _, err := clustertest.Edit(h.api, web, "",
		func(d *appsv1.Deployment) { metav1.SetMetaDataAnnotation(&d.ObjectMeta, api.Prefix+name, value) }); err != nil {
		h.t.Fatal(err)
	}
}

func (h *history) wantNoWrites(state v1alpha1.State) {
	h.until(time.Minute, string(state), func() bool { return h.status().State == state })
	h.run(time.Minute)
	version, writes := h.api.Version(), h.writes
	h.run(5 * time.Minute)
	// A sidecar that runs has its Lease renewed now and then.
	written := slices.DeleteFunc(h.api.Since(version), func(object client.Object) bool { _, is := object.(*coordinationv1.Lease); return is })
	if len(written) > 0 || h.writes > writes {
		h.t.Errorf("%s and settled, it made %d writes, and changed %+v", state, h.writes-writes, written)
	}
}

func TestAWakeEndsWithTheActivatorOutAndNoMoreWrites(t *testing.T) {
	undisturbed(t, func(h *history) {
		size := *h.deployment().Spec.Replicas
		h.wantNoWrites(v1alpha1.Asleep)
		h.set("idle-after", "1d")
		h.with(h.request)
		h.wantNoWrites(v1alpha1.Awake)
		if d := h.deployment(); h.served != 1 || *d.Spec.Replicas != size || hasState(d.Annotations) || h.published() {
			t.Errorf("%d served, %d replicas, the annotations %v, and published is %t", h.served, *d.Spec.Replicas, d.Annotations, h.published())
		}
	})
}

func TestRemovingTheLabelLeavesNothingBehind(t *testing.T) {
	undisturbed(t, func(h *history) {
		h.until(time.Minute, "sleep", h.asleep)
		_, _ = clustertest.Edit(h.api, client.ObjectKey{Name: web.Namespace}, "", func(n *corev1.Namespace) { n.Labels = nil })
		h.until(time.Minute, "a clean workload", func() bool {
			return len(h.pods) > 0 && !hasState(h.deployment().Annotations) && !h.published() && h.status().State == ""
		})
	})
}

func TestAFrozenProxyStallsTheSleep(t *testing.T) {
	for _, c := range []struct {
		proves bool
		node   func(*history) int
		want   string
	}{
		{true, func(*history) int { return 2 }, "the Service proxy of node node-2 to follow"},
		{false, func(h *history) int { return h.leader.pod.node }, "check the cluster's Service proxy"},
	} {
		h := simulate(t, 1, options{grace: grace, proves: c.proves}, func(h *history) {
			h.until(time.Minute, "a leader", func() bool { return h.leader != nil })
			h.with(func() { h.proxies[c.node(h)].syncAt = time.Now().Add(2 * time.Minute) })
			h.until(2*time.Minute, "the stall, for "+c.want, func() bool {
				return h.status().Reason == api.ReasonRoutingStalled && strings.Contains(h.status().Message, c.want)
			})
			if h.sleeps > 0 {
				t.Errorf("it slept %d times", h.sleeps)
			}
			h.until(3*time.Minute, "sleep after the thaw", h.asleep)
		})
		if len(h.faults) > 0 {
			t.Errorf("%v\n%s", h.faults, h.trace)
		}
	}
}

func TestAConnectionOutlastsAnOutageAndNeedsNoLeader(t *testing.T) {
	undisturbed(t, func(h *history) {
		h.until(time.Minute, "sleep", h.asleep)
		h.run(5 * time.Second)
		h.with(func() {
			h.depose()
			h.electAt, h.outageTill = time.Now().Add(time.Hour), time.Now().Add(30*time.Second)
			h.request()
		})
		h.until(time.Minute, "the answer", func() bool { return h.served == 1 })
	})
}

func TestAFollowerDropsTheMetricsOfADeletedWorkload(t *testing.T) {
	undisturbed(t, func(h *history) {
		h.until(time.Minute, "sleep", h.asleep)
		h.run(5 * time.Second)
		h.with(func() {
			h.depose()
			h.electAt = time.Now().Add(time.Hour)
			h.request()
		})
		h.until(time.Minute, "the answer", func() bool { return h.served == 1 })
		labels := runtime.MetricLabels(clustertest.Ref(web.Name))
		if !runtime.Wakes.DeleteLabelValues(labels...) {
			t.Fatal("the wake has made no series")
		}
		runtime.Wakes.WithLabelValues(labels...).Inc() // a deletion is the only way to ask for one
		h.api.Remove(h.deployment())
		time.Sleep(h.cacheLag)
		for _, pod := range h.controllers {
			pod.process.catchUp()
		}
		if runtime.Wakes.DeleteLabelValues(labels...) {
			t.Error("its series is left")
		}
	})
}
