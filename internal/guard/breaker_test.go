package guard_test

import (
	"context"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

func TestBreakerLetsOneProbeThroughAfterItsDelay(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		r.core.trip()
		r.wantErr(r.optional.load(0, guard.Succeeded), nil)
		for _, outcome := range []guard.Outcome{guard.Failed, guard.Inconclusive, guard.Succeeded} {
			r.core.wantBreaker("open")
			time.Sleep(999 * time.Millisecond)
			r.wantErr(r.core.load(0, guard.Succeeded), degrade.ErrBreakerOpen)
			time.Sleep(time.Millisecond)
			probe := r.core.mustAcquire()
			r.core.wantBreaker("half-open")
			r.wantErr(r.core.load(0, guard.Succeeded), degrade.ErrBreakerOpen)
			probe.Release()
			probe.Record(outcome)
		}
		r.core.wantBreaker("closed")
	})
}

func TestLateResultDoesNotDecideAProbe(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		early := r.core.mustAcquire()
		r.core.trip()
		time.Sleep(time.Second)
		probe := r.core.mustAcquire()
		early.Record(guard.Succeeded)
		r.core.wantBreaker("half-open")
		probe.Record(guard.Failed)
		r.core.wantBreaker("open")
	})
}

func TestProbeThatNeverRunsIsNotLost(t *testing.T) {
	simulate(t, degrade.Config{Rate: 0.5, Burst: 10, MaxWait: 2 * time.Second}, func(r *rig) {
		r.core.trip()
		time.Sleep(time.Second)
		_, err := r.core.acquire(guard.Immediate)
		r.wantErr(err, degrade.ErrRateLimited)
		ctx, cancel := context.WithCancel(r.Context())
		_, err = r.core.Acquire(ctx, patient(callers{queued: cancel}))
		r.wantErr(err, context.Canceled)

		time.Sleep(2 * time.Second)
		r.wantErr(r.core.load(0, guard.Succeeded), nil)
		r.core.wantBreaker("closed")
		if running := r.Stats().Running; running != 0 {
			r.Errorf("%d slots are still taken", running)
		}
	})
}

func TestProbeThatHangsHoldsTheLevel(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		r.core.trip()
		time.Sleep(time.Second)
		probe := r.core.mustAcquire()
		r.core.run(pattern{perSecond: 100})
		time.Sleep(time.Minute)
		r.wantLevels(errorLevel)
		probe.Record(guard.Failed)
		r.reaches(normal, recovery)
	})
}

func TestRefusalsAndInconclusiveLoadsAreNoFailures(t *testing.T) {
	simulate(t, degrade.Config{Rate: 1, Burst: 1001, MaxConcurrent: 1, MaxWait: -1}, func(r *rig) {
		for range 1000 {
			r.wantErr(r.core.load(0, guard.Inconclusive), nil)
		}
		running := r.core.mustAcquire()
		for range 1000 {
			r.wantErr(r.core.load(0, guard.Failed), degrade.ErrOverloaded)
		}
		running.Release()
		for range 1000 {
			r.wantErr(r.core.load(0, guard.Failed), degrade.ErrRateLimited)
		}
		time.Sleep(5 * time.Second)
		r.core.wantBreaker("closed")
		r.wantLevels()
	})
}

func TestBreakerAndLevelClearWhenTrafficStops(t *testing.T) {
	for _, state := range []string{"open", "half-open"} {
		t.Run(state, func(t *testing.T) {
			simulate(t, degrade.Config{}, func(r *rig) {
				stop := r.core.run(pattern{perSecond: 100, failing: 1})
				r.reaches(errorLevel, promptly)
				stop()
				time.Sleep(time.Second)
				late := func() {}
				if state == "half-open" {
					probe := r.core.mustAcquire()
					late = func() { probe.Record(guard.Failed) }
				}
				r.core.wantBreaker(state)
				time.Sleep(62 * time.Second)
				r.core.wantBreaker("closed")
				r.wantLevels(errorLevel, warning, normal)
				late()
				r.core.trip()
			})
		})
	}
}

func TestBreakerStaysOpenWhileItIsAskedNowAndThen(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		r.core.trip()
		r.optional.trip()
		r.SetManual(new(errorLevel), "")
		for range 5 {
			time.Sleep(50 * time.Second)
			r.wantErr(r.core.load(0, guard.Failed), nil)
			r.wantErr(r.optional.load(0, guard.Failed), degrade.ErrShed)
			r.core.wantBreaker("open")
			r.optional.wantBreaker("open")
		}
	})
}
