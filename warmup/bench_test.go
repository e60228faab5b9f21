package warmup_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// deployment is an empty Redis.
type deployment struct {
	url     string
	client  redis.UniversalClient
	masters []*redistest.Server
}

func oneServer(b *testing.B) deployment {
	server := redistest.Start(b)
	return deployment{server.URL(), server.Client(), []*redistest.Server{server}}
}

func threeShards(b *testing.B) deployment {
	cluster := redistest.StartCluster(b)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	b.Cleanup(func() { _ = client.Close() })
	return deployment{cluster.URL(), client, cluster.Masters()}
}

func (d deployment) empty(b *testing.B) {
	for _, master := range d.masters {
		must(b, master.Client().Do(b.Context(), "flushall", "async").Err())
	}
	eventually(b, "the keys to be freed", func() bool {
		for _, master := range d.masters {
			if master.Client().InfoMap(b.Context(), "memory").Item("Memory", "lazyfree_pending_objects") != "0" {
				return false
			}
		}
		return true
	})
}

// cpu is the time that the masters have run for.
func (d deployment) cpu(b *testing.B) (used time.Duration) {
	for _, master := range d.masters {
		info := master.Client().InfoMap(b.Context(), "cpu")
		for _, field := range []string{"used_cpu_user", "used_cpu_sys"} {
			part, err := time.ParseDuration(info.Item("CPU", field) + "s")
			must(b, err)
			used += part
		}
	}
	return used
}

// BenchmarkWarm fills an empty L1 and an empty Redis from a stream of keys, at a rate that sets the pace and at one that does not.
//
//   - bare-ns/key is the time of pipelines that only SET entries of the same size, on the same servers.
//   - redis-ns/key is the CPU time that the warm-up takes on the masters.
//   - budget-used is the worst span's queries above the rate, as a share of the burst: over 1, the run fails.
func BenchmarkWarm(b *testing.B) {
	for _, on := range []struct {
		name  string
		start func(*testing.B) deployment
	}{{"server", oneServer}, {"cluster", threeShards}} {
		for _, run := range []struct{ rate, keys int }{{100, 100_000}, {5000, 200_000}, {5000, 1_000_000}} {
			b.Run(fmt.Sprintf("redis=%s/rate=%d/keys=%d", on.name, run.rate, run.keys), func(b *testing.B) {
				b.StopTimer()
				d := on.start(b)
				var bare, cpu time.Duration
				var heap, used float64
				for range b.N {
					cpu -= d.cpu(b)
					h, u := warmFromEmpty(b, d, run.keys, run.rate)
					heap, used, cpu = max(heap, h), max(used, u), cpu+d.cpu(b)
					entry, err := d.client.Get(b.Context(), entryPrefix+strconv.Itoa(run.keys/2)).Result()
					must(b, err)
					d.empty(b)
					bare += setBare(b, d.client, run.keys, entry)
					d.empty(b)
				}
				all := float64(b.N * run.keys)
				b.ReportMetric(float64(b.Elapsed())/all, "ns/key")
				b.ReportMetric(float64(bare)/all, "bare-ns/key")
				b.ReportMetric(float64(cpu)/all, "redis-ns/key")
				b.ReportMetric(heap/float64(run.keys), "heap-B/key")
				b.ReportMetric(used, "budget-used")
				if used > 1 {
					b.Error("the budget did not hold")
				}
			})
		}
	}
}

const entryPrefix = "tiercache:@rows:"

// setBare stores entry under each key. It has as many pipelines under way as a warm-up has chunks, and as long.
func setBare(b *testing.B, client redis.UniversalClient, keys int, entry string) time.Duration {
	const pipelines, length = 4, 500
	var taken atomic.Int64
	var sending sync.WaitGroup
	began := time.Now()
	for range pipelines {
		sending.Go(func() {
			for end := int(taken.Add(length)); end-length < keys; end = int(taken.Add(length)) {
				pipe := client.Pipeline()
				for key := end - length; key < min(end, keys); key++ {
					pipe.Set(b.Context(), entryPrefix+strconv.Itoa(key), entry, time.Hour)
				}
				if _, err := pipe.Exec(b.Context()); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	sending.Wait()
	return time.Since(began)
}

// warmFromEmpty measures the live heap as the source ends, when the run holds most.
func warmFromEmpty(b *testing.B, d deployment, keys, rate int) (heap, budgetUsed float64) {
	var mu sync.Mutex
	var at []time.Time
	db := &database{during: func(context.Context, int64, []int) error {
		mu.Lock()
		defer mu.Unlock()
		at = append(at, time.Now())
		return nil
	}}
	before := liveHeap()
	group := tiered.GroupConfig{
		Redis:   l2.Config{Prefix: "tiercache", URL: d.url, Timeout: 5 * time.Second}, // a pause of the machine must not lose fills
		Degrade: degrade.Config{Rate: float64(rate), Burst: rate / 4},
	}
	c := db.cache(b, group, holding(int64(keys)))
	defer c.Group().Close()

	b.StartTimer()
	p := warm(b, c, streamed(c, keys, func() error {
		heap = liveHeap() - before
		return nil
	}))
	b.StopTimer()
	wantCounts(b, p, counts{State: warmup.Done, Total: keys, Loaded: keys, Resident: keys})
	var stored int64
	for _, master := range d.masters {
		stored += master.Client().DBSize(b.Context()).Val()
	}
	if stored < int64(keys) {
		b.Fatalf("Redis has %d keys of %d", stored, keys)
	}
	return heap, excessOver(at, group.Degrade.Rate) / float64(group.Degrade.Burst)
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
