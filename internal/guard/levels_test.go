package guard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

const (
	normal, warning, errorLevel, severe = degrade.Normal, degrade.Warning, degrade.Error, degrade.Severe

	promptly = 2 * time.Second
	recovery = 30 * time.Second
)

func TestEachRowIsEnteredPromptlyAndLeftStepByStep(t *testing.T) {
	for name, row := range map[string]struct {
		core, optional pattern
		redisDown      bool
		level          degrade.Level
		reason         string
	}{
		"a few core loads fail":    {core: pattern{perSecond: 200, failing: 0.06}, level: warning, reason: "below 99%"},
		"all optional loads fail":  {optional: pattern{perSecond: 200, failing: 1}, level: warning, reason: "below 99%"},
		"Redis is down":            {redisDown: true, level: warning, reason: "Redis is down"},
		"many core loads fail":     {core: pattern{perSecond: 200, failing: 0.3}, level: errorLevel, reason: "core loads succeeded"},
		"all core loads fail":      {core: pattern{perSecond: 200, failing: 1}, level: errorLevel, reason: "below 90%"},
		"many fail without Redis":  {core: pattern{perSecond: 200, failing: 0.3}, redisDown: true, level: errorLevel, reason: "below 90%"},
		"demand is above the rate": {core: pattern{perSecond: 400}, level: errorLevel, reason: "above this instance's 300"},
		"loads need more slots":    {core: pattern{perSecond: 200, takes: time.Second}, level: errorLevel, reason: "more than the 64 slots"},
		"all fail without Redis":   {core: pattern{perSecond: 200, failing: 1}, redisDown: true, level: severe, reason: "below 50%"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, degrade.Config{Rate: 300}, func(r *rig) {
				r.core.run(pattern{perSecond: 20})
				time.Sleep(15 * time.Second)

				if row.redisDown {
					r.SetRedis(guard.RedisDown)
				}
				stop := func() {}
				if row.core.perSecond > 0 {
					stop = r.core.run(row.core)
				} else if row.optional.perSecond > 0 {
					stop = r.optional.run(row.optional)
				}
				r.reaches(row.level, promptly)
				if reason := r.Stats().Reason; !strings.Contains(reason, row.reason) {
					r.Errorf("the reason is %q, want it to say %q", reason, row.reason)
				}
				time.Sleep(30 * time.Second)
				if r.Level() != row.level || r.falls() > 0 {
					r.Fatalf("the level did not stay: %+v", r.Stats().History)
				}

				stop()
				r.SetRedis(guard.RedisInUse)
				r.reaches(normal, recovery)
				time.Sleep(15 * time.Second)
				if r.Level() != normal || r.falls() != int(row.level) {
					r.Fatalf("want one fall for each step: %+v", r.Stats().History)
				}
			})
		})
	}
}

func TestSlightShortfallIsSeenWithinTheWindow(t *testing.T) {
	for failing, level := range map[float64]degrade.Level{0.02: warning, 0.13: errorLevel} {
		simulate(t, degrade.Config{}, func(r *rig) {
			r.core.run(pattern{perSecond: 100, failing: failing})
			r.reaches(level, 10*time.Second)
		})
	}
}

func TestStrayFailuresStayNormal(t *testing.T) {
	for _, p := range []pattern{
		{perSecond: 1, failing: 0.4}, // too few to judge
		{perSecond: 20, failing: 0.005},
		{perSecond: 100, failing: 0.01},
		{perSecond: 100, failing: 0.003, seed: 1},
		{perSecond: 200, failing: 0.003, seed: 2},
	} {
		t.Run(fmt.Sprintf("%+v", p), func(t *testing.T) {
			simulate(t, degrade.Config{}, func(r *rig) {
				r.core.run(p)
				time.Sleep(3 * time.Minute)
				r.wantLevels()
			})
		})
	}
}

func TestRedisBlipRaisesNothing(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		r.SetRedis(guard.RedisDown)
		time.Sleep(600 * time.Millisecond)
		r.SetRedis(guard.RedisInUse)
		time.Sleep(time.Minute)
		r.wantLevels()
	})
}

func TestPastFailuresAndANewRedisOutageAreNotSevere(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		stop := r.core.run(pattern{perSecond: 200, failing: 1})
		time.Sleep(15 * time.Second)
		stop()
		r.core.run(pattern{perSecond: 200})
		time.Sleep(2 * time.Second)
		r.SetRedis(guard.RedisDown)
		time.Sleep(recovery)
		r.wantLevels(errorLevel, warning)
	})
}

