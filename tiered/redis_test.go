package tiered_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestInstancesShareValuesAndNotFound(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v")
	cfg := db.config(func(c *config) { c.NotFoundTTL = time.Minute })
	a, b := instance(t, addr, cfg), instance(t, addr, cfg)
	expect(t, a, "k", "v", tiered.TierSource)
	wantErr(t, lookup(t, a, "new").Err, tiered.ErrNotFound)
	time.Sleep(20 * time.Millisecond)
	if r := lookup(t, b, "k"); r.Tier != tiered.TierL2 || r.Age < 20*time.Millisecond {
		t.Fatalf("got %+v, want it from Redis and no younger", r)
	}
	expect(t, b, "k", "v", tiered.TierL1)
	equal(t, "not-found", lookup(t, b, "new").Tier, tiered.TierL2)
	equal(t, "loads", db.loads.Load(), 2)

	db.put("new", "row")
	hear(t, b.Group(), func() error { return a.Delete(t.Context(), "new") })
	expect(t, b, "new", "row", tiered.TierSource)
	expect(t, a, "new", "row", tiered.TierL2)
}

func TestRedisKeepsAnEntryAsLongAsItCanBeServed(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "v")
	for want, change := range map[time.Duration]func(*config){
		time.Minute:      func(*config) {},
		61 * time.Minute: staleForAnHour,
		2 * time.Minute:  versioned,
		-1:               func(c *config) { c.StaleFor = tiered.Forever },
		30 * time.Minute: func(c *config) {
			c.StaleFor, c.Expiry = tiered.Forever, func(string, string) time.Time { return time.Now().Add(30 * time.Minute) }
		},
	} {
		must(t, instance(t, server.Addr(), db.config(change)).Set(t.Context(), "k", "v"))
		if got := server.Client().PTTL(t.Context(), redisKeyOfK).Val(); got > want || got < want-20*time.Second {
			t.Errorf("Redis keeps it for %v, want %v", got, want)
		}
	}
}

func TestStaleValueInRedisStandsInAndIsRenewed(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v2")
	writer := instance(t, addr, db.config(staleForAnHour, func(c *config) { c.TTL = time.Nanosecond }))
	must(t, writer.Set(t.Context(), "k", "v1"))

	db.fail(errDatabase)
	expectStale(t, instance(t, addr, db.config(staleForAnHour)), "k", "v1")
	wantErr(t, lookup(t, instance(t, addr, db.config()), "k").Err, errDatabase)

	db.fail(nil)
	c, held := instance(t, addr, db.config(revalidate)), db.holdNext()
	expectStale(t, c, "k", "v1")
	<-held.reached
	expectStale(t, instance(t, addr, db.config(revalidate)), "k", "v1") // the lease does not hide it
	held.release()
	eventually(t, "the renewal", func() bool { return plumbing.CacheOf(c).Resident("k") })
	expect(t, c, "k", "v2", tiered.TierL1)
}

func TestForeignDataIsACountedMissAndIsReplaced(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "v")
	expect(t, instance(t, server.Addr(), db.config()), "k", "v", tiered.TierSource)
	good := server.Client().Get(t.Context(), redisKeyOfK).Val()
	for name, plant := range map[string][]any{
		"text":         {"set", redisKeyOfK, "hello"},
		"empty":        {"set", redisKeyOfK, ""},
		"long text":    {"set", redisKeyOfK, strings.Repeat("x", 500)},
		"list":         {"rpush", redisKeyOfK, "x"},
		"cut short":    {"set", redisKeyOfK, good[:80]},
		"one bit off":  {"set", redisKeyOfK, good[:len(good)-2] + `w"`},
		"later format": {"set", redisKeyOfK, "tc2" + good[3:]},
		"all nines":    {"set", redisKeyOfK, "tc1" + strings.Repeat("9", 200)},
	} {
		t.Run(name, func(t *testing.T) {
			must(t, server.Client().Del(t.Context(), redisKeyOfK).Err())
			must(t, server.Client().Do(t.Context(), plant...).Err())
			c := instance(t, server.Addr(), db.config())
			expect(t, c, "k", "v", tiered.TierSource)
			equal(t, "count", c.Stats().Undecodable, 1)
			expect(t, instance(t, server.Addr(), db.config()), "k", "v", tiered.TierL2)
		})
	}
}

