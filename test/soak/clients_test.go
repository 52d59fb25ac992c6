//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"lull.dev/lull/test/harness"
)

// clients are the traffic, and the account of it.
type clients struct {
	e *harness.Env
	// steady are always in use, and bursty are left alone for long enough to sleep.
	steady, bursty []*harness.Workload
	cancel         context.CancelFunc
	running        sync.WaitGroup

	mu     sync.Mutex // covers the rest
	counts counts
	// killed is when a controller was last killed outright.
	killed  time.Time
	stopped bool
}

type counts struct {
	answered, lost, sleeps int
	failures, wrongSleeps  []string
	slowest                time.Duration
}

func startClients(e *harness.Env, n int) *clients {
	ctx, cancel := context.WithCancel(e.T.Context())
	c := &clients{e: e, cancel: cancel}
	for i := range max(1, n/3) {
		c.steady = append(c.steady, e.Deploy(fmt.Sprint("steady-", i), harness.Replicas(2)))
		web, pool := c.steady[i], harness.NewClient(i%2 == 1)
		c.running.Go(func() {
			for pause(ctx, 50*time.Millisecond) {
				c.send(web, pool, "/")
			}
		})
	}
	for i := range n {
		c.bursty = append(c.bursty, e.Deploy(fmt.Sprint("bursty-", i), harness.Args("-abrupt")))
		web, random := c.bursty[i], rand.New(rand.NewPCG(uint64(i), 0))
		// The pauses end anywhere from before the workload is drowsy until well after it sleeps.
		c.running.Go(func() {
			for pause(ctx, 4*time.Second+time.Duration(random.Int64N(int64(26*time.Second)))) {
				var burst sync.WaitGroup
				for range 1 + random.IntN(20) {
					path := fmt.Sprint("/?ms=", random.IntN(300))
					burst.Go(func() { c.send(web, nil, path) })
				}
				burst.Wait()
			}
		})
	}
	c.checkSleeper(ctx)
	c.countSleeps()
	return c
}

// checkSleeper opens 50 connections a second to a workload that stays asleep, as health checks wake nothing. The
// bursts alone would pass over a route that is broken for only a moment.
func (c *clients) checkSleeper(ctx context.Context) {
	web := c.e.Deploy("checked", harness.Asleep)
	c.e.WaitListening(web.Addr("http"))
	c.running.Go(func() {
		for pause(ctx, 20*time.Millisecond) {
			c.running.Go(func() { c.account(web, harness.Request{URL: web.URL("/healthz")}) })
		}
	})
}

// countSleeps uses an informer, which outlasts a restart of the API server. A bursty workload that slept under
// traffic shows as a failure, since its app drops its requests when told to stop.
func (c *clients) countSleeps() {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(c.e.Clientset.AppsV1().RESTClient(), "deployments", c.e.Namespace, fields.Everything()),
		ObjectType:    &appsv1.Deployment{},
		Handler: cache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
			c.mu.Lock()
			defer c.mu.Unlock()
			if d := after.(*appsv1.Deployment); *d.Spec.Replicas == 0 && *before.(*appsv1.Deployment).Spec.Replicas > 0 {
				if c.counts.sleeps++; strings.HasPrefix(d.Name, "steady") && !c.stopped {
					c.counts.wrongSleeps = append(c.counts.wrongSleeps, d.Name+" was put to sleep")
				}
			}
		}},
	})
	go informer.RunWithContext(c.e.T.Context())
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *clients) send(web *harness.Workload, client *http.Client, path string) {
	c.account(web, harness.Request{URL: web.URL(path), Method: http.MethodPost, Body: strings.NewReader("x"), Client: client})
}

func (c *clients) account(web *harness.Workload, request harness.Request) {
	began := time.Now()
	response, err := harness.FetchOK(c.e.Ctx, request)
	c.mu.Lock()
	defer c.mu.Unlock()
	refused, activated := errors.Is(err, syscall.ECONNREFUSED), !strings.HasPrefix(web.Name, "steady") && response.Status == 0
	switch {
	case err == nil:
		c.counts.answered, c.counts.slowest = c.counts.answered+1, max(c.counts.slowest, response.Took)
	case activated && !refused && began.Before(c.killed.Add(100*time.Millisecond)):
		c.counts.lost++
	default:
		c.counts.failures = append(c.counts.failures, fmt.Sprintf("%s, %s: %v", web.Name, began.Format(time.StampMilli), err))
	}
}

func (c *clients) noteKill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.killed = time.Now()
}

// take returns the counts since it was last called.
func (c *clients) take() counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := c.counts
	c.counts = counts{}
	return taken
}

func (c *clients) stop() {
	c.mu.Lock()
	c.stopped = true
	c.mu.Unlock()
	c.cancel()
	c.running.Wait()
}

// wakeAll shows that nothing is stranded: each workload sleeps, is woken, and sleeps again.
func (c *clients) wakeAll() {
	all := slices.Concat(c.steady, c.bursty)
	for _, w := range all {
		w.WaitAsleep()
	}
	var requests sync.WaitGroup
	for _, w := range all {
		requests.Go(func() { c.send(w, nil, "/") })
	}
	requests.Wait()
	for _, w := range all {
		w.WaitAsleep()
	}
}
