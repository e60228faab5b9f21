package tiered_test

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// numbered is a database whose keys 0 to n-1 are their own values.
func numbered(n int) (*database, []string) {
	db, keys := newDatabase(), make([]string, n)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
		db.put(keys[i], keys[i])
	}
	return db, keys
}

func (db *database) batched(c *config) { c.LoadMany = db.loadMany }

func TestBatchLoadsInChunksAndLeavesOutAbsentKeys(t *testing.T) {
	for _, loadMany := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			db, keys := numbered(1250)
			cfg := db.config()
			if loadMany {
				db.batched(&cfg)
			}
			c := alone(t, cfg)
			for range 2 {
				got, err := c.GetMany(t.Context(), append(keys, "absent", "7", "1249"))
				must(t, err)
				equal(t, "rows are the table", maps.Equal(got, db.rows), true)
			}
			want := map[bool][2]int64{true: {13, 0}, false: {0, 1251}}[loadMany]
			equal(t, "batches and single loads", [2]int64{db.batches.Load(), db.loads.Load()}, want)
		})
	}
}

func TestBatchReturnsWhatItFoundWithTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, _ := numbered(3)
		c := alone(t, db.config(db.batched))
		_, _ = c.GetMany(t.Context(), []string{"0", "absent"})
		db.fail(errDatabase)
		got, err := c.GetMany(t.Context(), []string{"absent", "1", "0"})
		wantErr(t, err, errDatabase)
		equal(t, "only the cached key", maps.Equal(got, map[string]string{"0": "0"}), true)
		results := c.LookupMany(t.Context(), []string{"absent", "1", "0"})
		wantErr(t, results[0].Err, tiered.ErrNotFound)
		wantErr(t, results[1].Err, errDatabase)
		equal(t, "value", results[2].Value, "0")
	})
}

func TestBatchSharesLoadsUnderWayAndRenewsInOneQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, keys := numbered(3)
		var asked [][]string
		c := alone(t, db.config(revalidate, func(c *config) {
			c.LoadMany = func(ctx context.Context, keys []string) (map[string]string, error) {
				asked = append(asked, slices.Sorted(slices.Values(keys)))
				return db.query(ctx, keys...)
			}
		}))
		held := db.holdNext()
		inBackground(t.Context(), c, "1")
		<-held.reached
		time.AfterFunc(time.Second, held.release)
		for range 2 {
			got, err := c.GetMany(t.Context(), keys)
			must(t, err)
			equal(t, "rows", len(got), 3)
			time.Sleep(time.Minute)
			synctest.Wait()
		}
		if want := [][]string{{"0", "2"}, {"0", "1", "2"}}; !slices.EqualFunc(asked, want, slices.Equal) {
			t.Fatalf("queries %v, want %v", asked, want)
		}
	})
}

func roundTrips(g *tiered.Group) (n uint64) {
	for _, count := range g.Stats().Redis.Latency.Counts {
		n += count
	}
	return n
}

func TestBatchTakesOneRoundTrip(t *testing.T) {
	addr := redistest.Start(t).Addr()
	db, keys := numbered(500)
	a, b := instance(t, addr, db.config(db.batched)), instance(t, addr, db.config(db.batched))
	_, err := a.GetMany(t.Context(), keys)
	must(t, err)
	// Heartbeats are round trips too, so the least of several tries counts.
	fewest := uint64(100)
	for chunk := range slices.Chunk(keys, 100) {
		before := roundTrips(b.Group())
		_, err := b.GetMany(t.Context(), chunk)
		must(t, err)
		fewest = min(fewest, roundTrips(b.Group())-before)
	}
	equal(t, "round trips", fewest, 1)
	equal(t, "answers from Redis", b.Stats().Answers.L2, 500)
}

func TestOverlappingBatchesLoadEachKeyOnce(t *testing.T) {
	addr := redistest.Start(t).Addr()
	db, keys := numbered(600)
	var mu sync.Mutex
	loaded := map[string]int{}
	cfg := db.config(func(c *config) {
		c.BatchSize, c.LoadTimeout = 7, time.Minute
		c.LoadMany = func(ctx context.Context, keys []string) (map[string]string, error) {
			mu.Lock()
			defer mu.Unlock()
			for _, key := range keys {
				loaded[key]++
			}
			return db.query(ctx, keys...)
		}
	})
	backwards := slices.Clone(keys)
	slices.Reverse(backwards)
	var readers sync.WaitGroup
	for c, order := range map[*cache][]string{instance(t, addr, cfg): keys, instance(t, addr, cfg): backwards} {
		readers.Go(func() {
			if got, err := c.GetMany(t.Context(), order); err != nil || len(got) != len(keys) {
				t.Errorf("got %d rows and error %v", len(got), err)
			}
		})
	}
	readers.Wait()
	for _, key := range keys {
		equal(t, "loads of "+key, loaded[key], 1)
	}
}

func TestPreloadWaitsForRoomAndLiveReadsDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, keys := numbered(100)
		c := guarded(t, degrade.Config{Rate: 10, Burst: 10, MaxWait: -1}, db.config())
		start := time.Now()
		var preload sync.WaitGroup
		preload.Go(func() {
			for i, p := range plumbing.CacheOf(c).Preload(t.Context(), keys[:90], false) {
				if p.Err != nil {
					t.Errorf("key %d: %v", i, p.Err)
				}
			}
		})
		for _, key := range keys[90:] {
			time.Sleep(500 * time.Millisecond)
			expect(t, c, key, key, tiered.TierSource)
		}
		preload.Wait()
		if took := time.Since(start); took < 9*time.Second || took > 10*time.Second {
			t.Fatalf("100 loads at 10 a second took %v", took)
		}
		equal(t, "level", c.Group().Level(), degrade.Normal)
	})
}

func TestNotFoundFromLoadManyHidesNoRow(t *testing.T) {
	c := alone(t, newDatabase("a", "1").config(func(c *config) {
		c.LoadMany = func(context.Context, []string) (map[string]string, error) { return nil, tiered.ErrNotFound }
	}))
	_, err := c.GetMany(t.Context(), []string{"a", "absent"})
	wantMention(t, err, "leave absent rows out")
	expect(t, c, "a", "1", tiered.TierSource)
}

func TestNotFoundFromTheFallbackHidesNoOutage(t *testing.T) {
	db := newDatabase("k", "v")
	db.fail(errDatabase)
	c := alone(t, db.config(func(c *config) {
		c.Fallback = func(context.Context, string, error) (string, error) { return "", tiered.ErrNotFound }
	}))
	_, err := c.GetMany(t.Context(), []string{"k"})
	wantErr(t, err, errDatabase)
}
