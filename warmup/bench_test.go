package warmup_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/warmup"
)

// BenchmarkWarm fills an empty L1 and an empty Redis from a stream of keys, at a
// rate that sets the pace and at one that does not. budget-used is the worst
// span's queries above the rate, as a share of the burst: over 1, the run fails.
func BenchmarkWarm(b *testing.B) {
	for _, rate := range []int{100, 5000} {
		for _, keys := range []int{100_000, 1_000_000} {
			b.Run(fmt.Sprintf("rate=%d/keys=%d", rate, keys), func(b *testing.B) {
				var heap, used float64
				for range b.N {
					h, u := warmFromEmpty(b, keys, rate)
					heap, used = max(heap, h), max(used, u)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*keys), "ns/key")
				b.ReportMetric(heap/float64(keys), "heap-B/key")
				b.ReportMetric(used, "budget-used")
				if used > 1 {
					b.Error("the budget did not hold")
				}
			})
		}
	}
}

// warmFromEmpty measures the live heap as the source ends, when the run holds most.
func warmFromEmpty(b *testing.B, keys, rate int) (heap, budgetUsed float64) {
	b.StopTimer()
	var mu sync.Mutex
	var at []time.Time
	db := &database{during: func(context.Context, int64, []int) error {
		mu.Lock()
		defer mu.Unlock()
		at = append(at, time.Now())
		return nil
	}}
	server := redistest.Start(b)
	defer server.Kill()
	before := liveHeap()
	group := on(server)
	group.Degrade = degrade.Config{Rate: float64(rate), Burst: rate / 4}
	c := db.cache(b, group, holding(int64(keys)))
	defer c.Group().Close()

	b.StartTimer()
	p := warm(b, c, streamed(c, keys, func() error {
		heap = liveHeap() - before
		return nil
	}))
	b.StopTimer()
	wantCounts(b, p, counts{State: warmup.Done, Total: keys, Loaded: keys, Resident: keys})
	return heap, excessOver(at, group.Degrade.Rate) / float64(group.Degrade.Burst)
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
