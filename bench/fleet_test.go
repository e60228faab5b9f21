package bench

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func openFleet(b *testing.B, size int, cfg config) []*cache {
	url := redistest.Start(b).URL()
	fleet := make([]*cache, size)
	for i := range fleet {
		fleet[i] = open(b, url, cfg)
	}
	return fleet
}

// BenchmarkStampede sends 1,000 callers on four instances to one cold key, whose
// load takes 100 ms. The times are from the load's end to the last caller's answer.
func BenchmarkStampede(b *testing.B) {
	var db table
	var loadedAt atomic.Pointer[time.Time]
	cfg := db.config()
	load := cfg.Load
	cfg.Load = func(ctx context.Context, key int) (string, error) {
		time.Sleep(100 * time.Millisecond)
		loadedAt.Store(new(time.Now()))
		return load(ctx, key)
	}
	fleet := openFleet(b, 4, cfg)
	var lags []time.Duration
	for b.Loop() {
		var callers sync.WaitGroup
		for i := range 1000 {
			callers.Go(func() { read(b, fleet[i%4], len(lags)) })
		}
		callers.Wait()
		lags = append(lags, time.Since(*loadedAt.Load()))
	}
	b.ReportMetric(float64(db.loads.Load())/float64(len(lags)), "loads/key")
	reportSpread(b, lags)
}

// BenchmarkInvalidation times from Delete returning until another instance has dropped the key.
func BenchmarkInvalidation(b *testing.B) {
	fleet := openFleet(b, 2, new(table).config())
	var lags []time.Duration
	for b.Loop() {
		read(b, fleet[1], 1)
		check(b, fleet[0].Delete(context.Background(), 1))
		deleted := time.Now()
		await(b, func() bool { return !plumbing.CacheOf(fleet[1]).Resident("1") })
		lags = append(lags, time.Since(deleted))
	}
	reportSpread(b, lags)
}

// BenchmarkSwitch times from flipping a switch until it holds on all four instances.
func BenchmarkSwitch(b *testing.B) {
	fleet := openFleet(b, 4, new(table).config())
	var lags []time.Duration
	for b.Loop() {
		start, reason := time.Now(), strconv.Itoa(len(lags))
		check(b, fleet[0].Group().SetLevel(context.Background(), 1, tiered.Switch{Reason: reason}))
		for _, c := range fleet {
			await(b, func() bool { return c.Group().Stats().Guard.Reason == reason })
		}
		lags = append(lags, time.Since(start))
	}
	reportSpread(b, lags)
}

// BenchmarkLogThroughput deletes from 64 callers on one instance, until three others have heard it all.
func BenchmarkLogThroughput(b *testing.B) {
	fleet := openFleet(b, 4, new(table).config())
	var next atomic.Int64
	var writers sync.WaitGroup
	b.ResetTimer()
	for range 64 {
		writers.Go(func() {
			for key := int(next.Add(1)); key <= b.N; key = int(next.Add(1)) {
				if err := fleet[0].Delete(context.Background(), key); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	for _, c := range fleet[1:] {
		await(b, func() bool { return c.Group().Stats().Redis.Received >= uint64(b.N) })
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "writes/s")
}

// BenchmarkHotSetUnderWrites reads 10,000 hot keys, while this instance and
// another write 5,000 other keys a second between them.
func BenchmarkHotSetUnderWrites(b *testing.B) {
	for _, perTick := range []int{0, 50} {
		b.Run("writes="+strconv.Itoa(100*perTick), func(b *testing.B) {
			const hot = 10_000
			fleet, draws := openFleet(b, 2, new(table).config()), zipf(hot)
			for key := range hot {
				read(b, fleet[0], key)
			}
			before, reads, written := fleet[0].Stats().Answers.L1, 0, 0
			ticker := time.NewTicker(10 * time.Millisecond)
			defer ticker.Stop()
			var writers sync.WaitGroup
			for b.Loop() {
				<-ticker.C
				for range perTick {
					key := hot + written
					writers.Go(func() { _ = fleet[key%2].Set(context.Background(), key, row) })
					written++
				}
				for range 1000 {
					read(b, fleet[0], draws[reads%drawCount])
					reads++
				}
			}
			writers.Wait()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(written)/b.Elapsed().Seconds(), "writes/s")
			b.ReportMetric(100*float64(fleet[0].Stats().Answers.L1-before)/float64(reads), "%-l1-hits")
		})
	}
}
