package tiered_test

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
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
