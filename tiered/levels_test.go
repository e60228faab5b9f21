package tiered_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// shop is a group without Redis, with a core and an optional cache, in a synctest bubble.
type shop struct {
	*testing.T
	*tiered.Group
	core, extras *shelf
	visitors     sync.WaitGroup
}

// shelf is a cache of a table that has every key, and can be made slow or unreliable.
type shelf struct {
	*cache
	shop                    *shop
	calls, takes, failEvery atomic.Int64
	failedReads, newKeys    atomic.Int64
}

func inShop(t *testing.T, guard degrade.Config, scenario func(*shop), changes ...func(*config)) {
	synctest.Test(t, func(t *testing.T) {
		s := &shop{T: t, Group: newGroup(t, tiered.GroupConfig{Degrade: guard})}
		t.Cleanup(s.visitors.Wait)
		s.core, s.extras = s.newShelf("core", false, changes), s.newShelf("extras", true, changes)
		scenario(s)
	})
}

func (s *shop) newShelf(name string, optional bool, changes []func(*config)) *shelf {
	sh := &shelf{shop: s}
	cfg := config{Name: name, Load: sh.load, TTL: 10 * time.Second, StaleFor: time.Hour, MaxBytes: 16 << 20, Optional: optional}
	for _, change := range changes {
		change(&cfg)
	}
	sh.cache = newCache(s.T, s.Group, cfg)
	return sh
}

func (sh *shelf) load(ctx context.Context, key string) (string, error) {
	n := sh.calls.Add(1)
	if takes := time.Duration(sh.takes.Load()); takes > 0 {
		select {
		case <-time.After(takes):
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	if every := sh.failEvery.Load(); every > 0 && n%every == 0 {
		return "", errDatabase
	}
	return key, nil
}

func (sh *shelf) slow(d time.Duration) { sh.takes.Store(int64(d)) }

func (sh *shelf) newKey() string { return "new" + strconv.FormatInt(sh.newKeys.Add(1), 10) }

// visit reads at a steady rate until it is stopped or the test ends: so many
// keys in a seeded random order, or with 0 a new one each time.
func (sh *shelf) visit(perSecond, keys int) (stop func()) {
	ctx, stop := context.WithCancel(sh.shop.Context())
	random := rand.New(rand.NewPCG(1, uint64(keys)))
	sh.shop.visitors.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second / time.Duration(perSecond)) {
			key := sh.newKey()
			if keys > 0 {
				key = strconv.Itoa(random.IntN(keys))
			}
			sh.shop.visitors.Go(func() {
				if value, err := sh.Get(sh.shop.Context(), key); err != nil || value != key {
					sh.failedReads.Add(1)
				}
			})
		}
	})
	return stop
}

// readExpired reads a key that expired on the shelf, and lets any renewal end.
func (sh *shelf) readExpired(key string) (stale, renewed bool) {
	sh.shop.Helper()
	r := lookup(sh.shop.T, sh.cache, key)
	must(sh.shop.T, r.Err)
	synctest.Wait()
	return r.Stale, plumbing.CacheOf(sh).Resident(key)
}

func (s *shop) stockExpired(keys ...string) {
	for _, key := range keys {
		must(s.T, errors.Join(s.core.Set(s.Context(), key, key), s.extras.Set(s.Context(), key, key)))
	}
	time.Sleep(11 * time.Second)
}

func (s *shop) reaches(level degrade.Level, within time.Duration) {
	s.Helper()
	for start := time.Now(); s.Level() != level; time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > within {
			s.Fatalf("the level is %v after %v, want %v; history: %+v", s.Level(), within, level, s.Stats().Guard.History)
		}
	}
}

// wantLevels requires these to be all the levels entered so far.
func (s *shop) wantLevels(want ...degrade.Level) {
	s.Helper()
	history := s.Stats().Guard.History
	if !slices.EqualFunc(history, want, func(c degrade.Change, l degrade.Level) bool { return c.To == l }) {
		s.Fatalf("want the levels %v; history: %+v", want, history)
	}
}

// treatment is what a level does with a cache's reads.
type treatment string

const (
	waitsForLoad      treatment = "waits for the load"
	renewsBehindStale treatment = "answers stale and renews"
	doesNotLoad       treatment = "does not load"
)

