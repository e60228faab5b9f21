package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// listKeys reads a snapshot of the keys, and can be held and failed like a load.
func (db *database) listKeys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		keys := db.keys()
		if _, err := db.query(ctx); err != nil {
			yield("", err)
			return
		}
		for _, key := range keys {
			if !yield(key, nil) {
				return
			}
		}
	}
}

func (db *database) filtered(c *config) {
	c.NotFoundTTL = tiered.Off
	c.Filter = &tiered.Filter[string]{Keys: db.listKeys, Capacity: 1000, FalsePositiveRate: 1e-6, RebuildEvery: time.Minute}
}

func awaitFilter(t *testing.T, c *cache, state string) {
	t.Helper()
	eventually(t, "the filter to be "+state, func() bool { return c.Stats().Filter.State == state })
}

func wantRejected(t *testing.T, c *cache, rejected bool) {
	t.Helper()
	before := c.Stats().Filter.Rejections
	lookup(t, c, "absent")
	equal(t, "an absent key is rejected", c.Stats().Filter.Rejections > before, rejected)
}

func TestFilterLetsReadsThroughUntilBuiltAndKeepsWritesMadeMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		held := db.holdNext()
		c := alone(t, db.config(db.filtered))
		for i, rejecting := range []bool{false, true} {
			<-held.reached
			wantRejected(t, c, rejecting)
			key := "new" + strconv.Itoa(i)
			db.put(key, "v")
			must(t, c.Delete(t.Context(), key))
			held.release()
			synctest.Wait()
			wantRejected(t, c, true)
			expect(t, c, key, "v", tiered.TierSource)
			held = db.holdNext() // the periodic rebuild
		}
		equal(t, "builds", c.Stats().Filter.Builds, 2)
	})
}

func TestRebuildFindsRowsThatOthersInserted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		c := alone(t, db.config(db.filtered))
		synctest.Wait()
		for i := range 3000 {
			db.put(strconv.Itoa(i), "v")
		}
		wantErr(t, lookup(t, c, "7").Err, tiered.ErrNotFound)
		must(t, c.RebuildFilter(t.Context()))
		expect(t, c, "7", "v", tiered.TierSource)
		equal(t, "capacity", c.Stats().Filter.Capacity, 6000)
	})
}

func TestFilterGrowsWhenWritesOverfillIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		c := alone(t, db.config(db.filtered))
		synctest.Wait()
		for i := range 1500 {
			db.put(strconv.Itoa(i), "v")
			must(t, c.Delete(t.Context(), strconv.Itoa(i)))
		}
		time.Sleep(2 * time.Second)
		equal(t, "capacity", c.Stats().Filter.Capacity, 3000)
	})
}

func TestFilterThatCannotBeRebuiltStopsRejecting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		c := alone(t, db.config(db.filtered))
		synctest.Wait()
		db.fail(errDatabase)
		wantErr(t, c.RebuildFilter(t.Context()), errDatabase)
		wantRejected(t, c, true)
		time.Sleep(2*time.Minute + time.Second)
		equal(t, "state", c.Stats().Filter.State, "too-old")
		wantRejected(t, c, false)
		db.fail(nil)
		time.Sleep(time.Minute)
		wantRejected(t, c, true)

		held := db.holdNext()
		must(t, c.Clear(t.Context()))
		<-held.reached
		wantRejected(t, c, false)
	})
}

func TestRoutineRebuildWaitsForTheNormalLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		c := alone(t, db.config(db.filtered))
		synctest.Wait()
		must(t, c.Group().SetLevel(t.Context(), degrade.Warning, tiered.Switch{For: 90 * time.Second}))
		time.Sleep(89 * time.Second)
		equal(t, "builds", c.Stats().Filter.Builds, 1)
		time.Sleep(3 * time.Second)
		equal(t, "builds", c.Stats().Filter.Builds, 2)
	})
}

func TestBrokenKeySourceIsAnError(t *testing.T) {
	for name, breakDown := range map[string]func(){"boom": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		synctest.Test(t, func(t *testing.T) {
			c := alone(t, newDatabase("k", "v").config(func(c *config) {
				c.Filter = &tiered.Filter[string]{Keys: func(context.Context) iter.Seq2[string, error] { breakDown(); return nil }}
			}))
			wantMention(t, c.RebuildFilter(t.Context()), name)
			expect(t, c, "k", "v", tiered.TierSource)
		})
	}
}

