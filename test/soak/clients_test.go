//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"lull.dev/lull/test/harness"
)

// clients send the soak's traffic, and count what becomes of each request.
type clients struct {
	e *harness.Env
	// steady are always in use, and bursty are left alone for long enough to sleep.
	steady, bursty []*harness.Workload
	// shrinking get bursts too, and take a light sleep in between.
	shrinking []*harness.Workload
	// worker is in a group with the first of bursty.
	worker *harness.Workload
	// from has a client on each node, which keeps no connections.
	from    map[harness.Node]*http.Client
	routes  *routeHistory
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex // covers the rest
	counts counts
	// excuses each say whether a failure was on a dead process or node.
	excuses []func(failure) bool
	// lost are the failures that have been excused.
	lost    []failure
	asleep  map[string]bool
	stopped bool
	// workerRan says that the worker has been awake since the other member last went to sleep.
	workerRan bool
}

type counts struct {
	answered, lost, sleeps, shrinks int
	failures                        []failure
	wrongSleeps                     []string
	slowest                         time.Duration
}

type failure struct {
	workload     string
	from         harness.Node
	began, ended time.Time
	status       int
	err          error
}

func (f failure) String() string {
	return fmt.Sprintf("%s from %s, at %s, after %s: %v", f.workload, f.from.Name(), f.began.Format(time.StampMilli),
		f.ended.Sub(f.began).Round(time.Millisecond), f.err)
}

func (f failure) ofSteady() bool { return strings.HasPrefix(f.workload, "steady") }

func newClients(e *harness.Env) *clients {
	c := &clients{e: e, from: map[harness.Node]*http.Client{}, asleep: map[string]bool{}}
	for _, node := range e.Nodes() {
		c.from[node] = &http.Client{Timeout: harness.WaitTimeout, Transport: e.From(node)}
	}
	return c
}

func (c *clients) anyNode() harness.Node { return harness.AllNodes[rand.IntN(len(c.from))] }

func startClients(e *harness.Env, n, shrinking int) *clients {
	ctx, cancel := context.WithCancel(e.T.Context())
	c := newClients(e)
	c.cancel, c.routes = cancel, recordRoutes(e)
	// The emulated node boots first, while it has the processor to itself.
	if shrinking > 0 && len(c.from) > 1 && runtime.GOARCH == "amd64" {
		c.addShrinking(ctx, shrinking)
	}
	for i := range max(1, n/3) {
		c.steady = append(c.steady, e.Deploy(fmt.Sprint("steady-", i), harness.Replicas(2), harness.Args("-close-delay=10s")))
		c.awaitRoutes(c.steady[i])
		c.keepInUse(ctx, c.steady[i], i%2 == 1)
	}
	for i := range n {
		placeholder := [...]string{"auto", "auto", "always"}[i%3]
		c.bursty = append(c.bursty, e.Deploy(fmt.Sprint("bursty-", i), harness.Args("-abrupt"), harness.Setting("placeholder", placeholder),
			groupIf(i == 0)))
		c.sendBursts(ctx, c.bursty[i], uint64(i))
	}
	c.worker = e.Deploy("worker", harness.NoService, groupIf(true))
	c.checkSleeper(ctx)
	c.countSleeps()
	return c
}

// sendBursts pauses until anywhere from before the workload is drowsy until well after it sleeps.
func (c *clients) sendBursts(ctx context.Context, web *harness.Workload, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	c.running.Go(func() {
		for pause(ctx, 4*time.Second+time.Duration(random.Int64N(int64(26*time.Second)))) {
			var burst sync.WaitGroup
			for range 1 + random.IntN(20) {
				path := fmt.Sprint("/?ms=", random.IntN(300))
				burst.Go(func() { c.send(web, path) })
			}
			burst.Wait()
		}
	})
}

func groupIf(member bool) harness.Option {
	if member {
		return harness.Setting("group", "shop")
	}
	return func(*harness.Spec) {}
}

