package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

var errBadRow = errors.New("cannot scan NULL into a string")

func isBad(key string) bool { return strings.HasPrefix(key, "bad") }

// badRows makes a shelf's queries fail if a key of theirs begins with "bad", until they are mended.
type badRows struct {
	queries      atomic.Int64 // that have failed for that reason
	hang, mended atomic.Bool
}

func (b *badRows) install(c *config) {
	load := c.Load
	c.LoadMany = func(ctx context.Context, keys []string) (map[string]string, error) {
		if _, err := load(ctx, keys[0]); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(keys, isBad) && !b.mended.Load() {
			if b.queries.Add(1); b.hang.Load() {
				<-ctx.Done()
			}
			return nil, errBadRow
		}
		rows := map[string]string{}
		for _, key := range keys {
			rows[key] = key
		}
		return rows, nil
	}
	many := c.LoadMany
	c.Load = func(ctx context.Context, key string) (string, error) {
		rows, err := many(ctx, []string{key})
		return rows[key], err
	}
}

func withBadRows(t *testing.T, guard degrade.Config, scenario func(*shop, *badRows)) {
	bad := new(badRows)
	inShop(t, guard, func(s *shop) { scenario(s, bad) }, bad.install)
}

// hammer reads keys of a prefix at random, whatever the answers.
func (sh *shelf) hammer(perSecond int, prefix string, keys int) (stop func()) {
	ctx, stop := context.WithCancel(sh.shop.Context())
	random := rand.New(rand.NewPCG(2, uint64(keys)))
	sh.shop.visitors.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second / time.Duration(perSecond)) {
			key := prefix + strconv.Itoa(random.IntN(keys))
			sh.shop.visitors.Go(func() { _, _ = sh.Get(sh.shop.Context(), key) })
		}
	})
	return stop
}

func TestBadRowsCostGoodOnesNothing(t *testing.T) {
	for _, c := range []struct{ rows, badReads, goodReads int }{{1, 50, 50}, {1, 500, 20}, {10, 200, 50}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			withBadRows(t, degrade.Config{}, func(s *shop, bad *badRows) {
				s.core.slow(3 * time.Millisecond)
				s.core.visit(c.goodReads, 0)
				s.extras.visit(10, 0)
				time.Sleep(2 * time.Second)
				s.core.hammer(c.badReads, "bad", c.rows)
				time.Sleep(30 * time.Second)
				s.wantLevels()
				equal(s.T, "good reads that failed", s.core.failedReads.Load()+s.extras.failedReads.Load(), 0)
				if queries := bad.queries.Load(); queries > 25*int64(c.rows) {
					s.Errorf("%d queries for the bad rows", queries)
				}
				s.Logf("%d queries for the bad rows", bad.queries.Load())
			})
		})
	}
}

// The first failure of each looks like the database's.
func TestManyBadRowsCostNothingOnceTheyAreKnown(t *testing.T) {
	withBadRows(t, degrade.Config{}, func(s *shop, bad *badRows) {
		s.core.visit(400, 0)
		s.core.hammer(200, "bad", 1000)
		s.reaches(degrade.Error, 2*time.Second)
		s.reaches(degrade.Normal, time.Minute)
		s.Logf("%d good reads of %d failed; %+v", s.core.failedReads.Load(), s.core.newKeys.Load(), s.Stats().Guard.History)
		failed, changes := s.core.failedReads.Load(), len(s.Stats().Guard.History)
		time.Sleep(15 * time.Second)
		equal(s.T, "good reads that failed", s.core.failedReads.Load()-failed, 0)
		equal(s.T, "changes of level", len(s.Stats().Guard.History)-changes, 0)
		if paused := s.core.Stats().BackingOff; paused < 200 || paused > 1000 {
			s.Errorf("%d keys are backing off", paused)
		}
	})
}

// Until another load succeeds it cannot be told from an outage.
func TestBadRowAsTheOnlyTrafficRefusesNoGoodOne(t *testing.T) {
	for _, noRedis := range []bool{false, true} {
		for _, optional := range []bool{false, true} {
			withBadRows(t, degrade.Config{}, func(s *shop, bad *badRows) {
				good, settled := s.core, degrade.Normal
				if optional {
					good = s.extras
				}
				if noRedis {
					settled = degrade.Warning
					must(s.T, s.SetBypassRedis(s.Context(), tiered.Switch{}))
				}
				s.core.hammer(100, "bad", 1)
				time.Sleep(20 * time.Second)
				if s.Level() < degrade.Error || bad.queries.Load() > 30 {
					s.Fatalf("the level is %v after %d queries", s.Level(), bad.queries.Load())
				}
				good.slow(50 * time.Millisecond)
				good.visit(100, 0)
				s.reaches(settled, 9*time.Second)
				equal(s.T, "good reads that failed", good.failedReads.Load(), 0)
				equal(s.T, "breaker", s.core.Stats().Breaker, "closed")
			})
		}
	}
}

