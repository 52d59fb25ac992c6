package runtime

import (
	"context"
	"testing"
	"testing/synctest"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"lull.dev/lull/test/fakeclock"
)

func TestWorkRunsOnceInEachTermAndEndsWithIt(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		var e Election
		terms := make(chan context.Context, 10)
		go func() { _ = e.While(func(term context.Context) { terms <- term; <-term.Done() })(t.Context()) }()
		reconciled := 0
		reconciler := LeaderOnly(&e, reconcile.TypedFunc[int](func(context.Context, int) (reconcile.Result, error) {
			reconciled++
			return reconcile.Result{}, nil
		}))
		for term := range 2 {
			_, _ = reconciler.Reconcile(t.Context(), 0)
			ctx, lose := context.WithCancel(t.Context())
			e.Lead(ctx)
			e.Follow("self")
			work := <-terms
			_, _ = reconciler.Reconcile(t.Context(), 0)
			lose()
			if synctest.Wait(); work.Err() == nil || len(terms) > 0 || reconciled != term+1 {
				t.Fatalf("term %d: its work ended with %v, %d more began, and %d requests were taken", term, work.Err(),
					len(terms), reconciled)
			}
		}
	})
}
