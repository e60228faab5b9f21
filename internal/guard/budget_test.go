package guard_test

import (
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

func TestNoStretchOfTimeExceedsTheBudget(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		cfg := degrade.Config{Rate: 5 + 100*random.Float64(), Burst: 1 + random.IntN(30), MaxConcurrent: 1 + random.IntN(16)}
		simulate(t, cfg, func(r *rig) {
			var mu sync.Mutex
			var starts []time.Time
			var running int
			count := func(step int) {
				mu.Lock()
				defer mu.Unlock()
				if running += step; step > 0 {
					starts = append(starts, time.Now())
				}
				if running > cfg.MaxConcurrent {
					r.Errorf("seed %d: %d loads at once, with %d slots", seed, running, cfg.MaxConcurrent)
				}
			}
			for range 600 {
				f, priority := []*feed{r.core, r.optional}[random.IntN(2)], guard.Priority(random.IntN(4))
				takes := time.Duration(random.IntN(20)) * time.Millisecond
				switch random.IntN(100) {
				case 0:
					takes = 2 * time.Second
				case 1:
					time.Sleep(3 * time.Second)
				}
				r.traffic.Go(func() {
					if permit, err := f.acquire(priority); err == nil {
						count(1)
						time.Sleep(takes)
						count(-1)
						permit.Release()
						permit.Record(guard.Succeeded)
					}
				})
				time.Sleep(time.Duration(random.IntN(8)) * time.Millisecond)
			}
			r.traffic.Wait()

			if len(starts) <= cfg.Burst {
				r.Fatalf("seed %d: only %d loads ran", seed, len(starts))
			}
			for i, from := range starts {
				for n, to := range starts[i:] {
					// The limiter rounds each wait to a nanosecond.
					if took := to.Sub(from) + time.Microsecond; float64(n+1) > cfg.Rate*took.Seconds()+float64(cfg.Burst) {
						r.Fatalf("seed %d: %d loads in %v, with %+v", seed, n+1, took, cfg)
					}
				}
			}
		})
	}
}

func TestSlotIsHeldUntilTheLoaderReturns(t *testing.T) {
	simulate(t, degrade.Config{MaxConcurrent: 1}, func(r *rig) {
		hung := r.core.mustAcquire()
		hung.Record(guard.Failed)
		start := time.Now()
		r.wantErr(r.core.load(0, guard.Succeeded), degrade.ErrOverloaded)
		if waited := time.Since(start); waited != time.Second {
			r.Errorf("waited %v, want MaxWait", waited)
		}
		hung.Release()
		r.wantErr(r.core.load(0, guard.Succeeded), nil)
	})
}

func TestQueueIsBounded(t *testing.T) {
	simulate(t, degrade.Config{MaxConcurrent: 1, MaxWaiting: 3}, func(r *rig) {
		r.core.mustAcquire()
		for range 10 {
			r.traffic.Go(func() { _ = r.core.load(0, guard.Succeeded) })
		}
		synctest.Wait()
		if s := r.Stats(); s.Running != 1 || s.Waiting != 3 {
			r.Errorf("got %+v, want 1 running and 3 waiting", s)
		}
	})
}

func TestSlotIsLentToOneInnerLoadAtATime(t *testing.T) {
	simulate(t, degrade.Config{MaxConcurrent: 1}, func(r *rig) {
		borrow := func(from *guard.Permit, want error) *guard.Permit {
			r.Helper()
			// The outer permit arrives late, as when its loader joins a load that is already waiting.
			outer := make(chan *guard.Loan, 1)
			permit, err := r.core.Acquire(r.Context(), patient(callers{offers: outer, queued: func() { outer <- from.Lend() }}))
			r.wantErr(err, want)
			return permit
		}
		outer := r.core.mustAcquire()
		borrow(outer, nil).Release()
		middle := borrow(outer, nil)
		borrow(outer, degrade.ErrOverloaded)
		inner := borrow(middle, nil)

		outer.Release()
		middle.Release()
		r.wantErr(r.core.load(0, guard.Succeeded), degrade.ErrOverloaded)
		inner.Release()
		r.core.mustAcquire()
		borrow(outer, degrade.ErrOverloaded) // what has been given back cannot be lent
	})
}

