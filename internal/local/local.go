// Package local is L1's only writer. It orders what loads and writes do to each
// key, so that a write wins over any load that was under way.
//
// The readers that miss a key share one [Call], as in singleflight (call.go). A
// write invalidates the key's call, which then answers its readers but stores
// nothing (write.go). If that keeps happening, the key's calls follow one another
// (contention.go). Reads go through [View], which takes no lock (view.go).
//
// A key's entry is stored only under the lock of the key's shard. No method holds two
// of those locks, and none runs a user's function or waits while it holds one.
package local

import (
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l1"
)

const shardCount = 64

// Cache is L1, with the calls and the writes that are under way. S is what a call's users keep in it.
type Cache[K comparable, V, S any] struct {
	View[K, V]
	tombstoneTTL  time.Duration
	seed          maphash.Seed
	contendedKeys atomic.Int64 // in all the shards' maps, so that an ordinary miss takes no lock to ask
	shards        [shardCount]shard[K, V, S]
}

type shard[K comparable, V, S any] struct {
	mu         sync.Mutex // guards the rest
	calls      map[K]*Call[K, V, S]
	writers    map[K]*writers
	contention map[K]*contention
	tick       wire.Tick
	_          [24]byte
}

// New starts a cache, which remembers a removed entry's version for tombstoneTTL. table has the invalidations of its entries' tags.
// Close it when done.
func New[K comparable, V, S any](cfg l1.Config, tombstoneTTL time.Duration, table *tags.Table) (*Cache[K, V, S], error) {
	entries, err := l1.New[K, entry.Item[V]](cfg)
	if err != nil {
		return nil, err
	}
	entries.UseAge((*entry.Item[V]).Age)
	return &Cache[K, V, S]{View: View[K, V]{entries, table, new(tagging)}, tombstoneTTL: tombstoneTTL, seed: maphash.MakeSeed()}, nil
}

// UseGenerations is for a cache whose values have tags of their own: see [entry.TagClock]. Call it before anything else.
func (c *Cache[K, V, S]) UseGenerations(generation func() uint64) { c.tagging.generation = generation }

// Close frees the entries.
func (c *Cache[K, V, S]) Close() { c.l1.Close() }

// Resize sets L1's budget, and returns once L1 is within it.
func (c *Cache[K, V, S]) Resize(budget int64) { c.l1.Resize(budget) }

// Fits reports whether L1 could hold an entry whose draft has this size.
func (c *Cache[K, V, S]) Fits(size int64) bool { return c.l1.Fits(size) }

// WidenWindow makes room in L1 for entries that nobody has read yet.
func (c *Cache[K, V, S]) WidenWindow() { c.l1.WidenWindow() }

// Keys yields the keys that L1 holds.
func (c *Cache[K, V, S]) Keys() iter.Seq[K] { return c.l1.Keys() }

// Clear invalidates every entry and call.
func (c *Cache[K, V, S]) Clear() { c.l1.Clear() }

// Suspect keeps every present entry from being a hit, because a write may have been missed.
// Unless since is zero, it also deletes the entries fetched from Redis since then: Redis
// had lost writes, so they may be overwritten values, which must not be served even as stale.
func (c *Cache[K, V, S]) Suspect(since time.Time) {
	c.l1.Suspect()
	if since.IsZero() {
		return
	}
	for i := range c.shards { // a store that holds a lock now must end before the deletion begins
		c.shards[i].mu.Lock()
		c.shards[i].mu.Unlock() //nolint:staticcheck // getting the lock is the point
	}
	now, ago := c.l1.Now(), time.Since(since)
	c.l1.DeleteFunc(func(e *entry.Entry[V]) bool { return e.Value.FetchedWithin(ago, now) })
}

func (c *Cache[K, V, S]) lock(key K) *shard[K, V, S] {
	s := &c.shards[maphash.Comparable(c.seed, key)%shardCount]
	s.mu.Lock()
	return s
}

// NewestVersion is the newest version of the key that L1 knows.
func (c *Cache[K, V, S]) NewestVersion(key K) (v entry.Version) {
	if c.tombstoneTTL > 0 {
		if e := c.l1.Peek(key); e != nil {
			return e.Value.Version()
		}
	}
	return v
}

// removeLocked deletes the key's entry. If a version is known, it leaves a tombstone with the
// newest one, so that an older value cannot be stored afterwards. The caller holds the key's shard.
func (c *Cache[K, V, S]) removeLocked(key entry.Key[K], version entry.Version) {
	if version = version.Max(c.NewestVersion(key.Key)); version == (entry.Version{}) {
		c.l1.Delete(key.Key)
		return
	}
	tombstone := entry.Entry[V]{Resets: c.Resets(), StaleUntil: c.Now() + c.tombstoneTTL}
	tombstone.Value.SetVersion(version)
	c.l1.Store(key.Key, tombstone, int64(len(key.Text)))
}
