package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

var errRevoked = errors.New("revoked")

func excuseRevoked(c *config) {
	c.StaleFor, c.IsFailure = time.Hour, func(err error) bool { return !errors.Is(err, errRevoked) }
}

func TestExcusedErrorIsTheAnswerAndEndsTheStaleValue(t *testing.T) {
	for _, revalidating := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			db := newDatabase("k", "allowed")
			c := alone(t, db.config(excuseRevoked, func(c *config) {
				c.Revalidate, c.Fallback = revalidating, func(context.Context, string, error) (string, error) { return "fallback", nil }
			}))
			expect(t, c, "k", "allowed", tiered.TierSource)
			time.Sleep(2 * time.Minute)
			if db.fail(errRevoked); revalidating {
				expectStale(t, c, "k", "allowed")
				synctest.Wait()
			}
			wantErr(t, lookup(t, c, "k").Err, errRevoked)
			db.fail(errDatabase)
			equal(t, "the answer in an outage", lookup(t, c, "k").Value, "fallback")
		})
	}
}

func TestExcusedErrorEndsTheStaleValueInRedis(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "allowed")
	cfg := db.config(excuseRevoked, func(c *config) { c.TTL = time.Nanosecond })
	must(t, instance(t, addr, cfg).Set(t.Context(), "k", "allowed"))
	db.fail(errRevoked)
	wantErr(t, lookup(t, instance(t, addr, cfg), "k").Err, errRevoked)
	db.fail(errDatabase)
	wantErr(t, lookup(t, instance(t, addr, cfg), "k").Err, errDatabase)
}

func TestExcusedErrorOfABatchAnswersOnlyItsOwnKey(t *testing.T) {
	db, keys := newDatabase(), []string{}
	for i := range 64 {
		keys = append(keys, fmt.Sprint(i))
		db.put(keys[i], "allowed")
	}
	c := alone(t, db.config(excuseRevoked, func(c *config) {
		c.LoadMany = func(ctx context.Context, keys []string) (map[string]string, error) {
			rows, err := db.loadMany(ctx, keys)
			if slices.Contains(keys, "7") {
				return nil, errRevoked
			}
			return rows, err
		}
	}))
	rows, err := c.GetMany(t.Context(), keys)
	wantErr(t, err, errRevoked)
	equal(t, "rows", len(rows), 63)
	equal(t, "queries", db.batches.Load(), 1+2*6)
}

// revocable is a cache of 64 stale values, whose batches take the given time and fail if they have a revoked key.
func revocable(t *testing.T, guard degrade.Config, each time.Duration, revoked []string, options ...func(*config)) (c *cache, keys []string) {
	cfg := config{Name: "rows", TTL: time.Minute, LoadTimeout: time.Second,
		LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
			time.Sleep(each)
			rows := map[string]string{}
			for _, key := range keys {
				if rows[key] = "allowed"; slices.Contains(revoked, key) {
					return nil, errRevoked
				}
			}
			return rows, nil
		}}
	excuseRevoked(&cfg)
	for _, option := range options {
		option(&cfg)
	}
	c = guarded(t, guard, cfg)
	t.Cleanup(func() { time.Sleep(2 * cfg.LoadTimeout) }) // the halving outlives a reader that leaves
	for i := range 64 {
		keys = append(keys, fmt.Sprint(i))
		must(t, c.Set(t.Context(), keys[i], "allowed"))
	}
	time.Sleep(2 * time.Minute)
	return c, keys
}

func TestBatchThatCannotBeHalvedInTimeGivesNoWrongAnswer(t *testing.T) {
	for name, guard := range map[string]degrade.Config{"slow": {}, "limited": {Rate: 1, Burst: 2, MaxWait: -1}} {
		synctest.Test(t, func(t *testing.T) {
			revoked := []string{"7", "30", "60"}
			c, keys := revocable(t, guard, 200*time.Millisecond, revoked)
			for i, r := range c.LookupMany(t.Context(), keys) {
				if is := slices.Contains(revoked, keys[i]); is && r.Err == nil || !is && errors.Is(r.Err, errRevoked) || r.Stale {
					t.Fatalf("%s: key %s got %+v", name, keys[i], r)
				}
			}
			time.Sleep(2 * time.Second)
			wantErr(t, lookup(t, c, "60").Err, errRevoked)
		})
	}
}