func TestSpareLoadsLeaveHalfToLiveTraffic(t *testing.T) {
	for _, cfg := range []degrade.Config{{MaxConcurrent: 10}, {Rate: 10}} {
		simulate(t, cfg, func(r *rig) {
			spare, live := r.core.drain(guard.Spare), r.core.drain(guard.Immediate)
			if spare != 5 || live != 5 {
				r.Errorf("%+v: %d spare and %d live loads, want 5 of each", cfg, spare, live)
			}
		})
	}
}

// drain counts the permits that can be had at once.
func (f *feed) drain(priority guard.Priority) (n int) {
	for ; ; n++ {
		if _, err := f.acquire(priority); err != nil {
			return n
		}
	}
}

func TestShareFollowsTheFleet(t *testing.T) {
	simulate(t, degrade.Config{Rate: 120, Instances: 3}, func(r *rig) {
		want := func(when string, share float64) {
			r.Helper()
			if got := r.Stats().Share; got != share {
				r.Fatalf("%s: the share is %v, want %v", when, got, share)
			}
		}
		want("before any count", 40)
		r.SetInstances(6)
		want("counted", 20)
		if burst := r.core.drain(guard.Immediate); burst != 1 {
			r.Errorf("a newcomer made %d loads at once, want 1", burst)
		}
		time.Sleep(time.Minute)
		if burst := r.core.drain(guard.Immediate); burst != 20 {
			r.Errorf("%d loads at once, want a sixth of the burst", burst)
		}
		r.SetInstances(0)
		want("without Redis", 20)
		r.SetInstances(1)
		want("the first to find Redis again", 40)
		time.Sleep(5 * time.Second)
		r.SetInstances(1)
		want("alone", 120)
		r.SetInstances(0)
		want("alone without Redis", 40)
	})
}

func TestLargerShareDoesNotHandOutBookedTimesAgain(t *testing.T) {
	simulate(t, degrade.Config{Rate: 100, Burst: 1, MaxConcurrent: 200, MaxWait: time.Minute}, func(r *rig) {
		var mu sync.Mutex
		var starts []time.Time
		for _, instances := range []int{2, 1} {
			r.SetInstances(instances)
			for range 50 {
				r.traffic.Go(func() {
					if r.core.load(0, guard.Succeeded) == nil {
						mu.Lock()
						defer mu.Unlock()
						starts = append(starts, time.Now())
					}
				})
			}
			synctest.Wait()
		}
		r.traffic.Wait()
		if len(starts) != 100 {
			r.Fatalf("%d loads ran, want 100", len(starts))
		}
		for i := 1; i < len(starts); i++ {
			if gap := starts[i].Sub(starts[i-1]); gap < 10*time.Millisecond-time.Microsecond {
				r.Fatalf("load %d came %v after the one before, at 100 a second with a burst of 1", i, gap)
			}
		}
	})
}

// together holds each load that has begun to ask for room until all have.
type together struct {
	callers
	arrived *sync.WaitGroup
}

func (c together) Offers(bool) <-chan *guard.Loan {
	c.arrived.Done()
	c.arrived.Wait()
	return nil
}

func TestSpareLoadsThatComeTogetherLeaveHalfOfTheSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const loads = 8
		r := newRig(t, degrade.Config{MaxConcurrent: 4}, slog.DiscardHandler)
		var arrived, asked sync.WaitGroup
		arrived.Add(loads)
		for range loads {
			asked.Go(func() {
				_, _ = r.core.Acquire(t.Context(), guard.Request{Priority: guard.Spare, Callers: together{arrived: &arrived}})
			})
		}
		if asked.Wait(); r.Stats().Running != 2 {
			t.Errorf("%d spare loads are running in 4 slots", r.Stats().Running)
		}
	})
}
