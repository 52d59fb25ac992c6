package sleep

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/controller/stats"
	"lull.dev/lull/internal/wire"
)

const tick = 100 * time.Millisecond

// world is the cluster around one workload, for the simulation: its API objects, pods, proxy and network.
// Its app is the worst kind, which dies the moment that its pod is deleted.
type world struct {
	random *rand.Rand
	now    time.Time
	// past has the API's state at each tick. What it points to never changes.
	past []stored
	live stored

	pods     []*process
	started  int
	replicas cursor // the ReplicaSet controller's view
	proxy    cursor
	// later is what is on its way. It arrives in order of time, and so not in the order of sending.
	later   []arrival
	cutTill time.Time
	faults  []string
}

type stored struct {
	workload  *cluster.Workload
	pods      []*corev1.Pod
	activator bool
}

type arrival struct {
	at time.Time
	do func()
}

// cursor is a cache. It stalls and catches up at random, within a limit, and never goes back.
type cursor struct {
	at      int
	stalled time.Time
}

func (w *world) read(c *cursor, limit time.Duration) stored {
	if !w.now.Before(c.stalled) {
		c.at, c.stalled = len(w.past)-1, w.now.Add(w.upTo(limit))
	}
	return w.past[c.at]
}

func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit)))
}

// every is true about once in so long.
func (w *world) every(d time.Duration) bool { return w.upTo(d) < tick }

func (w *world) after(limit time.Duration, do func()) {
	w.later = append(w.later, arrival{w.now.Add(w.upTo(limit)), do})
}

func (w *world) failf(format string, args ...any) {
	w.faults = append(w.faults, fmt.Sprintf("at %s: ", w.now.Sub(epoch))+fmt.Sprintf(format, args...))
}

// write is a compare-and-swap. It returns nil for a conflict.
func (w *world) write(read *cluster.Workload, change func(*cluster.Workload)) *cluster.Workload {
	if read.ResourceVersion != w.live.workload.ResourceVersion {
		return nil
	}
	next := *read
	version, _ := strconv.Atoi(read.ResourceVersion)
	next.ResourceVersion, next.Annotations = strconv.Itoa(version+1), maps.Clone(read.Annotations)
	change(&next)
	w.live.workload = &next
	return &next
}

// process is a pod as it really is.
type process struct {
	name string
	// busyTill is the end of its last request.
	listensAt, busyTill, drainTill, sampleAt, probeAt time.Time
	barrier, seq, directives                          uint64
	ready                                             bool
}

func (w *world) process(name string) *process {
	if i := slices.IndexFunc(w.pods, func(p *process) bool { return p.name == name }); i >= 0 {
		return w.pods[i]
	}
	return nil
}

// advance moves on by one tick. report gets the samples that reach the leader.
func (w *world) advance(report func(stats.Observed)) {
	w.now = w.now.Add(tick)
	waiting := w.later
	w.later = nil
	slices.SortStableFunc(waiting, func(a, b arrival) int { return a.at.Compare(b.at) })
	for _, a := range waiting {
		if a.at.After(w.now) {
			w.later = append(w.later, a)
		} else {
			a.do()
		}
	}
	w.followReplicas()
	for _, p := range w.pods {
		w.probe(p)
		w.sample(p, report)
	}
	if w.every(10 * time.Second) {
		w.write(w.live.workload, func(*cluster.Workload) {}) // its controller writes the status
	}
	w.past = append(w.past, w.live)
}

func (w *world) followReplicas() {
	wanted := int(w.read(&w.replicas, 700*time.Millisecond).workload.Replicas)
	for len(w.pods) > wanted {
		p := w.pods[0]
		if p.busyTill.After(w.now) {
			w.failf("pod %s was deleted in the middle of a request", p.name)
		}
		w.pods, w.live.pods = w.pods[1:], w.live.pods[1:]
	}
	for len(w.pods) < wanted {
		w.started++
		p := &process{name: fmt.Sprint("pod-", w.started), listensAt: w.now.Add(w.upTo(8 * time.Second)), busyTill: w.now}
		w.pods, w.live.pods = append(w.pods, p), append(slices.Clip(w.live.pods), newPod(p.name, false, w.now))
	}
}

// probe is the kubelet.
func (w *world) probe(p *process) {
	if w.now.Before(p.probeAt) {
		return
	}
	p.probeAt = w.now.Add(time.Second)
	if ready := w.now.After(p.listensAt) && w.now.After(p.drainTill); ready != p.ready {
		p.ready = ready
		w.after(500*time.Millisecond, func() {
			if i := slices.Index(w.pods, p); i >= 0 {
				w.live.pods = slices.Clone(w.live.pods)
				w.live.pods[i] = newPod(p.name, ready, w.now)
			}
		})
	}
}

// sample is the sidecar.
func (w *world) sample(p *process, report func(stats.Observed)) {
	if w.now.Before(p.sampleAt) || w.now.Before(w.cutTill) {
		return
	}
	p.seq++
	p.sampleAt = w.now.Add(metering.Interval)
	sample := stats.Observed{At: w.now, Sample: wire.Sample{
		Pod: p.name, Seq: p.seq, Quiet: max(0, w.now.Sub(p.busyTill)), Barrier: p.barrier, Draining: w.now.Before(p.drainTill),
	}}
	w.after(1500*time.Millisecond, func() { report(sample) })
}

// direct sends orders down each pod's stream, which keeps their order.
func (w *world) direct(orders wire.Orders) {
	sent := uint64(len(w.past))
	for _, p := range w.pods {
		if w.now.Before(w.cutTill) {
			return
		}
		w.after(400*time.Millisecond, func() {
			if sent < p.directives {
				return
			}
			p.directives, p.drainTill = sent, time.Time{}
			if slices.Contains(orders.Drain, p.name) {
				p.drainTill = w.now.Add(wire.DrainLimit)
			}
			if p.barrier != orders.Barrier {
				p.barrier, p.sampleAt = orders.Barrier, w.now
			}
		})
	}
}

func (s stored) ready() (names []string) {
	for _, pod := range s.pods {
		if cluster.Ready(pod) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// serve starts a request at a pod, and reports whether the pod is there.
func (w *world) serve(name string) bool {
	p := w.process(name)
	if p == nil {
		return false
	}
	takes := time.Duration(0)
	if w.random.IntN(3) == 0 {
		takes = w.upTo(15 * time.Second)
	}
	p.busyTill = later(p.busyTill, w.now.Add(takes))
	return true
}
