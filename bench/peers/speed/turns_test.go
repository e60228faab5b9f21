package speed

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// The benchmarks in this file have two caches take short turns, so that a busy machine slows both alike.
// Each iteration is one turn of each. They report the medians of the turns, and of the turns' ratios.

// BenchmarkHitInTurns reads resident keys in parallel, beside Otter.
func BenchmarkHitInTurns(b *testing.B) {
	b.Run("key=int", func(b *testing.B) { hitsBesideOtter(b, intKey) })
	b.Run("key=string", func(b *testing.B) { hitsBesideOtter(b, stringKey) })
}

// BenchmarkFeaturesInTurns sets a hit with default settings beside one with Redis, metrics, the filter, ValidKey and Version.
func BenchmarkFeaturesInTurns(b *testing.B) {
	for _, entries := range sizes[:2] {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			keys := makeKeys(entries, stringKey)
			hitsInTurns(b, keys, [2]localPeer[string]{{"default", openL1Alone[string]}, {"all", openWithEverything(keys)}})
		})
	}
}

// BenchmarkMissInTurns reads keys that nobody has read before, beside Otter.
func BenchmarkMissInTurns(b *testing.B) {
	b.Run("key=int", func(b *testing.B) { missesBesideOtter(b, intKey) })
	b.Run("key=string", func(b *testing.B) { missesBesideOtter(b, stringKey) })
}

func besideOtter[K key]() [2]localPeer[K] { return [2]localPeer[K](commonPeers[K]()) }

func hitsBesideOtter[K key](b *testing.B, keyOf func(int) K) {
	for _, entries := range sizes {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) { hitsInTurns(b, makeKeys(entries, keyOf), besideOtter[K]()) })
	}
}

func hitsInTurns[K key](b *testing.B, keys []K, peers [2]localPeer[K]) {
	const readsInTurn = 1 << 18
	db := new(source[K])
	var caches [2]local[K]
	for i, peer := range peers {
		caches[i] = peer.open(b, db, 2*len(keys))
		fill(b, caches[i], len(keys), func(i int) K { return keys[i] })
	}
	for _, pattern := range []pattern{zipf, flat} {
		b.Run("reads="+pattern.name, func(b *testing.B) {
			draws := draw(keys, pattern)
			takeTurns(b, peers, readsInTurn, func(peer, calls int) bool {
				get, from, ok := caches[peer].get, rand.N(drawSize), true
				for i := from; i < from+calls; i++ {
					ok = get(draws[i&(drawSize-1)]) && ok
				}
				return ok
			})
			if loads := db.loads.Load(); loads > 0 {
				b.Fatalf("%d reads went to the database", loads)
			}
		})
	}
}

func missesBesideOtter[K key](b *testing.B, keyOf func(int) K) {
	const readsInTurn = 1 << 15
	db, peers, room := new(source[K]), besideOtter[K](), sizes[0]
	var caches [2]local[K]
	for i, peer := range peers {
		caches[i] = peer.open(b, db, room)
		fill(b, caches[i], 2*room, func(i int) K { return keyOf(-1 - i) })
	}
	var read atomic.Int64
	takeTurns(b, peers, readsInTurn, func(peer, calls int) bool {
		end, ok := int(read.Add(int64(calls))), true
		for i := end - calls; i < end; i++ {
			ok = caches[peer].get(keyOf(i)) && ok
		}
		return ok
	})
	if loads := db.loads.Load(); loads != read.Load() {
		b.Fatalf("%d loads for %d reads", loads, read.Load())
	}
}

// takeTurns has each processor make so many calls of one peer, and then of the other. Its "speed" is that of the first, against the second.
func takeTurns[K key](b *testing.B, peers [2]localPeer[K], calls int, run func(peer, calls int) bool) {
	var times [2][]float64
	var ratios []float64
	runtime.GC()
	for b.Loop() {
		for peer := range peers {
			var callers sync.WaitGroup
			began := time.Now()
			for range runtime.GOMAXPROCS(0) {
				callers.Go(func() {
					if !run(peer, calls) {
						b.Errorf("a read of %s has failed", peers[peer].name)
					}
				})
			}
			callers.Wait()
			times[peer] = append(times[peer], float64(time.Since(began))/float64(calls*runtime.GOMAXPROCS(0)))
		}
		ratios = append(ratios, times[1][len(ratios)]/times[0][len(ratios)])
	}
	median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ratios), "speed")
	for i, peer := range peers {
		b.ReportMetric(median(times[i]), "ns/"+peer.name)
	}
}
