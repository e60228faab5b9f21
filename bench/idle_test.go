//go:build unix

package bench

import (
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// BenchmarkIdle is the CPU that an instance with 100,000 entries uses while
// nobody calls it, over long enough to include a sweep of L1.
func BenchmarkIdle(b *testing.B) {
	c := open(b, redistest.Start(b).URL(), new(table).config())
	for key := range 100_000 {
		read(b, c, key)
	}
	liveHeap()
	reportIdleCPU(b)
}

// BenchmarkManyIdleCaches is the heap and the CPU of 200 caches of ten entries.
func BenchmarkManyIdleCaches(b *testing.B) {
	before, cfg := liveHeap(), new(table).config()
	group := open(b, redistest.Start(b).URL(), cfg).Group()
	for i := range 199 {
		cfg.Name = "rows" + strconv.Itoa(i)
		c, err := tiered.New(group, cfg)
		check(b, err)
		for key := range 10 {
			read(b, c, key)
		}
	}
	heap := liveHeap() - before
	reportIdleCPU(b)
	b.ReportMetric(heap/(1<<20), "heap-MiB")
}

func reportIdleCPU(b *testing.B) {
	cpu := func() time.Duration {
		var usage syscall.Rusage
		check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := cpu()
	for b.Loop() {
		time.Sleep(30 * time.Second)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(cpu()-before).Seconds()/b.Elapsed().Seconds(), "%-of-a-core")
}