func (sh *shelf) wantTreatment(expiredKey string, want treatment) {
	t := sh.shop.T
	t.Helper()
	stale, renewed := sh.readExpired(expiredKey)
	equal(t, sh.Name()+" "+string(want)+": stale", stale, want != waitsForLoad)
	equal(t, sh.Name()+" "+string(want)+": renewed", renewed, want != doesNotLoad)
	if _, err := sh.Get(t.Context(), sh.newKey()); want == doesNotLoad {
		wantErr(t, err, tiered.ErrUnavailable, degrade.ErrShed)
	} else {
		must(t, err)
	}
}

func TestWhatEachManualLevelDoesToReads(t *testing.T) {
	for level, want := range map[degrade.Level][2]treatment{
		degrade.Normal:  {waitsForLoad, waitsForLoad},
		degrade.Warning: {renewsBehindStale, renewsBehindStale},
		degrade.Error:   {renewsBehindStale, doesNotLoad},
		degrade.Severe:  {doesNotLoad, doesNotLoad},
	} {
		t.Run(level.String(), func(t *testing.T) {
			inShop(t, degrade.Config{}, func(s *shop) {
				s.stockExpired("during", "after")
				must(s.T, s.SetLevel(s.Context(), level, tiered.Switch{Reason: "drill", For: time.Minute}))
				s.core.wantTreatment("during", want[0])
				s.extras.wantTreatment("during", want[1])
				time.Sleep(time.Minute + time.Millisecond)
				s.core.wantTreatment("after", waitsForLoad)
				s.extras.wantTreatment("after", waitsForLoad)
				s.wantLevels(level, degrade.Normal)
			})
		})
	}
}

func TestWhatEachAutomaticLevelDoesToReads(t *testing.T) {
	for name, row := range map[string]struct {
		failEvery    int64
		noRedis      bool
		level        degrade.Level
		core, extras treatment
	}{
		"stray failures":        {300, false, degrade.Normal, waitsForLoad, waitsForLoad},
		"a few failures":        {15, false, degrade.Warning, renewsBehindStale, waitsForLoad},
		"no Redis":              {0, true, degrade.Warning, renewsBehindStale, renewsBehindStale},
		"many failures":         {4, false, degrade.Error, renewsBehindStale, doesNotLoad},
		"no Redis, no database": {1, true, degrade.Severe, doesNotLoad, doesNotLoad},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, degrade.Config{}, func(s *shop) {
				s.stockExpired("during", "after")
				if row.noRedis {
					must(s.T, s.SetBypassRedis(s.Context(), tiered.Switch{}))
				}
				s.core.failEvery.Store(row.failEvery)
				s.core.visit(100, 0)
				time.Sleep(2105 * time.Millisecond) // between two reads, and two probes
				equal(s.T, "level", s.Level(), row.level)

				s.core.failEvery.Store(0)
				s.core.wantTreatment("during", row.core)
				s.extras.wantTreatment("during", row.extras)
				must(s.T, s.LiftBypassRedis(s.Context()))
				s.reaches(degrade.Normal, 30*time.Second)
				s.core.wantTreatment("after", waitsForLoad)
				s.extras.wantTreatment("after", waitsForLoad)
			})
		})
	}
}

func TestShedCacheAnswersWithWhatItHasOrItsFallback(t *testing.T) {
	inShop(t, degrade.Config{}, func(s *shop) {
		expect(s.T, s.extras.cache, "cached", "cached", tiered.TierSource)
		must(s.T, s.SetLevel(s.Context(), degrade.Error, tiered.Switch{}))
		expect(s.T, s.extras.cache, "cached", "cached", tiered.TierL1)
		expect(s.T, s.extras.cache, "other", "shed: true", tiered.TierFallback)
		equal(s.T, "loads", s.extras.calls.Load(), 1)
	}, func(c *config) {
		c.Fallback = func(_ context.Context, _ string, cause error) (string, error) {
			return "shed: " + strconv.FormatBool(errors.Is(cause, degrade.ErrShed)), nil
		}
	})
}

func TestBrokenOptionalCacheIsOnlyAWarning(t *testing.T) {
	inShop(t, degrade.Config{}, func(s *shop) {
		s.extras.failEvery.Store(1)
		s.extras.visit(100, 0)
		s.core.visit(10, 0)
		time.Sleep(30 * time.Second)
		s.wantLevels(degrade.Warning)
		equal(s.T, "failed core reads", s.core.failedReads.Load(), 0)
	})
}

