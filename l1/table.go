package l1

import (
	"iter"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	shardBits  = 6
	shardCount = 1 << shardBits

	slotsPerBucket = 7
	// A shard is rebuilt to idealLoad nodes a bucket when it passes maxLoad or falls below minLoad.
	minLoad, idealLoad, maxLoad = 1, 3, 5

	overflowShift = 8 * slotsPerBucket
	maxOverflow   = 0xFF
	tagLowBits    = 0x01_01_01_01_01_01_01
	tagHighBits   = tagLowBits << 7
)

// table is a hash table that is read without locks. A node stays in its slot
// until it is replaced or removed, so a reader cannot miss it. A shard grows by
// copying, and readers of the old copy see the shard as it was when they began.
//
// The table holds one node for each hash, which lets the policy know nodes by hash alone.
type table[K comparable, V any] struct {
	hasher[K]
	buckets [shardCount]atomic.Pointer[buckets[K, V]]
	_       [64]byte // keeps writers off the cache lines that readers need
	shards  [shardCount]shard
}

type shard struct {
	mu    sync.Mutex // guards nodes, and all changes to the shard's buckets
	nodes int
	_     [48]byte
}

type buckets[K comparable, V any] []bucket[K, V]

// bucket fills one cache line.
type bucket[K comparable, V any] struct {
	// tags has a byte of each slot's hash, or zero for an empty slot. Its top
	// byte counts the nodes that found this bucket full and went on to the next.
	tags  atomic.Uint64
	slots [slotsPerBucket]atomic.Pointer[node[K, V]]
}

func (t *table[K, V]) init() {
	t.hasher = newHasher[K]()
	for i := range t.buckets {
		t.buckets[i].Store(new(buckets[K, V]))
	}
}

func shardOf(hash uint64) uint64 { return hash >> (64 - shardBits) }

func tagOf(hash uint64) uint64 { return max(hash&0xFF, 1) }

func homeOf(hash uint64, buckets int) int {
	return int(uint64(uint32(hash>>8)) * uint64(buckets) >> 32)
}

// matches sets the high bit of each byte of tags that equals the hash's tag. It may set others too.
func matches(tags, hash uint64) uint64 {
	diff := tags ^ tagOf(hash)*tagLowBits
	return (diff - tagLowBits) &^ diff & tagHighBits
}

func firstSlot(matches uint64) int { return bits.TrailingZeros64(matches) >> 3 }

func following(index, buckets int) int {
	if index+1 == buckets {
		return 0
	}
	return index + 1
}

// find returns the key's node, or nil.
func (t *table[K, V]) find(key K) *node[K, V] {
	hash := t.hash(key)
	all := *t.buckets[shardOf(hash)].Load()
	at := homeOf(hash, len(all))
	inNode := t.inNode(key)
	for range all {
		b := &all[at]
		tags := b.tags.Load()
		for m := matches(tags, hash); m != 0; m &= m - 1 {
			if n := b.slots[firstSlot(m)].Load(); n != nil && (inNode && n.hasText(*textOf(&key)) || !inNode && n.key == key) {
				return n
			}
		}
		if tags>>overflowShift == 0 {
			break
		}
		at = following(at, len(all))
	}
	return nil
}

// nodes yields every node that is in the shard throughout, and perhaps others. It takes no lock.
func (t *table[K, V]) nodes(shard int) iter.Seq[*node[K, V]] {
	return func(yield func(*node[K, V]) bool) {
		all := *t.buckets[shard].Load()
		for i := range all {
			for slot := range slotsPerBucket {
				if n := all[i].slots[slot].Load(); n != nil && !yield(n) {
					return
				}
			}
		}
	}
}

// fromAnywhere yields the nodes from a random place on. It takes no lock.
func (t *table[K, V]) fromAnywhere() iter.Seq[*node[K, V]] {
	return func(yield func(*node[K, V]) bool) {
		start := rand.Uint64()
		for i := range uint64(shardCount) {
			if !t.visit((shardOf(start)+i)%shardCount, start, yield) {
				return
			}
		}
	}
}