func TestOutageIsSeenAndSparedWhenFewKeysAreRead(t *testing.T) {
	for _, keys := range []int{1, 3, 12} {
		t.Run(strconv.Itoa(keys), func(t *testing.T) {
			inShop(t, degrade.Config{}, func(s *shop) {
				s.core.visit(100, keys)
				for range 2 { // the first outage must leave nothing that hides the second
					s.reaches(degrade.Normal, 20*time.Second)
					s.core.failEvery.Store(1)
					s.reaches(degrade.Error, time.Second)
					calls := s.core.calls.Load()
					time.Sleep(20 * time.Second)
					equal(s.T, "level", s.Level(), degrade.Error)
					if calls = s.core.calls.Load() - calls; calls > 30 {
						s.Errorf("%d calls for 2,000 reads", calls)
					}
					s.core.failEvery.Store(0)
					time.Sleep(1100 * time.Millisecond)
					failed := s.core.failedReads.Load()
					time.Sleep(time.Second)
					equal(s.T, "failed reads after the outage", s.core.failedReads.Load()-failed, 0)
				}
			}, func(c *config) { c.TTLOf, c.StaleFor = expiresAtOnce, 0 })
		})
	}
}

func TestDatabaseThatAnswersOnceInAnOutageMakesNoBadRowsOfAllKeys(t *testing.T) {
	inShop(t, degrade.Config{}, func(s *shop) {
		s.core.failEvery.Store(1)
		s.core.visit(100, 30)
		time.Sleep(3 * time.Minute) // each key has been a probe
		s.core.failEvery.Store(0)
		for s.core.Stats().Breaker != "closed" {
			time.Sleep(time.Millisecond)
		}
		s.core.failEvery.Store(1)
		calls := s.core.calls.Load()
		time.Sleep(30 * time.Second)
		if calls = s.core.calls.Load() - calls; calls > 80 {
			s.Errorf("%d calls in 30 s", calls)
		}
		s.wantLevels(degrade.Error)
	})
}

func TestBadRowDoesNotKeepTheBreakerOpen(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		withBadRows(t, degrade.Config{}, func(s *shop, bad *badRows) {
			s.core.failEvery.Store(1)
			stop := s.core.visit(100, 0)
			time.Sleep(2 * time.Second)
			stop()
			bad.hang.Store(hangs)
			s.core.hammer(1000, "bad", 1)
			time.Sleep(5500 * time.Millisecond)
			s.core.failEvery.Store(0)
			time.Sleep(2 * time.Second)
			equal(s.T, "closed before any good read", s.core.Stats().Breaker == "closed", false)
			expect(s.T, s.core.cache, "good", "good", tiered.TierSource)
			equal(s.T, "breaker", s.core.Stats().Breaker, "closed")
		})
	}
}

// backOff has a key fail on both sides of another's success.
func backOff(t *testing.T, c *cache, key string) {
	t.Helper()
	wantErr(t, lookup(t, c, key).Err, errBadRow)
	expect(t, c, "good", "good", tiered.TierSource)
	wantErr(t, lookup(t, c, key).Err, errBadRow)
}

func TestBadRowsPauseGrowsAndEndsWithAWrite(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			withBadRows(t, degrade.Config{}, func(s *shop, bad *badRows) {
				c := newCache(s.T, s.Group, config{Name: "rows", TTL: time.Minute, TTLOf: expiresAtOnce, Load: func(_ context.Context, key string) (string, error) {
					if key == "k" && !bad.mended.Load() {
						bad.queries.Add(1)
						return "", errBadRow
					}
					return key, nil
				}})
				backOff(s.T, c, "k")
				for i, pause := range []int{100, 200, 400, 800, 1600, 3200, 5000, 5000} {
					time.Sleep(time.Duration(pause)*time.Millisecond - time.Nanosecond)
					wantErr(s.T, lookup(s.T, c, "k").Err, errBadRow)
					equal(s.T, "queries", bad.queries.Load(), int64(2+i))
					equal(s.T, "keys backing off", c.Stats().BackingOff, 1)
					time.Sleep(time.Nanosecond)
					wantErr(s.T, lookup(s.T, c, "k").Err, errBadRow)
				}
				equal(s.T, "loads not made", c.Stats().Refusals.Backoff, 8)
				bad.mended.Store(true)
				must(s.T, write(s.Context(), c))
				equal(s.T, "keys backing off", c.Stats().BackingOff, 0)
				time.Sleep(time.Millisecond)
				expect(s.T, c, "k", "k", tiered.TierSource)
			})
		})
	}
}

func TestBadRowAnswersWithItsStaleValue(t *testing.T) {
	withBadRows(t, degrade.Config{}, func(s *shop, bad *badRows) {
		s.stockExpired("bad")
		for i := range 100 {
			expectStale(s.T, s.core.cache, "bad", "bad")
			must(s.T, lookup(s.T, s.core.cache, strconv.Itoa(i)).Err)
		}
		equal(s.T, "queries", bad.queries.Load(), 2)
	})
}

