//go:build soak

package soak

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/test/harness"
)

var sleepers = flag.Int("sleepers", 1000, "workloads that sleep while the controller is rolled")

// TestSoakWithManySleepers rolls the controller under traffic, and checks each sleeper's route as soon as the old replicas have gone.
// It is apart from TestSoak, whose workloads would leave two cores no time to create so many.
func TestSoakWithManySleepers(t *testing.T) {
	const name = "Controller rolled among many sleepers"
	e := harness.Exclusive(t)
	if len(e.Nodes()) == 1 || !chosen(name) {
		t.Skip("it needs three nodes, and must match -faults")
	}
	all := addSleepers(e)
	c := startClients(e, 3, 0)
	began := time.Now()
	e.RollController()
	t.Logf("the roll took %.0f s", time.Since(began).Seconds())
	var checks sync.WaitGroup
	for some := range slices.Chunk(all, 50) {
		checks.Go(func() {
			for _, w := range some {
				c.check(w)
			}
		})
	}
	checks.Wait()
	for _, w := range all[:min(len(all), 5)] {
		c.send(w, "/")
	}
	time.Sleep(*aftermath)
	c.stop()
	fmt.Printf("\n%s\n%s\n\n", heading, c.row(t, name))
}

// addSleepers returns once both replicas stand in for each of them.
func addSleepers(e *harness.Env) []*harness.Workload {
	many := e.NewNamespace()
	all := make([]*harness.Workload, *sleepers)
	for i := range all {
		all[i] = many.Deploy(fmt.Sprint("sleeper-", i), harness.Asleep)
	}
	// Kubernetes gets through about three a second, and the roll would wait in the same queue.
	e.Within(15*time.Minute, "Kubernetes to settle every Deployment", func() error {
		time.Sleep(5 * time.Second) // listing them all is expensive
		var list appsv1.DeploymentList
		e.Must(e.Client.List(e.Ctx, &list, client.InNamespace(many.Namespace)))
		left := slices.DeleteFunc(list.Items, func(d appsv1.Deployment) bool {
			return slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
				return c.Reason == "NewReplicaSetAvailable"
			})
		})
		return harness.Expect(len(left) == 0, "%d are left", len(left))
	})
	e.Within(5*time.Minute, "every sleeper to be published", func() error {
		var list discoveryv1.EndpointSliceList
		e.Must(e.Client.List(e.Ctx, &list, client.InNamespace(many.Namespace),
			client.MatchingLabels{discoveryv1.LabelManagedBy: api.ManagedByActivator}))
		published := slices.DeleteFunc(list.Items, func(s discoveryv1.EndpointSlice) bool { return len(s.Endpoints) < 2 })
		return harness.Expect(len(published) == len(all), "%d are", len(published))
	})
	return all
}
