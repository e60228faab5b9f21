package tiered_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func noLoader(c *config) { c.Load = nil }

func (db *database) loadOf(key string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) { return db.load(ctx, key) }
}

func getOrLoad(t *testing.T, c *cache, db *database, key, want string) {
	t.Helper()
	if got, err := c.GetOrLoad(t.Context(), key, db.loadOf(key)); err != nil || got != want {
		t.Errorf("key %s: got %q and error %v, want %q", key, got, err, want)
	}
}

func wantPresent(t *testing.T, c *cache, key, want string) {
	t.Helper()
	if got, ok, err := c.GetIfPresent(t.Context(), key); err != nil || got != want || ok != (want != "") {
		t.Fatalf("key %s: got %q, %v and error %v, want %q", key, got, ok, err, want)
	}
}

func TestGetOrLoadSharesOneLoadAcrossTheFleet(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v")
	a, b, held := instance(t, addr, db.config(noLoader)), instance(t, addr, db.config(noLoader)), db.holdNext()
	var readers sync.WaitGroup
	for _, c := range []*cache{a, b, a, b} {
		readers.Go(func() { getOrLoad(t, c, db, "k", "v") })
	}
	eventually(t, "the readers to join", func() bool { return a.Stats().Answers.Shared+b.Stats().Answers.Shared == 2 })
	held.release()
	readers.Wait()
	equal(t, "loads", db.loads.Load(), 1)

	wantErr(t, lookup(t, a, "k").Err, tiered.ErrNoLoader)
	_, err := a.Get(t.Context(), "k")
	wantErr(t, err, tiered.ErrNoLoader)
	_, err = a.GetMany(t.Context(), []string{"k"})
	wantErr(t, err, tiered.ErrNoLoader)
	warmed := plumbing.CacheOf(instance(t, addr, db.config(noLoader))).Preload(t.Context(), []string{"k", "other"}, false)
	equal(t, "what Redis has", warmed[0], plumbing.Preloaded{From: plumbing.FromRedis})
	wantErr(t, warmed[1].Err, tiered.ErrNoLoader)
}

func TestGetOrLoadIsGuardedAndRenewsWithItsOwnLoader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v1")
		c := guarded(t, degrade.Config{Rate: 1, Burst: 1, MaxWait: -1}, db.config(noLoader, revalidate))
		getOrLoad(t, c, db, "k", "v1")
		_, err := c.GetOrLoad(t.Context(), "other", db.loadOf("other"))
		wantErr(t, err, tiered.ErrUnavailable, degrade.ErrRateLimited)

		db.put("k", "v2")
		time.Sleep(2 * time.Minute)
		getOrLoad(t, c, db, "k", "v1")
		synctest.Wait()
		wantPresent(t, c, "k", "v2")
	})
}

func TestLoadManyAloneServesSingleReads(t *testing.T) {
	db := newDatabase("k", "v")
	c := alone(t, db.config(noLoader, func(c *config) { c.LoadMany = db.loadMany }))
	expect(t, c, "k", "v", tiered.TierSource)
	wantErr(t, lookup(t, c, "absent").Err, tiered.ErrNotFound)
}

func TestGetIfPresentNeverLoadsOrWaits(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v")
	a, b := instance(t, addr, db.config()), instance(t, addr, db.config())
	wantPresent(t, a, "k", "")
	held := db.holdNext()
	read := inBackground(t.Context(), a, "k")
	<-held.reached
	wantPresent(t, a, "k", "")
	wantPresent(t, b, "k", "")
	held.release()
	<-read
	wantPresent(t, b, "k", "v")
	expect(t, b, "k", "v", tiered.TierL1)
	equal(t, "loads", db.loads.Load(), 1)
	equal(t, "misses", a.Stats().Answers.Misses, 2)

	lookup(t, a, "absent")
	_, ok, err := b.GetIfPresent(t.Context(), "absent")
	equal(t, "ok", ok, false)
	wantErr(t, err, tiered.ErrNotFound)
}

// staleInRedis leaves Redis an expired "v1" for the key "wanted", and returns an instance whose calls for that key are held.
func staleInRedis(t *testing.T, db *database, change func(*config)) (*cache, *hold) {
	t.Helper()
	addr := redistest.Start(t).Addr()
	must(t, instance(t, addr, db.config(change, func(c *config) { c.TTL = time.Nanosecond })).Set(t.Context(), "wanted", "v1"))
	redis := &hold{make(chan struct{}), make(chan struct{})}
	wait := sync.OnceFunc(func() { close(redis.reached); <-redis.released })
	return instanceWith(t, l2.Config{Prefix: "tiercache", Timeout: patient, Client: hookedClient(t, addr, func(commands string) error {
		if strings.Contains(commands, "rows") && strings.Contains(commands, "wanted") {
			wait()
		}
		return nil
	})}, db.config(change)), redis
}

