package speed

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	keyCount = 10_000
	// roomy is a capacity at which no cache evicts, however unevenly its shards fill.
	roomy    = 2 * keyCount
	ttl      = time.Hour
	drawSize = 1 << 16
)

var ctx = context.Background()

type key interface{ string | int64 }

type product struct {
	ID      int64  `json:"id"`
	Name    string `json:"name"`
	Cents   int64  `json:"cents"`
	Version int64  `json:"version"`
}

var row = product{ID: 4711, Name: "Walnut desk organiser with three drawers", Cents: 3499, Version: 1}

// source is the database, which counts its loads so that a benchmark can tell that it timed none.
type source[K key] struct{ loads atomic.Int64 }

func (s *source[K]) Load(context.Context, K) (product, error) {
	s.loads.Add(1)
	return row, nil
}

func stringKey(i int) string { return "product:" + strconv.Itoa(i) }
func intKey(i int) int64     { return int64(i) }

func makeKeys[K key](count int, keyOf func(int) K) []K {
	keys := make([]K, count)
	for i := range keys {
		keys[i] = keyOf(i + 1)
	}
	return keys
}

// runZipf times op in parallel, on keys drawn beforehand. Each goroutine starts at its own place in the draw.
func runZipf[K key](b *testing.B, keys []K, op func(i int, key K) bool) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, uint64(len(keys)-1))
	draw := new([drawSize]K)
	for i := range draw {
		draw[i] = keys[zipf.Uint64()]
	}
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for i := rand.N(drawSize); pb.Next(); i++ {
			if key := draw[i&(drawSize-1)]; !op(i, key) {
				b.Errorf("key %v missed or failed", key)
				for pb.Next() { // RunParallel wants every iteration used
				}
			}
		}
	})
	b.StopTimer()
}

func newTiercache[K key](b *testing.B, redis l2.Config, cfg tiered.Config[K, product]) *tiered.Cache[K, product] {
	group, err := tiered.NewGroup(tiered.GroupConfig{Redis: redis, Logger: slog.New(slog.DiscardHandler)})
	check(b, err)
	b.Cleanup(func() { group.Close() })
	cfg.Name, cfg.TTL = "products", ttl
	cache, err := tiered.New(group, cfg)
	check(b, err)
	return cache
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
