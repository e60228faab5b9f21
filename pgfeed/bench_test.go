package pgfeed_test

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wait"
)

// benchFleet has the given number of users, an instance that reads the slot, and one that only hears the log.
func benchFleet(b *testing.B, users int) (active, other *instance) {
	f := newFleet(b, pgtest.Start(b, "shared_buffers=256MB", "min_wal_size=512MB"), redistest.Start(b), usersTable+published)
	f.db.Exec(fmt.Sprintf(`INSERT INTO users SELECT n, 1, 'name' FROM generate_series(0, %d) n`, users))
	f.direct = true
	active = f.open()
	cfg := active.config()
	cfg.CheckInterval = 0
	active.startFeed(cfg).awaitActive()
	other = f.open()
	for _, in := range []*instance{active, other} {
		eventually(b, func() error { return differs("the filter", in.users.Stats().Filter.State, "ready") })
	}
	return active, other
}

// timeDrop times a statement that changes user 0, from before it is sent until the instance has dropped that key.
func (in *instance) timeDrop(sql string) time.Duration {
	for !plumbing.CacheOf(in.users).Resident("0") {
		_, err := in.users.Get(in.t.Context(), 0)
		must(in.t, err)
	}
	start := time.Now()
	_, err := in.pool.Exec(in.t.Context(), sql)
	must(in.t, err)
	for plumbing.CacheOf(in.users).Resident("0") {
		if time.Sleep(100 * time.Microsecond); time.Since(start) > time.Minute {
			in.t.Fatal("the key was not dropped")
		}
	}
	return time.Since(start)
}

const changeUser0 = `UPDATE users SET team = team + 1 WHERE id = 0`

// BenchmarkCommitToDrop measures the delay while other rows change at a steady rate, ten in a transaction.
func BenchmarkCommitToDrop(b *testing.B) {
	const users = 100_000
	for _, rate := range []int{0, 10_000} {
		b.Run(fmt.Sprint("rows_per_second=", rate), func(b *testing.B) {
			active, other := benchFleet(b, users)
			start, done := time.Now(), make(chan struct{})
			var writer sync.WaitGroup
			writer.Go(func() {
				for rows := 0; rate > 0 && !wait.Closed(done); rows += 10 {
					time.Sleep(time.Until(start.Add(time.Duration(rows) * time.Second / time.Duration(rate))))
					if _, err := other.pool.Exec(b.Context(), `UPDATE users SET team = team + 1 WHERE id BETWEEN $1 + 1 AND $1 + 10`, rows%users); err != nil {
						b.Error(err)
						return
					}
				}
			})
			var delays []time.Duration
			for b.Loop() {
				delays = append(delays, other.timeDrop(changeUser0))
			}
			close(done)
			writer.Wait()
			slices.Sort(delays)
			b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(delays[len(delays)*99/100].Seconds()*1000, "p99-ms")
			b.ReportMetric(float64(active.feed.Stats().Rows)/time.Since(start).Seconds(), "rows/s")
		})
	}
}

// BenchmarkMillionRows times one transaction from its commit until another instance has dropped its last row.
func BenchmarkMillionRows(b *testing.B) {
	const rows = 1_000_000
	_, other := benchFleet(b, 0)
	runtime.GC()
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	before, peak := heap[0].Value.Uint64(), uint64(0)
	var took time.Duration
	for round := 0; b.Loop(); round++ {
		other.warm(0)
		_, err := other.pool.Exec(b.Context(), fmt.Sprintf(`INSERT INTO users SELECT %d + n, 1, 'name' FROM generate_series(1, %d) n; %s`, round*rows, rows, changeUser0))
		must(b, err)
		start := time.Now()
		for ; plumbing.CacheOf(other.users).Resident("0") && time.Since(start) < 2*time.Minute; time.Sleep(10 * time.Millisecond) {
			metrics.Read(heap)
			peak = max(peak, heap[0].Value.Uint64())
		}
		took += time.Since(start)
		must(b, differs("the last row is resident", plumbing.CacheOf(other.users).Resident("0"), false))
	}
	b.ReportMetric(float64(b.N*rows)/took.Seconds(), "rows/s")
	b.ReportMetric((float64(peak)-float64(before))/(1<<20), "heap-growth-MiB")
}