// visit yields a shard's nodes, beginning at the hash's bucket.
func (t *table[K, V]) visit(shard, hash uint64, yield func(*node[K, V]) bool) bool {
	all := *t.buckets[shard].Load()
	at := homeOf(hash, len(all))
	for range all {
		for slot := range slotsPerBucket {
			if n := all[at].slots[slot].Load(); n != nil && !yield(n) {
				return false
			}
		}
		at = following(at, len(all))
	}
	return true
}

// cursor is a hash's place in the table, and holds its shard's lock. It serves for one change.
type cursor[K comparable, V any] struct {
	node         *node[K, V] // nil if the hash has none
	table        *table[K, V]
	hash         uint64
	bucket, slot int
}

func (t *table[K, V]) lock(hash uint64) cursor[K, V] {
	t.shards[shardOf(hash)].mu.Lock()
	all := *t.buckets[shardOf(hash)].Load()
	at := homeOf(hash, len(all))
	for range all {
		b := &all[at]
		tags := b.tags.Load()
		for m := matches(tags, hash); m != 0; m &= m - 1 {
			if n := b.slots[firstSlot(m)].Load(); n != nil && t.hash(n.key) == hash {
				return cursor[K, V]{n, t, hash, at, firstSlot(m)}
			}
		}
		if tags>>overflowShift == 0 {
			break
		}
		at = following(at, len(all))
	}
	return cursor[K, V]{table: t, hash: hash}
}

func (c *cursor[K, V]) unlock() { c.table.shards[shardOf(c.hash)].mu.Unlock() }

// set adds n, or puts it in the place of the cursor's node.
func (c *cursor[K, V]) set(n *node[K, V]) {
	t, shard := c.table, shardOf(c.hash)
	all := *t.buckets[shard].Load()
	if c.node != nil {
		all[c.bucket].slots[c.slot].Store(n)
		return
	}
	if t.shards[shard].nodes++; t.shards[shard].nodes > maxLoad*len(all) {
		all = t.rebuildLocked(shard)
	}
	all.insert(c.hash, n)
}

// remove takes the cursor's node out.
func (c *cursor[K, V]) remove() {
	t, shard := c.table, shardOf(c.hash)
	all := *t.buckets[shard].Load()
	b := &all[c.bucket]
	b.tags.Store(b.tags.Load() &^ (0xFF << (8 * c.slot)))
	b.slots[c.slot].Store(nil)
	for at := homeOf(c.hash, len(all)); at != c.bucket; at = following(at, len(all)) {
		all[at].countOverflow(-1)
	}
	if t.shards[shard].nodes--; len(all) > 1 && t.shards[shard].nodes < minLoad*len(all) {
		t.rebuildLocked(shard)
	}
}

// trim frees the buckets that a shard has no need of, which remove does only once most of them are.
func (t *table[K, V]) trim(shard int) {
	s := &t.shards[shard]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes < (idealLoad-1)*len(*t.buckets[shard].Load()) {
		t.rebuildLocked(uint64(shard))
	}
}

func (t *table[K, V]) rebuildLocked(shard uint64) buckets[K, V] {
	all := slices.Grow(buckets[K, V](nil), t.shards[shard].nodes/idealLoad+1)
	all = all[:cap(all)]
	for n := range t.nodes(int(shard)) {
		all.insert(t.hash(n.key), n)
	}
	t.buckets[shard].Store(&all)
	return all
}

func (all buckets[K, V]) insert(hash uint64, n *node[K, V]) {
	for at := homeOf(hash, len(all)); ; at = following(at, len(all)) {
		b := &all[at]
		tags := b.tags.Load()
		if empty := (tags - tagLowBits) &^ tags & tagHighBits; empty != 0 {
			slot := firstSlot(empty)
			b.slots[slot].Store(n)
			b.tags.Store(tags | tagOf(hash)<<(8*slot))
			return
		}
		b.countOverflow(1)
	}
}

// countOverflow changes the count of nodes that found this bucket full. A count that
// has reached its limit stays there, since the true number is no longer known.
func (b *bucket[K, V]) countOverflow(change int64) {
	if b.tags.Load()>>overflowShift != maxOverflow {
		b.tags.Add(uint64(change << overflowShift))
	}
}