func TestAnotherInstancesWriteEndsAPause(t *testing.T) {
	addr, bad := redistest.Start(t).Addr(), new(badRows)
	cfg := newDatabase("bad", "bad", "good", "good").config(bad.install)
	reader, writer := instance(t, addr, cfg), instance(t, addr, cfg)
	backOff(t, reader, "bad")
	eventually(t, "a pause of 3.2 s", func() bool { return lookup(t, reader, "bad").Err != nil && bad.queries.Load() >= 7 })
	bad.mended.Store(true)
	hear(t, reader.Group(), func() error { return writer.Delete(t.Context(), "bad") })
	expect(t, reader, "bad", "bad", tiered.TierSource)
}

func batchWith(sh *shelf, size int, badAt ...int) []string {
	keys := make([]string, size)
	for i := range keys {
		if keys[i] = sh.newKey(); slices.Contains(badAt, i) {
			keys[i] = "bad" + strconv.Itoa(i)
		}
	}
	return keys
}

func TestBadRowInABatchFailsAlone(t *testing.T) {
	for _, c := range []struct {
		size    int
		badAt   []int
		queries int64
	}{
		{2, []int{0}, 4}, {2, []int{1}, 3}, {100, []int{0}, 6}, {100, []int{1}, 17}, {100, []int{57}, 17}, {100, []int{99}, 17},
		{100, []int{5, 15, 25, 35, 45, 55, 65, 75, 85, 95}, 100},
	} {
		t.Run(fmt.Sprint(c.size, c.badAt), func(t *testing.T) {
			withBadRows(t, degrade.Config{}, func(s *shop, _ *badRows) {
				for round := range 50 {
					calls := s.core.calls.Load()
					rows, err := s.core.GetMany(s.Context(), batchWith(s.core, c.size, c.badAt...))
					wantErr(s.T, err, errBadRow)
					equal(s.T, "good rows", len(rows), c.size-len(c.badAt))
					if calls = s.core.calls.Load() - calls; calls > c.queries || round > 0 && calls > 1+int64(len(c.badAt)) {
						s.Fatalf("%d queries in round %d", calls, round)
					}
					if round == 0 {
						equal(s.T, "keys backing off", s.core.Stats().BackingOff, len(c.badAt))
					}
					time.Sleep(100 * time.Millisecond)
				}
				s.wantLevels()
			})
		})
	}
}

func TestRowThatHangsItsBatchIsFoundOverSeveralReads(t *testing.T) {
	withBadRows(t, degrade.Config{}, func(s *shop, bad *badRows) {
		bad.hang.Store(true)
		keys, rows := batchWith(s.core, 100, 30), map[string]string(nil)
		for range 10 {
			start := time.Now()
			rows, _ = s.core.GetMany(s.Context(), keys)
			if took := time.Since(start); took > 5*time.Second {
				s.Fatalf("a read took %v, with a LoadTimeout of 5 s", took)
			}
		}
		equal(s.T, "good rows", len(rows), 99)
	})
}

func TestSplittingStaysWithinTheBudget(t *testing.T) {
	withBadRows(t, degrade.Config{Rate: 1, Burst: 4, MaxWait: -1}, func(s *shop, _ *badRows) {
		keys := batchWith(s.core, 100, 57)
		rows, _ := s.core.GetMany(s.Context(), keys)
		equal(s.T, "queries", s.core.calls.Load(), 4)
		for range 6 {
			time.Sleep(4 * time.Second)
			rows, _ = s.core.GetMany(s.Context(), keys)
		}
		equal(s.T, "good rows", len(rows), 99)
	})
}

func TestFailedBatchesMultiplyNoCallsToADatabaseThatIsDown(t *testing.T) {
	for _, same := range []bool{false, true} {
		withBadRows(t, degrade.Config{}, func(s *shop, _ *badRows) {
			s.core.failEvery.Store(1)
			keys := batchWith(s.core, 100)
			for i := range 500 {
				if !same {
					keys = batchWith(s.core, 100)
				}
				_, _ = s.core.GetMany(s.Context(), keys)
				if time.Sleep(20 * time.Millisecond); i == 55 {
					equal(s.T, "level", s.Level(), degrade.Error)
				}
			}
			equal(s.T, "queries, 10 to open the breaker and a probe a second", s.core.calls.Load(), 19)
			equal(s.T, "keys backing off", s.core.Stats().BackingOff, 0)
			s.core.failEvery.Store(0)
			time.Sleep(time.Second)
			_, err := s.core.GetMany(s.Context(), keys)
			must(s.T, err)
		})
	}
}

func TestPreloadFindsABadRowOnItsNextTry(t *testing.T) {
	withBadRows(t, degrade.Config{}, func(s *shop, _ *badRows) {
		keys := batchWith(s.core, 100, 57)
		plumbing.CacheOf(s.core).Preload(s.Context(), keys, false)
		equal(s.T, "queries", s.core.calls.Load(), 1)
		for i, p := range plumbing.CacheOf(s.core).Preload(s.Context(), keys, false) {
			equal(s.T, keys[i]+" failed", p.Err != nil, i == 57)
		}
	})
}

func expiresAtOnce(_, _ string) time.Duration { return time.Nanosecond }
