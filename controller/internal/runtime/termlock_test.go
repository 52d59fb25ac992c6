package runtime

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/test/fakeclock"
)

// storedLease is the Lease in the API server.
type storedLease struct {
	sync.Mutex
	record  resourcelock.LeaderElectionRecord
	version int
}

// candidate is a replica, with its lock. The Lease's mutex covers trouble.
type candidate struct {
	resourcelock.Interface
	election Election
	name     string
	stop     context.CancelFunc
	lease    *storedLease
	// version is that of the Lease when it was last read or written.
	version int
	// trouble, if it is set, comes before each request.
	trouble func() error
}

func (c *candidate) Identity() string   { return c.name }
func (c *candidate) Describe() string   { return "the Lease" }
func (c *candidate) RecordEvent(string) {}
func (c *candidate) leads() bool        { return c.election.Leadership().Leading() }

func (c *candidate) suffer(trouble func() error) {
	c.lease.Lock()
	defer c.lease.Unlock()
	c.trouble = trouble
}

func (c *candidate) request(do func() error) error {
	c.lease.Lock()
	trouble := c.trouble
	c.lease.Unlock()
	if trouble != nil {
		if err := trouble(); err != nil {
			return err
		}
	}
	c.lease.Lock()
	defer c.lease.Unlock()
	return do()
}

func (c *candidate) Get(context.Context) (record *resourcelock.LeaderElectionRecord, raw []byte, err error) {
	err = c.request(func() (err error) {
		record, c.version = new(c.lease.record), c.lease.version
		raw, err = json.Marshal(record)
		return err
	})
	return record, raw, err
}

func (c *candidate) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	return c.request(func() error {
		if c.version != c.lease.version {
			return errors.New("the Lease has changed")
		}
		c.version++
		c.lease.record, c.lease.version = record, c.version
		return nil
	})
}

// elect starts two replicas, and lets the first lead for a minute. It returns halfway between two renewals.
func elect(t *testing.T) (first, second *candidate) {
	lease := &storedLease{}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	start := func(name string) *candidate {
		ctx, stop := context.WithCancel(t.Context())
		c := &candidate{name: name, stop: stop, lease: lease}
		running.Go(func() {
			if err := c.election.Run(ctx, c); err != nil {
				t.Error(err)
			}
		})
		time.Sleep(time.Minute / 2)
		return c
	}
	first, second = start("first"), start("second")
	time.Sleep(tuning.LeaseRetry / 2)
	if got := first.election.Leadership(); !got.Leading() || got.Term != 1 || second.leads() {
		t.Fatalf("with no trouble, the first replica has %+v", got)
	}
	return first, second
}

// neverBoth lets the time pass.
func neverBoth(t *testing.T, a, b *candidate, d time.Duration) {
	t.Helper()
	for began := time.Now(); time.Since(began) < d; time.Sleep(10 * time.Millisecond) {
		if a.leads() && b.leads() {
			t.Fatalf("both lead after %s", time.Since(began))
		}
	}
}

func TestALeaderInTroubleStopsBeforeTheNextBegins(t *testing.T) {
	const outage = 3 * tuning.LeaseDuration
	for name, trouble := range map[string]func(end time.Time) error{
		"its requests fail": func(time.Time) error { return errors.New("refused") },
		"its requests time out": func(time.Time) error {
			time.Sleep(tuning.RenewDeadline / 2)
			return context.DeadlineExceeded
		},
		"it is paused": func(end time.Time) error {
			time.Sleep(time.Until(end))
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				first, second := elect(t)
				changed, end := first.election.Leadership().Changed, time.Now().Add(outage)
				first.suffer(func() error { return trouble(end) })
				neverBoth(t, first, second, outage)
				select {
				case <-changed:
				default:
					t.Error("the end of the term was not announced")
				}
				first.suffer(nil)
				neverBoth(t, first, second, outage)
				if got := second.election.Leadership(); !got.Leading() || got.Term != 1 || first.election.Leadership().Holder != second.name {
					t.Errorf("the second replica has %+v, and the first %+v", got, first.election.Leadership())
				}
			})
		})
	}
}

func TestAShortOutageEndsNoTermAndALongOneBeginsANewOne(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		first, second := elect(t)
		second.stop()
		for term, outage := range []time.Duration{tuning.RenewDeadline - tuning.LeaseRetry, 2 * tuning.LeaseDuration} {
			first.suffer(func() error { return errors.New("refused") })
			time.Sleep(outage)
			first.suffer(nil)
			time.Sleep(time.Minute)
			if got := first.election.Leadership(); !got.Leading() || got.Term != uint64(term+1) {
				t.Errorf("after an outage of %s, it has %+v", outage, got)
			}
		}
	})
}

// A paused machine's clock may stand still, so that only the Lease shows what has happened.
func TestALeaderThatFindsAnotherHolderStopsAndReleasesNothing(t *testing.T) {
	for _, stops := range []bool{false, true} {
		fakeclock.Test(t, func(t *testing.T) {
			first, _ := elect(t)
			lease := first.lease
			lease.Lock()
			lease.record.HolderIdentity, lease.version = "third", lease.version+1
			lease.Unlock()
			if stops {
				first.stop()
			}
			time.Sleep(tuning.LeaseRetry)
			lease.Lock()
			defer lease.Unlock()
			if first.leads() || lease.record.HolderIdentity != "third" {
				t.Errorf("stopping: %t. It has %+v, and the Lease %+v", stops, first.election.Leadership(), lease.record)
			}
		})
	}
}

func TestALeaderThatStopsHandsOverAtOnce(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		first, second := elect(t)
		first.stop()
		if neverBoth(t, first, second, 3*tuning.LeaseRetry); !second.leads() {
			t.Error("the second replica is waiting for the Lease to run out")
		}
	})
}
