package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func BenchmarkHit(b *testing.B) {
	for _, entries := range []int{10_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint("key=int/entries=", entries), func(b *testing.B) {
			benchmarkHit(b, entries, func(i int) int { return i })
		})
		b.Run(fmt.Sprint("key=string/entries=", entries), func(b *testing.B) {
			benchmarkHit(b, entries, func(i int) string { return "user:" + strconv.Itoa(i) })
		})
	}
}

// benchmarkHit has 8-byte values, so the heap that an entry takes is nearly all overhead.
func benchmarkHit[K comparable](b *testing.B, entries int, keyOf func(int) K) {
	ctx, draws := context.Background(), zipf(entries)
	keys := make([]K, entries)
	for i := range keys {
		keys[i] = keyOf(i)
	}
	before := liveHeap()
	c := open(b, "", tiered.Config[K, int]{Name: "rows", TTL: time.Hour, MaxEntries: int64(entries),
		Load: func(context.Context, K) (int, error) { return 0, tiered.ErrNotFound }})
	for i, key := range keys {
		check(b, c.Set(ctx, key, i))
	}
	perEntry := (liveHeap() - before) / float64(entries)

	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for i := rand.IntN(drawCount); pb.Next(); i++ {
			if _, err := c.Get(ctx, keys[draws[i%drawCount]]); err != nil {
				b.Error(err)
				return
			}
		}
	})
	b.ReportMetric(perEntry, "heap-B/entry")
}
