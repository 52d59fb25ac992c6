package neg

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"net/http"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	batchSize = 500
	// batchesAtOnce is for one NEG. It lets 4,000 endpoints move in the time of one operation.
	batchesAtOnce = 8
)

// change is an attach or a detach.
type change struct {
	send         func(*cloud, context.Context, location, []endpoint) error
	attaches     bool
	done, failed string // Event reasons
	doneText     string
	failedText   string
}

var (
	attachment = change{(*cloud).attach, true, ReasonAttach, ReasonAttachFailed, "Attached %s to NEG %s", "attach %s to NEG %s"}
	detachment = change{(*cloud).detach, false, ReasonDetach, ReasonDetachFailed, "Detached %s from NEG %s", "detach %s from NEG %s"}
)

// attach adds what the NEG lacks. Endpoints that were refused before go apart, on a backoff of their own.
func (s *syncer) attach(ctx context.Context, p *pool, g *group) {
	if !g.usable() {
		return
	}
	var fresh, refused []endpoint
	for e := range p.want.zones[g.zone] {
		switch _, attached := g.members[e]; {
		case attached:
		case g.refused.Has(e):
			refused = append(refused, e)
		default:
			fresh = append(fresh, e)
		}
	}
	g.refused = sets.New(refused...)
	_, blamed := s.apply(ctx, g, attachment, fresh, &g.attaching)
	done, _ := s.apply(ctx, g, attachment, refused, &g.retrying)
	g.refused.Delete(done...)
	if len(blamed) > 0 {
		g.refused.Insert(blamed...)
		g.retrying.fail(s.now(), fingerprint(g.refused.UnsortedList()))
	}
}

// apply makes a change unless its backoff holds it, and records the outcome.
func (s *syncer) apply(ctx context.Context, g *group, c change, endpoints []endpoint, retry *backoff) (done, blamed []endpoint) {
	if len(endpoints) == 0 {
		retry.reset()
		return nil, nil
	}
	if !retry.allows(s.now(), fingerprint(endpoints)) {
		return nil, nil
	}
	// With a VM's endpoints side by side, halving a batch soon isolates a VM that has gone.
	slices.SortFunc(endpoints, func(a, b endpoint) int {
		return cmp.Or(cmp.Compare(a.instance, b.instance), a.addr.Compare(b.addr))
	})
	sender := &batches{change: c, cloud: s.cloud, at: g.location, slots: make(chan struct{}, batchesAtOnce)}
	sender.sendAll(ctx, slices.Collect(slices.Chunk(endpoints, batchSize)), true)

	for _, e := range sender.applied {
		if c.attaches {
			g.members[e] = member{since: s.number}
		} else {
			delete(g.members, e)
		}
	}
	if len(sender.applied) > 0 {
		s.succeeded(c.done, fmt.Sprintf(c.doneText, someOf(sender.applied), g))
	}
	if sender.err == nil {
		retry.reset()
		return sender.applied, nil
	}
	g.doubted = true
	s.failed(ctx, retry, fingerprint(sender.left), c.failed, fmt.Sprintf(c.failedText, someOf(sender.left), g), sender.err)
	return sender.applied, sender.blamed
}

// batches sends one change to one NEG.
type batches struct {
	change
	cloud *cloud
	at    location
	slots chan struct{}

	mu            sync.Mutex // covers the rest
	applied, left []endpoint
	// blamed are those of left that failed alone.
	blamed []endpoint
	err    error
}

func (b *batches) sendAll(ctx context.Context, all [][]endpoint, whole bool) {
	each(all, func(batch []endpoint) {
		err := b.sendOne(ctx, batch)
		blame := blamesEndpoint(err)
		if blame && whole && statusOf(err) == http.StatusNotFound {
			// A 404 is about an instance, or about the NEG itself.
			found, _ := b.cloud.get(ctx, b.at)
			blame = found != nil
		}
		if blame && len(batch) > 1 {
			// One bad endpoint fails its whole batch.
			b.sendAll(ctx, [][]endpoint{batch[:len(batch)/2], batch[len(batch)/2:]}, false)
			return
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if err == nil {
			b.applied = append(b.applied, batch...)
			return
		}
		b.left, b.err = append(b.left, batch...), cmp.Or(b.err, err)
		if blame {
			b.blamed = append(b.blamed, batch...)
		}
	})
}

func (b *batches) sendOne(ctx context.Context, batch []endpoint) error {
	b.slots <- struct{}{}
	defer func() { <-b.slots }()
	b.mu.Lock()
	earlier := b.err
	b.mu.Unlock()
	if rateLimited(earlier) {
		return earlier // more calls would only prolong it
	}
	return b.send(b.cloud, ctx, b.at, batch)
}

// each runs do for all items at once, and waits.
func each[T any](items []T, do func(T)) {
	var running sync.WaitGroup
	for _, item := range items {
		running.Go(func() { do(item) })
	}
	running.Wait()
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprint identifies a set of endpoints, in any order.
func fingerprint(endpoints []endpoint) (sum uint64) {
	for _, e := range endpoints {
		sum += maphash.Comparable(fingerprintSeed, e)
	}
	return sum
}
