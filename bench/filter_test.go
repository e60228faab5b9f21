package bench

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// BenchmarkAbsentKeyFlood asks for 100,000 distinct absent keys against a
// filter of a million at 1%, with a hot set that fills four fifths of L1.
func BenchmarkAbsentKeyFlood(b *testing.B) {
	const rows, hot, flood = 1_000_000, 4000, 100_000
	var absentLoads atomic.Int64
	cfg := new(table).config()
	cfg.MaxEntries = 5000
	cfg.Load = func(_ context.Context, key int) (string, error) {
		if key < rows {
			return row, nil
		}
		absentLoads.Add(1)
		return "", tiered.ErrNotFound
	}
	cfg.Filter = &tiered.Filter[int]{Capacity: rows, FalsePositiveRate: 0.01, Keys: func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for key := 0; key < rows && yield(key, nil); key++ {
			}
		}
	}}
	server := redistest.Start(b)
	c := open(b, server.URL(), cfg)
	await(b, func() bool { return c.Stats().Filter.State == "ready" })
	for i := range 10 * hot {
		read(b, c, i%hot)
	}
	check(b, server.Client().ConfigResetStat(context.Background()).Err())

	asked := 0
	for b.Loop() {
		for range flood {
			if _, err := c.Get(context.Background(), rows+asked); !errors.Is(err, tiered.ErrNotFound) {
				b.Fatal(err)
			}
			asked++
		}
	}
	misses, err := strconv.Atoi(server.Client().InfoMap(context.Background(), "stats").Item("Stats", "keyspace_misses"))
	check(b, err)
	resident := 0
	for key := range hot {
		if plumbing.CacheOf(c).Resident(strconv.Itoa(key)) {
			resident++
		}
	}
	b.ReportMetric(100*float64(absentLoads.Load())/float64(asked), "%-to-database")
	b.ReportMetric(100*float64(misses)/float64(asked), "redis-misses/100-reads")
	b.ReportMetric(100*float64(resident)/hot, "%-hot-set-kept")
}
