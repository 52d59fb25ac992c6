package neg

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	gce "google.golang.org/api/compute/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/test/fakeclock"
)

// awaitDraining returns once the server has begun a detach, which no sync waits for.
func (r *rig) awaitDraining(addr string) {
	for {
		for _, m := range r.google.Members("web") {
			if m.Addr.String() == addr && m.Draining {
				return
			}
		}
		time.Sleep(time.Millisecond)
	}
}

func TestADrainingDetachHoldsUpNeitherASleepNorAWake(t *testing.T) {
	r := newRig(t, 1)
	r.google.Use("web", true)
	r.google.DrainFor(time.Hour)
	r.syncTo(pods("10.1.0.1"), activator())
	r.healthy("10.1.0.1:8080")
	r.healthy(activatorAddr)
	r.syncAfter(time.Minute)
	step := func(after time.Duration, all ...*discoveryv1.EndpointSlice) time.Duration {
		r.clock, r.slices = r.clock.Add(after), all
		return r.syncOnce()
	}

	next := step(0, pods("!10.1.0.1"), activator())
	r.wantRouting(routing.Balancing{Activator: true})
	r.awaitDraining("10.1.0.1:8080")
	if next > 5*time.Second {
		t.Errorf("the next look at the leaving pod is in %s", next)
	}
	step(next, activator())
	r.wantRouting(routing.Balancing{Activator: true, PodsGone: true})

	// One pod of the wake has the address that still drains.
	r.calls()
	next = step(0, pods("10.1.0.1", "10.1.0.2"), activator())
	r.wantCalls(attachCall, listCall)
	r.wantRouting(routing.Balancing{Activator: true})
	r.healthy("10.1.0.2:8080")
	step(next, pods("10.1.0.1", "10.1.0.2"), activator())
	r.wantRouting(routing.Balancing{Activator: true, Pods: true})

	r.google.EndDrains()
	r.sync()
	r.wantEvent(ReasonDetach, "10.1.0.1:8080")
	r.wantMembers("10.1.0.1:8080", "10.1.0.2:8080", activatorAddr)
}

func TestAnActivatorThatDrainsIsNotCountedOn(t *testing.T) {
	r := newRig(t, 1)
	r.google.DrainFor(time.Hour)
	r.syncTo(pods("10.1.0.1"), activator())
	r.slices = []*discoveryv1.EndpointSlice{pods("10.1.0.1")}
	r.syncOnce()
	r.awaitDraining(activatorAddr)
	r.slices = append(r.slices, activator())
	r.syncOnce()
	r.wantRouting(routing.Balancing{Pods: true})
	r.google.EndDrains()
	r.sync()
	r.wantRouting(routing.Balancing{Activator: true, Pods: true})
}

func TestEachSubnetworkGetsItsOwnGroups(t *testing.T) {
	r := newRig(t, 1)
	for n, subnetwork := range map[int]string{2: "sub", 3: "extra"} {
		r.addNode(n)
		labelled := node(n)
		labelled.Labels = map[string]string{subnetworkLabel: subnetwork}
		r.must(r.client.Update(t.Context(), labelled))
	}
	r.google.SetSubnetwork("r-3", "vm3", "extra")
	other := nameAt("web", site{subnetwork: "extra"})
	r.syncTo(pods("10.1.0.1", "10.2.0.1", "10.3.0.1"))
	r.wantMembers("10.1.0.1:8080", "10.2.0.1:8080")
	same(t, "members in the other subnetwork", r.members(other), []string{"10.3.0.1:8080"})
	same(t, "status", r.web().Annotations[api.NEGStatus], `{"network_endpoint_groups":{"80":"web"},"zones":["r-1","r-2"],`+
		`"other_subnetworks":{"extra":{"network_endpoint_groups":{"80":"`+other+`"},"zones":["r-3"]}}}`)

	r.syncTo(pods("10.3.0.1"), activator())
	r.wantMembers(activatorAddr)
	r.wantRouting(routing.Balancing{Activator: true, Pods: true})

	r.must(r.client.Delete(t.Context(), node(3)))
	r.restart()
	_, err := r.collect(t.Context())
	r.must(err)
	r.syncTo(pods("10.1.0.1"))
	r.wantGroups("r-1/web", "r-2/web")
}

func TestHealthIsReadAsGKEDoes(t *testing.T) {
	by := func(state string) *gce.HealthStatusForNetworkEndpoint {
		return &gce.HealthStatusForNetworkEndpoint{HealthState: state, BackendService: &gce.BackendServiceReference{BackendService: "b"}}
	}
	unnamed := &gce.HealthStatusForNetworkEndpoint{HealthState: "HEALTHY"}
	of := func(verdicts ...*gce.HealthStatusForNetworkEndpoint) health { return healthOf(verdicts) }
	same(t, "health",
		[]health{of(), of(unnamed), of(unnamed, by("UNKNOWN")), of(by("UNHEALTHY"), by("HEALTHY")), of(by("DRAINING"), by("UNHEALTHY"))},
		[]health{unchecked, unchecked, unhealthy, healthy, draining})
}

func TestCallsKeepToTheLimitAndNamespacesTakeTurns(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		q, began := newQuota(10), time.Now()
		var calls sync.WaitGroup
		for range 1050 {
			calls.Go(func() {
				if err := q.wait(t.Context(), "greedy"); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		if err := q.wait(t.Context(), "modest"); err != nil || time.Since(began) > 250*time.Millisecond {
			t.Errorf("another namespace's call waited %s: %v", time.Since(began), err)
		}
		calls.Wait()
		same(t, "seconds for all", time.Since(began).Round(time.Second).Seconds(), 100)
		same(t, "lanes left", len(q.queues), 0)
	})
}
