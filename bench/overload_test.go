package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// slowConfig is config for a table whose queries take a while.
func (t *table) slowConfig(takes time.Duration) config {
	cfg := t.config()
	load := cfg.Load
	cfg.Load = func(ctx context.Context, key int) (string, error) {
		time.Sleep(takes)
		return load(ctx, key)
	}
	return cfg
}

// callSteadily starts so many calls a second for 5 s, each on a goroutine of its own, and returns how long each took.
func callSteadily(b *testing.B, perSecond int, call func(n int) error) []time.Duration {
	var calls sync.WaitGroup
	start, times := time.Now(), make([]time.Duration, 5*perSecond)
	for n := range times {
		time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / time.Duration(perSecond))))
		calls.Go(func() {
			began := time.Now()
			if err := call(n); err != nil {
				b.Error(err)
			}
			times[n] = time.Since(began)
		})
	}
	calls.Wait()
	return times
}

// BenchmarkHotWrittenKey reads one key 4,000 times a second on eight instances, while it is written. A query takes 2 ms.
func BenchmarkHotWrittenKey(b *testing.B) {
	run := func(name string, writesPerSecond int, write func(*cache) error) {
		b.Run(name, func(b *testing.B) {
			var db table
			var times []time.Duration
			fleet := openFleet(b, 8, db.slowConfig(2*time.Millisecond))
			for b.Loop() {
				var writer sync.WaitGroup
				writer.Go(func() { callSteadily(b, writesPerSecond, func(int) error { return write(fleet[0]) }) })
				times = callSteadily(b, 4000, func(n int) error {
					_, err := fleet[n%len(fleet)].Get(b.Context(), 1)
					return err
				})
				writer.Wait()
			}
			reportSpread(b, times)
			b.ReportMetric(float64(db.loads.Load())/b.Elapsed().Seconds(), "loads/s")
		})
	}
	run("deletes=100", 100, func(c *cache) error { return c.Delete(context.Background(), 1) })
	run("sets=1000", 1000, func(c *cache) error { return c.Set(context.Background(), 1, row) })
}

// BenchmarkHotKeysExpire reads 100 keys with a TTL of a second, 4,000 times a second on two instances. A query takes 20 ms.
func BenchmarkHotKeysExpire(b *testing.B) {
	const keys = 100
	run := func(name string, renewAhead float64) {
		b.Run(name, func(b *testing.B) {
			var db table
			cfg := db.slowConfig(20 * time.Millisecond)
			cfg.TTL, cfg.RenewAhead = time.Second, renewAhead
			fleet := openFleet(b, 2, cfg)
			var reads, waited atomic.Int64
			lookUp := func(n int) error {
				r, err := fleet[n/keys%len(fleet)].Lookup(b.Context(), n%keys)
				if reads.Add(1); r.Tier != tiered.TierL1 {
					waited.Add(1)
				}
				return err
			}
			callSteadily(b, 4000, lookUp)
			reads.Store(0)
			waited.Store(0)
			db.loads.Store(0)
			for b.Loop() {
				callSteadily(b, 4000, lookUp)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*float64(waited.Load())/float64(reads.Load()), "%-not-l1-hits")
			b.ReportMetric(float64(db.loads.Load())/keys/b.Elapsed().Seconds(), "loads/key/ttl")
		})
	}
	run("default", 0)
	run("off", tiered.Off)
}

// BenchmarkMissWithSlowRedis reads 500 new keys a second. Redis answers in 75 ms, and a query takes 2 ms.
func BenchmarkMissWithSlowRedis(b *testing.B) {
	link, err := faultproxy.Start(redistest.Start(b).Addr())
	check(b, err)
	b.Cleanup(link.Close)
	c := open(b, "redis://"+link.Addr(), new(table).slowConfig(2*time.Millisecond))
	link.Delay(75 * time.Millisecond)
	var key atomic.Int64
	readNew := func(int) error {
		_, err := c.Get(b.Context(), int(key.Add(1)))
		return err
	}
	times := callSteadily(b, 500, readNew) // the first reads find out that fills are slow
	for b.Loop() {
		times = callSteadily(b, 500, readNew)
	}
	reportSpread(b, times)
}
