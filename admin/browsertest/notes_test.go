package admin_test

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func showsNotes(t *testing.T, s *site) {
	var price atomic.Int64
	prices, err := tiered.New(s.group, tiered.Config[int, int]{
		Name: "prices", TTL: time.Hour, MaxEntries: 10, Audit: 1,
		Load: func(context.Context, int) (int, error) { return int(price.Load()), nil },
	})
	must(t, err)
	audited := func(count func(tiered.AuditStats) uint64) {
		eventually(t, "the audit", func() bool {
			_, err := prices.Get(t.Context(), 1)
			return err == nil && count(*prices.Stats().Audit) > 0
		})
	}
	s.open()
	s.see("#notes", "has not yet compared")
	audited(func(a tiered.AuditStats) uint64 { return a.Right })
	s.see("#notes", "100% of answers were right")
	s.see("#headline", "All is well")
	price.Store(2)
	audited(func(a tiered.AuditStats) uint64 { return a.Wrong })
	s.see("#notes", "differed from the database")
	s.see("#headline", "1 warning")
	equal(t, "all are said to be right", strings.Contains(s.text("#notes"), "100%"), false)

	eventually(t, "the key to back off on the page", func() bool {
		for range 5 {
			s.tierOf(rand.Text())
		}
		s.tierOf("broken")
		return strings.Contains(s.text("#notes"), "Loads keep failing for 1 key")
	})
}

// Too few fail here for a cache to pause its loads.
func tellsOfFailingLoads(_ *testing.T, s *site) {
	s.open()
	s.see("#tile-database .good", "In use")
	for _, word := range []string{"a", "b", "c", "broken"} {
		s.tierOf(word)
	}
	s.see("#tile-database", "25% of loads fail")
}

func countsReadsThatNeverLoad(t *testing.T, s *site) {
	s.tierOf("a")
	s.open()
	for _, word := range []string{"a", "b", "c", "d"} {
		_, _, err := s.words.GetIfPresent(t.Context(), word)
		must(t, err)
	}
	s.see("#caches tbody tr:last-child [data-label=L1]", "25%")
}

// The switches travel with the log, so they reach the fleet while its shard is up.
func steersWithoutAShard(t *testing.T, s *site) {
	status := s.statusWithRedis(t, tiered.RedisStats{
		Following: true, Shards: []tiered.ShardStats{{Address: "a:1", Up: true}, {Address: "b:1"}},
	})
	s.answer(map[string]string{"status": status})
	s.open()
	s.see("#tile-redis", "1 of 2 shards down")
	equal(t, "the controls' reach", s.text("#reach"), "for every instance")
}

func namesAShard(t *testing.T, b *browser) {
	cluster := redistest.StartCluster(t)
	s := newSite(t, b, cluster.URL())
	s.open()
	s.see("#tile-redis", "3 shards up")
	for _, shard := range cluster.Masters() {
		s.see("#notes", shard.Addr()+" is up")
	}
	master := cluster.Masters()[1]
	cluster.ReplicaOf(master).Kill()
	master.Kill()
	s.see("#tile-redis", "1 of 3 shards down")
	s.see("#notes", master.Addr()+" is down")
	s.see("#concerns", master.Addr())
}
