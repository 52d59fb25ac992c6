package autoscale

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/fakeclock"
)

var web = api.Ref{Namespace: "shop", Kind: "Deployment", Name: "web"}

// world is one workload, with a ready pod for each load. It records the writes.
type world struct {
	client.Writer
	events *record.FakeRecorder
	notify func(api.Ref)

	mu       sync.Mutex
	workload workload.Workload
	problems []settings.Problem
	loads    []float64
	held     int
	writes   []string
}

func (w *world) Managed(context.Context, api.Ref) (*workload.Managed, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return &workload.Managed{Workload: new(w.workload), Enabled: true, Settings: newModel(0).settings, Problems: w.problems}, nil
}

func (w *world) Pods(context.Context, *workload.Workload) (pods []*corev1.Pod, _ error) {
	for i := range w.loads {
		name := fmt.Sprint("web-", i)
		pods = append(pods, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name),
				OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}}},
			Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		})
	}
	return pods, nil
}

func (w *world) Scale(_ context.Context, _ *workload.Workload, replicas int32) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.workload.Replicas, w.writes = replicas, append(w.writes, fmt.Sprint("scale ", replicas))
	return nil
}

func (w *world) Patch(_ context.Context, pod client.Object, _ client.Patch, _ ...client.PatchOption) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writes = append(w.writes, pod.GetName()+" costs "+pod.GetAnnotations()[corev1.PodDeletionCost])
	return nil
}

func (w *world) Samples(api.Ref) map[string]stats.Observed {
	samples := map[string]stats.Observed{}
	for i, load := range w.loads {
		samples[fmt.Sprint("web-", i)] = stats.Observed{Sample: protocol.Sample{Concurrency: load}, At: time.Now()}
	}
	return samples
}

func (w *world) Held(api.Ref) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.held
}

func (w *world) OnChange(notify func(api.Ref)) { w.notify = notify }

func (w *world) start(t *testing.T) *Runner {
	w.events = record.NewFakeRecorder(100)
	r := New(Options{View: w, Stats: w, Client: w, Events: w.events, Log: zap.NewNop()})
	r.Track(web, true)
	go r.Run(t.Context())
	synctest.Wait()
	return r
}

func (w *world) wantAfter(t *testing.T, d time.Duration, want ...string) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(w.writes, want) {
		t.Fatalf("wrote %q, want %q", w.writes, want)
	}
}

func TestABurstIsOneScaleUpAtOnce(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		w := &world{workload: workload.Workload{Replicas: 1}}
		w.start(t)
		for range 50 {
			w.mu.Lock()
			w.held++
			w.mu.Unlock()
			w.notify(web)
		}
		w.wantAfter(t, debounce, "scale 8")
		if event := <-w.events.Events; !strings.HasPrefix(event, "Normal Scaled Scaled from 1 to 8 replicas: concurrency is 50.0") {
			t.Error(event)
		}
	})
}

func TestBusyPodsAreMarkedBeforeAScaleDown(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		w := &world{workload: workload.Workload{Replicas: 2}, loads: []float64{0, 3}}
		r := w.start(t)
		w.wantAfter(t, stableWindow-tickInterval)
		w.wantAfter(t, 2*tickInterval, "web-1 costs 30000", "scale 1")
		if load := r.Load(web); load == nil || load.Observed != 3 {
			t.Errorf("the load is %+v", load)
		}
		if r.Track(web, false); r.Load(web) != nil {
			t.Error("an untracked workload has a load")
		}
	})
}

func TestWorkloadsThatAreLeftAlone(t *testing.T) {
	for name, w := range map[string]*world{
		"at zero":                {held: 100},
		"marked as asleep":       {held: 100, workload: workload.Workload{Replicas: 1, Annotations: map[string]string{api.IdledAt: "now"}}},
		"would lose volumes":     {loads: []float64{0, 0}, workload: workload.Workload{Replicas: 2, LosesVolumes: true}},
		"the same, past the max": {loads: []float64{0, 0}, workload: workload.Workload{Replicas: 30, LosesVolumes: true}},
		"has a bad setting":      {loads: []float64{0, 0}, workload: workload.Workload{Replicas: 2}, problems: []settings.Problem{{}}},
	} {
		t.Run(name, func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				w.start(t)
				w.wantAfter(t, 3*stableWindow)
			})
		})
	}
}