func TestRowInsertedOnOneInstanceIsFoundOnAll(t *testing.T) {
	server, db := redistest.Start(t), newDatabase()
	proxy := proxyTo(t, server)
	a, b := instance(t, server.Addr(), db.config(db.filtered)), instance(t, proxy.Addr(), db.config(db.filtered))
	for _, name := range []string{"Set", "Delete"} {
		for _, c := range []*cache{a, b} {
			awaitFilter(t, c, "ready")
			wantErr(t, lookup(t, c, name).Err, tiered.ErrNotFound)
		}
		db.put(name, "v")
		hear(t, b.Group(), func() error {
			if name == "Set" {
				return a.Set(t.Context(), name, "v")
			}
			return a.Delete(t.Context(), name)
		})
		equal(t, "values", lookup(t, a, name).Value+lookup(t, b, name).Value, "vv")
	}

	cutOff(t, proxy, b.Group())
	db.put("unheard", "v")
	must(t, a.Delete(t.Context(), "unheard"))
	expect(t, b, "unheard", "v", tiered.TierSource)
	proxy.Accept()
	awaitFilter(t, b, "ready")
	equal(t, "value", lookup(t, b, "unheard").Value, "v")
}

func TestNoRowIsHiddenDuringRebuildsAndFaults(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	proxy := proxyTo(t, server)
	cfg := db.config(db.filtered, func(c *config) { c.NotFoundTTL, c.TTL = time.Hour, time.Hour })
	fleet := []*cache{instance(t, server.Addr(), cfg), instance(t, proxy.Addr(), cfg), instance(t, proxy.Addr(), cfg)}
	var work sync.WaitGroup
	var calm atomic.Bool
	var inserted atomic.Int64
	for i, c := range fleet {
		work.Go(func() {
			for n := 0; !calm.Load(); n++ {
				key := fmt.Sprint(i, "-", n)
				lookup(t, fleet[(i+1)%3], key)
				db.put(key, "v")
				_ = c.Delete(t.Context(), key)
				if _, err := c.Get(t.Context(), key); errors.Is(err, tiered.ErrNotFound) {
					t.Errorf("row %s is hidden from its writer", key)
				}
				inserted.Add(1)
				time.Sleep(5 * time.Millisecond)
			}
		})
		work.Go(func() {
			for !calm.Load() {
				_ = c.RebuildFilter(t.Context())
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	for _, fault := range []func(){proxy.Cut, proxy.Stall, proxy.Resume, server.Restart, proxy.Refuse, proxy.Cut, proxy.Accept, func() {}} {
		from := inserted.Load()
		eventually(t, "more rows", func() bool { return inserted.Load() > from+30 })
		fault()
	}
	calm.Store(true)
	work.Wait()
	for _, c := range fleet {
		awaitRedis(t, c.Group(), true)
	}
	// The log is in order, so whoever has heard this last write has heard them all.
	must(t, fleet[0].Group().SetLevel(t.Context(), degrade.Normal, tiered.Switch{}))
	last := instance(t, server.Addr(), cfg)
	for _, c := range fleet {
		must(t, c.Set(t.Context(), "last", "v"))
		must(t, last.Delete(t.Context(), "last"))
		eventually(t, "the last write", func() bool { return !plumbing.CacheOf(c).Resident("last") })
		awaitFilter(t, c, "ready")
		for _, key := range db.keys() {
			equal(t, "row "+key, lookup(t, c, key).Value, "v")
		}
	}
}

func TestCacheThatIsClearedAllTheTimeScansItsKeysSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		c := alone(t, db.config(func(c *config) { c.Filter = &tiered.Filter[string]{Keys: db.listKeys} }))
		for range 3000 {
			time.Sleep(100 * time.Millisecond)
			must(t, c.Clear(t.Context()))
		}
		if builds := c.Stats().Filter.Builds; builds > 12 {
			t.Errorf("%d scans in five minutes", builds)
		}
		time.Sleep(3 * time.Minute)
		must(t, c.Clear(t.Context()))
		time.Sleep(time.Second)
		equal(t, "state after a single Clear", c.Stats().Filter.State, "ready")
	})
}
