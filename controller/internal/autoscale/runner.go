package autoscale

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/internal/workload"
)

const (
	tickInterval = 2 * time.Second
	// debounce lets the connections of a burst arrive, so that it is one scale-up and not one for each pod.
	debounce = 50 * time.Millisecond
	// workers keep one slow write from holding up other workloads.
	workers     = 8
	stepTimeout = 10 * time.Second
)

// View is what the Runner needs of the cluster. *workload.View implements it.
type View interface {
	Managed(ctx context.Context, ref api.Ref) (*workload.Managed, error)
	Pods(ctx context.Context, w *workload.Workload) ([]*corev1.Pod, error)
	Scale(ctx context.Context, w *workload.Workload, replicas int32) error
}

// Stats is what the Runner needs of the stats path. *stats.Hub implements it.
type Stats interface {
	Samples(api.Ref) map[string]stats.Observed
	Held(api.Ref) int
	OnChange(func(api.Ref))
}

// Options are a Runner's surroundings.
type Options struct {
	View  View
	Stats Stats
	// Client patches pods.
	Client client.Writer
	Events record.EventRecorder
	Log    *zap.Logger
}

// Runner sizes the workloads that it is told to track.
type Runner struct {
	Options
	onChange runtime.Listeners[api.Ref]

	mu      sync.Mutex // covers the rest, and each tracked but for its sizer
	tracked map[api.Ref]*tracked
	queue   workqueue.TypedDelayingInterface[api.Ref] // nil between terms
}

type tracked struct {
	// sizer belongs to the worker that has the workload from the queue.
	sizer    sizer
	load     *v1alpha1.Load
	held     int
	nextTick time.Time
}

// New returns a Runner that does nothing until it is run.
func New(options Options) *Runner {
	r := &Runner{Options: options, tracked: map[api.Ref]*tracked{}}
	r.Stats.OnChange(r.noteHeld)
	return r
}

// Track says whether Lull sizes the workload. Turning it off drops the workload's history.
func (r *Runner) Track(ref api.Ref, on bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !on:
		delete(r.tracked, ref)
	case r.tracked[ref] == nil:
		r.tracked[ref] = &tracked{}
		if r.queue != nil {
			r.queue.Add(ref)
		}
	}
}

// Load is the workload's load as its Sleeper should show it, or nil with no data.
func (r *Runner) Load(ref api.Ref) *v1alpha1.Load {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.tracked[ref]; t != nil && t.load != nil {
		return new(*t.load)
	}
	return nil
}

// OnChange adds a function to call when Load changes. The function must not block.
func (r *Runner) OnChange(notify func(api.Ref)) { r.onChange.Add(notify) }

// noteHeld brings the next step forward when more connections are held.
func (r *Runner) noteHeld(ref api.Ref) {
	held := r.Stats.Held(ref)
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.tracked[ref]; t != nil {
		if held > t.held && r.queue != nil {
			r.queue.AddAfter(ref, debounce)
		}
		t.held = held
	}
}

// Run decides until ctx ends. Call it once for each term as leader: it starts with no history.
func (r *Runner) Run(ctx context.Context) {
	queue := runtime.FairWorkloadQueue("", runtime.Backoff[api.Ref]())
	r.mu.Lock()
	r.queue = queue
	for ref := range r.tracked {
		r.tracked[ref] = &tracked{}
		queue.Add(ref)
	}
	r.mu.Unlock()

	runtime.Work(ctx, queue, workers, func(ctx context.Context, ref api.Ref) { r.visit(ctx, queue, ref) })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue = nil
	clear(r.tracked) // The next leader may track other workloads, and this replica would not be told.
}

func (r *Runner) visit(ctx context.Context, queue workqueue.TypedDelayingInterface[api.Ref], ref api.Ref) {
	now := time.Now()
	r.mu.Lock()
	t := r.tracked[ref]
	if t == nil || ctx.Err() != nil {
		r.mu.Unlock()
		return
	}
	onTick := !now.Before(t.nextTick)
	if onTick {
		// All workloads share one tick, so an idle process wakes once for them all.
		t.nextTick = now.Add(tickInterval - now.Sub(now.Truncate(tickInterval)))
	}
	next := t.nextTick
	r.mu.Unlock()

	stepCtx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	switch err := r.step(stepCtx, ref, &t.sizer, now, onTick); {
	case apierrors.IsConflict(err): // the cache was behind, as it is just after a wake
		next = now.Add(debounce)
	case client.IgnoreNotFound(err) != nil && ctx.Err() == nil:
		r.Log.Warn("cannot size a workload; retrying", zap.Stringer("workload", ref), zap.Error(err))
	}
	queue.AddAfter(ref, time.Until(next))

	r.mu.Lock()
	changed := t.load != t.sizer.load
	t.load = t.sizer.load
	r.mu.Unlock()
	if changed {
		r.onChange.Notify(ref)
	}
}

func (r *Runner) step(ctx context.Context, ref api.Ref, z *sizer, now time.Time, onTick bool) error {
	m, err := r.View.Managed(ctx, ref)
	if err != nil {
		return err
	}
	// Sleeping and waking own the step between zero and one replica. The other checks repeat what Track was told, which may be out
	// of date.
	set := &m.Settings
	if m.Suspended() || m.Idled() || m.Deleting || !m.Enabled || m.OptedOut || set.MaxScale == 0 || set.DryRun {
		return nil
	}
	pods, err := r.View.Pods(ctx, m.Workload)
	if err != nil {
		return err
	}
	// A setting that could not be read may be min-scale or target, so a scale-down would be a guess.
	s := snapshot{
		settings: set, replicas: m.Replicas, keepsPods: m.LosesVolumes || len(m.Problems) > 0,
		samples: r.Stats.Samples(ref), held: r.Stats.Held(ref),
	}
	for _, p := range pods {
		if p.DeletionTimestamp == nil {
			s.pods = append(s.pods, pod{uid: string(p.UID), ready: workload.Ready(p)})
		}
	}

	v := z.step(s, now, onTick)
	if v.replicas == s.replicas {
		return nil
	}
	if v.replicas < s.replicas {
		r.rankPods(ctx, pods, s, now)
	}
	if err := r.View.Scale(ctx, m.Workload, v.replicas); err != nil {
		return err
	}
	r.Events.Event(m.Reference(), corev1.EventTypeNormal, string(api.ReasonScaled), explain(s, v))
	return nil
}

func explain(s snapshot, v verdict) string {
	set := s.settings
	text := fmt.Sprintf("Scaled from %d to %d replicas", s.replicas, v.replicas)
	switch {
	case s.replicas > set.MaxScale && v.replicas == set.MaxScale:
		return text + ", which is " + api.Prefix + "max-scale"
	case s.replicas < set.MinScale && v.replicas == set.MinScale:
		return text + ", which is " + api.Prefix + "min-scale"
	}
	text += fmt.Sprintf(": %s is %.1f, and a pod should carry %.4g (%.0f%% of the target, %g)",
		set.Metric, v.load, set.Target*utilization, utilization*100, set.Target)
	if v.replicas == set.MaxScale && roundUp(v.load/(set.Target*utilization)) > float64(set.MaxScale) {
		text += "; " + api.Prefix + "max-scale allows no more"
	}
	return text
}