// Chance alone must not move the level back and forth, wherever the failure rate lies.
func TestRandomFailuresNearAThresholdDoNotFlap(t *testing.T) {
	for _, perSecond := range []int{20, 100} {
		for i, failing := range []float64{0.005, 0.01, 0.015, 0.03, 0.05, 0.07, 0.1, 0.12} {
			p := pattern{perSecond: perSecond, failing: failing, seed: uint64(perSecond + i)}
			t.Run(fmt.Sprintf("%+v", p), func(t *testing.T) {
				simulate(t, degrade.Config{}, func(r *rig) {
					r.core.run(p)
					time.Sleep(3 * time.Minute)
					if r.falls() > 1 {
						r.Fatalf("the level fell %d times: %+v", r.falls(), r.Stats().History)
					}
				})
			})
		}
	}
}

func TestFailuresThatCrossAThresholdOftenDoNotFlap(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		for range 8 {
			for _, failing := range []float64{0.2, 0.04} {
				stop := r.core.run(pattern{perSecond: 100, failing: failing})
				time.Sleep(6 * time.Second)
				stop()
			}
		}
		r.wantLevels(errorLevel)
	})
}

func TestRandomDemandBelowTheRateIsNoOverload(t *testing.T) {
	simulate(t, degrade.Config{Rate: 20}, func(r *rig) {
		r.core.run(pattern{perSecond: 15, seed: 3})
		time.Sleep(5 * time.Minute)
		r.wantLevels()
	})
}

func TestCallersThatWaitTheirTurnAreOverload(t *testing.T) {
	simulate(t, degrade.Config{Rate: 100, Burst: 1}, func(r *rig) {
		for range 20 {
			r.traffic.Go(func() {
				for r.Context().Err() == nil {
					_ = r.core.load(time.Millisecond, guard.Succeeded)
				}
			})
		}
		r.reaches(errorLevel, promptly)
		time.Sleep(time.Minute)
		r.wantLevels(errorLevel)
	})
}

func TestOverloadHoldsTheLevelThoughSheddingRemovesTheLoad(t *testing.T) {
	for name, c := range map[string]struct {
		cfg      degrade.Config
		overload pattern
	}{
		"rate":                {degrade.Config{Rate: 50}, pattern{perSecond: 100}},
		"rate, just":          {degrade.Config{Rate: 50}, pattern{perSecond: 45, seed: 4}},
		"concurrency":         {degrade.Config{MaxConcurrent: 8}, pattern{perSecond: 50, takes: 400 * time.Millisecond}},
		"very slow loads":     {degrade.Config{MaxConcurrent: 8}, pattern{perSecond: 50, takes: 7 * time.Second}},
		"loads that time out": {degrade.Config{MaxConcurrent: 4}, pattern{perSecond: 50, takes: 3 * time.Second, failing: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, c.cfg, func(r *rig) {
				r.core.run(pattern{perSecond: 10})
				stop := r.optional.run(c.overload)
				r.reaches(errorLevel, 20*time.Second)
				time.Sleep(2 * time.Second)
				before := r.optional.calls.Load()
				time.Sleep(2 * time.Minute)
				r.wantLevels(errorLevel)
				if calls := r.optional.calls.Load() - before; calls > 12 {
					r.Errorf("the optional cache loaded %d times in two minutes", calls)
				}
				stop()
				r.reaches(normal, recovery)
			})
		})
	}
}

func TestLevelFallsWhenAShedCachesLoadsAreQuickAgain(t *testing.T) {
	simulate(t, degrade.Config{MaxConcurrent: 8}, func(r *rig) {
		stop := r.optional.run(pattern{perSecond: 50, takes: 2 * time.Second})
		time.Sleep(time.Minute)
		stop()
		r.optional.run(pattern{perSecond: 50, takes: 10 * time.Millisecond})
		r.reaches(normal, recovery)
		time.Sleep(time.Minute)
		r.wantLevels(errorLevel, warning, normal)
	})
}

func TestOverloadThatReturnsDuringCatchUpRaisesTheLevelAgain(t *testing.T) {
	for perSecond, within := range map[int]time.Duration{200: 3 * time.Second, 65: 70 * time.Second} {
		simulate(t, degrade.Config{Rate: 50}, func(r *rig) {
			stop := r.optional.run(pattern{perSecond: 100})
			r.reaches(errorLevel, promptly)
			stop()
			r.reaches(warning, recovery)
			r.optional.run(pattern{perSecond: perSecond})
			time.Sleep(time.Second)
			r.wantErr(r.core.load(0, guard.Succeeded), nil)
			r.reaches(errorLevel, within)
			r.wantLevels(errorLevel, warning, errorLevel)
		})
	}
}

