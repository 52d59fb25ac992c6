//go:build bench

// Package bench measures Lull beside its baselines, in one run on the lab's cluster. Run it with `make bench`;
// docs/internals/performance.md has the figures and the method. A missed target is reported, and fails nothing.
package bench

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"lull.dev/lull/test/harness"
)

var (
	runs   = flag.Int("runs", 10, "wakes for each figure")
	pairs  = flag.Int("pairs", 150, "turns of load on each side of a close comparison; a wide one gets a third")
	window = flag.Duration("window", 30*time.Second, "time over which CPU and writes are counted")
)

var table []string

func TestMain(m *testing.M) {
	before := cpuTimes()
	harness.Main(m)
	after := cpuTimes()
	fmt.Printf("\n| Measure | Lull | Baseline | Target | |\n|---|---|---|---|---|\n%s\n", strings.Join(table, "\n"))
	stolen := after.Steal - before.Steal
	used := after.User + after.System + after.SoftIRQ - before.User - before.System - before.SoftIRQ
	fmt.Printf("\nThe hypervisor withheld %.1f%% of the CPU time that this machine asked for.\n", 100*stolen/(used+stolen))
}

func cpuTimes() procfs.CPUStat {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		log.Fatal(err)
	}
	stat, err := proc.Stat()
	if err != nil {
		log.Fatal(err)
	}
	return stat.CPUTotal
}

func report(t testing.TB, measure, lull, baseline, target string, met bool) {
	t.Helper()
	row := fmt.Sprintf("| %s | %s | %s | %s | %s |", measure, lull, baseline, target,
		map[bool]string{true: "met", false: "**missed**"}[met])
	t.Log(row)
	table = append(table, row)
}

// quantile is by nearest rank.
func quantile[T cmp.Ordered](values []T, percent int) T {
	return slices.Sorted(slices.Values(values))[max(0, (len(values)*percent+99)/100-1)]
}

func median[T cmp.Ordered](values []T) T { return quantile(values, 50) }

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

// cost is what a process uses over the window.
type cost struct{ mebibytes, millicores float64 }

func (c cost) String() string {
	return fmt.Sprintf("%.1f MiB, %.1f millicores", c.mebibytes, c.millicores)
}

// costOf gives the highest memory, and the mean CPU, of whichever process uses most of each.
func costOf(e *harness.Env, pids ...int) (most cost) {
	began, before := time.Now(), map[int]float64{}
	for _, pid := range pids {
		before[pid] = e.Usage(pid).CPUSeconds
	}
	for time.Since(began) < *window {
		time.Sleep(time.Second)
		for _, pid := range pids {
			most.mebibytes = max(most.mebibytes, float64(e.Usage(pid).ResidentBytes)/(1<<20))
		}
	}
	for _, pid := range pids {
		most.millicores = max(most.millicores, 1000*(e.Usage(pid).CPUSeconds-before[pid])/time.Since(began).Seconds())
	}
	return most
}

func controllerPIDs(e *harness.Env) (pids []int) {
	for _, pod := range e.LullPods(harness.Controller) {
		pids = append(pids, e.PID(pod, ""))
	}
	return pids
}

// exclusive begins a measurement with the usual idle-after, once the pods of the one before have gone.
func exclusive(t *testing.T) (managed, plain *harness.Env) {
	e := harness.Exclusive(t, harness.NamespaceSetting("idle-after", "15m"))
	e.Eventually("other pods to go", func() error {
		left := e.Run("kubectl", "get", "pods", "--all-namespaces", "--selector=app", "--output=name")
		return harness.Expect(left == "", "there are %s", left)
	})
	return e, e.NewNamespace(harness.Disabled)
}
