//go:build soak

// Package soak counts every request while faults are injected. Run it with `make soak`; docs/internals/reliability.md
// has its table.
package soak

import (
	"flag"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/test/harness"
)

var (
	// Twice as many leave the kubelets of a two-core lab too late with their Leases after an outage, and the nodes go NotReady.
	workloads = flag.Int("workloads", 6, "workloads that sleep and wake throughout; a third as many more are under steady load")
	aftermath = flag.Duration("aftermath", 15*time.Second, "time for which the effects of each fault are counted")
	only      = flag.String("faults", "", "a regular expression for the faults to inject")
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestSoak(t *testing.T) {
	e := harness.Exclusive(t)
	c := startClients(e, *workloads, *shrinking)
	table := []string{heading}
	all := faults
	if len(e.Nodes()) > 1 {
		all = slices.Concat(faults, nodeFaults)
	}
	for _, f := range all {
		if chosen(f.name) {
			f.inject(e, c)
			time.Sleep(*aftermath)
			e.WaitLull()
			table = append(table, c.row(t, f.name))
		}
	}

	// The faults have replaced the controller's processes, so a leak shows against a round of wakes in the same ones.
	c.stop()
	var footprints []footprint
	for range 3 {
		c.wakeAll()
		footprints = append(footprints, footprintOf(e))
	}
	c.restoreAll()
	table = append(table, c.row(t, "Afterwards, each workload is woken three times"))
	before, after := footprints[0], footprints[2]
	table = append(table, "", fmt.Sprintf("Both replicas together, after the first of those rounds: %s. After the third: %s.", before,
		after))
	if after.goroutines > before.goroutines+20 || after.descriptors > before.descriptors+10 || after.heapMiB > before.heapMiB*1.2+2 {
		t.Errorf("the controller grew from %s to %s", before, after)
	}
	fmt.Printf("\n%s\n\n", strings.Join(table, "\n"))
}

func chosen(fault string) bool { return regexp.MustCompile(*only).MatchString(fault) }

const heading = "| Fault | Answered | Lost on a dead process or node | Other failures | Sleeps | Shrinks | Sleeps under traffic | " +
	"Slowest answer |\n|---|---|---|---|---|---|---|---|"

// row judges the counts since the last row.
func (c *clients) row(t *testing.T, name string) string {
	counts := c.take()
	row := fmt.Sprintf("| %s | %d | %d | %d | %d | %d | %d | %.1f s |", name, counts.answered, counts.lost, len(counts.failures),
		counts.sleeps, counts.shrinks, len(counts.wrongSleeps), counts.slowest.Seconds())
	t.Log(row)
	counts.judge(t, name)
	return row
}

func (c counts) judge(t *testing.T, name string) {
	problems := c.wrongSleeps
	for _, f := range c.failures {
		problems = append(problems, f.String())
	}
	if len(problems) > 0 || c.answered == 0 {
		t.Errorf("%s:\n%s", name, strings.Join(problems[:min(len(problems), 10)], "\n"))
	}
}

type footprint struct{ goroutines, descriptors, heapMiB float64 }

func (f footprint) String() string {
	return fmt.Sprintf("%.0f goroutines, %.0f descriptors and %.1f MiB of live heap", f.goroutines, f.descriptors, f.heapMiB)
}

var heapAlloc = regexp.MustCompile(`# HeapAlloc = (\d+)`)

func footprintOf(e *harness.Env) footprint {
	f := footprint{goroutines: e.Metric("go_goroutines"), descriptors: e.Metric("process_open_fds")}
	for _, pod := range e.LullPods(harness.Controller) {
		f.heapMiB += liveHeap(e, pod) / (1 << 20)
	}
	return f
}

func liveHeap(e *harness.Env, pod corev1.Pod) float64 {
	profile := e.Do(harness.Request{URL: "http://" + net.JoinHostPort(pod.Status.PodIP, "8080") + "/debug/pprof/heap?gc=1&debug=1"}).Body
	bytes, err := strconv.ParseFloat(string(heapAlloc.FindSubmatch(profile)[1]), 64)
	e.Must(err)
	return bytes
}