func TestSevereLetsOnlyATrickleThrough(t *testing.T) {
	// This breaker never opens, so the level alone holds loads back.
	simulate(t, degrade.Config{BreakerFailures: 100_000}, func(r *rig) {
		r.SetRedis(guard.RedisDown)
		r.core.run(pattern{perSecond: 200, failing: 1})
		r.optional.run(pattern{perSecond: 200, failing: 1})
		r.reaches(severe, promptly)
		core, optional := r.core.calls.Load(), r.optional.calls.Load()
		time.Sleep(10 * time.Second)
		if probes := r.core.calls.Load() - core; probes < 30 || probes > 41 || r.optional.calls.Load() != optional {
			r.Errorf("in 10 s: %d core and %d optional loads, want about 40 and 0", probes, r.optional.calls.Load()-optional)
		}
		r.wantErr(r.core.Admit(guard.Request{Nested: true}), nil) // a probe's loader may read another cache
	})
}

// The optional cache is the last to probe. Reads refused while its probe is out must not hold the level.
func TestRecoveryFromSevereIsNotDelayedByASlowProbe(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		r.SetRedis(guard.RedisDown)
		r.optional.trip()
		stop := r.core.run(pattern{perSecond: 100, failing: 1})
		r.reaches(severe, promptly)
		r.optional.run(pattern{perSecond: 100, takes: 300 * time.Millisecond})
		time.Sleep(20 * time.Second)
		stop()
		r.core.run(pattern{perSecond: 100})
		r.reaches(warning, 20*time.Second)
		r.SetRedis(guard.RedisInUse)
		r.reaches(normal, 5*time.Second)
	})
}

func TestOnlyAffectedCachesRevalidate(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		want := func(core, optional bool) {
			r.Helper()
			if r.core.Revalidating() != core || r.optional.Revalidating() != optional {
				r.Fatalf("revalidating: core %v, optional %v; want %v, %v", r.core.Revalidating(), r.optional.Revalidating(), core, optional)
			}
		}
		r.core.run(pattern{perSecond: 50})
		stop := r.optional.run(pattern{perSecond: 50, failing: 1})
		r.reaches(warning, promptly)
		want(false, true)
		r.SetRedis(guard.RedisDown)
		time.Sleep(promptly)
		want(true, true)
		stop()
		r.SetRedis(guard.RedisInUse)
		r.reaches(normal, recovery)
		want(false, false)
		r.SetManual(new(warning), "")
		want(true, true)
	})
}

func TestManualLevelOverridesTheAutomaticOne(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		r.SetManual(new(errorLevel), "maintenance")
		r.wantErr(r.core.load(0, guard.Succeeded), nil)
		r.wantErr(r.optional.load(0, guard.Succeeded), degrade.ErrShed)

		r.SetManual(new(severe), "maintenance")
		stop := r.core.run(pattern{perSecond: 100})
		time.Sleep(time.Minute)
		stop()
		if s := r.Stats(); r.core.calls.Load() != 1 || s.Level != severe || s.Automatic != normal || !s.Manual || s.Reason != "maintenance" {
			r.Fatalf("%d loads and %+v, want no probe and a manual severe", r.core.calls.Load(), s)
		}

		r.SetManual(new(normal), "")
		r.core.run(pattern{perSecond: 100, failing: 1})
		time.Sleep(promptly)
		if s := r.Stats(); s.Level != normal || s.Automatic != errorLevel {
			r.Fatalf("got %+v, want normal over an automatic error", s)
		}
		r.wantErr(r.optional.load(0, guard.Succeeded), nil)
		r.SetManual(nil, "")
		r.wantLevels(errorLevel, severe, normal, errorLevel)
	})
}

func TestManualSevereStopsLoadsThatAreQueued(t *testing.T) {
	simulate(t, degrade.Config{MaxConcurrent: 1}, func(r *rig) {
		running := r.core.mustAcquire()
		_, err := r.core.Acquire(r.Context(), patient(callers{queued: func() {
			r.SetManual(new(severe), "")
			running.Release()
		}}))
		r.wantErr(err, degrade.ErrShed)
	})
}
