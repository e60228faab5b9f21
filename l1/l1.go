// Package l1 is the in-process tier of package tiered, which is what most
// programs want.
//
// Ristretto decides which entries are admitted and evicted, and keeps the
// budget. Its writes are buffered and can reorder, so reads go through a
// lock-free index of the same entries, in which a write shows at once.
package l1

import (
	"context"
	"errors"
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tiercache/tiercache/internal/tally"
)

const (
	// indexOverhead is the heap that Ristretto's two maps and the index spend on an entry.
	indexOverhead = 192
	// The coarse clock moves every tick, and is trusted until clockMargin before a deadline.
	tick        = 100 * time.Millisecond
	clockMargin = time.Second
)

// Config sets the budget. Exactly one of its fields must be positive.
type Config struct {
	MaxBytes   int64
	MaxEntries int64
}

// Entry is a value and its deadlines, which are readings of [Cache.Now].
// It must not change once it has been put.
type Entry[V any] struct {
	coarseUntil time.Duration // fresh for sure while the coarse clock is below this
	// Epoch is what [Cache.Epoch] returned before the value was read from its source.
	Epoch uint64
	Value V
	// The entry is fresh until Expires, and kept until StaleUntil.
	Expires, StaleUntil time.Duration
	// Exact makes every hit read the real clock, which a paused process cannot leave behind.
	Exact bool
}

// node is a key's place in the cache. A new value of like size takes over the
// old one's node, so an update costs Ristretto nothing.
type node[K comparable, V any] struct {
	entry    atomic.Pointer[Entry[V]] // nil once the node has left the cache
	key      K
	reported atomic.Uint32 // see policy.report
	heat     atomic.Uint32 // recent reads, estimated
	admitted atomic.Bool   // has moved from the window to Ristretto
	cost     int64
	next     *node[K, V] // in the window
}

// Cache holds entries within a budget. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	index  *xsync.Map[K, *node[K, V]]
	front  front[K, V]
	coarse atomic.Int64  // a recent reading of Now
	epoch  atomic.Uint64 // entries of an earlier epoch are suspect
	floor  atomic.Uint64 // entries of an epoch below this are cleared
	start  time.Time
	seed   maphash.Seed
	policy *policy[K, V]
	// overhead is added to each entry's size; zero when the budget counts entries.
	overhead int64

	hits      *tally.Striped
	stopTicks context.CancelFunc
	ticking   sync.WaitGroup

	_         [64]byte // keeps writers off the cache lines that hits read
	used      atomic.Int64
	evictions atomic.Uint64
}

// New starts a cache. Close it when done.
func New[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	if cfg.MaxBytes < 0 || cfg.MaxEntries < 0 || (cfg.MaxBytes > 0) == (cfg.MaxEntries > 0) {
		return nil, errors.New("l1: exactly one of MaxBytes and MaxEntries must be positive")
	}
	shares := divide(cfg)
	c := &Cache[K, V]{
		index: xsync.NewMap[K, *node[K, V]](),
		front: make(front[K, V], shares.frontSlots),
		start: time.Now(),
		seed:  maphash.MakeSeed(),
		hits:  new(tally.Striped),
	}
	if cfg.MaxBytes > 0 {
		c.overhead = indexOverhead + int64(unsafe.Sizeof(node[K, V]{})+unsafe.Sizeof(Entry[V]{}))
	}
	var err error
	if c.policy, err = newPolicy(c, shares); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, c.stopTicks = context.WithCancel(context.Background())
	c.ticking.Go(func() { c.keepTime(ctx) })
	c.ticking.Go(func() { c.keepTidy(ctx) })
	return c, nil
}

// Now is the cache's monotonic clock.
func (c *Cache[K, V]) Now() time.Duration { return time.Since(c.start) }

// At converts a reading of [time.Now] to the cache's clock.
func (c *Cache[K, V]) At(t time.Time) time.Duration { return t.Sub(c.start) }

// Get returns the key's entry if it is fresh and not suspect, else nil. It counts as a use.
func (c *Cache[K, V]) Get(key K) *Entry[V] {
	hash := c.hash(key)
	n := c.front.slot(hash).Load()
	if n == nil || n.key != key || n.entry.Load() == nil {
		if n, _ = c.index.Load(key); n == nil {
			return nil
		}
	}
	if n.reported.Load() != c.policy.allowance.Load() {
		c.policy.report(n)
	}
	e := n.entry.Load()
	if e == nil || e.Epoch != c.epoch.Load() {
		return nil
	}
	if time.Duration(c.coarse.Load()) >= e.coarseUntil && c.Now() >= e.Expires {
		return nil
	}
	if c.hits.Inc() {
		c.front.promote(hash, n)
		if n.heat.Load() < math.MaxInt32 {
			n.heat.Add(tally.SampleRate)
		}
	}
	return e
}

func (c *Cache[K, V]) hash(key K) uint64 { return maphash.Comparable(c.seed, key) }

