package bench

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func rowTag(key int) string { return "row:" + strconv.Itoa(key) }

// tagged gives each entry a tag that all have, and those of its own row and the following ones, count in all.
func tagged(cfg config, count int) config {
	cfg.Tags = func(key int, _ string) []string {
		tags := append(make([]string, 0, count), "tenant")
		for i := range count - 1 {
			tags = append(tags, rowTag(key+i))
		}
		return tags
	}
	return cfg
}

// BenchmarkTaggedHit reads Zipf keys from three caches in turns, so that a machine's changing speed affects them alike: one
// without tags, one with, and one whose group invalidates a thousand tags a second. Those are no entry's, so every read is a hit.
func BenchmarkTaggedHit(b *testing.B) {
	const turn = drawCount / 2
	for _, size := range []struct{ entries, tags int }{{10_000, 2}, {100_000, 2}, {1_000_000, 2}, {10_000, 20}, {100_000, 20}} {
		b.Run(fmt.Sprintf("entries=%d/tags=%d", size.entries, size.tags), func(b *testing.B) {
			ctx, db, draws := context.Background(), new(table), zipf(size.entries)
			cfg := db.config()
			cfg.MaxEntries = int64(size.entries)
			caches := []*cache{open(b, "", cfg), open(b, "", tagged(cfg, size.tags)), open(b, "", tagged(cfg, size.tags))}
			for _, c := range caches {
				for key := range size.entries {
					check(b, c.Set(ctx, key, row))
				}
			}
			liveHeap()
			defer keepInvalidating(b, caches[2].Group(), size.entries+size.tags)()

			var spent [3]time.Duration
			b.ReportAllocs()
			for i, began := 0, time.Now(); b.Loop(); i++ {
				which := i / turn % len(caches)
				if _, err := caches[which].Get(ctx, draws[i%drawCount]); err != nil {
					b.Fatal(err)
				}
				if (i+1)%turn == 0 {
					spent[which], began = spent[which]+time.Since(began), time.Now()
				}
			}
			if loads := db.loads.Load(); loads > 0 {
				b.Fatalf("%d reads were no hits", loads)
			}
			if b.N < len(caches)*turn {
				return // too short a run for each cache to have a turn
			}
			perHit := func(which int) float64 {
				return float64(spent[which]) / float64((b.N/turn+len(caches)-1-which)/len(caches)*turn)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(perHit(0), "untagged-ns")
			b.ReportMetric(perHit(1)/perHit(0), "x-tagged")
			b.ReportMetric(perHit(2)/perHit(0), "x-invalidating")
		})
	}
}

// keepInvalidating invalidates the tags of rows from first on. It makes up for the ticks that busy cores cost it.
func keepInvalidating(b *testing.B, group *tiered.Group, first int) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	writer.Go(func() {
		for start, done := time.Now(), 0; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			for ; done < int(time.Since(start).Milliseconds()); done++ {
				if err := group.Invalidate(context.Background(), rowTag(first+done)); err != nil {
					b.Error(err)
					return
				}
			}
		}
	})
	return func() { cancel(); writer.Wait() }
}

// BenchmarkInvalidate invalidates a tag that every entry in L1 and in Redis has.
func BenchmarkInvalidate(b *testing.B) {
	for _, entries := range []int{10, 1_000_000} {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			cfg := tagged(new(table).config(), 2)
			cfg.MaxEntries = int64(entries)
			server := redistest.Start(b)
			c := open(b, server.URL(), cfg)
			read(b, c, 0)
			// Copying its entry inside Redis is much faster than storing the others.
			const copies = `for key = ARGV[1], ARGV[2] do redis.call('COPY', KEYS[1], 'tiercache:@rows:' .. key) end return 0`
			for first := 1; first < entries; first += 1000 {
				last := min(first+1000, entries) - 1
				check(b, server.Client().Eval(context.Background(), copies, []string{"tiercache:@rows:0"}, first, last).Err())
				var keys []int
				for key := first; key <= last; key++ {
					keys = append(keys, key)
				}
				c.LookupMany(context.Background(), keys)
			}
			if fetched := c.Stats().Answers.L2; fetched != uint64(entries-1) {
				b.Fatalf("%d entries came from Redis", fetched)
			}
			liveHeap()
			var times []time.Duration
			for b.Loop() {
				began := time.Now()
				check(b, c.Group().Invalidate(context.Background(), "tenant"))
				times = append(times, time.Since(began))
			}
			b.ReportMetric(times[0].Seconds()*1000, "first-ms") // only this one finds the entries valid
			reportSpread(b, times)
		})
	}
}

// BenchmarkTagMemory invalidates distinct tags. The heap includes the 16 MiB in which an instance remembers the log.
func BenchmarkTagMemory(b *testing.B) {
	const batch = 1000
	for _, count := range []int{1_000_000, 3_000_000} {
		b.Run(fmt.Sprint("tags=", count), func(b *testing.B) {
			ctx, server, before := context.Background(), redistest.Start(b), liveHeap()
			group := open(b, server.URL(), tagged(new(table).config(), 2)).Group()
			tags := make([]string, batch)
			for b.Loop() {
				for first := 0; first < count; first += batch {
					for i := range tags {
						tags[i] = rowTag(first + i)
					}
					check(b, group.Invalidate(ctx, tags...))
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "tags/s")
			b.ReportMetric((liveHeap()-before)/(1<<20), "heap-MiB")
			record, err := server.Client().MemoryUsage(ctx, "tiercache:#{tiercache}:tags1", 0).Result()
			check(b, err)
			b.ReportMetric(float64(record)/(1<<20), "redis-MiB")
		})
	}
}
