package guard_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

func (f *feed) acquireWith(loan *guard.Loan) (*guard.Permit, error) {
	inbox := make(chan *guard.Loan, 1)
	if loan != nil {
		inbox <- loan
	}
	return f.Acquire(f.rig.Context(), patient(callers{offers: inbox}))
}

func (r *rig) wantRunning(n int) {
	r.Helper()
	synctest.Wait()
	if got := r.Stats().Running; got != n {
		r.Fatalf("%d slots are taken, want %d", got, n)
	}
}

func TestReclaimWaitsForTheBorrowerOrAFreeSlot(t *testing.T) {
	for name, want := range map[string]time.Duration{"borrower": time.Second, "bystander": time.Second, "context": time.Minute} {
		t.Run(name, func(t *testing.T) {
			simulate(t, degrade.Config{MaxConcurrent: 2}, func(r *rig) {
				outer := r.core.mustAcquire()
				running := map[string]*guard.Permit{"bystander": r.core.mustAcquire()}
				loan := outer.Lend()
				borrower, err := r.core.acquireWith(loan)
				r.wantErr(err, nil)
				running["borrower"] = borrower
				if first := running[name]; first != nil {
					time.AfterFunc(time.Second, first.Release)
					delete(running, name)
				}

				ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
				defer cancel()
				start := time.Now()
				if loan.Reclaim(ctx); time.Since(start) != want {
					r.Fatalf("Reclaim took %v, want %v", time.Since(start), want)
				}
				r.wantRunning(2)
				outer.Release()
				r.wantRunning(len(running))
				for _, permit := range running {
					permit.Release()
				}
				r.wantRunning(0)
			})
		})
	}
}

func TestOfferThatHasEndedLendsNothing(t *testing.T) {
	simulate(t, degrade.Config{MaxConcurrent: 1}, func(r *rig) {
		outer := r.core.mustAcquire()
		defer outer.Release()
		ended := outer.Lend()
		ended.Reclaim(r.Context())
		_, err := r.core.acquireWith(ended)
		r.wantErr(err, degrade.ErrOverloaded)

		inbox := make(chan *guard.Loan, 1)
		inbox <- ended
		time.AfterFunc(time.Millisecond, func() { inbox <- outer.Lend() })
		borrower, err := r.core.Acquire(r.Context(), patient(callers{offers: inbox}))
		r.wantErr(err, nil)
		borrower.Release()
	})
}

func TestLoadersThatGiveUpOnNestedLoadsKeepToMaxConcurrent(t *testing.T) {
	const slots = 3
	simulate(t, degrade.Config{MaxConcurrent: slots, Rate: 200, Burst: 2}, func(r *rig) {
		var querying, abandoned atomic.Int64
		var loads sync.WaitGroup
		var load func(loan *guard.Loan, seed uint64, depth int)
		load = func(loan *guard.Loan, seed uint64, depth int) {
			random := rand.New(rand.NewPCG(seed, uint64(depth)))
			pause := func() time.Duration { return time.Duration(random.IntN(20)) * time.Millisecond }
			permit, err := r.core.acquireWith(loan)
			if err != nil {
				return
			}
			defer permit.Release()
			for range depth {
				loan, done, seed := permit.Lend(), make(chan struct{}), random.Uint64()
				loads.Go(func() {
					defer close(done)
					load(loan, seed, depth-1)
				})
				select {
				case <-done:
				case <-time.After(pause()):
					abandoned.Add(1)
				}
				loan.Reclaim(r.Context())
			}
			if n := querying.Add(1); n > slots {
				r.Errorf("%d loads query at once", n)
			}
			time.Sleep(pause())
			querying.Add(-1)
		}
		for seed := range uint64(300) {
			loads.Go(func() { load(nil, seed, 2) })
			time.Sleep(15 * time.Millisecond)
		}
		loads.Wait()
		if r.wantRunning(0); abandoned.Load() < 100 {
			r.Fatalf("only %d nested loads were given up on", abandoned.Load())
		}
	})
}