func TestRollingDeployChangesTheValueType(t *testing.T) {
	for _, schema := range []string{"", "2"} {
		addr := redistest.Start(t).Addr()
		old := instance(t, addr, newDatabase("k", "v").config())
		next := instance(t, addr, tiered.Config[string, int]{Name: "rows", TTL: time.Hour, Schema: schema,
			Load: func(context.Context, string) (int, error) { return 7, nil }})
		expect(t, old, "k", "v", tiered.TierSource)
		expect(t, next, "k", 7, tiered.TierSource)
		equal(t, "count", next.Stats().Undecodable, 1)
		hear(t, old.Group(), func() error { return next.Delete(t.Context(), "k") })
		expect(t, old, "k", "v", tiered.TierSource)
		hear(t, next.Group(), func() error { return old.Delete(t.Context(), "k") })
		expect(t, next, "k", 7, tiered.TierSource)
	}
}

func TestSchemaAloneMakesAMiss(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v")
	expect(t, instance(t, addr, db.config()), "k", "v", tiered.TierSource)
	expect(t, instance(t, addr, db.config(func(c *config) { c.Schema = "2" })), "k", "v", tiered.TierSource)
}

func TestWritesKeepTheirOrderWithRedisUpAndDown(t *testing.T) {
	server := redistest.Start(t)
	c := instance(t, server.Addr(), newDatabase().config())
	checkQuickSuccession(t, c, "up")
	server.Kill()
	checkQuickSuccession(t, c, "down")
	wantMention(t, c.Group().Close(), "200 writes")
}

func TestWriteWithAnEndedContextReachesEveryone(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			addr, db := redistest.Start(t).Addr(), newDatabase("k", "v1")
			a, b := instance(t, addr, db.config()), instance(t, addr, db.config())
			expect(t, a, "k", "v1", tiered.TierSource)
			expect(t, b, "k", "v1", tiered.TierL2)
			db.put("k", "v2")
			must(t, write(ended, a))
			equal(t, "the writer", lookup(t, a, "k").Value, "v2")
			eventually(t, "the other instance", func() bool { return lookup(t, b, "k").Value == "v2" })
		})
	}
}

func TestCloseFlushesTheOutboxAndLeavesTheClientOpen(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "v1")
	checkCloseDuringTraffic(t, instanceWith(t, l2.Config{Prefix: "tiercache", Client: server.Client(), Timeout: patient}, db.config()))
	must(t, server.Client().Ping(t.Context()).Err())

	proxy := proxyTo(t, server)
	c := instance(t, proxy.Addr(), db.config())
	expect(t, c, "k", "v1", tiered.TierSource)
	cutOff(t, proxy, c.Group())
	wantErr(t, c.Delete(t.Context(), "k"), tiered.ErrPending)
	proxy.Accept()
	must(t, c.Group().Close())
	equal(t, "keys left", server.Client().Exists(t.Context(), redisKeyOfK).Val(), 0)
}

func TestVersionsOrderWritesAcrossInstances(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase()
	checkVersions(t, instance(t, addr, db.config(versioned)), instance(t, addr, db.config(versioned)))
}

func TestFillFromALaggingReplicaIsNotStored(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "4")
	must(t, instance(t, addr, db.config(versioned)).DeleteVersion(t.Context(), "k", 5))
	c := instance(t, addr, db.config(versioned))
	expect(t, c, "k", "4", tiered.TierSource)
	equal(t, "outdated", c.Stats().Outdated, 1)
	db.put("k", "6")
	expect(t, c, "k", "6", tiered.TierSource)
	expect(t, c, "k", "6", tiered.TierL1)
}

