package speed

import (
	"context"
	"iter"
	"testing"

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

// local is a cache under test. get loads on a miss, and it and set report success.
type local[K key] struct {
	get, set func(K) bool
	flush    func() // waits for buffered writes; nil if there are none to wait for
}

type localPeer[K key] struct {
	name string
	open func(b *testing.B, db *source[K], room int) local[K]
}

func intPeers() []localPeer[int64] { return commonPeers[int64]() }

// stringPeers has one more than intPeers: sturdyc's keys are strings.
func stringPeers() []localPeer[string] {
	return append(commonPeers[string](), localPeer[string]{"sturdyc", openSturdyc})
}

func commonPeers[K key]() []localPeer[K] {
	return []localPeer[K]{
		{"tiercache", openL1Alone[K]},
		{"otter", openOtter[K](false)},
		{"otter-stats", openOtter[K](true)},
		{"ristretto", openRistretto[K]},
	}
}

func openL1Alone[K key](b *testing.B, db *source[K], room int) local[K] {
	return localOf(newTiercache(b, l2.Config{}, tiered.Config[K, product]{Load: db.Load, MaxEntries: int64(room)}))
}

// openWithEverything turns on all that could slow a hit.
func openWithEverything[K key](keys []K) func(*testing.B, *source[K], int) local[K] {
	return func(b *testing.B, db *source[K], room int) local[K] {
		var zero K
		cache := newTiercache(b, l2.Config{Prefix: "tiercache", URL: redistest.Start(b).URL()}, tiered.Config[K, product]{
			Load:       db.Load,
			MaxEntries: int64(room),
			StaleFor:   ttl,
			ValidKey:   func(key K) bool { return key != zero },
			Version:    func(p product) int64 { return p.Version },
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
}

func localOf[K key](cache *tiered.Cache[K, product]) local[K] {
	return local[K]{
		get: func(key K) bool { p, err := cache.Get(ctx, key); return err == nil && p.ID == row.ID },
		set: func(key K) bool { return cache.Set(ctx, key, row) == nil },
	}
}

func openOtter[K key](withStats bool) func(*testing.B, *source[K], int) local[K] {
	return func(b *testing.B, db *source[K], room int) local[K] {
		options := &otter.Options[K, product]{MaximumSize: room, ExpiryCalculator: otter.ExpiryWriting[K, product](ttl)}
		if withStats {
			options.StatsRecorder = stats.NewCounter()
		}
		cache, err := otter.New(options)
		check(b, err)
		b.Cleanup(func() { cache.StopAllGoroutines() })
		var loader otter.Loader[K, product] = otter.LoaderFunc[K, product](db.Load)
		return local[K]{
			get:   func(key K) bool { p, err := cache.Get(ctx, key, loader); return err == nil && p.ID == row.ID },
			set:   func(key K) bool { cache.Set(key, row); return true },
			flush: cache.CleanUp,
		}
	}
}

// openRistretto loads without joining calls for one key, which Ristretto leaves to its user.
func openRistretto[K key](b *testing.B, db *source[K], room int) local[K] {
	cache, err := ristretto.NewCache(&ristretto.Config[K, product]{
		NumCounters: 10 * int64(room), MaxCost: int64(room), BufferItems: 64, IgnoreInternalCost: true,
	})
	check(b, err)
	b.Cleanup(cache.Close)
	return local[K]{
		get: func(key K) bool {
			p, ok := cache.Get(key)
			if !ok {
				p, _ = db.Load(ctx, key)
				cache.SetWithTTL(key, p, 1, ttl)
			}
			return p.ID == row.ID
		},
		set:   func(key K) bool { return cache.SetWithTTL(key, row, 1, ttl) },
		flush: cache.Wait,
	}
}

func openSturdyc(_ *testing.B, db *source[string], room int) local[string] {
	const shards, evictPercent = 64, 10
	// The goroutine that evicts cannot be stopped, and would keep the cache alive through later benchmarks.
	cache := sturdyc.New[product](room, shards, ttl, evictPercent, sturdyc.WithNoContinuousEvictions())
	fetch := func(ctx context.Context) (product, error) { return db.Load(ctx, "") }
	return local[string]{
		get: func(key string) bool {
			p, err := cache.GetOrFetch(ctx, key, fetch)
			return err == nil && p.ID == row.ID
		},
		set: func(key string) bool { cache.Set(key, row); return true },
	}
}
