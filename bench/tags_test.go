package bench

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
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
	for _, size := range []struct{ entries, tags int }{{10_000, 2}, {100_000, 2}, {1_000_000, 2}, {10_000, 20}, {100_000, 20}} {
		b.Run(fmt.Sprintf("entries=%d/tags=%d", size.entries, size.tags), func(b *testing.B) {
			ctx, db := context.Background(), new(table)
			cfg := db.config()
			cfg.MaxEntries = int64(size.entries)
			caches := []*cache{open(b, "", cfg), open(b, "", tagged(cfg, size.tags)), open(b, "", tagged(cfg, size.tags))}
			for _, c := range caches {
				for key := range size.entries {
					check(b, c.Set(ctx, key, row))
				}
			}
			liveHeap()
			defer keepWriting(b, 1000, func(n int) error { return caches[2].Group().Invalidate(ctx, rowTag(size.entries+size.tags+n)) })()

			var readers []func(int)
			for _, c := range caches {
				readers = append(readers, func(key int) { read(b, c, key) })
			}
			_, took := inTurns(b, size.entries, readers...)
			if loads := db.loads.Load(); loads > 0 {
				b.Fatalf("%d reads were no hits", loads)
			}
			b.ReportMetric(took[0], "untagged-ns")
			b.ReportMetric(took[1]/took[0], "x-tagged")
			b.ReportMetric(took[2]/took[0], "x-invalidating")
		})
	}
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
