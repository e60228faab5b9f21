package local

import (
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/highwater"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/l1"
)

// View reads L1, and takes no lock.
type View[K comparable, V any] struct {
	l1      *l1.Cache[K, entry.Item[V]]
	tags    *tags.Table
	tagging *tagging
}

type tagging struct {
	generation func() uint64 // nil unless values have tags of their own
	// refused counts L1's hits on entries with an invalidated tag. hits is the highest count that Stats has reported.
	refused, hits atomic.Uint64
}

// Get returns the key's entry if it is fresh, and counts that as a hit. If the entry has tags, Confirm must follow.
func (v View[K, V]) Get(key K) *entry.Entry[V] { return v.l1.Get(key) }

// Confirm reports whether none of the tags of an entry from Get has been invalidated. If one has, the hit is not counted.
func (v View[K, V]) Confirm(e *entry.Entry[V]) bool {
	if e.Value.Confirm(v.tags) {
		return true
	}
	v.tagging.refused.Add(1)
	return false
}

// Holds reports whether none of an entry's tags has been invalidated.
func (v View[K, V]) Holds(e *entry.Entry[V]) bool { return e.Value.Holds(v.tags) }

// Peek returns whatever L1 has for the key, unless one of its tags has been invalidated.
func (v View[K, V]) Peek(key K) *entry.Entry[V] {
	if e := v.l1.Peek(key); e != nil && v.Holds(e) {
		return e
	}
	return nil
}

// TagsOf returns the tags of whatever L1 has for the key, even if one of them has been invalidated.
func (v View[K, V]) TagsOf(key K) []tags.Hash {
	if e := v.l1.Peek(key); e != nil && e.Value.Tagged() {
		return e.Value.Tags().Hashes()
	}
	return nil
}

// FreshEntry is what Get would return, without counting as a hit.
func (v View[K, V]) FreshEntry(key K) *entry.Entry[V] {
	if e := v.Peek(key); e != nil && v.IsFresh(e) {
		return e
	}
	return nil
}

// StaleEntry returns the key's entry if it has a value that may be served as stale.
func (v View[K, V]) StaleEntry(key K) *entry.Entry[V] {
	if e := v.Peek(key); e != nil && e.Value.Found {
		return e
	}
	return nil
}

// IsFresh reports whether an entry is neither expired nor suspect.
func (v View[K, V]) IsFresh(e *entry.Entry[V]) bool { return !v.IsSuspect(e) && v.Now() < e.Expires }

// IsSuspect reports whether a write of the entry's key may have been missed.
func (v View[K, V]) IsSuspect(e *entry.Entry[V]) bool { return e.Resets != v.Resets() }

// Resets counts the calls of Suspect and Clear.
func (v View[K, V]) Resets() uint64 { return v.l1.Resets() }

// Now reads the clock on which entries have their deadlines.
func (v View[K, V]) Now() time.Duration { return v.l1.Now() }

// Moment reads L1's clock, the wall clock and the tags' clock.
func (v View[K, V]) Moment() entry.Moment { return v.MomentAt(time.Now()) }

// MomentAt is Moment for a caller that has just read the wall clock.
func (v View[K, V]) MomentAt(wall time.Time) entry.Moment {
	return entry.Moment{Local: v.l1.At(wall), Wall: wall, Tags: v.TagClock()}
}

// TagClock says how far the invalidations of tags have got. Read it before a value is
// read from its source, so that any later invalidation counts against that value.
func (v View[K, V]) TagClock() entry.TagClock {
	if v.tagging.generation == nil {
		return entry.TagClock{Sequence: v.tags.Now()}
	}
	return entry.TagClock{Sequence: v.tags.Now(), Generation: v.tagging.generation()}
}

// Sequence grows with each invalidation of a tag.
func (v View[K, V]) Sequence() tags.Sequence { return v.tags.Now() }

// Hottest returns the most read keys that have a value.
func (v View[K, V]) Hottest(limit int) []l1.Hot[K] {
	return v.l1.Hottest(limit, func(e *entry.Entry[V]) bool { return e.Value.Found })
}

// Largest returns the keys with the largest values.
func (v View[K, V]) Largest(limit int) []l1.Large[K] {
	return v.l1.Largest(limit, func(e *entry.Entry[V]) bool { return e.Value.Found && v.Holds(e) })
}

// Stats returns L1's counters.
func (v View[K, V]) Stats() l1.Stats {
	stats, t := v.l1.Stats(), v.tagging
	// A hit is counted a moment before it is taken back, and the count must not fall.
	hits := stats.Hits - min(t.refused.Load(), stats.Hits)
	highwater.Raise(&t.hits, hits)
	stats.Hits = t.hits.Load()
	return stats
}

// Refused is how many reads have found an entry with an invalidated tag.
func (v View[K, V]) Refused() uint64 { return v.tagging.refused.Load() }
