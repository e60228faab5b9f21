package tiered_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func verify[K comparable, V any](t *testing.T, c *tiered.Cache[K, V], key string, want tiered.Finding) tiered.Verdict {
	t.Helper()
	v, err := c.Handle().Verify(t.Context(), key)
	must(t, err)
	if v.Finding != want {
		t.Fatalf("the finding for %q is %q, want %q: %+v", key, v.Finding, want, v)
	}
	return v
}

func TestVerifyComparesAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "old")
		c := alone(t, db.config(staleForAnHour, func(c *config) { c.ValidKey = func(key string) bool { return key != "invalid" } }))
		verify(t, c, "k", tiered.FoundUncached)
		expect(t, c, "k", "old", tiered.TierSource)
		verify(t, c, "k", tiered.FoundSame)

		db.put("k", "new")
		v := verify(t, c, "k", tiered.FoundDifferent)
		equal(t, "the two values", v.L1.JSON+v.Source.JSON, `"old""new"`)
		expect(t, c, "k", "old", tiered.TierL1)
		must(t, c.Group().SetStatic(t.Context(), "", tiered.Switch{}))
		verify(t, c, "k", tiered.FoundDifferent)
		must(t, c.Group().LiftStatic(t.Context(), ""))
		time.Sleep(time.Minute)
		verify(t, c, "k", tiered.FoundStale)

		lookup(t, c, "absent")
		verify(t, c, "absent", tiered.FoundSame)
		db.put("absent", "there")
		equal(t, "the difference", verify(t, c, "absent", tiered.FoundDifferent).L1.Difference, "existence")

		loads := db.loads.Load()
		equal(t, "an invalid key has a row", verify(t, c, "invalid", tiered.FoundUncached).Source.Found, false)
		equal(t, "loads", db.loads.Load(), loads)

		db.fail(errDatabase)
		for range 100 {
			v = verify(t, c, "k", tiered.FoundUnknown)
		}
		wantErr(t, v.SourceErr, errDatabase)
		equal(t, "the copy", v.L1.JSON, `"old"`)
		equal(t, "the breaker", c.Stats().Breaker, "closed")

		must(t, c.Group().Close())
		_, err := c.Handle().Verify(t.Context(), "k")
		wantErr(t, err, tiered.ErrClosed)
	})
}

func TestVerifyDescribesARow(t *testing.T) {
	type member struct {
		Version int64
		Roles   []string
		Secret  string `json:"-"`
	}
	synctest.Test(t, func(t *testing.T) {
		row := member{7, []string{"reader", strings.Repeat("x", 10_000)}, "hidden"}
		c := alone(t, tiered.Config[int, member]{
			Name: "members", TTL: time.Minute, Load: func(context.Context, int) (member, error) { return row, nil },
			Version: func(m member) int64 { return m.Version }, Tags: func(_ int, m member) []string { return []string{"role:" + m.Roles[0]} },
		})
		lookup(t, c, 1)
		row.Roles = []string{"admin", "x"}
		time.Sleep(time.Second)
		v := verify(t, c, "1", tiered.FoundDifferent)
		equal(t, "the copy", fmt.Sprint(v.L1.Difference, *v.L1.Version, v.L1.Tags, v.L1.Age), "member.Roles[]7 [role:reader] 1s")
		equal(t, "the loader's row", fmt.Sprint(v.Source.JSON, v.Source.Tags), `{"Version":7,"Roles":["admin","x"]}[role:admin]`)
		if v.L1.Bytes < 10_000 || v.L1.Bytes > 11_000 || v.Source.Bytes > 200 || len(v.L1.JSON) > 4200 {
			t.Fatalf("the sizes are %d and %d, and the text has %d bytes", v.L1.Bytes, v.Source.Bytes, len(v.L1.JSON))
		}
		row.Version = 6
		verify(t, c, "1", tiered.FoundBehind)
		_, err := c.Handle().Verify(t.Context(), "one")
		wantErr(t, err, tiered.ErrInvalidKey)

		unloaded := newCache(t, c.Group(), config{Name: "unloaded", TTL: time.Minute})
		wantErr(t, verify(t, unloaded, "k", tiered.FoundUnknown).SourceErr, tiered.ErrNoLoader)
	})
}

func TestVerifyFindsARowThatTheFilterHides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alone(t, newDatabase("k", "v", "unlisted", "row").config(withFilterOf("k")))
		synctest.Wait()
		equal(t, "filtered", verify(t, c, "unlisted", tiered.FoundDifferent).Filtered, true)
		verify(t, c, "absent", tiered.FoundUncached)
		equal(t, "rejections", c.Stats().Filter.Rejections, 0)
	})
}

func TestAWriteDuringVerifyIsNoDifference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *cache
		var writesLeft, row atomic.Int64
		c = alone(t, config{Name: "rows", TTL: time.Minute, Load: func(context.Context, string) (string, error) {
			if writesLeft.Add(-1) >= 0 {
				must(t, c.Set(t.Context(), "k", fmt.Sprint(row.Add(1))))
			}
			return fmt.Sprint(row.Load()), nil
		}})
		lookup(t, c, "k")
		writesLeft.Store(2)
		verify(t, c, "k", tiered.FoundSame)
		writesLeft.Store(3)
		verify(t, c, "k", tiered.FoundChanging)
	})
}

func TestVerifyWaitsForAWriteThatHasCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "old")
		c := alone(t, db.config(withFilterOf("k")))
		synctest.Wait()
		lookup(t, c, "k")
		for _, key := range []string{"k", "inserted"} {
			db.put(key, "new")
			time.AfterFunc(300*time.Millisecond, func() { _ = c.Delete(t.Context(), key) })
			verify(t, c, key, tiered.FoundUncached)
		}

		lookup(t, c, "k")
		db.put("k", "unannounced")
		brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		v, err := c.Handle().Verify(brief, "k")
		must(t, err)
		equal(t, "the finding", v.Finding, tiered.FoundDifferent)
	})
}

func TestVerifyKeepsALoadersBatchInOneQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("a", "1", "b", "2")
		rows := alone(t, db.config(func(c *config) { c.LoadMany = db.loadMany }))
		var lists *cache
		lists = newCache(t, rows.Group(), config{Name: "lists", TTL: time.Minute, LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if keys[0] == "cyclic" {
				return lists.GetMany(ctx, []string{"cyclic", "other"})
			}
			found, err := rows.GetMany(ctx, []string{"a", "b"})
			return map[string]string{keys[0]: found["a"] + found["b"]}, err
		}})
		equal(t, "the answer", verify(t, lists, "all", tiered.FoundUncached).Source.JSON, `"12"`)
		equal(t, "queries", [2]int64{db.batches.Load(), db.loads.Load()}, [2]int64{1, 0})
		_, err := lists.GetMany(tiered.NoStore(t.Context()), []string{"cyclic", "other"})
		wantErr(t, err, tiered.ErrCycle)
	})
}

func TestVerifyFollowsADerivedValueToItsCause(t *testing.T) {
	t.Parallel()
	server, db, ctx := redistest.Start(t), newDatabase("apple", "1", "pear", "2"), t.Context()
	start := func() (prices, pages *cache) {
		prices = instance(t, server.Addr(), db.config())
		return prices, newCache(t, prices.Group(), config{
			Name: "pages", TTL: time.Hour, Settle: tiered.Off, Load: prices.Get,
			Tags: func(key, _ string) []string { return []string{"page:" + key} },
		})
	}
	prices, pages := start()
	must(t, prices.Delete(ctx, "apple"))
	unrelated := make([]string, 2500) // more than a page of the search
	for i := range unrelated {
		unrelated[i] = fmt.Sprint("other", i)
	}
	must(t, prices.Delete(ctx, unrelated...))
	must(t, pages.Delete(ctx, "pear"))
	must(t, prices.Group().Invalidate(ctx, "page:apple", "page:pear"))
	must(t, pages.Clear(ctx))
	must(t, pages.Delete(ctx, "apple"))
	eventually(t, "the page in both tiers", func() bool {
		must(t, prices.Group().WaitFor(ctx, prices.Group().Token()))
		lookup(t, pages, "apple")
		status, err := pages.Handle().Inspect(ctx, "apple")
		return err == nil && status.L1 != nil && status.L2 != nil
	})
	db.put("apple", "9")

	v := verify(t, pages, "apple", tiered.FoundDifferent)
	equal(t, "L1", fmt.Sprint(v.L1.JSON, v.L1.Difference, v.L1.BuiltFrom), `"1"string[rows]`)
	equal(t, "Redis", fmt.Sprint(v.L2.JSON, v.L2.Difference, v.L2.BuiltFrom, v.L2.EncodedBytes), `"1"string[rows] 4`)
	equal(t, "the reads", fmt.Sprint(v.Reads), "[{rows apple}]")
	verify(t, prices, "apple", tiered.FoundDifferent)
	expect(t, prices, "apple", "1", tiered.TierL1)

	_, late := start()
	v = verify(t, late, "apple", tiered.FoundDifferent)
	must(t, v.WritesErr)
	var writes []string
	for _, w := range v.Writes {
		writes = append(writes, fmt.Sprint(w.Kind, ":", w.Cache, ":", w.Key, w.Tag, ":", w.Instance == prices.Group().Instance()))
	}
	equal(t, "the writes", fmt.Sprint(writes), "[key:pages:apple:true clear:pages::false tag::page:apple:true key:rows:apple:true clear:::false]")

	server.Kill()
	awaitRedis(t, late.Group(), false)
	if v = verify(t, late, "apple", tiered.FoundUnknown); v.L2Err == nil || v.WritesErr == nil || v.Source == nil {
		t.Fatalf("without Redis: %+v", v)
	}
}

func TestLargestKeysUnderEitherLimit(t *testing.T) {
	for name, limit := range map[string]func(*config){
		"bytes":   func(c *config) { c.MaxBytes = 64 << 20 },
		"entries": func(c *config) { c.MaxBytes, c.MaxEntries = 0, 20_000 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, ctx := alone(t, newDatabase().config(limit)), t.Context()
				for i := range 10_000 {
					must(t, c.Set(ctx, fmt.Sprint(i), "small"))
				}
				for _, row := range []struct {
					key   string
					bytes int
				}{{"second", 64 << 10}, {"shrunk", 2 << 20}, {"7", 1 << 20}, {"deleted", 4 << 20}, {"shrunk", 1}} {
					must(t, c.Set(ctx, row.key, strings.Repeat("x", row.bytes)))
				}
				must(t, c.Delete(ctx, "deleted"))
				lookup(t, c, "absent")
				largest := c.Handle().LargestKeys(3)
				equal(t, "the ranking, in KiB", fmt.Sprintln(largest[0].Key, largest[0].Bytes>>10, largest[1].Key, largest[1].Bytes>>10, largest[2].Bytes>>10), "7 1024 second 64 0\n")
				equal(t, "keys with a value", len(c.Handle().LargestKeys(20_000)), 10_002)
			})
		})
	}
}
