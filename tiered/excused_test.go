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
