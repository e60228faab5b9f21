package tiered_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// oldIsSoonDue has the value "old" come due after half a second, and any other after hours. None expires during a test.
func oldIsSoonDue(c *config) {
	c.TTL, c.RenewAhead, c.LoadTimeout = 10_000*time.Hour, 0.999, time.Minute
	c.TTLOf = func(_, value string) time.Duration {
		if value == "old" {
			return 500 * time.Second
		}
		return 0
	}
}

// hitUntil reads "k" until done reports true for its value, and requires fresh hits all along.
func hitUntil(t *testing.T, c *cache, done func(value string) bool) {
	t.Helper()
	eventually(t, "the renewal", func() bool {
		r := lookup(t, c, "k")
		if r.Err != nil || r.Stale || r.Tier != tiered.TierL1 {
			t.Fatalf("got %+v, want a hit", r)
		}
		return done(r.Value)
	})
}

func TestAFleetRenewsAKeyWithOneLoad(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "old")
	var fleet []*cache
	for range 8 {
		fleet = append(fleet, instance(t, addr, db.config(oldIsSoonDue)))
	}
	for _, c := range fleet {
		equal(t, "value", lookup(t, c, "k").Value, "old")
	}
	db.put("k", "new")
	held := db.holdNext()
	hitUntil(t, fleet[0], func(string) bool { return db.loads.Load() == 2 })
	for _, c := range fleet[:4] { // these find the lease taken, and the others find the new entry
		expect(t, c, "k", "old", tiered.TierL1)
	}
	held.release()
	for _, c := range fleet {
		hitUntil(t, c, func(value string) bool { return value == "new" && c.Stats().RenewedAhead == 1 })
	}
	equal(t, "loads", db.loads.Load(), 2)
}

// renewInVain has "k" renewed early, calls during while that load is under way, and requires that the old value is a hit afterwards.
func renewInVain(t *testing.T, c *cache, db *database, during func()) {
	t.Helper()
	held := db.holdNext()
	hitUntil(t, c, func(string) bool { return db.loads.Load() == 2 })
	<-held.reached
	during()
	held.release()
	eventually(t, "the renewal to end", func() bool { return tiered.LoadsUnderWay(c) == 0 })
	expect(t, c, "k", "old", tiered.TierL1)
}

func TestAnEarlyRenewalThatLosesItsLeaseKeepsTheEntry(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase("k", "old")
	c := instance(t, server.Addr(), db.config(oldIsSoonDue))
	expect(t, c, "k", "old", tiered.TierSource)
	db.put("k", "new")
	renewInVain(t, c, db, func() { must(t, server.Client().Del(t.Context(), redisKeyOfK).Err()) }) // as an eviction would
}

func TestAnEarlyRenewalWhoseVersionRedisHasNotComparedKeepsTheEntry(t *testing.T) {
	t.Parallel()
	db := newDatabase("k", "old")
	var broken atomic.Bool
	client := hookedClient(t, redistest.Start(t).Addr(), func(commands string) error {
		if broken.Load() && strings.Contains(commands, redisKeyOfK) {
			return errors.New("no answer")
		}
		return nil
	})
	c := instanceWith(t, l2.Config{Prefix: "tiercache", Timeout: patient, Client: client}, db.config(oldIsSoonDue, versioned))
	expect(t, c, "k", "old", tiered.TierSource)
	db.put("k", "2")
	renewInVain(t, c, db, func() { broken.Store(true) })
}

func TestAnEarlyRenewalWhoseValueCannotBeCachedKeepsTheEntryInRedis(t *testing.T) {
	t.Parallel()
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "old")
	cfg := db.config(oldIsSoonDue, func(c *config) { c.Tags = func(_, value string) []string { return []string{value} } })
	c := instance(t, addr, cfg)
	expect(t, c, "k", "old", tiered.TierSource)
	db.put("k", "") // which is no valid tag
	fetch := func() { expect(t, instance(t, addr, cfg), "k", "old", tiered.TierL2) }
	renewInVain(t, c, db, fetch)
	fetch()
}
