package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/pgfeed/feedstats"
)

// Feed is a *pgfeed.Feed, which this package does not import so as to link no PostgreSQL driver.
type Feed interface{ Stats() feedstats.Snapshot }

type feedCollector struct {
	feed  Feed
	table table[feedstats.Snapshot]
}

// NewFeedCollector returns a collector for a feed of package pgfeed. Every series has the labels "group" and "slot".
func NewFeedCollector(feed Feed) prometheus.Collector {
	stats := feed.Stats()
	return &feedCollector{feed, newTable(prometheus.Labels{"group": stats.Group, "slot": stats.Slot}, feedFamilies())}
}

func (c *feedCollector) Describe(out chan<- *prometheus.Desc) { c.table.describe(out) }

func (c *feedCollector) Collect(out chan<- prometheus.Metric) {
	stats := c.feed.Stats()
	c.table.collect(out, &stats)
}

func feedFamilies() []family[feedstats.Snapshot] {
	type stats = feedstats.Snapshot
	return []family[stats]{
		flag("feed_active", "1 on the instance that reads the replication slot.",
			func(s *stats) bool { return s.Active }),
		flag("feed_fault", "1 while this instance's feed has a fault, which it logs.",
			func(s *stats) bool { return s.Fault != "" }),
		gauge("feed_lag_seconds", "For how long the feed may have missed writes to any of its caches; 0 while all is well.",
			func(s *stats) float64 { return s.Lag.Seconds() }),
		gauge("feed_held_wal_bytes", "The write-ahead log that the slot keeps PostgreSQL from removing.",
			func(s *stats) int64 { return s.HeldWAL }),
		counter("feed_rows_total", "Changed rows that this instance has read.",
			func(s *stats) uint64 { return s.Rows }),
		counter("feed_unmapped_rows_total", "Rows on which a rule failed, so that its caches were cleared.",
			func(s *stats) uint64 { return s.Unmapped }),
		counter("feed_clears_total", "Caches that this instance's feed has cleared.",
			func(s *stats) uint64 { return s.Clears }),
	}
}