// Peek returns the key's entry even if it is stale or suspect, else nil. It does not count as a use.
func (c *Cache[K, V]) Peek(key K) *Entry[V] {
	n, ok := c.index.Load(key)
	if !ok {
		return nil
	}
	e := n.entry.Load()
	if e == nil { // Put may be replacing the node, which it does within the index's lock
		c.index.Compute(key, func(current *node[K, V], present bool) (*node[K, V], xsync.ComputeOp) {
			if present {
				e = current.entry.Load()
			}
			return current, xsync.CancelOp
		})
	}
	if e == nil || !c.kept(e, c.Now()) {
		return nil
	}
	return e
}

func (c *Cache[K, V]) kept(e *Entry[V], now time.Duration) bool {
	return e.Epoch >= c.floor.Load() && now < e.StaleUntil
}

// Put stores an entry whose key and value take size bytes. The next Get sees
// it. It never waits, so it can be called under a lock; call [Cache.Settle] afterwards.
func (c *Cache[K, V]) Put(key K, e *Entry[V], size int64) {
	if !e.Exact {
		e.coarseUntil = max(e.Expires, 0) - clockMargin
	}
	cost := int64(1)
	if c.overhead > 0 {
		cost = c.overhead + min(max(size, 0), math.MaxInt64/4)
	}
	old, ok := c.index.Load(key)
	if ok && cost <= old.cost && cost >= old.cost-old.cost/4 {
		if current := old.entry.Load(); current != nil && old.entry.CompareAndSwap(current, e) {
			return
		}
	}
	n := &node[K, V]{key: key, cost: cost}
	n.entry.Store(e)
	n.reported.Store(c.policy.allowance.Load() - reportBurst)
	c.used.Add(cost)
	// The old node ends within the index's lock, or the front could serve it after a later write.
	c.index.Compute(key, func(current *node[K, V], _ bool) (*node[K, V], xsync.ComputeOp) {
		old, ok = current, current != nil && current.entry.Swap(nil) != nil
		return n, xsync.UpdateOp
	})
	if ok {
		n.heat.Store(old.heat.Load())
		c.unlink(old)
		c.policy.forget(old)
	}
	c.policy.enter(n)
}

// Settle brings the cache back within its budget after Put. It may wait briefly for Ristretto.
func (c *Cache[K, V]) Settle() { c.policy.settle() }

// Delete removes the key's entry.
func (c *Cache[K, V]) Delete(key K) {
	if n, ok := c.index.Load(key); ok {
		c.discard(n)
	}
}

// DeleteFunc removes the entries for which unwanted reports true.
func (c *Cache[K, V]) DeleteFunc(unwanted func(*Entry[V]) bool) {
	c.index.Range(func(_ K, n *node[K, V]) bool {
		if e := n.entry.Load(); e != nil && unwanted(e) && n.entry.CompareAndSwap(e, nil) {
			c.unlink(n)
			c.policy.forget(n)
		}
		return true
	})
}

func (c *Cache[K, V]) discard(n *node[K, V]) {
	if n.entry.Swap(nil) != nil {
		c.unlink(n)
		c.policy.forget(n)
	}
}

func (c *Cache[K, V]) evict(n *node[K, V]) {
	if n != nil && n.entry.Swap(nil) != nil {
		c.unlink(n)
		c.evictions.Add(1)
	}
}

func (c *Cache[K, V]) unlink(n *node[K, V]) {
	c.used.Add(-n.cost)
	c.front.drop(c.hash(n.key), n)
	c.index.Compute(n.key, func(current *node[K, V], _ bool) (*node[K, V], xsync.ComputeOp) {
		if current == n {
			return nil, xsync.DeleteOp
		}
		return current, xsync.CancelOp
	})
}

// Epoch changes with each Suspect and Clear.
func (c *Cache[K, V]) Epoch() uint64 { return c.epoch.Load() }

// Suspect hides all present entries from Get, and leaves them to Peek.
func (c *Cache[K, V]) Suspect() { c.epoch.Add(1) }

// Clear hides all present entries at once. Their memory is freed in the background.
func (c *Cache[K, V]) Clear() {
	epoch := c.epoch.Add(1)
	for floor := c.floor.Load(); floor < epoch && !c.floor.CompareAndSwap(floor, epoch); {
		floor = c.floor.Load()
	}
}

// Stats is a snapshot of a cache's counters.
type Stats struct {
	Hits      uint64 // calls of Get that returned an entry
	Evictions uint64 // entries evicted or refused for lack of room
	Entries   int64
	// Used and Capacity are in the budget's unit, bytes or entries.
	Used, Capacity int64
}

// Stats returns the cache's counters.
func (c *Cache[K, V]) Stats() Stats {
	return Stats{
		Hits:      c.hits.Load(),
		Evictions: c.evictions.Load(),
		Entries:   int64(c.index.Size()),
		Used:      c.used.Load(),
		Capacity:  c.policy.capacity,
	}
}

// Close stops the cache's goroutines and frees its entries. Other calls may overlap it.
func (c *Cache[K, V]) Close() {
	c.Clear()
	c.stopTicks()
	c.ticking.Wait()
	c.policy.close()
	c.DeleteFunc(func(*Entry[V]) bool { return true })
}
