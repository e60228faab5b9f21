package tags

import "sync/atomic"

// Set is an entry's tags, and the last time at which none of them had been invalidated.
type Set struct {
	checked atomic.Uint64
	hashes  []Hash
	few     [2]Hash       // backs hashes if they fit, which saves a check one cache miss
	edition atomic.Uint32 // one more than that of the watches' lists when it was added to them, or 0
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

// holdsAt records that no tag was invalidated up to the given time. If it loses a race, an earlier time stays, which is safe.
func (s *Set) holdsAt(now uint64) {
	if checked := s.checked.Load(); now > checked {
		s.checked.CompareAndSwap(checked, now)
	}
}

// Hashes returns the tags, which must not be changed.
func (s *Set) Hashes() []Hash { return s.hashes }

// Summary says where the table shows that a set's tags may have been invalidated. It fits into an entry's padding, so most
// hits need not follow the pointer to the set, which in a large cache costs as much as finding the entry. It is never zero.
//
// It is two numbers of groupBits each. For one or two tags these are their groups, the smaller
// first. For more, the first is the larger, and together they give the number of the set's watch.
type Summary [3]byte

const halfOfGroups = groups / 2

// Summary returns the summary of a set, which must not be empty.
func (s *Set) Summary() Summary {
	a, b := groupOf(s.hashes[0]), groupOf(s.hashes[len(s.hashes)-1])
	first, second := min(a, b), max(a, b)
	if len(s.hashes) > len(s.few) {
		watch := watchOf(s.hashes)
		first, second = halfOfGroups+watch%halfOfGroups, watch/halfOfGroups
	}
	both := first | second<<groupBits
	return Summary{byte(both), byte(both >> 8), byte(both >> 16)}
}

// halves returns the two numbers of a summary.
func (s Summary) halves() (first, second uint32) {
	both := uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16
	return both % groups, both >> groupBits
}

func watchIn(first, second uint32) uint32 { return second*halfOfGroups + first%halfOfGroups }

// Untouched reports whether no tag of the summary's set can have been invalidated after since, which is 0 or
// a time from [Table.Confirm]. If one may have been, the set may still be valid, and Confirm decides.
func (t *Table) Untouched(s Summary, since Sequence) bool {
	first, second := s.halves()
	if first > second {
		return t.watches.quiet(watchIn(first, second), &t.watches.recheck, uint64(since))
	}
	return max(t.newest[first].Load(), t.newest[second].Load()) <= uint64(since)
}

// Confirm is [Table.Holds] for a set that is in use. Unless since is 0, [Table.Untouched] can answer from that time on.
// It takes the set's summary, and a time that it has returned for the set before, or 0.
func (t *Table) Confirm(s *Set, summary Summary, before Sequence) (since Sequence, holds bool) {
	// The time is read first: every invalidation up to it has raised its watches by then.
	now := t.now.Load()
	if first, second := summary.halves(); first > second && before != 0 && t.watches.quiet(watchIn(first, second), &t.watches.floor, uint64(before)) {
		s.holdsAt(now)
		return Sequence(now), true
	}
	if !t.Holds(s) {
		return 0, false
	}
	if checked := s.checked.Load(); len(s.hashes) <= len(s.few) || t.watches.has(s) {
		return Sequence(checked), true
	}
	// A hit must not wait for the lock. If it cannot add the set, a later hit will.
	if t.watches.full.Load() || !t.mu.TryLock() {
		return 0, true
	}
	defer t.mu.Unlock()
	if !t.Holds(s) {
		return 0, false
	}
	t.watches.addLocked(s)
	return Sequence(s.checked.Load()), true
}
