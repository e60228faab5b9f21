package tiered_test

import (
	"context"
	"math"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

// writes are the ways to tell a cache that the key k is now v2.
var writes = map[string]func(context.Context, *cache) error{
	"Set":    func(ctx context.Context, c *cache) error { return c.Set(ctx, "k", "v2") },
	"Delete": func(ctx context.Context, c *cache) error { return c.Delete(ctx, "other", "k") },
	"Clear":  func(ctx context.Context, c *cache) error { return c.Clear(ctx) },
}

// loadsOfK are the ways to load the key k, which may be stale.
var loadsOfK = map[string]func(context.Context, *cache){
	"read":    func(ctx context.Context, c *cache) { _, _ = c.Get(ctx, "k") },
	"batch":   func(ctx context.Context, c *cache) { _, _ = c.GetMany(ctx, []string{"k", "other"}) },
	"preload": func(ctx context.Context, c *cache) { plumbing.CacheOf(c).Preload(ctx, []string{"k"}, true) },
}

func TestWriteWinsOverALoadUnderWay(t *testing.T) {
	for writeName, write := range writes {
		for loadName, load := range loadsOfK {
			for _, renewal := range []bool{false, true} {
				t.Run(writeName+"/"+loadName, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						db := newDatabase("k", "v1")
						c := alone(t, db.config(staleForAnHour, func(c *config) { c.LoadMany, c.Revalidate = db.loadMany, renewal }))
						must(t, c.Set(t.Context(), "k", "v0"))
						time.Sleep(time.Minute)
						held := db.holdNext()
						go load(t.Context(), c)
						<-held.reached
						db.put("k", "v2")
						must(t, write(t.Context(), c))
						equal(t, "a read during the old load", lookup(t, c, "k").Value, "v2")
						held.release()
						synctest.Wait()
						expect(t, c, "k", "v2", tiered.TierL1)
					})
				})
			}
		}
	}
}

func TestInvalidatedValueNeverStandsIn(t *testing.T) {
	for _, name := range []string{"Delete", "Clear"} {
		for level := degrade.Normal; level <= degrade.Severe; level++ {
			synctest.Test(t, func(t *testing.T) {
				db := newDatabase("k", "v1")
				c := alone(t, db.config(staleForAnHour))
				expect(t, c, "k", "v1", tiered.TierSource)
				time.Sleep(time.Minute)
				db.fail(errDatabase)
				must(t, c.Group().SetLevel(t.Context(), level, tiered.Switch{}))
				expectStale(t, c, "k", "v1")
				must(t, writes[name](t.Context(), c))
				if r := lookup(t, c, "k"); r.Err == nil {
					t.Fatalf("after %s at level %v: got %+v", name, level, r)
				}
			})
		}
	}
}

func checkQuickSuccession(t *testing.T, c *cache, prefix string) {
	t.Helper()
	for i := range 200 {
		key := prefix + strconv.Itoa(i)
		for _, value := range []string{"a", "bbbbbbbb"}[:1+i%2] {
			_ = c.Set(t.Context(), key, value)
		}
		equal(t, "value", lookup(t, c, key).Value, []string{"a", "bbbbbbbb"}[i%2])
		_ = c.Delete(t.Context(), key)
		wantErr(t, lookup(t, c, key).Err, tiered.ErrNotFound)
	}
}

func TestWritesInQuickSuccessionKeepTheirOrder(t *testing.T) {
	checkQuickSuccession(t, alone(t, newDatabase().config()), "")
}

func TestWriteLeavesOtherKeysAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alone(t, newDatabase().config())
		for i := range 1000 {
			must(t, c.Set(t.Context(), strconv.Itoa(i), "v"))
		}
		checkQuickSuccession(t, c, "other")
		for i := range 1000 {
			expect(t, c, strconv.Itoa(i), "v", tiered.TierL1)
		}
	})
}

func versioned(c *config) {
	c.Version = func(v string) int64 {
		n, _ := strconv.ParseInt(v, 10, 64)
		return n
	}
}