func TestReadThatDoesNotAwaitTheHalvingGetsNoStandIn(t *testing.T) {
	const query, patience = 40 * time.Millisecond, 100 * time.Millisecond
	revoked := []string{"60"}
	t.Run("soft timeout", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c, keys := revocable(t, degrade.Config{}, query, revoked, func(c *config) { c.SoftTimeout = patience })
			wantErr(t, c.LookupMany(t.Context(), keys)[60].Err, errRevoked)
		})
	})
	t.Run("deadline", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c, keys := revocable(t, degrade.Config{}, query, revoked, func(c *config) {
				c.Fallback = func(context.Context, string, error) (string, error) { return "fallback", nil }
			})
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			wantErr(t, c.LookupMany(ctx, keys)[60].Err, context.DeadlineExceeded)
			_, err := c.Get(ctx, "60")
			wantErr(t, err, context.DeadlineExceeded)
		})
	})
	t.Run("revalidating", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c, keys := revocable(t, degrade.Config{}, query, revoked, revalidate)
			c.LookupMany(t.Context(), keys)
			time.Sleep(patience)
			wantErr(t, lookup(t, c, "60").Err, errRevoked)
		})
	})
}

func TestHalvingKeepsTheNewerVersionOfAnInnocentKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, keys := revocable(t, degrade.Config{}, 0, []string{"60"}, func(c *config) {
			c.Version = func(value string) int64 { return int64(len(value)) }
		})
		must(t, c.Set(t.Context(), "7", "allowed, and newer"))
		time.Sleep(2 * time.Minute)
		wantErr(t, c.LookupMany(t.Context(), keys)[7].Err, tiered.ErrOutdated)
		time.Sleep(20 * time.Minute)
		expectStale(t, c, "7", "allowed, and newer")
	})
}

func TestExcusedErrorIsTheAnswerOfWhatIsBuiltOnIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "allowed")
		pages := pagesOnPrices(t, db, false, excuseRevoked)
		expect(t, pages, "k", "page at allowed", tiered.TierSource)
		time.Sleep(90 * time.Minute)
		db.fail(errRevoked)
		wantErr(t, lookup(t, pages, "k").Err, errRevoked)
	})
}

func TestExcusedErrorDoesNotAnswerAReadThatFollowsAnInvalidate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "allowed ann")
		c := alone(t, db.config(excuseRevoked, byWords))
		db.fail(errRevoked)
		held, before := db.holdNext(), inBackground(t.Context(), c, "k")
		<-held.reached
		db.fail(nil)
		invalidate(t, c, "ann")
		after := inBackground(t.Context(), c, "k")
		synctest.Wait()
		held.release()
		wantErr(t, (<-before).Err, errRevoked)
		equal(t, "the later read", (<-after).Value, "allowed ann")
	})
}

func TestNothingStandsInUnderNoStore(t *testing.T) {
	db := newDatabase("k", "committed")
	c := alone(t, db.config(staleForAnHour, func(c *config) {
		c.Filter, c.Fallback = &tiered.Filter[string]{Keys: db.listKeys}, func(context.Context, string, error) (string, error) { return "fallback", nil }
	}))
	must(t, c.RebuildFilter(t.Context()))
	tx := tiered.NoStore(t.Context())
	expect(t, c, "k", "committed", tiered.TierSource)
	db.put("inserted", "uncommitted")
	expectIn(tx, t, c, "inserted", "uncommitted", tiered.TierSource)
	_, present, err := c.GetIfPresent(tx, "k")
	equal(t, "GetIfPresent", fmt.Sprint(present, err), "false <nil>")
	value, err := c.GetOrLoad(tx, "k", func(context.Context) (string, error) { return "its own", nil })
	equal(t, "GetOrLoad", fmt.Sprint(value, err), "its own<nil>")

	db.fail(errDatabase)
	_, err = c.Get(tx, "k")
	wantErr(t, err, errDatabase)
	expect(t, c, "k", "committed", tiered.TierL1)
	must(t, c.Group().SetStatic(t.Context(), "", tiered.Switch{}))
	_, err = c.Get(tx, "k")
	wantErr(t, err, tiered.ErrUnavailable)
}

func TestFailuresUnderNoStoreAreTheCallersOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, errAborted := newDatabase("k", "v"), errors.New("the transaction is aborted")
		c := alone(t, db.config(func(c *config) {
			c.Load = func(ctx context.Context, key string) (string, error) {
				if ctx.Value(transactionKey{}) != nil {
					return "", errAborted
				}
				return db.load(ctx, key)
			}
		}))
		tx := tiered.NoStore(context.WithValue(t.Context(), transactionKey{}, true))
		abort := func(times int) (err error) {
			for i := range times {
				time.Sleep(10 * time.Millisecond)
				_, err = c.Get(tx, fmt.Sprint(i))
			}
			return err
		}
		wantErr(t, abort(1000), errAborted)
		equal(t, "level", c.Group().Level(), degrade.Normal)
		equal(t, "breaker", c.Stats().Breaker, "closed")

		// An open breaker stops them, and they do not use up its probe.
		db.fail(errDatabase)
		for i := range 10 {
			lookup(t, c, fmt.Sprint("cold", i))
		}
		wantErr(t, abort(1), degrade.ErrBreakerOpen)
		db.fail(nil)
		wantErr(t, abort(150), errAborted)
		equal(t, "level", c.Group().Level(), degrade.Normal)
		expect(t, c, "k", "v", tiered.TierSource)
	})
}
