package sleep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	metricsfake "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1/fake"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/shrink"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/clustertest"
)

var (
	shrinking      = scenario{name: "alone", shrinks: true}
	shrinkingGroup = scenario{name: "group", shrinks: true, group: true}
)

// quotaFull marks a Namespace whose quota has no room for a higher request.
const quotaFull = "quota-full"

// allowResizing makes light sleep the only stage.
func (h *history) allowResizing() {
	h.editNamespace(func(n *corev1.Namespace) {
		n.Annotations[api.Prefix+"idle-after"], n.Annotations[api.Prefix+"shrink-after"] = "never", idleAfter.String()
	})
	for _, d := range clustertest.All[*appsv1.Deployment](h.api) {
		h.editTemplate(d.Name, "1")
	}
}

func (h *history) editTemplate(name, revision string) {
	_, _ = clustertest.Edit(h.api, client.ObjectKey{Namespace: web.Namespace, Name: name}, "", func(d *appsv1.Deployment) {
		maps.Copy(d.Spec.Template.Labels, map[string]string{api.Injected: "true", "pod-template-hash": revision})
		d.Spec.Template.Spec.Containers[0].Resources.Requests = cpuOf("500m")
	})
}

// metricsAPI says that every pod is at rest. The workers of a group shrink only where that can be known.
func (h *history) metricsAPI() *CPUReader {
	if !h.scenario.shrinks || !h.scenario.group {
		return nil
	}
	fake := &clienttesting.Fake{}
	fake.AddReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		list := &metricsv1beta1.PodMetricsList{}
		for _, pod := range h.appPods() {
			list.Items = append(list.Items, metricsv1beta1.PodMetrics{
				ObjectMeta: pod.ObjectMeta, Timestamp: metav1.Now(), Window: metav1.Duration{Duration: time.Second},
				Containers: []metricsv1beta1.ContainerMetrics{{Name: "app", Usage: cpuOf("5m")}},
			})
		}
		return true, list, nil
	})
	return &CPUReader{Client: &metricsfake.FakeMetricsV1beta1{Fake: fake}}
}

// resizer adds the subresource, with its admission.
type resizer struct{ *clustertest.Client }

func (r resizer) SubResource(string) client.SubResourceClient { return resizeClient{resizer: r} }

type resizeClient struct {
	client.SubResourceClient
	resizer resizer
}

func (c resizeClient) Patch(ctx context.Context, object client.Object, _ client.Patch, _ ...client.SubResourcePatchOption) error {
	pod := object.(*corev1.Pod)
	if clustertest.All[*corev1.Namespace](c.resizer.API)[0].Annotations[quotaFull] != "" && !shrink.Lowered(pod) {
		return apierrors.NewForbidden(corev1.Resource("pods"), pod.Name, errors.New("exceeded quota"))
	}
	spec, err := json.Marshal(pod.Spec)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":%s}`, pod.ResourceVersion, spec)
	return c.resizer.Patch(ctx, pod, client.RawPatch(types.MergePatchType, patch))
}

// startShrunk is the webhook's part.
func (w *world) startShrunk(pod *corev1.Pod) *corev1.Pod {
	for _, sleeper := range clustertest.All[*v1alpha1.Sleeper](w.api) {
		size := sleeper.Status.NewPods
		if size != nil && sleeper.Spec.Target.Name == pod.Labels["app"] && size.Revision == api.Revision(pod.Labels) {
			return shrink.Start(pod, size.Requests, nil)
		}
	}
	return pod
}

// followResizes is the kubelet's part. It also requires that no pod is ever small without the record that would restore it.
func (h *history) followResizes() {
	if !h.scenario.shrinks {
		return
	}
	for _, pod := range h.appPods() {
		if original := shrink.Original(pod); cpuRequest(original) != "500m" {
			h.failf("pod %s requests %s, and would be restored to %s", pod.Name, cpuRequest(pod), cpuRequest(original))
		}
		if followed := kubeletFollows(pod); !equality.Semantic.DeepEqual(followed.Status, pod.Status) && h.every(300*time.Millisecond) {
			_, _ = clustertest.Edit(h.api, client.ObjectKeyFromObject(pod), pod.ResourceVersion, func(pod *corev1.Pod) { *pod = *followed })
		}
	}
}

func (h *history) appPods() []*corev1.Pod {
	return slices.DeleteFunc(clustertest.All[*corev1.Pod](h.api), func(pod *corev1.Pod) bool { return pod.Namespace != web.Namespace })
}

func (h *history) shrunk() bool {
	pods, sleepers := h.appPods(), clustertest.All[*v1alpha1.Sleeper](h.api)
	return len(sleepers) == len(h.sizes) && len(pods) > 0 &&
		!slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return len(shrink.GivenBack([]*corev1.Pod{pod})) == 0 }) &&
		!slices.ContainsFunc(sleepers, func(s *v1alpha1.Sleeper) bool { return s.Status.State != v1alpha1.Shrunk })
}

func (h *history) fullSize() bool { return !slices.ContainsFunc(h.appPods(), shrink.Lowered) }

func (h *history) untouched() bool {
	return h.fullSize() && !slices.ContainsFunc(h.appPods(), shrink.Recorded)
}

// useUntil keeps a client coming, since a workload that is quiet again would shrink again.
func (h *history) useUntil(what string, done func() bool) {
	h.until(time.Minute, what, func() bool {
		if h.every(time.Second) {
			h.request()
		}
		return done()
	})
}