func TestConcurrentVersionedWritersEndOnTheNewest(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "199")
	fleet := []*cache{instance(t, addr, db.config(versioned)), instance(t, addr, db.config(versioned))}
	var writers sync.WaitGroup
	for version := range 200 {
		writers.Go(func() { _ = fleet[version%2].Set(t.Context(), "k", strconv.Itoa(version)) })
	}
	writers.Wait()
	for _, c := range fleet {
		eventually(t, "the newest version", func() bool { return lookup(t, c, "k").Value == "199" })
	}
}

func TestInspectLoadsNothing(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v")
	a, b := instance(t, addr, db.config()), instance(t, addr, db.config())
	tiers := func(c *cache) [2]bool {
		status, err := c.Handle().Inspect(t.Context(), "k")
		must(t, err)
		return [2]bool{status.L1 != nil, status.L2 != nil}
	}
	equal(t, "before", tiers(a), [2]bool{})
	expect(t, a, "k", "v", tiered.TierSource)
	equal(t, "where it was read", tiers(a), [2]bool{true, true})
	equal(t, "elsewhere", tiers(b), [2]bool{false, true})
	expect(t, b, "k", "v", tiered.TierL2)
}

func TestHotKeysOutliveTheInstance(t *testing.T) {
	addr := redistest.Start(t).Addr()
	db, keys := numbered(50)
	a := instance(t, addr, db.config())
	for i := range 5000 {
		lookup(t, a, "7")
		lookup(t, a, keys[i%50])
		lookup(t, a, "absent")
	}
	must(t, a.Group().Close())
	hot, err := plumbing.CacheOf(instance(t, addr, db.config())).FleetHotKeys(t.Context())
	must(t, err)
	equal(t, "keys", len(hot), 50)
	equal(t, "hottest", hot[0].Key, "7")
}

func TestAnswerThatIsNotStoredStillReplacesTheStaleValueInRedis(t *testing.T) {
	for name, loaded := range map[string]struct {
		value string
		err   error
	}{
		"not found":       {"", tiered.ErrNotFound},
		"past its Expiry": {"revoked", nil},
		"too large":       {strings.Repeat("x", tiered.MaxValueBytes), nil},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			c := instance(t, server.Addr(), config{
				Name: "rows", TTL: time.Millisecond, StaleFor: tiered.Forever, Revalidate: true,
				NotFoundTTL: tiered.Off, LoadTimeout: time.Minute,
				Load: func(context.Context, string) (string, error) { return loaded.value, loaded.err },
				Expiry: func(_, v string) (end time.Time) {
					if v == "revoked" {
						end = time.Now().Add(-time.Second)
					}
					return end
				},
			})
			must(t, c.Set(t.Context(), "k", "old"))
			eventually(t, "the old value to go", func() bool {
				return lookup(t, c, "k").Value != "old" && !strings.HasSuffix(server.Client().Get(t.Context(), redisKeyOfK).Val(), `"old"`)
			})
		})
	}
}

func TestOutdatedWriteDropsWhatIsOlderStill(t *testing.T) {
	for name, write := range map[string]func(*cache) error{
		"Set":           func(c *cache) error { return c.Set(t.Context(), "k", "2") },
		"DeleteVersion": func(c *cache) error { return c.DeleteVersion(t.Context(), "k", 2) },
	} {
		t.Run(name, func(t *testing.T) {
			addr, db := redistest.Start(t).Addr(), newDatabase("k", "1")
			a, b := instance(t, addr, db.config(versioned)), instance(t, addr, db.config(versioned))
			expect(t, a, "k", "1", tiered.TierSource)
			db.put("k", "3") // by a writer that has yet to call the cache
			plumbing.CacheOf(b).Preload(t.Context(), []string{"k"}, true)
			wantErr(t, write(a), tiered.ErrOutdated)
			expect(t, a, "k", "3", tiered.TierL2)
		})
	}
}