func TestSteadyOverloadShedsOptionalCachesWithoutFlapping(t *testing.T) {
	for name, guard := range map[string]degrade.Config{"rate": {Rate: 25}, "concurrency": {MaxConcurrent: 6}} {
		for _, keys := range []int{0, 1000} {
			t.Run(name+"/"+strconv.Itoa(keys), func(t *testing.T) {
				inShop(t, guard, func(s *shop) {
					s.extras.slow(300 * time.Millisecond)
					s.core.visit(5, 0)
					stop := s.extras.visit(60, keys)
					s.reaches(degrade.Error, 2*time.Second)
					time.Sleep(2 * time.Second)
					failed := s.core.failedReads.Load()
					time.Sleep(time.Minute)
					s.wantLevels(degrade.Error)
					equal(s.T, "failed core reads while the others are shed", s.core.failedReads.Load()-failed, 0)

					// These keys miss on every read while they are shed, but would be loaded once in a TTL.
					stop()
					s.extras.visit(60, 10)
					s.reaches(degrade.Normal, 30*time.Second)
					time.Sleep(20 * time.Second)
					s.wantLevels(degrade.Error, degrade.Warning, degrade.Normal)
				})
			})
		}
	}
}

// All of a shed cache's keys are due when it may load again, which must not look like a new overload.
func TestBacklogOfAShedCacheDoesNotRaiseTheLevelAgain(t *testing.T) {
	for name, guard := range map[string]degrade.Config{"rate": {Rate: 30}, "concurrency": {MaxConcurrent: 6}} {
		t.Run(name, func(t *testing.T) {
			inShop(t, guard, func(s *shop) {
				s.extras.slow(150 * time.Millisecond)
				s.core.slow(150 * time.Millisecond)
				stop := s.core.visit(80, 0)
				s.extras.visit(100, 300)
				time.Sleep(20 * time.Second)
				stop()
				s.core.visit(3, 0)
				s.reaches(degrade.Warning, 20*time.Second)
				failed := s.core.failedReads.Load()
				s.reaches(degrade.Normal, 30*time.Second)
				time.Sleep(10 * time.Second)
				s.wantLevels(degrade.Error, degrade.Warning, degrade.Normal)
				equal(s.T, "failed core reads", s.core.failedReads.Load()-failed, 0)
			}, func(c *config) { c.TTL = 5 * time.Minute })
		})
	}
}

func TestLevelFallsWhenTheDatabaseIsQuickAgain(t *testing.T) {
	for _, takes := range []time.Duration{time.Second, time.Hour} {
		inShop(t, degrade.Config{MaxConcurrent: 4}, func(s *shop) {
			s.extras.slow(takes)
			s.extras.visit(40, 0)
			time.Sleep(40 * time.Second)
			s.extras.slow(time.Millisecond)
			s.reaches(degrade.Normal, 30*time.Second)
			s.wantLevels(degrade.Error, degrade.Warning, degrade.Normal)
		})
	}
}

func TestDatabaseOutageIsRiddenOutOnStaleValues(t *testing.T) {
	const keys, outage = 100, 40 * time.Second
	for name, c := range map[string]struct {
		hangs, noRedis bool
		level          degrade.Level
	}{
		"refusing":                {false, false, degrade.Error},
		"hanging":                 {true, false, degrade.Error},
		"refusing, without Redis": {false, true, degrade.Severe},
		"hanging, without Redis":  {true, true, degrade.Severe},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, degrade.Config{}, func(s *shop) {
				shelves := []*shelf{s.core, s.extras}
				callsIn := func(d time.Duration) int64 {
					before := s.core.calls.Load() + s.extras.calls.Load()
					time.Sleep(d)
					return s.core.calls.Load() + s.extras.calls.Load() - before
				}
				for _, sh := range shelves {
					for key := range keys {
						expect(s.T, sh.cache, strconv.Itoa(key), strconv.Itoa(key), tiered.TierSource)
					}
					sh.visit(50, keys)
				}
				time.Sleep(time.Second)
				healthy := callsIn(outage/8) * 8

				for _, sh := range shelves {
					sh.failEvery.Store(1)
					if c.hangs {
						sh.slow(time.Hour)
					}
				}
				if c.noRedis {
					must(s.T, s.SetBypassRedis(s.Context(), tiered.Switch{}))
				}
				s.reaches(c.level, 3*time.Second)
				if down := callsIn(outage); down == 0 || down*20 >= healthy {
					s.Errorf("%d calls in the outage, want some probes, and under 5%% of the healthy %d", down, healthy)
				} else {
					s.Logf("%d calls in the outage, %d while healthy", down, healthy)
				}

				for _, sh := range shelves {
					sh.failEvery.Store(0)
					sh.slow(0)
				}
				must(s.T, s.LiftBypassRedis(s.Context()))
				back := time.Now()
				s.reaches(degrade.Normal, 30*time.Second)
				s.Logf("normal after %v", time.Since(back))
				equal(s.T, "failed reads", s.core.failedReads.Load()+s.extras.failedReads.Load(), 0)
			}, func(c *config) { c.TTL, c.LoadTimeout = time.Second, time.Second })
		})
	}
}

