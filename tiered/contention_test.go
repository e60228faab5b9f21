package tiered_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/tiered"
)

// counter is a row whose value counts its writes, and whose loads take a while.
type counter struct {
	query                         time.Duration
	value, loads, running, atOnce atomic.Int64
}

func (c *counter) load(context.Context, string) (int64, error) {
	c.loads.Add(1)
	c.atOnce.Store(max(c.atOnce.Load(), c.running.Add(1)))
	defer c.running.Add(-1)
	value := c.value.Load()
	time.Sleep(c.query)
	return value, nil
}

func TestLoadsOfAKeyDoNotPileUpWithItsWrites(t *testing.T) {
	type counts = tiered.Cache[string, int64]
	for name, write := range map[string]func(context.Context, *counts) error{
		"Delete":     func(ctx context.Context, c *counts) error { return c.Delete(ctx, "k") },
		"Clear":      func(ctx context.Context, c *counts) error { return c.Clear(ctx) },
		"Invalidate": func(ctx context.Context, c *counts) error { return c.Group().Invalidate(ctx, "tag") },
	} {
		for _, query := range []time.Duration{2 * time.Millisecond, 200 * time.Millisecond} {
			t.Run(name+"/"+query.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					row := &counter{query: query}
					c := alone(t, tiered.Config[string, int64]{
						Name: "rows", TTL: time.Hour, Load: row.load, Tags: func(string, int64) []string { return []string{"tag"} },
					})
					var reads sync.WaitGroup
					for range 1000 {
						written := row.value.Add(1)
						must(t, write(t.Context(), c))
						reads.Go(func() {
							began := time.Now()
							_, _, _ = c.GetIfPresent(t.Context(), "k") // which must not make room for another load
							if got, err := c.Get(t.Context(), "k"); err != nil || got < written || time.Since(began) > 2*query {
								t.Errorf("after write %d: got %d and %v in %v", written, got, err, time.Since(began))
							}
						})
						time.Sleep(time.Millisecond)
					}
					reads.Wait()
					if most := int64(time.Second/query) + 3; row.loads.Load() > most || row.atOnce.Load() > 2 {
						t.Errorf("%d loads, %d at once; want at most %d and 2", row.loads.Load(), row.atOnce.Load(), most)
					}
					if got, _ := c.Get(t.Context(), "k"); got != 1000 || lookup(t, c, "k").Tier != tiered.TierL1 {
						t.Errorf("once the writes have ended: got %d, or it is not cached", got)
					}
				})
			})
		}
	}
}

// overrule starts a load of k, holds it, and then writes the row as next and deletes the key.
func overrule(t *testing.T, db *database, c *cache, next string) (*hold, <-chan tiered.Result[string]) {
	t.Helper()
	held, result := db.holdNext(), inBackground(t.Context(), c, "k")
	<-held.reached
	db.put("k", next)
	must(t, c.Delete(t.Context(), "k"))
	return held, result
}

func TestReadAfterAnOccasionalWriteWaitsForNoEarlierLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		c := alone(t, db.config(slowLoads))
		for i := range 3 {
			held, _ := overrule(t, db, c, strconv.Itoa(i))
			must(t, c.Delete(t.Context(), "k")) // a second write of the same load changes nothing
			began := time.Now()
			expect(t, c, "k", strconv.Itoa(i), tiered.TierSource)
			equal(t, "the wait", time.Since(began), 0)
			held.release()
			must(t, c.Delete(t.Context(), "k"))
			time.Sleep(time.Second)
		}
	})
}

func TestHungLoadOfAContendedKeyHoldsReadersUpBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v1")
		c := alone(t, db.config(slowLoads))
		overrule(t, db, c, "v2")
		overrule(t, db, c, "v3")
		began := time.Now()
		expect(t, c, "k", "v3", tiered.TierSource)
		equal(t, "the wait", time.Since(began), wire.OverruledWait)
	})
}

func TestLaterReaderTakesNoOutcomeOfAnOverruledLoad(t *testing.T) {
	for name, outcome := range map[string]error{"value": nil, "not-found": tiered.ErrNotFound, "failure": errDatabase, "excused error": context.Canceled} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := newDatabase("k", "v1")
				c := alone(t, db.config(func(c *config) { c.IsFailure = func(err error) bool { return errors.Is(err, errDatabase) } }))
				overrule(t, db, c, "v2")
				db.fail(outcome)
				held, earlier := overrule(t, db, c, "v3")
				db.fail(nil)
				later := inBackground(t.Context(), c, "k")
				synctest.Wait()
				equal(t, "loads so far", db.loads.Load(), 2)
				next := db.holdNext() // or its value could stand in for the earlier reader's failure
				held.release()
				wantErr(t, (<-earlier).Err, outcome)
				next.release()
				if r := <-later; r.Value != "v3" {
					t.Fatalf("got %+v", r)
				}
			})
		})
	}
}

func TestSetAnswersReadersOfAContendedKeyAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v1")
		c := alone(t, db.config())
		overrule(t, db, c, "v2")
		held, _ := overrule(t, db, c, "v3")
		must(t, c.Set(t.Context(), "k", "v4"))
		expect(t, c, "k", "v4", tiered.TierL1)
		held.release()
		synctest.Wait()
		expect(t, c, "k", "v4", tiered.TierL1)
	})
}

func TestLoaderThatWritesAndReadsItsContendedKeyDoesNotWaitForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *cache
		db := newDatabase("k", "v1")
		c = alone(t, db.config(func(cfg *config) {
			cfg.LoadMany = func(ctx context.Context, keys []string) (map[string]string, error) {
				if err := c.Delete(ctx, keys...); err != nil {
					return nil, err
				}
				value, err := c.Get(ctx, "k")
				return map[string]string{"k": value}, err
			}
		}))
		overrule(t, db, c, "v2")
		began := time.Now()
		rows, err := c.GetMany(t.Context(), []string{"k", "other"})
		must(t, err)
		equal(t, "value", rows["k"], "v2")
		equal(t, "the wait", time.Since(began), 0)
	})
}

// The batch's reader waits for another key too, so it comes to k only after the Delete.
func TestLoadOvertakenByASetAnswersThoughTheSetsValueHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "1", "other", "1")
		c := alone(t, db.config(versioned))
		other := db.holdNext()
		inBackground(t.Context(), c, "other")
		<-other.reached
		held, results := db.holdNext(), make(chan []tiered.Result[string])
		go func() { results <- c.LookupMany(t.Context(), []string{"other", "k"}) }()
		<-held.reached
		must(t, c.Set(t.Context(), "k", "2"))
		held.release()
		synctest.Wait()
		must(t, c.Delete(t.Context(), "k"))
		other.release()
		if r := (<-results)[1]; r.Err != nil || r.Value != "1" {
			t.Fatalf("got %+v", r)
		}
	})
}

func TestWaitForARoundThatIsTooOldDoesNotUseUpLoadTimeout(t *testing.T) {
	t.Parallel()
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v")
	busy := instance(t, addr, db.config(slowLoads))
	quiet := instance(t, addr, db.config(func(c *config) { c.LoadTimeout = wire.OverruledWait * 3 / 5 }))
	for _, c := range []*cache{quiet, quiet, busy, busy} { // both come to treat the key as contended
		held, result := overrule(t, db, c, "v")
		held.release()
		<-result
	}
	round, _ := overrule(t, db, busy, "new")
	defer round.release()
	expect(t, quiet, "k", "new", tiered.TierSource)
}