// keepInUse sends 20 requests a second from all nodes, and waits for none, so that the loss of a node does not end the traffic.
func (c *clients) keepInUse(ctx context.Context, web *harness.Workload, keepAlive bool) {
	for node := range c.from {
		pool := c.e.From(node)
		// A server that closes an idle connection can cross a request, so the client gives it up well before a stopping app does.
		pool.DisableKeepAlives, pool.IdleConnTimeout = !keepAlive, 2*time.Second
		client := &http.Client{Timeout: harness.WaitTimeout, Transport: pool}
		c.running.Go(func() {
			for pause(ctx, time.Duration(len(c.from))*50*time.Millisecond) {
				c.running.Go(func() { c.account(web, node, post(web, client, "/")) })
			}
		})
	}
}

// checkSleeper opens 50 connections a second to a workload that stays asleep, as health checks wake nothing. The
// bursts alone would pass over a route that is broken for only a moment. On a busy machine a check can be so late with its
// request that it does wake the workload. The http meter then knows the checks for what they are, and it sleeps again.
func (c *clients) checkSleeper(ctx context.Context) {
	web := c.e.Deploy("checked", harness.Asleep, harness.Setting("meter", "http"))
	c.awaitRoutes(web)
	c.running.Go(func() {
		for pause(ctx, 20*time.Millisecond) {
			c.running.Go(func() { c.check(web) })
		}
	})
}

// awaitRoutes waits until every node's proxy has learned of a new Service.
func (c *clients) awaitRoutes(web *harness.Workload) {
	for node, client := range c.from {
		c.e.Eventually(node.Name()+" to reach "+web.Name, func() error {
			_, err := harness.FetchOK(c.e.Ctx, harness.Request{URL: web.URL("/healthz"), Client: client})
			return err
		})
	}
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
			d := after.(*appsv1.Deployment)
			c.asleep[d.Name] = *d.Spec.Replicas == 0
			c.workerRan = c.workerRan || c.worker != nil && !c.asleep[c.worker.Name]
			if c.asleep[d.Name] && *before.(*appsv1.Deployment).Spec.Replicas > 0 {
				if c.worker != nil && d.Name == c.bursty[0].Name {
					if !c.workerRan {
						c.counts.wrongSleeps = append(c.counts.wrongSleeps, d.Name+" woke and slept without the rest of its group")
					}
					c.workerRan = !c.asleep[c.worker.Name]
				}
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

func post(web *harness.Workload, client *http.Client, path string) harness.Request {
	return harness.Request{URL: web.URL(path), Method: http.MethodPost, Body: strings.NewReader("x"), Client: client}
}

func (c *clients) send(web *harness.Workload, path string) {
	node := c.anyNode()
	c.account(web, node, post(web, c.from[node], path))
}

func (c *clients) check(web *harness.Workload) {
	node := c.anyNode()
	c.account(web, node, harness.Request{URL: web.URL("/healthz"), Client: c.from[node]})
}

func (c *clients) account(web *harness.Workload, from harness.Node, request harness.Request) {
	began := time.Now()
	response, err := harness.FetchOK(c.e.Ctx, request)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.counts.failures = append(c.counts.failures, failure{web.Name, from, began, time.Now(), response.Status, err})
		return
	}
	c.counts.answered++
	c.counts.slowest = max(c.counts.slowest, response.Took)
}

func (c *clients) excuse(applies func(failure) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.excuses = append(c.excuses, applies)
}

// take returns the counts since it was last called.
func (c *clients) take() counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken, all := c.counts, c.counts.failures
	c.counts, taken.failures = counts{}, nil
	for _, f := range all {
		switch {
		case slices.ContainsFunc(c.excuses, func(applies func(failure) bool) bool { return applies(f) }):
		case slices.ContainsFunc(c.lost, f.repeats):
			c.e.T.Logf("it had the source port of a lost connection: %s", f)
		default:
			taken.failures = append(taken.failures, f)
			continue
		}
		c.lost = append(c.lost, f)
		taken.lost++
	}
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
		requests.Go(func() { c.send(w, "/") })
	}
	requests.Wait()
	for _, w := range append(all, c.worker) {
		w.WaitAsleep()
	}
}
