package runtime

import (
	"context"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"lull.dev/lull/internal/tuning"
)

// termLock begins and ends an Election's terms by what happens to the Lease. The elector's own callbacks come too late: after a
// pause of any length it leads for another RenewDeadline, and it also leads while it tries to release a Lease that it could not renew.
// Only the elector calls the methods, one at a time.
type termLock struct {
	resourcelock.Interface
	election *Election
	// campaign is the parent of each term.
	campaign context.Context

	// expiry calls endTerm, unless a renewal comes first. Both are nil before the first term.
	expiry  *time.Timer
	endTerm context.CancelFunc
}

func (l *termLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err == nil {
		l.follow(record.HolderIdentity)
	}
	return record, raw, err
}

func (l *termLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.hold(func() error { return l.Interface.Create(ctx, record) })
}

func (l *termLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if record.HolderIdentity == l.Identity() {
		return l.hold(func() error { return l.Interface.Update(ctx, record) })
	}
	// This is a release. The elector reads the Lease just before, but would release it even if another replica had it by then.
	if l.election.Leadership().Holder != l.Identity() {
		return nil
	}
	l.follow("")
	return l.Interface.Update(ctx, record)
}

// hold makes a write that takes or renews the Lease. The other replicas count from no earlier than its start.
func (l *termLock) hold(write func() error) error {
	end := time.Now().Add(tuning.LeaseRetry + tuning.RenewDeadline)
	if err := write(); err != nil || !time.Now().Before(end) {
		return err
	}
	l.follow(l.Identity())
	if l.expiry == nil || !l.expiry.Stop() {
		var term context.Context
		term, l.endTerm = context.WithCancel(l.campaign)
		l.election.Lead(term)
	}
	l.expiry = time.AfterFunc(time.Until(end), l.endTerm)
	return nil
}

func (l *termLock) follow(holder string) {
	if holder != l.Identity() && l.expiry != nil {
		l.expiry.Stop()
		l.endTerm()
	}
	if holder != l.election.Leadership().Holder {
		l.election.Follow(holder)
	}
}
