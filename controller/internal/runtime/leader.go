package runtime

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/tuning"
)

// Election is this replica's part in the leader election. Its zero value does not lead until Lead is called.
//
// It replaces the manager's own election, which ends the process when the Lease is lost. Every replica holds clients'
// connections, so none may exit merely because the API server was down.
type Election struct {
	mu      sync.Mutex
	term    context.Context // nil before the first term, and done after each
	number  uint64
	holder  string
	changed chan struct{}
}

// Run campaigns until ctx ends, and then releases the Lease. The lock's identity is <pod>_<ip>.
func (e *Election) Run(ctx context.Context, lock resourcelock.Interface) error {
	lock = &termLock{Interface: lock, election: e, campaign: ctx}
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: lock, Name: api.LeaderLease, ReleaseOnCancel: true,
			LeaseDuration: tuning.LeaseDuration, RenewDeadline: tuning.RenewDeadline, RetryPeriod: tuning.LeaseRetry,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
		})
		if err != nil {
			return fmt.Errorf("set up leader election: %w", err)
		}
		elector.Run(ctx)
	}
	return nil
}

// Lead begins a term that lasts until ctx ends.
func (e *Election) Lead(ctx context.Context) {
	e.update(func() { e.term, e.number = ctx, e.number+1 })
	context.AfterFunc(ctx, func() { e.update(func() {}) })
}

// Follow records who holds the Lease.
func (e *Election) Follow(holder string) { e.update(func() { e.holder = holder }) }

func (e *Election) update(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
	if e.changed != nil {
		close(e.changed)
		e.changed = nil
	}
}

// Leadership is the election as seen at one moment.
type Leadership struct {
	// Holder is the leader, as <pod>_<ip>, or empty.
	Holder string
	// Term counts this replica's terms. What was learnt in an earlier one is out of date.
	Term uint64
	// Changed is closed when any of this changes.
	Changed <-chan struct{}

	term context.Context
}

// Leading reports whether this replica leads.
func (s Leadership) Leading() bool { return s.term != nil && s.term.Err() == nil }

// Context ends with the term. It is nil before this replica's first.
func (s Leadership) Context() context.Context { return s.term }

// Leadership returns the present state of the election.
func (e *Election) Leadership() Leadership {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.changed == nil {
		e.changed = make(chan struct{})
	}
	return Leadership{Holder: e.holder, Term: e.number, Changed: e.changed, term: e.term}
}

// While calls run once in each term, with a context that ends with the term.
func (e *Election) While(run func(context.Context)) manager.RunnableFunc {
	return func(ctx context.Context) error {
		var served uint64
		for {
			leadership := e.Leadership()
			if leadership.Leading() && leadership.Term != served {
				served = leadership.Term
				term, cancel := within(ctx, leadership.term)
				run(term)
				cancel()
			}
			select {
			case <-leadership.Changed:
			case <-ctx.Done():
				return nil
			}
		}
	}
}

func within(ctx, term context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(term, cancel)
	return ctx, func() { stop(); cancel() }
}

// LeaderOnly drops requests while this replica does not lead, and cancels those in progress when a term ends.
// Pair it with OnElected, which makes up for what was dropped.
func LeaderOnly[R comparable](e *Election, next reconcile.TypedReconciler[R]) reconcile.TypedReconciler[R] {
	return reconcile.TypedFunc[R](func(ctx context.Context, request R) (reconcile.Result, error) {
		leadership := e.Leadership()
		if !leadership.Leading() {
			return reconcile.Result{}, nil
		}
		ctx, cancel := within(ctx, leadership.term)
		defer cancel()
		return next.Reconcile(ctx, request)
	})
}

// OnElected is a source that queues everything at the start of each term.
func OnElected[R comparable](e *Election, all func(context.Context) []R) source.TypedSource[R] {
	return source.TypedFunc[R](func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
		enqueue := e.While(func(term context.Context) {
			for _, request := range all(term) {
				queue.Add(request)
			}
		})
		go func() { _ = enqueue(ctx) }() // ends with ctx, and never fails
		return nil
	})
}
