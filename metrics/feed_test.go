package metrics_test

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/pgfeed/feedstats"
)

type feed feedstats.Snapshot

func (f *feed) Stats() feedstats.Snapshot { return feedstats.Snapshot(*f) }

func TestFeedsOfOneGroupShareARegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	a, b := &feed{Group: "g", Slot: "a"}, &feed{Group: "g", Slot: "b", Fault: "away"}
	registry.MustRegister(metrics.NewFeedCollector(a), metrics.NewFeedCollector(b))
	a.Active, a.Lag, a.HeldWAL, a.Rows, a.Unmapped, a.Clears = true, 1500*time.Millisecond, 4096, 7, 2, 3
	await(t, registry, `
		feed_active{group="g",slot="a"} 1
		feed_active{group="g",slot="b"} 0
		feed_fault{group="g",slot="a"} 0
		feed_fault{group="g",slot="b"} 1
		feed_lag_seconds{group="g",slot="a"} 1.5
		feed_held_wal_bytes{group="g",slot="a"} 4096
		feed_rows_total{group="g",slot="a"} 7
		feed_unmapped_rows_total{group="g",slot="a"} 2
		feed_clears_total{group="g",slot="a"} 3`)
}
