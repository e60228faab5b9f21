package tags

import (
	"sync"
	"sync/atomic"
)

// A table takes 4 MiB, and has room for 245,760 tags.
const buckets, ways = 1 << 14, 15

// Tags fall into groups, which tell at a glance that most of them have not been invalidated lately.
const (
	groupBits = 12
	groups    = 1 << groupBits
	// No tag is in group 0. Every tag is in groupOfAll, and in one of the rest.
	groupOfAll = 1
)

func groupOf(tag Hash) uint32 { return 2 + uint32(tag%(groups-2)) }

// Sequence counts the invalidations that a table has seen.
type Sequence uint64

// Table remembers when tags were last invalidated. It is safe for concurrent use, and reading it takes no lock.
//
// A full bucket forgets its oldest tag and raises its floor, below which all of the bucket's tags count as
// invalidated. So forgetting costs a share of the entries that have gone unread for longest, and never a wrong answer.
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

// Now is read before a value is read from its source. A nil table stays at 0.
func (t *Table) Now() Sequence {
	if t == nil {
		return 0
	}
	return Sequence(t.now.Load())
}

// Invalidate ends every set that has the tag.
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
		b.floor.Store(slot.at.Load()) // first, and readers look at it last
		slot.hash.Store(uint64(tag))
	}
	slot.at.Store(now)
	t.newest[groupOf(tag)].Store(now)
	t.newest[groupOfAll].Store(now)
	t.now.Store(now)
}

// InvalidateAll ends every set.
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

// Init is for a set that is not shared yet. It keeps hashes, and returns the heap that they take.
func (s *Set) Init(hashes []Hash) (heap int64) {
	if len(hashes) <= len(s.few) {
		s.hashes = append(s.few[:0], hashes...)
		return 0
	}
	s.hashes = hashes
	return 8 * int64(cap(hashes))
}

// ValidAt says, of a set that is not shared yet, that earlier invalidations do not concern it.
func (s *Set) ValidAt(at Sequence) { s.checked.Store(uint64(at)) }

// Checked is the last time at which the set was found to hold.
func (s *Set) Checked() Sequence { return Sequence(s.checked.Load()) }

// Hashes returns the tags, which must not be changed.
func (s *Set) Hashes() []Hash { return s.hashes }

// Summary names two groups that have all of a set's tags. It fits into an entry's padding, so that most hits
// need not follow the pointer to the set, which in a large cache costs as much as finding the entry. It is never zero.
type Summary [3]byte

// Summary is for a set that has tags.
func (s *Set) Summary() Summary {
	both := uint32(groupOfAll)
	if !IsAll(s.hashes) && len(s.hashes) <= 2 {
		both = groupOf(s.hashes[0]) | groupOf(s.hashes[len(s.hashes)-1])<<groupBits
	}
	return Summary{byte(both), byte(both >> 8), byte(both >> 16)}
}

// Untouched reports whether a set that held at the given time surely still does.
func (t *Table) Untouched(s Summary, since Sequence) bool {
	both := uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16
	return max(t.newest[both%groups].Load(), t.newest[both>>groupBits].Load()) <= uint64(since)
}
