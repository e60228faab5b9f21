package bench

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/internal/redistest"
)

// BenchmarkRedisHitsOnBusyCores is the share of reads that go to the database,
// though Redis has every key, while handlers that never block keep all cores busy.
func BenchmarkRedisHitsOnBusyCores(b *testing.B) {
	const keys, callers, handlersPerCore = 2000, 64, 16
	url, db := redistest.Start(b).URL(), new(table)
	warm := open(b, url, db.config())
	for key := range keys {
		read(b, warm, key)
	}
	db.loads.Store(0)
	for b.Loop() {
		c := open(b, url, db.config())
		var handlers, readers sync.WaitGroup
		var done atomic.Bool
		for range handlersPerCore * runtime.GOMAXPROCS(0) {
			handlers.Go(func() {
				for !done.Load() { // spinning is the point
				}
			})
		}
		for caller := range callers {
			readers.Go(func() {
				for key := caller; key < keys; key += callers {
					read(b, c, key)
				}
			})
		}
		readers.Wait()
		done.Store(true)
		handlers.Wait()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*float64(db.loads.Load())/float64(b.N*keys), "%-loaded")
}
