package bench

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// builtFrom adds a cache whose value for a key is built from count rows, which the neighbouring keys share.
func builtFrom(b *testing.B, rows *cache, count, entries int) *cache {
	pages, err := tiered.New(rows.Group(), config{Name: "pages", TTL: time.Hour, MaxEntries: int64(entries), Load: func(ctx context.Context, key int) (string, error) {
		for i := range count {
			if _, err := rows.Get(ctx, key+i); err != nil {
				return "", err
			}
		}
		return row, nil
	}})
	check(b, err)
	return pages
}

// inTurns gives each reader its turns at the same Zipf keys, so that a machine's changing speed affects them alike.
// Every round has new draws, so rare keys stay rare. It returns the readers' times for one read: in the
// first rounds, which have most entries' first hits, and from then on.
func inTurns(b *testing.B, entries int, readers ...func(key int)) (first, later []float64) {
	const turn, firstRounds = drawCount / 2, 8
	z, draws := newZipf(entries), make([]int, turn)
	round := func(spent []float64) {
		for i := range draws {
			draws[i] = int(z.Uint64())
		}
		for i, read := range readers {
			began := time.Now()
			for _, key := range draws {
				read(key)
			}
			spent[i] += float64(time.Since(began)) / turn
		}
	}
	first, later = make([]float64, len(readers)), make([]float64, len(readers))
	for range firstRounds {
		round(first)
	}
	for b.Loop() {
		round(later)
	}
	for i := range readers {
		first[i] /= firstRounds
		later[i] /= float64(b.N)
	}
	b.ReportMetric(0, "ns/op")
	return first, later
}

// BenchmarkDerivedHit reads Zipf keys of a plain cache, and of one whose values are built from 20 rows each.
// Meanwhile rows of the same cache are deleted. No value was built from those, so one is
// rebuilt only if its first hit comes after more writes than the group remembers.
func BenchmarkDerivedHit(b *testing.B) {
	const sources = 20
	for _, size := range []struct{ entries, writes int }{{10_000, 1000}, {100_000, 1000}, {100_000, 20_000}, {1_000_000, 1000}} {
		b.Run(fmt.Sprintf("entries=%d/writes=%d", size.entries, size.writes), func(b *testing.B) {
			cfg := new(table).config()
			cfg.MaxEntries = int64(size.entries + sources)
			plain, rows := open(b, "", cfg), open(b, "", cfg)
			pages := builtFrom(b, rows, sources, size.entries)
			for key := range size.entries {
				read(b, plain, key)
				read(b, pages, key)
			}
			liveHeap()
			defer keepWriting(b, size.writes, func(n int) error { return rows.Delete(context.Background(), size.entries+sources+n) })()
			first, took := inTurns(b, size.entries, func(key int) { read(b, plain, key) }, func(key int) { read(b, pages, key) })
			b.ReportMetric(float64(pages.Stats().Loads.Total())-float64(size.entries), "rebuilt")
			b.ReportMetric(took[0], "plain-ns")
			b.ReportMetric(took[1]/took[0], "x-derived")
			b.ReportMetric(first[1]/first[0], "x-at-first")
		})
	}
}

// BenchmarkHitBesideALoad compares hits while no loader runs with hits while one does. Those have to search their contexts for a loader's.
func BenchmarkHitBesideALoad(b *testing.B) {
	type layer int
	for _, depth := range []int{0, 5} {
		b.Run(fmt.Sprint("layers=", depth), func(b *testing.B) {
			const entries = 100_000
			ctx, cfg := context.Background(), new(table).config()
			for i := range depth {
				ctx = context.WithValue(ctx, layer(i), i)
			}
			cfg.MaxEntries, cfg.LoadTimeout = entries+1, time.Minute
			c, draws := open(b, "", cfg), zipf(entries)
			for key := range entries {
				read(b, c, key)
			}
			var spent [2]time.Duration
			hits := func(which int) {
				began := time.Now()
				for _, key := range draws {
					if _, err := c.Get(ctx, key); err != nil {
						b.Error(err)
					}
				}
				spent[which] += time.Since(began)
			}
			for b.Loop() {
				hits(0)
				check(b, c.Delete(ctx, -1))
				_, err := c.GetOrLoad(ctx, -1, func(context.Context) (string, error) { hits(1); return row, nil })
				check(b, err)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(spent[0])/float64(b.N*drawCount), "alone-ns")
			b.ReportMetric(float64(spent[1])/float64(spent[0]), "x-beside")
		})
	}
}

// BenchmarkDeleteOfASource deletes batches of keys in three caches in turns: one with Settle off, a default one, and one that a loader has read.
func BenchmarkDeleteOfASource(b *testing.B) {
	for _, batch := range []int{1, 500} {
		b.Run(fmt.Sprint("keys=", batch), func(b *testing.B) {
			var caches []*cache
			for _, settle := range []time.Duration{tiered.Off, 0, 0} {
				cfg := new(table).config()
				cfg.Settle = settle
				caches = append(caches, open(b, redistest.Start(b).URL(), cfg))
			}
			read(b, builtFrom(b, caches[2], 1, 10), 0)
			var spent [3]time.Duration
			keys := make([]int, batch)
			for n := 0; b.Loop(); n++ {
				for i := range keys {
					keys[i] = n*batch + i
				}
				for i, c := range caches {
					began := time.Now()
					check(b, c.Delete(context.Background(), keys...))
					spent[i] += time.Since(began)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(spent[0].Microseconds())/float64(b.N*batch), "bare-µs/key")
			b.ReportMetric(float64(spent[1])/float64(spent[0]), "x-settling")
			b.ReportMetric(float64(spent[2])/float64(spent[0]), "x-source")
		})
	}
}

// BenchmarkDependencyMemory measures the largest heap while values are built from 20 rows each, hit and
// evicted, and as many keys are written. L1 holds only a thousand entries.
func BenchmarkDependencyMemory(b *testing.B) {
	for _, count := range []int{300_000, 1_000_000} {
		b.Run(fmt.Sprint("values=", count), func(b *testing.B) {
			before, cfg := liveHeap(), new(table).config()
			cfg.MaxEntries, cfg.Settle = 1000, tiered.Off
			rows := open(b, "", cfg)
			pages, most := builtFrom(b, rows, 20, 1000), 0.0
			for b.Loop() {
				for key := range count {
					read(b, pages, key)
					check(b, rows.Delete(context.Background(), -1-key))
					if read(b, pages, key); key%50_000 == 0 {
						most = max(most, liveHeap()-before)
					}
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(most/(1<<20), "most-MiB")
		})
	}
}

// keepWriting makes so many writes a second, numbered from 0. It makes up for the ticks that busy cores cost it.
func keepWriting(b *testing.B, rate int, write func(n int) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	writer.Go(func() {
		for start, done := time.Now(), 0; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			for ; done < int(time.Since(start).Seconds()*float64(rate)); done++ {
				if err := write(done); err != nil {
					b.Error(err)
					return
				}
			}
		}
	})
	return func() { cancel(); writer.Wait() }
}