func TestSevereEndsWhileRedisIsStillAway(t *testing.T) {
	inShop(t, degrade.Config{}, func(s *shop) {
		must(s.T, s.SetBypassRedis(s.Context(), tiered.Switch{}))
		s.core.failEvery.Store(1)
		s.core.visit(50, 0)
		s.reaches(degrade.Severe, 2*time.Second)
		time.Sleep(20 * time.Second)
		s.core.failEvery.Store(0)
		s.reaches(degrade.Warning, 25*time.Second)
	})
}

func TestBreakerAndLevelRecoverFromAProbeThatGoesWrong(t *testing.T) {
	for name, probe := range map[string]func(*shop){
		"refused by the limiter": func(s *shop) {
			for lookup(s.T, s.extras.cache, s.extras.newKey()).Err == nil {
			}
			wantErr(s.T, lookup(s.T, s.core.cache, "probe").Err, degrade.ErrRateLimited)
		},
		"cancelled": func(s *shop) {
			s.core.slow(time.Second)
			ctx, cancel := context.WithCancel(s.Context())
			result := inBackground(ctx, s.core.cache, "probe")
			synctest.Wait()
			cancel()
			wantErr(s.T, (<-result).Err, context.Canceled)
			equal(s.T, "breaker", s.core.Stats().Breaker, "half-open")
		},
		"hanging": func(s *shop) {
			s.core.slow(time.Hour)
			wantErr(s.T, lookup(s.T, s.core.cache, "probe").Err, context.DeadlineExceeded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, degrade.Config{Rate: 20, MaxWait: -1}, func(s *shop) {
				s.core.failEvery.Store(1)
				for range 30 {
					lookup(s.T, s.core.cache, "k")
				}
				equal(s.T, "breaker", s.core.Stats().Breaker, "open")
				s.core.failEvery.Store(0)
				time.Sleep(time.Second)
				probe(s)
				s.core.slow(0)
				s.core.visit(10, 0)
				s.reaches(degrade.Error, time.Second)
				s.reaches(degrade.Normal, 30*time.Second)
				equal(s.T, "breaker", s.core.Stats().Breaker, "closed")
			}, func(c *config) { c.Optional = false })
		})
	}
}

func TestCancellationsNotFoundsAndRefusalsLeaveTheBreakerClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guarded(t, degrade.Config{Rate: 0.001, Burst: 2000}, config{
			Name: "rows", TTL: time.Minute,
			Load: func(ctx context.Context, _ string) (string, error) {
				time.Sleep(time.Millisecond)
				if ctx.Err() != nil {
					return "", ctx.Err()
				}
				return "", tiered.ErrNotFound
			},
		})
		for i := range 1000 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Microsecond, cancel)
			_, err := c.Get(ctx, "cancelled"+strconv.Itoa(i))
			wantErr(t, err, context.Canceled)
			wantErr(t, lookup(t, c, "absent"+strconv.Itoa(i)).Err, tiered.ErrNotFound)
		}
		for i := range 1000 {
			wantErr(t, lookup(t, c, "refused"+strconv.Itoa(i)).Err, degrade.ErrRateLimited)
		}
		time.Sleep(2 * time.Second)
		equal(t, "breaker", c.Stats().Breaker, "closed")
		for _, change := range c.Group().Stats().Guard.History {
			if !strings.HasPrefix(change.Reason, "demand") {
				t.Errorf("the level changed for something other than demand: %+v", change)
			}
		}
	})
}

