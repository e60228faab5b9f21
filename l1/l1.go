// Package l1 is the in-process tier of package tiered. Programs use tiered, and
// have no need to import this package.
//
// Entries live in a hash table that is read without locks, and in which a write
// shows at once (table.go, node.go). When the cache is full, a new entry first waits in a
// small queue, the window (window.go), as in W-TinyLFU. Most keys are asked for only once, and go
// when they leave the window (evict.go). The others contend with idle entries for their
// places (contest.go), and Ristretto decides by how often each was used (admission.go).
//
// Callers never wait for Ristretto. They keep count of the room in use (policy.go), and one
// goroutine for each cache holds the contests and frees expired entries (upkeep.go).
// A hit late in an entry's life marks it for renewal (renewal.go).
//
// The capacity can change while the cache is in use (resize.go). Whether it is too small (pressure.go)
// shows in the keys that are evicted and come back (returns.go).
package l1

import (
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/highwater"
	"github.com/tiercache/tiercache/internal/tally"
	"github.com/tiercache/tiercache/internal/wait"
)

// Config describes a cache. Exactly one of MaxBytes and MaxEntries must be positive.
type Config struct {
	MaxBytes   int64
	MaxEntries int64
	// OnHits is called by some of the calls of Get that find an entry: by the first after a pause, and then about ten times a second. It may be nil.
	OnHits func()
}

// Entry is a value and its deadlines, which are readings of [Cache.Now].
// Its fields must not change once it has been put.
type Entry[V any] struct {
	// Resets is what [Cache.Resets] returned before the value was read from its source.
	// If that count has grown since, the entry is suspect: it may have missed a write.
	Resets uint64
	// The entry is fresh until Expires, and kept until StaleUntil.
	Expires, StaleUntil time.Duration
	// Exact makes every hit read the real clock. Otherwise a hit may use a recent
	// reading, which is too old if the process was paused.
	Exact bool
	// Foreseen says that no read has asked for the entry, but some are expected, as after a write
	// or a warm-up. In a full cache it contends for a place even if it has not been hit by then.
	Foreseen bool
	// renewal is how many milliseconds before Expires the entry comes due, or else notRenewed or due.
	// It fits in the padding after the flags, and is accessed atomically.
	renewal uint32
	Value   V
}

// Cache holds entries within a capacity. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	resets    atomic.Uint64 // counts the calls of Suspect and Clear
	lastClear atomic.Uint64 // what resets was just after the last Clear
	hits      *tally.Striped
	clock     clock
	table     table[K, V]

	used      *wait.Activity // hits and stores
	cleared   wait.Bell
	closing   chan struct{}
	closeOnce sync.Once
	upkeep    sync.WaitGroup

	resizing sync.Mutex // lets one Resize run at a time
	policy   policy[K, V]
}

// New starts a cache. Close it when done.
func New[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	if cfg.MaxBytes < 0 || cfg.MaxEntries < 0 || (cfg.MaxBytes > 0) == (cfg.MaxEntries > 0) {
		return nil, errors.New("l1: exactly one of MaxBytes and MaxEntries must be positive")
	}
	c := &Cache[K, V]{hits: new(tally.Striped), used: wait.NewActivity(), cleared: wait.NewBell(), closing: make(chan struct{})}
	c.clock.init(func() {
		if c.used.Note(); cfg.OnHits != nil {
			cfg.OnHits()
		}
	})
	c.table.init()
	c.policy.limits.Store(newLimits[K, V](cfg))
	c.policy.capacity.Store(c.policy.limits.Load().capacity)
	c.policy.table, c.policy.wake = &c.table, wait.NewBell()
	c.policy.pressure.clock, c.policy.pressure.hits = &c.clock, c.hits
	c.policy.window.share = firstShare
	c.upkeep.Go(c.keepUp)
	return c, nil
}

// UseAge gives the function that says for how long a value has been in the cache, for [Stats.EvictedAge].
// It runs under the cache's locks. Call UseAge before anything is stored.
func (c *Cache[K, V]) UseAge(age func(value *V, now time.Duration) time.Duration) {
	c.policy.pressure.ageOf = age
}

// Now is the cache's monotonic clock.
func (c *Cache[K, V]) Now() time.Duration { return c.clock.now() }

// At converts a reading of [time.Now] to the cache's clock.
func (c *Cache[K, V]) At(t time.Time) time.Duration { return t.Sub(c.clock.start) }

// Get returns the key's entry if it is fresh and not suspect, else nil. It counts
// as a use, and makes the entry [Entry.Due] if the time given to [Entry.RenewAt] has come.
func (c *Cache[K, V]) Get(key K) *Entry[V] {
	n := c.table.find(key)
	if n == nil {
		return nil
	}
	if n.reported.Load() != c.policy.reportQuota.Load() {
		c.policy.report(n)
	}
	e := &n.entry
	if e.Resets != c.resets.Load() {
		return nil
	}
	// The horizon is read here because a method of the clock would not be inlined in generic code, and the call shows in a hit's time.
	horizon := time.Duration(c.clock.horizon.Load())
	now := horizon - clockMargin
	if e.Exact || horizon >= e.Expires {
		if now = c.clock.refresh(); now >= e.Expires {
			return nil
		}
	}
	e.MarkIfDue(now)
	if c.hits.Inc() {
		n.countSample()
	}
	return e
}

