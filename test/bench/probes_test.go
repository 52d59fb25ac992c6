//go:build bench

package bench

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/test/harness"
)

func TestWakeWithAnInitialDelay(t *testing.T) {
	e, plain := exclusive(t)
	slowProbe := func(s *harness.Spec) {
		s.App().ReadinessProbe.InitialDelaySeconds = 20
		s.Pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	}
	var byHand, byLull wakes
	for run := range *runs {
		name := fmt.Sprint("web-", run)
		// The floor is when the app listens, which no probe changes. Without one the Service need not be waited for.
		wakeByHand(plain, plain.Deploy(name, harness.Probes(0), slowProbe, func(s *harness.Spec) {
			s.App().ReadinessProbe = nil
		}, harness.Replicas(0)), &byHand)
		wakeByRequest(e, e.Deploy(name, harness.Probes(0), slowProbe, harness.Setting("early-release", "eager"), harness.Asleep), &byLull)
	}
	floor, first := median(byHand.listening), median(byLull.answered)
	report(t, "First response, instant app with `initialDelaySeconds: 20`, `eager`: p50, p95",
		seconds(first)+", "+seconds(quantile(byLull.answered, 95)),
		"floor "+seconds(floor)+", "+seconds(quantile(byHand.listening, 95)),
		fmt.Sprintf("floor + 200 ms (got %+d ms)", (first-floor).Milliseconds()), first <= floor+200*time.Millisecond)
}

// database is one of those in examples/notes.
type database struct {
	title, name, port string
	delay             time.Duration
	// ready is what it logs as it begins to pass its probe, and query is a first client's command.
	ready string
	query func(address string) (program string, args []string)
}

func TestWakeWithExecProbes(t *testing.T) {
	for _, db := range []database{
		{"PostgreSQL", "postgres", "tcp-postgresql", 5 * time.Second, "ready to accept connections",
			func(address string) (string, []string) { return "psql", harness.Psql(address, "--command=select 1") }},
		{"Redis", "redis", "tcp-redis", 20 * time.Second, "Ready to accept connections",
			func(address string) (string, []string) { return "redis-cli", harness.RedisCLI(address, "ping") }},
	} {
		t.Run(db.name, db.measure)
	}
}

func (db database) measure(t *testing.T) {
	e, plain := exclusive(t)
	var workloads []*harness.Workload
	for _, in := range []*harness.Env{e, plain} {
		in.ApplyNotes(db.name + ".yaml")
		workloads = append(workloads, in.Workload("StatefulSet", db.name))
	}
	managed, byHand := workloads[0], workloads[1]
	// Each new pod's first two probes would count as use, and call off a sleep that is asked for so soon.
	managed.Set("ignore-from", "localhost")
	managed.WaitReady(1)
	byHand.WaitReady(1)
	wake := func(release string) (took time.Duration, answered time.Time) {
		managed.Set("early-release", release)
		managed.WaitWithdrawn()
		e.Kubectl("lull", "sleep", db.name)
		rest()
		began := time.Now()
		program, args := db.query(managed.Addr(db.port))
		e.Run(program, args...)
		return time.Since(began), time.Now()
	}
	var floors, eager, afterDelay []time.Duration
	for range max(1, *runs/2) {
		byHand.Scale(0)
		byHand.WaitReady(0)
		rest()
		began := time.Now()
		byHand.Scale(1)
		floors = append(floors, loggedAt(plain, byHand, db.ready).Sub(began))

		took, _ := wake("eager")
		eager = append(eager, took)
		_, answered := wake("probes")
		afterDelay = append(afterDelay, answered.Sub(loggedAt(e, managed, "").Add(db.delay)))
	}
	floor, first := median(floors), median(eager)
	report(t, "First answer, "+db.title+" with `exec` probes, `eager`: p50, p95", seconds(first)+", "+seconds(quantile(eager, 95)),
		"floor "+seconds(floor)+", "+seconds(quantile(floors, 95)), fmt.Sprintf("floor + 1 s (got %+.2f s)", (first-floor).Seconds()),
		first <= floor+time.Second)
	report(t, fmt.Sprintf("The same by default, after the end of its %.0f s delay: p50, p95", db.delay.Seconds()),
		fmt.Sprintf("%+.2f s, %+.2f s", median(afterDelay).Seconds(), quantile(afterDelay, 95).Seconds()), "", "1.5 s",
		median(afterDelay) <= 1500*time.Millisecond)
}

// loggedAt waits for the first line of the pod's log that has these words, and returns its time.
func loggedAt(e *harness.Env, w *harness.Workload, words string) (at time.Time) {
	time.Sleep(2 * time.Second) // polling would slow the start that is being timed
	e.Eventually("the log to say "+words, func() error {
		for _, pod := range w.Pods() {
			options := &corev1.PodLogOptions{Container: pod.Spec.Containers[0].Name, Timestamps: true}
			log, err := e.Clientset.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(e.Ctx)
			for line := range strings.Lines(string(log)) {
				if stamp, text, _ := strings.Cut(line, " "); err == nil && strings.Contains(text, words) {
					at, err = time.Parse(time.RFC3339Nano, stamp)
					return err
				}
			}
		}
		return errors.New("it does not")
	})
	return at
}
