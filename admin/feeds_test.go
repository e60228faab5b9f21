package admin_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/pgfeed/feedstats"
)

func TestStatusHasTheFeedsOnEveryInstance(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newService(t, redis.Addr()), newService(t, redis.Addr())
	a.get("/status").has("feeds", "[]")

	fault := "words is not published; run:\nALTER PUBLICATION shop ADD TABLE " + strings.Repeat("w", 1100)
	feeds, now := plumbing.GroupOf(a.group).Feeds, time.Now()
	feeds.Attach("shop", []string{"numbers", "words"}, func() feedstats.Snapshot {
		return feedstats.Snapshot{Active: true, Rows: 7, Unmapped: 1, Clears: 2, HeldWAL: 4096, Fault: fault}
	})
	must(t, feeds.Share(t.Context(), "shop", feedlag.Report{Made: now, Reader: "web-1", Fault: fault, Caches: map[string]feedlag.Heard{
		"numbers": {At: now, Grace: time.Hour}, "words": {At: now.Add(-time.Minute)},
	}}, 0))
	a.get("/status").has("feeds.0.fault", fault, "feeds.0.here.active", "true", "feeds.0.here.rows", "7",
		"feeds.0.here.unmapped", "1", "feeds.0.here.clears", "2", "feeds.0.here.held_wal", "4096")
	eventually(t, "the report", func() bool { return b.get("/status").field("feeds") != "[]" })
	b.get("/status").has("feeds.0.fault", fault[:1024]+"…", "feeds.0.here", "null")

	for _, s := range []*service{a, b} {
		status := s.get("/status")
		status.has("feeds.0.slot", "shop", "feeds.0.reader", "web-1", "feeds.0.caches.0.name", "numbers", "feeds.0.caches.0.lag_ns", "0",
			"feeds.0.caches.1.name", "words", "feeds.0.caches.1.lag_ns", status.field("feeds.0.lag_ns"))
		lag, err := time.ParseDuration(status.field("feeds.0.lag_ns") + "ns")
		must(t, err)
		equal(t, "the lag is a minute or more", lag > 59*time.Second, true)
	}
}
