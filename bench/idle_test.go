//go:build unix

package bench

import (
	"syscall"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
)

// BenchmarkIdle is the CPU that an instance with 100,000 entries uses while
// nobody calls it, over long enough to include a sweep of L1.
func BenchmarkIdle(b *testing.B) {
	c := open(b, redistest.Start(b).URL(), new(table).config())
	for key := range 100_000 {
		read(b, c, key)
	}
	liveHeap()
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
