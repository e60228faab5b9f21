package tags

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A table takes 4 MiB from its first invalidation on, and has room for 245,760 tags.
const buckets, ways = 1 << 14, 15

// Each tag belongs to a group, and the table keeps each group's latest invalidation. If that is older than an entry's
// last check, the tag need not be looked up in its bucket.
const (
	groupBits = 12
	groups    = 1 << groupBits
)

// groupOf never returns 0, so that a [Summary] is not zero.
func groupOf(tag Hash) uint32 { return 1 + uint32(tag%(groups-1)) }

// Sequence counts the invalidations that a table has seen. It serves as the table's clock: a "time" in this package is
// a Sequence.
type Sequence uint64

// Table remembers when tags were last invalidated. It is safe for concurrent use, and reading it takes no lock.
//
// A full bucket forgets its oldest invalidation, and raises its floor to that time. A set that was last checked before
// the floor counts as invalidated if it has any tag of that bucket. So forgetting can drop entries that have gone
// unread for long, but never keeps an invalidated one.
type Table struct {
	now   atomic.Uint64
	floor atomic.Uint64 // of all buckets
	_     [48]byte

	newest  [groups]atomic.Uint64 // small enough to stay in the processor's cache
	watches watches

	mu      sync.Mutex       // orders the writers
	buckets *[buckets]bucket // is set before any group has an invalidation
}

type bucket struct {
	floor atomic.Uint64
	slots [ways]struct{ hash, at atomic.Uint64 }
}

// Now returns the current time. Call it before reading a value from its source, so that an invalidation during the read
// applies to the value.
func (t *Table) Now() Sequence { return Sequence(t.now.Load()) }

// Invalidate invalidates every set that has one of the tags.
func (t *Table) Invalidate(hashes ...Hash) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.invalidateLocked(hashes)
}

// InvalidateAfter is Invalidate. It returns the time of that, and whether the first tag had not been invalidated after since.
func (t *Table) InvalidateAfter(since Sequence, hashes ...Hash) (at Sequence, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	first = t.floor.Load() <= uint64(since) && !t.invalidatedAfter(hashes[0], uint64(since))
	t.invalidateLocked(hashes)
	return t.Now(), first
}

func (t *Table) invalidateLocked(hashes []Hash) {
	now := t.tickLocked()
	for _, tag := range hashes {
		t.buckets[tag%buckets].note(tag, now)
		t.newest[groupOf(tag)].Store(now)
		t.watches.alertLocked(tag, now)
	}
	t.now.Store(now)
}

// InvalidateAll invalidates every set.
func (t *Table) InvalidateAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.tickLocked()
	t.floor.Store(now)
	t.watches.raiseAllLocked(now)
	for group := range groups {
		t.newest[group].Store(now)
	}
	t.now.Store(now)
}

// tickLocked returns the time of the next invalidation, which the caller stores in t.now once it has noted that everywhere.
func (t *Table) tickLocked() uint64 {
	if t.buckets == nil {
		t.buckets = new([buckets]bucket)
	}
	now := t.now.Load() + 1
	t.watches.keepUpLocked(now)
	return now
}

func (b *bucket) note(tag Hash, now uint64) {
	slot := &b.slots[0]
	for i := range b.slots {
		if other := &b.slots[i]; other.hash.Load() == uint64(tag) {
			slot = other
			break
		} else if other.at.Load() < slot.at.Load() {
			slot = other
		}
	}
	if slot.hash.Load() != uint64(tag) {
		// The floor is raised before the slot is reused, and readers load it after the slots. So a reader that misses
		// the old tag sees the new floor.
		b.floor.Store(slot.at.Load())
		slot.hash.Store(uint64(tag))
	}
	slot.at.Store(now)
}

// Holds reports whether none of a set's tags has been invalidated since the set was made.
func (t *Table) Holds(s *Set) bool { return s.checked.Load() == t.now.Load() || t.check(s) }

func (t *Table) check(s *Set) bool {
	now, checked := t.now.Load(), s.checked.Load()
	if t.floor.Load() > checked {
		return false
	}
	for _, tag := range s.hashes {
		if t.invalidatedAfter(tag, checked) {
			return false
		}
	}
	s.holdsAt(now)
	return true
}

// Forgive makes a set that is not shared yet hold, if its tags' only invalidations since it was made are up to the given times.
func (t *Table) Forgive(s *Set, upTo map[Hash]Sequence) {
	now, checked := t.now.Load(), s.checked.Load()
	unforgiven := func(tag Hash) bool { return t.invalidatedAfter(tag, max(checked, uint64(upTo[tag]))) }
	if t.floor.Load() <= checked && !slices.ContainsFunc(s.hashes, unforgiven) {
		s.checked.Store(now)
	}
}

func (t *Table) invalidatedAfter(tag Hash, checked uint64) bool {
	return t.newest[groupOf(tag)].Load() > checked && t.buckets[tag%buckets].invalidatedAfter(tag, checked)
}

func (b *bucket) invalidatedAfter(tag Hash, checked uint64) bool {
	for i := range b.slots {
		if slot := &b.slots[i]; slot.hash.Load() == uint64(tag) && slot.at.Load() > checked {
			return true
		}
	}
	return b.floor.Load() > checked
}