// On a key that is polled there is always such a lookup under way.
func TestNoReadWaitsForTheLookupOfGetIfPresent(t *testing.T) {
	db := newDatabase("wanted", "v2")
	c, redis := staleInRedis(t, db, staleForAnHour)
	var poller sync.WaitGroup
	defer poller.Wait()
	poller.Go(func() { _, _, _ = c.GetIfPresent(t.Context(), "wanted") })
	<-redis.reached
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, _ = c.Get(ctx, "wanted")
	redis.release()
	equal(t, "reads that joined the lookup", c.Stats().Answers.Shared, 0)
	expectValue := func() bool { v, _, _ := c.GetIfPresent(t.Context(), "wanted"); return v == "v2" }
	eventually(t, "the load, which goes on without its caller", expectValue)
}

type transactionKey struct{}

// inTransactions loads the row that the context's transaction has written, if it has one.
func inTransactions(db *database) func(*config) {
	return func(c *config) {
		c.Load = func(ctx context.Context, key string) (string, error) {
			if row, ok := ctx.Value(transactionKey{}).(string); ok {
				return row, ctx.Err()
			}
			return db.load(ctx, key)
		}
	}
}

func expectIn(ctx context.Context, t *testing.T, c *cache, key, want string, tier tiered.Tier) {
	t.Helper()
	if r, err := c.Lookup(ctx, key); err != nil || r.Value != want || r.Tier != tier || r.Stale {
		t.Fatalf("key %s: got %+v, want a fresh %s from %v", key, r, want, tier)
	}
}

func TestNoStoreKeepsAnUncommittedRowToItsCaller(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "committed")
	a, b := instance(t, addr, db.config(inTransactions(db))), instance(t, addr, db.config(inTransactions(db)))
	tx := tiered.NoStore(context.WithValue(t.Context(), transactionKey{}, "uncommitted"))
	expectIn(tx, t, a, "k", "uncommitted", tiered.TierSource)
	rows, err := a.GetMany(tx, []string{"k", "k"})
	must(t, err)
	equal(t, "row of a batch", rows["k"], "uncommitted")
	wantPresent(t, a, "k", "")

	held := db.holdNext()
	read := inBackground(t.Context(), a, "k")
	<-held.reached
	expectIn(tx, t, a, "k", "uncommitted", tiered.TierSource)
	held.release()
	equal(t, "the other caller's row", (<-read).Value, "committed")
	for _, c := range []*cache{a, b} {
		expectIn(tx, t, c, "k", "uncommitted", tiered.TierSource)
		equal(t, "the row outside", lookup(t, c, "k").Value, "committed")
	}
	equal(t, "unshared reads", a.Stats().Answers.Unshared, 5)
	equal(t, "allocations of a hit outside", testing.AllocsPerRun(100, func() { _, _ = a.Get(t.Context(), "k") }), 0)
}

func TestWriteUnderNoStoreOnlyInvalidates(t *testing.T) {
	db := newDatabase("k", "committed")
	c := alone(t, db.config())
	expect(t, c, "k", "committed", tiered.TierSource)
	primer := alone(t, db.config(func(cfg *config) {
		cfg.Load = func(ctx context.Context, key string) (string, error) { return "", c.Set(ctx, key, "uncommitted") }
	}))
	expectIn(tiered.NoStore(t.Context()), t, primer, "k", "", tiered.TierSource)
	expect(t, c, "k", "committed", tiered.TierSource)
}

func TestNoStoreLoadEndsWithItsCallAndIsGuarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v1")
		c := guarded(t, degrade.Config{Rate: 1, Burst: 1, MaxWait: -1}, db.config(revalidate))
		tx := tiered.NoStore(t.Context())
		expect(t, c, "k", "v1", tiered.TierSource)
		_, err := c.Get(tx, "other")
		wantErr(t, err, degrade.ErrRateLimited)

		db.put("k", "v2")
		time.Sleep(2 * time.Minute)
		expectIn(tx, t, c, "k", "v2", tiered.TierSource)
		time.Sleep(2 * time.Second)
		equal(t, "loads, with no renewal", db.loads.Load(), 2)

		db.holdNext()
		ctx, cancel := context.WithTimeout(tx, time.Second)
		defer cancel()
		_, err = c.Get(ctx, "other")
		wantErr(t, err, context.DeadlineExceeded)
		equal(t, "loads still running", c.Group().Stats().Guard.Running, 0)
	})
}

func TestSoftTimeoutAnswersStaleAndTheLoadGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v1")
		c := alone(t, db.config(staleForAnHour, func(c *config) { c.SoftTimeout = 20 * time.Millisecond }))
		held, start := db.holdNext(), time.Now()
		time.AfterFunc(time.Second, held.release)
		expect(t, c, "k", "v1", tiered.TierSource) // with no stale value it waits
		equal(t, "wait", time.Since(start), time.Second)

		db.put("k", "v2")
		time.Sleep(time.Minute)
		held, start = db.holdNext(), time.Now()
		expectStale(t, c, "k", "v1")
		wantMention(t, c.LookupMany(t.Context(), []string{"k"})[0].Cause, "SoftTimeout")
		equal(t, "count", c.Stats().Answers.SoftTimeouts, 2)
		equal(t, "two waits", time.Since(start), 40*time.Millisecond)
		held.release()
		synctest.Wait()
		expect(t, c, "k", "v2", tiered.TierL1)

		db.put("k", "v3")
		time.Sleep(time.Minute)
		expect(t, c, "k", "v3", tiered.TierSource) // a quick load is waited for
	})
}

