package bench

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

type (
	cache  = tiered.Cache[int, string]
	config = tiered.Config[int, string]
)

const row = "a row of thirty-two characters.."

// table is a database in which every key has a row.
type table struct{ loads atomic.Int64 }

func (t *table) config() config {
	return config{Name: "rows", TTL: time.Hour, Load: func(context.Context, int) (string, error) {
		t.loads.Add(1)
		return row, nil
	}}
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// open starts an instance; without a URL it is L1 alone.
func open[K comparable, V any](b *testing.B, url string, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	b.Helper()
	group := tiered.GroupConfig{Logger: slog.New(slog.DiscardHandler)}
	if url != "" {
		group.Redis = l2.Config{URL: url, Prefix: "tiercache"}
	}
	g, err := tiered.NewGroup(group)
	check(b, err)
	b.Cleanup(func() { _ = g.Close() })
	c, err := tiered.New(g, cfg)
	check(b, err)
	if url != "" {
		await(b, func() bool { return g.Stats().Redis.Following })
	}
	return c
}

// await sleeps as briefly as it can between looks, and so leaves the cores to what it is timing.
func await(b *testing.B, done func() bool) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Microsecond) {
		if time.Now().After(deadline) {
			b.Fatal("gave up waiting")
		}
	}
}

func read(b *testing.B, c *cache, key int) {
	if _, err := c.Get(context.Background(), key); err != nil {
		b.Error(err)
	}
}

const drawCount = 1 << 20

// zipf draws keys below n.
func zipf(n int) []int {
	z := newZipf(n)
	draws := make([]int, drawCount)
	for i := range draws {
		draws[i] = int(z.Uint64())
	}
	return draws
}

func newZipf(n int) *rand.Zipf {
	return rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, uint64(n-1))
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// reportSpread reports the median and the 99th percentile in place of the mean.
func reportSpread(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
}