// Peek returns the key's entry even if it is stale or suspect, else nil. It does not count as a use.
func (c *Cache[K, V]) Peek(key K) *Entry[V] {
	if n := c.table.find(key); n != nil && c.kept(&n.entry, c.Now()) {
		return &n.entry
	}
	return nil
}

// kept reports whether an entry may still be served, if only as stale.
func (c *Cache[K, V]) kept(e *Entry[V], now time.Duration) bool {
	return e.Resets >= c.lastClear.Load() && now < e.StaleUntil
}

// Store copies an entry into the cache, where the next Get sees it. The cache
// keeps the key. An entry larger than the whole capacity only removes the key's older one.
// size is the heap that key and value hold beyond their own bytes.
// Store never waits, so it can be called under a lock; call [Cache.Settle] afterwards.
func (c *Cache[K, V]) Store(key K, e Entry[V], size int64) {
	if key == key { // a key with a NaN in it could never be found, nor evicted
		n := c.table.newNode(key)
		n.weight, n.entry = c.policy.limits.Load().weightOf(size), e
		c.policy.store(n)
		c.used.Note()
	}
}

// Fits reports whether an entry of this size, as given to [Cache.Store], is within the capacity.
func (c *Cache[K, V]) Fits(size int64) bool {
	limits := c.policy.limits.Load()
	return int64(limits.weightOf(size).cost()) <= limits.capacity
}

// Settle brings the cache back within its capacity after Store. It never
// waits for Ristretto: until that has decided, the cache may be over by one
// entry and a 64th of its capacity, or by up to 32 entries if that is more.
func (c *Cache[K, V]) Settle() { c.policy.settle() }

// WidenWindow makes sure that new entries get a fifth of the capacity before they have to compete with
// those that are read more. Call it before storing entries that nobody has asked for yet. The share adapts again from there.
func (c *Cache[K, V]) WidenWindow() {
	w := &c.policy.window
	w.mu.Lock()
	defer w.mu.Unlock()
	w.share = max(w.share, wideShare)
}

// Delete removes the key's entry.
func (c *Cache[K, V]) Delete(key K) {
	if c.table.find(key) != nil {
		c.policy.delete(key, nil)
	} else {
		c.policy.forget(key)
	}
}

// DeleteFunc removes the entries for which unwanted reports true.
func (c *Cache[K, V]) DeleteFunc(unwanted func(*Entry[V]) bool) {
	for shard := range shardCount {
		for n := range c.table.nodes(shard) {
			if unwanted(&n.entry) {
				c.policy.delete(n.key, n)
			}
		}
	}
}

// Keys yields the keys of the entries, whether or not they can still be served.
func (c *Cache[K, V]) Keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		for shard := range shardCount {
			for n := range c.table.nodes(shard) {
				if !yield(c.table.detached(n.key)) {
					return
				}
			}
		}
	}
}

// Resets counts the calls of Suspect and Clear.
func (c *Cache[K, V]) Resets() uint64 { return c.resets.Load() }

// Suspect hides all present entries from Get. Peek still returns them, as stale values.
func (c *Cache[K, V]) Suspect() { c.resets.Add(1) }

// Clear hides all present entries at once. Their memory is freed in the background.
func (c *Cache[K, V]) Clear() {
	resets := c.resets.Add(1)
	highwater.Raise(&c.lastClear, resets)
	c.cleared.Ring()
}

// Stats is a snapshot of a cache's counters.
type Stats struct {
	Hits      uint64 // calls of Get that returned an entry
	Evictions uint64 // entries evicted or refused for lack of room
	Entries   int64
	// Budget is MaxBytes or MaxEntries, or what Resize was last given. Capacity is the part of it that is
	// left for entries, and Used what they take. All three are in the same unit, bytes or entries.
	Budget, Capacity, Used int64
	// EvictedAge is about the median age of the entries evicted in the last half minute to a minute. It is 0 if there were none.
	EvictedAge time.Duration
	// TooSmall says that in that time many misses were of keys that keep being evicted before they expire.
	TooSmall bool
}

// Stats returns the cache's counters.
func (c *Cache[K, V]) Stats() Stats {
	p, limits := &c.policy, c.policy.limits.Load()
	stats := Stats{
		Hits:      c.hits.Load(),
		Evictions: p.evictions.Load(),
		Entries:   p.entries.Load(),
		Budget:    limits.budget,
		Capacity:  limits.capacity,
		Used:      p.used.Load(),
	}
	p.window.mu.Lock()
	defer p.window.mu.Unlock()
	stats.EvictedAge, stats.TooSmall = p.pressure.measure()
	return stats
}

// Close stops the cache's goroutines and frees its entries. Other calls may overlap it.
func (c *Cache[K, V]) Close() {
	c.Clear()
	c.closeOnce.Do(func() {
		close(c.closing)
		c.upkeep.Wait()
		c.DeleteFunc(func(*Entry[V]) bool { return true })
		c.policy.close()
	})
}
