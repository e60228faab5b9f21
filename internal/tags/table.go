package tags

import (
	"sync"
	"sync/atomic"
)

// A table takes 4 MiB, and has room for 245,760 tags.
const buckets, ways = 1 << 14, 15

// Each tag belongs to a group, and the table keeps each group's latest invalidation. If that is older than an entry's
// last check, the tag need not be looked up in its bucket.
const (
	groupBits = 12
	groups    = 1 << groupBits
	// No tag is in group 0. Every tag is in groupOfAll, and in one of the rest.
	groupOfAll = 1
)

func groupOf(tag Hash) uint32 { return 2 + uint32(tag%(groups-2)) }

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

	mu      sync.Mutex            // orders the writers
	newest  [groups]atomic.Uint64 // small enough to stay in the processor's cache
	buckets [buckets]bucket
}

type bucket struct {
	floor atomic.Uint64
	slots [ways]struct{ hash, at atomic.Uint64 }
}

// Now returns the current time. Call it before reading a value from its source, so that an invalidation during the read
// applies to the value. A nil table stays at 0.
func (t *Table) Now() Sequence {
	if t == nil {
		return 0
	}
	return Sequence(t.now.Load())
}

// Invalidate invalidates every set that has the tag.
func (t *Table) Invalidate(tag Hash) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, b := t.now.Load()+1, &t.buckets[tag%buckets]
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
	t.newest[groupOf(tag)].Store(now)
	t.newest[groupOfAll].Store(now)
	t.now.Store(now)
}

// InvalidateAll invalidates every set.
func (t *Table) InvalidateAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now.Load() + 1
	t.floor.Store(now)
	for group := groupOfAll; group < groups; group++ {
		t.newest[group].Store(now)
	}
	t.now.Store(now)
}

// Holds reports whether none of a set's tags has been invalidated since the set was made.
func (t *Table) Holds(s *Set) bool { return s.checked.Load() == t.now.Load() || t.check(s) }

func (t *Table) check(s *Set) bool {
	now, checked := t.now.Load(), s.checked.Load()
	if t.floor.Load() > checked || IsAll(s.hashes) && now > checked {
		return false
	}
	for _, tag := range s.hashes {
		if t.newest[groupOf(tag)].Load() > checked && t.buckets[tag%buckets].invalidatedAfter(tag, checked) {
			return false
		}
	}
	if now > checked {
		s.checked.CompareAndSwap(checked, now)
	}
	return true
}

func (b *bucket) invalidatedAfter(tag Hash, checked uint64) bool {
	for i := range b.slots {
		if slot := &b.slots[i]; slot.hash.Load() == uint64(tag) && slot.at.Load() > checked {
			return true
		}
	}
	return b.floor.Load() > checked
}

// Set is an entry's tags, and the last time at which none of them had been invalidated.
type Set struct {
	checked atomic.Uint64
	hashes  []Hash
	few     [2]Hash // backs hashes if they fit, which saves a check one cache miss
}

// Init sets the tags of a set that is not shared yet. It may keep the slice, and returns the heap that the set holds by
// that.
func (s *Set) Init(hashes []Hash) (heap int64) {
	if len(hashes) <= len(s.few) {
		s.hashes = append(s.few[:0], hashes...)
		return 0
	}
	s.hashes = hashes
	return 8 * int64(cap(hashes))
}

// ValidAt makes a set ignore the invalidations up to the given time. The set must not be shared yet.
func (s *Set) ValidAt(at Sequence) { s.checked.Store(uint64(at)) }

// Checked is the last time at which the set was found to hold.
func (s *Set) Checked() Sequence { return Sequence(s.checked.Load()) }

// Hashes returns the tags, which must not be changed.
func (s *Set) Hashes() []Hash { return s.hashes }

// Summary names two groups that between them contain all of a set's tags. It fits into an entry's padding, so most hits
// need not follow the pointer to the set, which in a large cache costs as much as finding the entry. It is never zero.
type Summary [3]byte

// Summary returns the summary of a set, which must not be empty. A set of more than two tags gets the group of all
// tags.
func (s *Set) Summary() Summary {
	both := uint32(groupOfAll)
	if !IsAll(s.hashes) && len(s.hashes) <= 2 {
		both = groupOf(s.hashes[0]) | groupOf(s.hashes[len(s.hashes)-1])<<groupBits
	}
	return Summary{byte(both), byte(both >> 8), byte(both >> 16)}
}

// Untouched reports whether no tag in the summary's groups has been invalidated after since. If one has, the set may
// still be valid, and [Table.Holds] decides.
func (t *Table) Untouched(s Summary, since Sequence) bool {
	both := uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16
	return max(t.newest[both%groups].Load(), t.newest[both>>groupBits].Load()) <= uint64(since)
}
