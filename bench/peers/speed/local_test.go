package speed

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
)

var sizes = []int{10_000, 100_000, 1_000_000}

// BenchmarkL1Hit reads resident keys in parallel.
func BenchmarkL1Hit(b *testing.B) {
	b.Run("key=int", func(b *testing.B) { runResident(b, intKey, intPeers(), readOnly, zipf, flat) })
	b.Run("key=string", func(b *testing.B) { runResident(b, stringKey, stringPeers(), readOnly, zipf, flat) })
}

// BenchmarkL1Mixed makes every tenth call a write, with no Redis.
func BenchmarkL1Mixed(b *testing.B) {
	b.Run("key=int", func(b *testing.B) { runResident(b, intKey, intPeers(), tenthWrites, zipf) })
	b.Run("key=string", func(b *testing.B) { runResident(b, stringKey, stringPeers(), tenthWrites, zipf) })
}

// BenchmarkL1Miss reads keys that nobody has read before, so each call loads and evicts.
func BenchmarkL1Miss(b *testing.B) {
	b.Run("key=int", func(b *testing.B) { runMisses(b, intKey, intPeers()) })
	b.Run("key=string", func(b *testing.B) { runMisses(b, stringKey, stringPeers()) })
}

// BenchmarkL1Heap is the heap of a million entries, in a cache with room for twice
// as many, and in a full one through which twice as many have passed.
func BenchmarkL1Heap(b *testing.B) {
	b.Run("key=int", func(b *testing.B) { runHeap(b, intKey, intPeers()) })
	b.Run("key=string", func(b *testing.B) { runHeap(b, stringKey, stringPeers()) })
}

// A mix makes the i-th call of a benchmark.
type mix[K key] func(local[K]) func(i int, key K) bool

func readOnly[K key](cache local[K]) func(int, K) bool {
	return func(_ int, key K) bool { return cache.get(key) }
}

func tenthWrites[K key](cache local[K]) func(int, K) bool {
	return func(i int, key K) bool {
		if i%10 == 0 {
			return cache.set(key)
		}
		return cache.get(key)
	}
}

func runResident[K key](b *testing.B, keyOf func(int) K, peers []localPeer[K], calls mix[K], patterns ...pattern) {
	for _, entries := range sizes {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			runPeers(b, makeKeys(entries, keyOf), peers, calls, patterns...)
		})
	}
}

func runPeers[K key](b *testing.B, keys []K, peers []localPeer[K], calls mix[K], patterns ...pattern) {
	draws := make([][]K, len(patterns))
	for i, pattern := range patterns {
		draws[i] = draw(keys, pattern)
	}
	for _, peer := range peers {
		b.Run("cache="+peer.name, func(b *testing.B) {
			db := new(source[K])
			cache := peer.open(b, db, 2*len(keys)) // so that no cache evicts, however unevenly its shards fill
			fill(b, cache, len(keys), func(i int) K { return keys[i] })
			for i, pattern := range patterns {
				b.Run("reads="+pattern.name, func(b *testing.B) { // nested, so that all rounds share one set-up
					runDraws(b, draws[i], calls(cache))
					if loads := db.loads.Load(); loads > 0 {
						b.Fatalf("%d reads went to the database", loads)
					}
				})
			}
		})
	}
}

func fill[K key](b *testing.B, cache local[K], count int, keyOf func(int) K) {
	const flushEvery = 1000
	for i := range count {
		if !cache.set(keyOf(i)) {
			b.Fatalf("key %v was not stored", keyOf(i))
		}
		if cache.flush != nil && (count-1-i)%flushEvery == 0 {
			cache.flush()
		}
	}
}

func runMisses[K key](b *testing.B, keyOf func(int) K, peers []localPeer[K]) {
	room := sizes[0]
	for _, peer := range peers {
		b.Run("cache="+peer.name, func(b *testing.B) {
			db := new(source[K])
			cache := peer.open(b, db, room)
			fill(b, cache, 2*room, func(i int) K { return keyOf(-1 - i) })
			var callers atomic.Int64
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for i := int(callers.Add(1)) * b.N; pb.Next(); i++ {
					if !cache.get(keyOf(i)) {
						failParallel(b, pb, keyOf(i))
					}
				}
			})
			if loads := db.loads.Load(); loads != int64(b.N) {
				b.Fatalf("%d loads for %d reads", loads, b.N)
			}
		})
	}
}

func runHeap[K key](b *testing.B, keyOf func(int) K, peers []localPeer[K]) {
	entries := sizes[len(sizes)-1]
	for _, state := range []struct {
		name          string
		room, written int
	}{{"roomy", 2 * entries, entries}, {"full", entries, 2 * entries}} {
		for _, peer := range peers {
			b.Run(fmt.Sprintf("state=%s/cache=%s", state.name, peer.name), func(b *testing.B) {
				before := liveHeap()
				cache := peer.open(b, new(source[K]), state.room)
				fill(b, cache, state.written, keyOf)
				var after float64
				for b.Loop() {
					after = liveHeap()
				}
				runtime.KeepAlive(cache)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric((after-before)/float64(entries), "heap-B/entry")
			})
		}
	}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