func (h *history) stays(d time.Duration, what string, holds func() bool) {
	end := time.Now().Add(d)
	h.until(d+time.Second, "", func() bool {
		if !holds() {
			h.failf("it did not stay %s", what)
			return true
		}
		return time.Now().After(end)
	})
}

func (h *history) evict(pod *corev1.Pod) {
	_, _ = clustertest.Edit(h.api, client.ObjectKeyFromObject(pod), "", func(pod *corev1.Pod) { clustertest.Terminate(pod, 30) })
}

func TestSimulationOfLightSleep(t *testing.T) {
	for name, script := range map[string]func(*history){
		"the first request restores it within two seconds": func(h *history) {
			h.cacheLag = tick
			h.editNamespace(func(n *corev1.Namespace) { n.Annotations[api.Prefix+"shrink-after"] = "15m" }) // Samples are then 10 s apart.
			h.run(15 * time.Second)
			h.with(h.request)
			h.until(2*time.Second, "the restore", h.fullSize)
		},
		"a new leader leaves it shrunk": func(h *history) {
			h.run(h.cacheLag)
			h.with(func() { h.crash(h.leader.pod) })
			h.stays(30*time.Second, "shrunk", h.shrunk)
			h.useUntil("the restore", h.untouched)
		},
		"an evicted pod's replacement starts shrunk": func(h *history) {
			h.evict(h.appPods()[0])
			h.stays(20*time.Second, "small", func() bool {
				return !slices.ContainsFunc(h.appPods(), func(pod *corev1.Pod) bool { return !shrink.Lowered(pod) })
			})
			h.until(time.Second, "the replacement", func() bool { return h.shrunk() && h.started > len(h.pods) })
			h.useUntil("the restore", h.untouched)
		},
		"a rollout starts at full size": func(h *history) {
			h.editTemplate(web.Name, "2")
			for _, old := range h.podsOf(web.Name) {
				h.evict(old.Pod)
			}
			h.until(20*time.Second, "the new pods", func() bool { return h.untouched() && h.started > len(h.pods) })
			h.until(time.Minute, "it to shrink again", h.shrunk)
		},
		"a quota puts the restore off": func(h *history) {
			h.editNamespace(func(n *corev1.Namespace) { n.Annotations[quotaFull] = "yes" })
			h.useUntil("the warning", func() bool {
				return slices.ContainsFunc(clustertest.All[*v1alpha1.Sleeper](h.api), func(s *v1alpha1.Sleeper) bool {
					return slices.ContainsFunc(s.Status.Conditions,
						func(c metav1.Condition) bool { return c.Reason == string(api.ReasonRestoreDeferred) })
				})
			})
			h.editNamespace(func(n *corev1.Namespace) { delete(n.Annotations, quotaFull) })
			h.useUntil("the restore", h.untouched)
		},
		"a pause restores it": func(h *history) {
			h.with(func() {
				h.paused = true
				for _, pod := range h.controllers {
					h.crash(pod)
				}
			})
			h.until(time.Minute, "the restore", h.untouched)
			h.stays(20*time.Second, "at full size", h.untouched)
		},
		"removing the label restores it": func(h *history) {
			h.editNamespace(func(n *corev1.Namespace) { n.Labels = nil })
			h.until(time.Minute, "the restore", h.untouched)
		},
		"an uninstall restores it, with no controller": func(h *history) {
			h.with(func() {
				for _, pod := range h.controllers {
					h.crash(pod)
					pod.restartAt = time.Now().Add(time.Hour)
					h.api.Remove(pod.Pod)
				}
			})
			kube := resizer{&clustertest.Client{API: h.api, Travel: func() error { return nil }}}
			view := &workload.View{
				Cache: kube, Live: kube, Writer: kube, Clients: clustertest.Clients(h.t, "api.invalid", kube), Namespace: lullNamespace,
			}
			hook := UninstallHook{
				View: view, Client: kube, Log: zap.NewNop(), RemoveAddons: func(context.Context, client.Client) error { return nil },
			}
			if err := hook.Run(h.ctx); err != nil || !h.untouched() {
				h.t.Errorf("the hook gives %v, and the pods are restored: %t", err, h.untouched())
			}
		},
	} {
		for _, s := range []scenario{shrinking, shrinkingGroup} {
			t.Run(name+"/"+s.name, func(t *testing.T) {
				h := simulate(t, 1, s.options(), func(h *history) {
					h.until(time.Minute, "it to shrink", h.shrunk)
					script(h)
				})
				if len(h.faults) > 0 {
					t.Errorf("%s\n%s", h.faults[0], h.trace)
				}
			})
		}
	}
}

// Each run goes through one shrink and one restore, and the replica that makes the nth write crashes before it hears the answer.
func TestSimulationOfLightSleepSurvivesACrashAfterAnyWrite(t *testing.T) {
	for n := 1; ; n++ {
		h := simulate(t, uint64(n), shrinking.options(), func(h *history) {
			h.with(func() { h.crashAfter = h.writes + n })
			h.until(2*time.Minute, "it to shrink", h.shrunk)
			h.useUntil("the restore", h.untouched)
		})
		if len(h.faults) > 0 {
			t.Fatalf("a crash after write %d: %v\n%s", n, h.faults[0], h.trace)
		}
		if h.writes < h.crashAfter {
			t.Logf("it crashed after each of %d writes", n-1)
			return
		}
	}
}