func TestSoftTimeoutCountsOnceForALargeBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alone(t, newDatabase().config(staleForAnHour, func(c *config) {
			c.SoftTimeout, c.BatchSize = 20*time.Millisecond, 1000
			c.LoadMany = func(ctx context.Context, _ []string) (map[string]string, error) { <-ctx.Done(); return nil, ctx.Err() }
		}))
		keys := make([]string, 2500)
		for i := range keys {
			keys[i] = strconv.Itoa(i)
			must(t, c.Set(t.Context(), keys[i], "v"))
		}
		time.Sleep(time.Minute)
		start := time.Now()
		rows, err := c.GetMany(t.Context(), keys)
		must(t, err)
		equal(t, "rows", len(rows), len(keys))
		equal(t, "wait", time.Since(start), 20*time.Millisecond)
	})
}

func TestSoftTimeoutTakesAStaleValueThatComesFromRedisLate(t *testing.T) {
	db := newDatabase("wanted", "v2")
	c, redis := staleInRedis(t, db, func(c *config) { c.StaleFor, c.SoftTimeout = time.Hour, time.Millisecond })
	defer db.holdNext().release()
	first := inBackground(t.Context(), c, "wanted")
	<-redis.reached
	second := inBackground(t.Context(), c, "wanted")
	eventually(t, "the second to join", func() bool { return c.Stats().Answers.Shared == 1 })
	time.Sleep(50 * time.Millisecond)
	redis.release()
	wantMention(t, (<-first).Cause, "SoftTimeout")
	wantMention(t, (<-second).Cause, "SoftTimeout")
}

func TestTTLOfShortensAValuesLifeInBothTiers(t *testing.T) {
	ttlOf := func(c *config) {
		c.TTLOf = func(key, _ string) time.Duration { ttl, _ := time.ParseDuration(key); return ttl }
	}
	addr, db := redistest.Start(t).Addr(), newDatabase("20s", "v", "0s", "v", "1h", "v")
	a, b := instance(t, addr, db.config(ttlOf)), instance(t, addr, db.config())
	must(t, a.Set(t.Context(), "30s", "v"))
	for key, want := range map[string]time.Duration{"20s": 20 * time.Second, "30s": 30 * time.Second, "0s": time.Minute, "1h": time.Minute} {
		for _, c := range []*cache{a, b} {
			lookup(t, c, key)
			status, err := c.Handle().Inspect(t.Context(), key)
			must(t, err)
			equal(t, "TTL of "+key, (status.L1.Age + status.L1.FreshFor).Round(time.Second), want)
		}
	}
}

func TestErrorBehindAStandInIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, log := newDatabase("k", "v"), new(lines)
		c := newCache(t, newGroup(t, tiered.GroupConfig{Logger: log.logger()}), db.config(staleForAnHour, func(c *config) {
			c.Fallback = func(context.Context, string, error) (string, error) { return "fallback", nil }
		}))
		equal(t, "cause of a fresh answer", lookup(t, c, "k").Cause, nil)
		time.Sleep(time.Minute)
		db.fail(errDatabase)
		wantErr(t, lookup(t, c, "k").Cause, errDatabase)
		wantErr(t, lookup(t, c, "other").Cause, errDatabase)
		equal(t, "last error", c.Stats().LastError, errDatabase.Error())
		equal(t, "its time", c.Stats().LastErrorAt, time.Now())
		synctest.Wait()
		equal(t, "log lines", log.count(errDatabase.Error()), 1)
	})
}

func TestStructKeysReachRedisAndTheLogByTheirText(t *testing.T) {
	addr := redistest.Start(t).Addr()
	cfg := tiered.Config[orderKey, order]{Name: "orders", TTL: time.Hour, Load: func(context.Context, orderKey) (order, error) { return order{}, nil }}
	a, b, key := instance(t, addr, cfg), instance(t, addr, cfg), orderKey{"acme, inc", 42, true}
	text, err := a.FormatKey(key)
	must(t, err)
	equal(t, "text", text, "ID=42,Paid=true,Tenant=acme~2C~20inc")
	lookup(t, a, key)
	equal(t, "tier", lookup(t, b, key).Tier, tiered.TierL2)
	equal(t, "another tenant's tier", lookup(t, b, orderKey{"other", 42, true}).Tier, tiered.TierSource)
	hear(t, b.Group(), func() error { return a.Handle().Delete(t.Context(), text) })
	equal(t, "tier after a delete", lookup(t, b, key).Tier, tiered.TierSource)
}