// checkVersions writes through a, and checks through b, which may be the same.
func checkVersions(t *testing.T, a, b *cache) {
	t.Helper()
	text := func(n int64) string { return strconv.FormatInt(n, 10) }
	for _, old := range []int64{math.MinInt64, -1, 0, 9_999_999_999, 1 << 53, math.MaxInt64 - 1} {
		key := text(old)
		must(t, a.Set(t.Context(), key, text(old+1)))
		wantErr(t, b.Set(t.Context(), key, text(old)), tiered.ErrOutdated)
		wantErr(t, b.DeleteVersion(t.Context(), key, old), tiered.ErrOutdated)
		must(t, a.Set(t.Context(), key, text(old+1)))
		equal(t, "value", lookup(t, a, key).Value, text(old+1))

		key += " deleted"
		must(t, a.DeleteVersion(t.Context(), key, old))
		must(t, a.Delete(t.Context(), key))
		wantErr(t, b.Set(t.Context(), key, text(old)), tiered.ErrOutdated)
		must(t, b.Set(t.Context(), key, text(old+1)))
	}
	must(t, a.Set(t.Context(), "k", "9"))
	must(t, a.Clear(t.Context()))
	must(t, a.Set(t.Context(), "k", "1"))
}

func TestVersionsOrderWritesWithoutRedis(t *testing.T) {
	c := alone(t, newDatabase().config(versioned))
	checkVersions(t, c, c)
}

func TestLaggingLoadDoesNotReplaceANewerStaleValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "1")
		c := alone(t, db.config(versioned, staleForAnHour))
		must(t, c.Set(t.Context(), "k", "2"))
		time.Sleep(time.Minute)
		expectStale(t, c, "k", "2")
		db.put("k", "2")
		expect(t, c, "k", "2", tiered.TierSource)
	})
}

func TestMisusedWritesStillInvalidate(t *testing.T) {
	db := newDatabase("k", "v2")
	c := alone(t, db.config())
	for name, write := range map[string]func() error{
		"DeleteVersion without Version": func() error { return c.DeleteVersion(t.Context(), "k", 1) },
		"Update that cannot take the lock": func() error {
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			_, err := c.Update(ctx, "k", func(context.Context) (string, error) { panic("it ran") })
			wantErr(t, err, context.Canceled)
			return err
		},
	} {
		must(t, c.Set(t.Context(), "k", "v1"))
		if write() == nil {
			t.Fatalf("%s gave no error", name)
		}
		expect(t, c, "k", "v2", tiered.TierSource)
	}
}

// checkCloseDuringTraffic leaves it to TestMain to find leaks.
func checkCloseDuringTraffic(t *testing.T, c *cache) {
	t.Helper()
	var traffic sync.WaitGroup
	for worker := range 8 {
		traffic.Go(func() {
			for i := worker; ; i++ {
				key := strconv.Itoa(i % 500)
				_ = c.Set(t.Context(), key+"0", "v")
				_ = c.Delete(t.Context(), key+"1")
				if _, err := c.GetMany(t.Context(), []string{key}); err != nil {
					wantErr(t, err, tiered.ErrClosed)
					return
				}
			}
		})
	}
	eventually(t, "traffic", func() bool { return c.Stats().Writes.Sets > 300 })
	traffic.Go(func() { _ = c.Group().Close() })
	must(t, c.Group().Close())
	traffic.Wait()

	wantErr(t, lookup(t, c, "00").Err, tiered.ErrClosed)
	for _, write := range writes {
		wantErr(t, write(t.Context(), c), tiered.ErrClosed)
	}
	wantErr(t, c.Group().LiftLevel(t.Context()), tiered.ErrClosed)
	_, err := tiered.New(c.Group(), newDatabase().config(func(c *config) { c.Name = "late" }))
	wantErr(t, err, tiered.ErrClosed)
}

func TestCloseDuringTraffic(t *testing.T) {
	checkCloseDuringTraffic(t, alone(t, newDatabase().config(func(c *config) { c.MaxBytes = 32 << 10 })))
}

func TestCloseReleasesThoseWhoWaitForALoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		c, held := alone(t, db.config()), db.holdNext()
		result := inBackground(t.Context(), c, "k")
		<-held.reached
		must(t, c.Group().Close())
		wantErr(t, (<-result).Err, tiered.ErrClosed)
	})
}
