package speed

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	ttl = time.Hour
	// drawSize reads are enough to leave the CPU's caches behind at a million keys.
	drawSize = 1 << 21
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

// stringKey has 20 to 40 bytes, and costs one allocation.
func stringKey(i int) string {
	const path = "shop:eu-west:catalogue:product:variant:"
	var buffer [64]byte
	number := strconv.AppendInt(buffer[:0], int64(i), 10)
	length := 20 + int(uint(i)%21)
	return path[:max(length-len(number)-1, 0)] + "#" + string(number)
}

func intKey(i int) int64 { return int64(i) }

func makeKeys[K key](count int, keyOf func(int) K) []K {
	keys := make([]K, count)
	for i := range keys {
		keys[i] = keyOf(i + 1)
	}
	return keys
}

// A pattern is how often each of n keys is read. Its ranks run from 0, the most read, to n-1.
type pattern struct {
	name  string
	ranks func(random *rand.Rand, n int) func() int
}

var (
	// zipf is Zipf's law with an exponent of 1.01.
	zipf = pattern{"zipf", func(random *rand.Rand, n int) func() int {
		z := rand.NewZipf(random, 1.01, 1, uint64(n-1))
		return func() int { return int(z.Uint64()) }
	}}
	// flat is a power law with an exponent of 0.5, at which a quarter of the keys get half of the reads.
	flat = pattern{"flat", func(random *rand.Rand, n int) func() int {
		return func() int { u := random.Float64(); return int(u * u * float64(n)) }
	}}
)

// draw returns the keys of drawSize reads. A key's rank has no bearing on where its entry lies in
// memory, and a string is a copy, as in a request, so that no cache can compare it by address.
func draw[K key](keys []K, p pattern) []K {
	random := rand.New(rand.NewPCG(1, 2))
	byRank, rank := random.Perm(len(keys)), p.ranks(random, len(keys))
	draws := make([]K, drawSize)
	for i := range draws {
		draws[i] = keys[byRank[rank()]]
	}
	if texts, ok := any(draws).([]string); ok {
		all := strings.Join(texts, "")
		for i, text := range texts {
			texts[i], all = all[:len(text)], all[len(text):]
		}
	}
	return draws
}

// runDraws times op in parallel. Each goroutine starts at its own place in the draws.
func runDraws[K key](b *testing.B, draws []K, op func(i int, key K) bool) {
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for i := rand.N(drawSize); pb.Next(); i++ {
			if key := draws[i&(drawSize-1)]; !op(i, key) {
				failParallel(b, pb, key)
			}
		}
	})
	b.StopTimer()
}

func failParallel[K key](b *testing.B, pb *testing.PB, key K) {
	b.Errorf("key %v missed or failed", key)
	for pb.Next() { // RunParallel wants every iteration used
	}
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
