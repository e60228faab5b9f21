package speed

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"
	"github.com/maypok86/otter/v2/stats"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/viccon/sturdyc"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

// local is a cache under test. Its functions report success.
type local[K key] struct{ get, set func(K) bool }

type localPeer[K key] struct {
	name string
	open func(b *testing.B, db *source[K], keys []K) local[K]
}

// BenchmarkL1Hit reads 10,000 Zipf keys in parallel, all of them resident.
func BenchmarkL1Hit(b *testing.B) {
	b.Run("key=string", func(b *testing.B) {
		runLocal(b, stringKey, readOnly, append(hitPeers[string](), localPeer[string]{"sturdyc", openSturdyc}))
	})
	b.Run("key=int", func(b *testing.B) { runLocal(b, intKey, readOnly, hitPeers[int64]()) })
}

// BenchmarkL1Mixed makes every tenth call a write, with no Redis.
func BenchmarkL1Mixed(b *testing.B) {
	b.Run("key=string", func(b *testing.B) {
		runLocal(b, stringKey, tenthWrites, append(mixedPeers[string](), localPeer[string]{"sturdyc", openSturdyc}))
	})
	b.Run("key=int", func(b *testing.B) { runLocal(b, intKey, tenthWrites, mixedPeers[int64]()) })
}

func hitPeers[K key]() []localPeer[K] {
	return append([]localPeer[K]{{"tiercache", openWithEverything[K]}}, otherPeers[K]()...)
}

func mixedPeers[K key]() []localPeer[K] {
	return append([]localPeer[K]{
		{"tiercache", openL1Alone[K](func(p product) int64 { return 40 + int64(len(p.Name)) })},
		{"tiercache-json", openL1Alone[K](nil)},
	}, otherPeers[K]()...)
}

func otherPeers[K key]() []localPeer[K] {
	return []localPeer[K]{{"otter", openOtter[K](false)}, {"otter-stats", openOtter[K](true)}, {"ristretto", openRistretto[K]}}
}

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

func runLocal[K key](b *testing.B, keyOf func(int) K, mix func(local[K]) func(int, K) bool, peers []localPeer[K]) {
	keys := makeKeys(keyCount, keyOf)
	for _, peer := range peers {
		b.Run("cache="+peer.name, func(b *testing.B) {
			db := new(source[K])
			cache := peer.open(b, db, keys)
			for _, key := range keys {
				cache.get(key)
			}
			db.loads.Store(0)
			b.Run("zipf", func(b *testing.B) { // nested, so that all rounds share one set-up
				runZipf(b, keys, mix(cache))
				if loads := db.loads.Load(); loads > 0 {
					b.Fatalf("%d reads went to the database", loads)
				}
			})
		})
	}
}

func openWithEverything[K key](b *testing.B, db *source[K], keys []K) local[K] {
	var zero K
	cache := newTiercache(b, l2.Config{URL: redistest.Start(b).URL()}, tiered.Config[K, product]{
		Load:     db.Load,
		StaleFor: time.Hour,
		ValidKey: func(key K) bool { return key != zero },
		Version:  func(p product) int64 { return p.Version },
		Filter: &tiered.Filter[K]{Keys: func(context.Context) iter.Seq2[K, error] {
			return func(yield func(K, error) bool) {
				for _, key := range keys {
					if !yield(key, nil) {
						return
					}
				}
			}
		}},
	})
	check(b, cache.RebuildFilter(ctx))
	check(b, prometheus.NewRegistry().Register(metrics.NewCollector(cache.Group())))
	return localOf(cache)
}

func openL1Alone[K key](cost func(product) int64) func(*testing.B, *source[K], []K) local[K] {
	return func(b *testing.B, db *source[K], _ []K) local[K] {
		return localOf(newTiercache(b, l2.Config{}, tiered.Config[K, product]{Load: db.Load, Cost: cost}))
	}
}

func localOf[K key](cache *tiered.Cache[K, product]) local[K] {
	return local[K]{
		get: func(key K) bool { p, err := cache.Get(ctx, key); return err == nil && p.ID == row.ID },
		set: func(key K) bool { return cache.Set(ctx, key, row) == nil },
	}
}

func openOtter[K key](withStats bool) func(*testing.B, *source[K], []K) local[K] {
	return func(b *testing.B, db *source[K], _ []K) local[K] {
		options := &otter.Options[K, product]{MaximumSize: roomy, ExpiryCalculator: otter.ExpiryWriting[K, product](ttl)}
		if withStats {
			options.StatsRecorder = stats.NewCounter()
		}
		cache, err := otter.New(options)
		check(b, err)
		b.Cleanup(func() { cache.StopAllGoroutines() })
		var loader otter.Loader[K, product] = otter.LoaderFunc[K, product](db.Load)
		return local[K]{
			get: func(key K) bool { p, err := cache.Get(ctx, key, loader); return err == nil && p.ID == row.ID },
			set: func(key K) bool { cache.Set(key, row); return true },
		}
	}
}

func openRistretto[K key](b *testing.B, _ *source[K], keys []K) local[K] {
	cache, err := ristretto.NewCache(&ristretto.Config[K, product]{
		NumCounters: 10 * roomy, MaxCost: roomy, BufferItems: 64, IgnoreInternalCost: true,
	})
	check(b, err)
	b.Cleanup(cache.Close)
	set := func(key K) bool { return cache.SetWithTTL(key, row, 1, ttl) }
	for _, key := range keys {
		set(key)
	}
	cache.Wait()
	return local[K]{get: func(key K) bool { p, ok := cache.Get(key); return ok && p.ID == row.ID }, set: set}
}

// openSturdyc has no twin for integers: sturdyc's keys are strings.
func openSturdyc(_ *testing.B, db *source[string], _ []string) local[string] {
	const shards, evictPercent = 64, 10
	cache := sturdyc.New[product](roomy, shards, ttl, evictPercent)
	fetch := func(ctx context.Context) (product, error) { return db.Load(ctx, "") }
	return local[string]{
		get: func(key string) bool {
			p, err := cache.GetOrFetch(ctx, key, fetch)
			return err == nil && p.ID == row.ID
		},
		set: func(key string) bool { cache.Set(key, row); return true },
	}
}