// Reads, batches, renewals, warm-up and loaders that read another cache all draw on one budget.
func TestEveryKindOfLoadStaysWithinTheBudget(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			guard := degrade.Config{Rate: 10 + 60*random.Float64(), Burst: 1 + random.IntN(20), MaxConcurrent: 2 + random.IntN(6)}
			g := newGroup(t, tiered.GroupConfig{Degrade: guard})
			var mu sync.Mutex
			var starts []time.Time
			var running atomic.Int64
			begin := func() (n int) {
				mu.Lock()
				defer mu.Unlock()
				starts = append(starts, time.Now())
				return len(starts)
			}
			query := func(n int) {
				if now := running.Add(1); now > int64(guard.MaxConcurrent) {
					t.Errorf("seed %d: %d queries at once, with %d slots", seed, now, guard.MaxConcurrent)
				}
				defer running.Add(-1)
				if time.Sleep(time.Duration(n*7%40) * time.Millisecond); n%25 == 0 {
					time.Sleep(3 * time.Second) // past LoadTimeout, deaf to its context
				}
			}
			cfg := config{Name: "inner", TTL: 300 * time.Millisecond, StaleFor: time.Hour, Revalidate: true, LoadTimeout: time.Second}
			cfg.Load = func(_ context.Context, key string) (string, error) { query(begin()); return key, nil }
			cfg.LoadMany = func(context.Context, []string) (map[string]string, error) { query(begin()); return nil, nil }
			inner := newCache(t, g, cfg)
			outer := newCache(t, g, config{Name: "outer", TTL: time.Second, Load: func(ctx context.Context, key string) (string, error) {
				query(begin())
				return inner.Get(ctx, key)
			}})

			ctx, cancel := context.WithCancel(t.Context())
			var readers sync.WaitGroup
			for range 500 {
				key, other := strconv.Itoa(random.IntN(60)), strconv.Itoa(random.IntN(60))
				readers.Go([]func(){
					func() { _, _ = inner.Get(ctx, key) },
					func() { _, _ = outer.Get(ctx, key) },
					func() { _, _ = inner.GetMany(ctx, []string{key + "b", other + "b"}) },
					func() { plumbing.CacheOf(inner).Preload(ctx, []string{key + "w"}, true) },
				}[random.IntN(4)])
				time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
			}
			cancel()
			readers.Wait()
			time.Sleep(time.Minute)

			mu.Lock()
			defer mu.Unlock()
			if len(starts) < 25 {
				t.Fatalf("seed %d: only %d loads ran", seed, len(starts))
			}
			for first := range starts {
				for last := first; last < len(starts); last++ {
					requireWithinRate(t, guard, last-first+1, starts[last].Sub(starts[first])+time.Microsecond)
				}
			}
		})
	}
}

func requireWithinRate(t *testing.T, guard degrade.Config, loads int, took time.Duration) {
	if allowed := guard.Rate*took.Seconds() + float64(guard.Burst); float64(loads) > allowed {
		t.Helper()
		t.Fatalf("%d loads in %v; a Rate of %v and a Burst of %d allow %.1f", loads, took, guard.Rate, guard.Burst, allowed)
	}
}

func TestFourInstancesWithoutRedisShareTheRate(t *testing.T) {
	for name, counted := range map[string]bool{"counted before it died": true, "told their number": false} {
		t.Run(name, func(t *testing.T) {
			server, db := redistest.Start(t), newDatabase()
			guard := degrade.Config{Rate: 80, Burst: 8, MaxWait: -1}
			if !counted {
				guard.Instances = 4
				server.Kill()
			}
			fleet := make([]*cache, 4)
			for i := range fleet {
				redis := l2.Config{Prefix: "tiercache", URL: "redis://" + server.Addr(), Timeout: patient}
				fleet[i] = newCache(t, newGroup(t, tiered.GroupConfig{Redis: redis, Degrade: guard}), db.config())
			}
			for _, c := range fleet {
				eventually(t, "a fleet of four", func() bool { return c.Group().Stats().Guard.Instances == 4 })
			}
			server.Kill()
			for _, c := range fleet {
				awaitRedis(t, c.Group(), false)
			}

			// A slow machine only makes this take longer, which allows more.
			const loads = 100
			start, reads := time.Now(), 0
			eventually(t, "the loads", func() bool {
				for _, c := range fleet {
					reads++
					if err := lookup(t, c, strconv.Itoa(reads)).Err; !errors.Is(err, tiered.ErrNotFound) {
						wantErr(t, err, degrade.ErrRateLimited)
					}
				}
				return db.loads.Load() >= loads
			})
			requireWithinRate(t, guard, int(db.loads.Load()), time.Since(start))
			for _, c := range fleet {
				equal(t, "share", c.Group().Stats().Guard.Share, 20)
			}
		})
	}
}
