// Package entry turns keys into text and values into what the tiers store, and back.
//
//   - Keys: keys.go (to text and back) and shape.go (their description for programs that lack the key type).
//   - Entries: entry.go (what L1 holds), maker.go (making one from a loaded value or from Redis, with its deadlines)
//     tags.go (its tags) and origin.go (what it was built from).
//   - Values: values.go (copying and measuring), limits.go (the check of size and depth before encoding) and
//     encoding.go (to bytes and back).
package entry

import (
	"math"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/l1"
)

// Forever is a deadline that never comes.
const Forever time.Duration = math.MaxInt64

// Entry is what L1 holds for a key.
type Entry[V any] = l1.Entry[Item[V]]

// Item is a value, "no such row", or a tombstone, which is never fresh and only keeps a version.
// There is one for each key, so what most entries lack is behind a pointer.
type Item[V any] struct {
	Found   bool
	summary tags.Summary // zero without tags
	// word has two uses, to keep the item small. Without tags it is the time that the method fetched returns. With tags
	// it is a [tags.Sequence] at which none of them had been invalidated, and is accessed atomically.
	word   uint32
	Row    V
	Loaded time.Duration // on L1's clock
	extra  *extra
}

type extra struct {
	version Version
	// What is built from the item takes these on.
	ends     time.Duration // the value's hard end, on L1's clock, if hasEnd is set
	hasEnd   bool
	settling bool // it may be the value from before a recent write, and so expires early
}

// Version returns the zero Version if the item has none.
func (it *Item[V]) Version() Version {
	if it.extra == nil {
		return Version{}
	}
	return it.extra.version
}

// SetVersion is for an item that is not stored yet.
func (it *Item[V]) SetVersion(v Version) {
	if v != (Version{}) {
		it.ownExtra().version = v
	}
}

// ownExtra makes the item's extra part if it has none.
func (it *Item[V]) ownExtra() *extra {
	if it.extra == nil {
		it.extra = new(extra)
	}
	return it.extra
}

// SetFetched notes that the item, which has no tags yet, has come from Redis now.
func (it *Item[V]) SetFetched(now time.Duration) { it.word = max(uint32(now.Milliseconds()), 1) }

// fetched is when the item came from Redis, in milliseconds that wrap around, or else 0.
func (it *Item[V]) fetched() uint32 {
	if it.Tagged() {
		return it.taggedExtra().fetched
	}
	return it.word
}

// FromRedis reports whether SetFetched was called.
func (it *Item[V]) FromRedis() bool { return it.fetched() != 0 }

// FetchedWithin reports whether the item came from Redis at most ago before now. It errs towards true, by a millisecond
// for rounding and for an item that was fetched after now.
func (it *Item[V]) FetchedWithin(ago, now time.Duration) bool {
	const future = math.MaxUint32 - 24*60*60*1000 // ages above this are of items fetched after now was read
	age := uint32(now.Milliseconds()) - it.fetched()
	return it.FromRedis() && (int64(age) <= ago.Milliseconds()+1 || age > future)
}

// Draft is an entry that is not stored yet.
type Draft[V any] struct {
	Entry[V]
	// Size is the heap that its key and its value hold beyond their own bytes.
	Size int64
}

// Version orders the writes of one key. The zero Version is neither older nor newer than any other.
type Version = entryformat.Version

// Moment is one instant on both clocks: L1's, and the wall clock that instances share.
type Moment struct {
	Local time.Duration
	Wall  time.Time
	Tags  TagClock
}

func (m Moment) localOf(t time.Time) time.Duration { return Plus(m.Local, t.Sub(m.Wall)) }

func (m Moment) wallOf(local time.Duration) time.Time { return m.Wall.Add(Plus(local, -m.Local)) }

// Plus adds without overflowing.
func Plus(a, b time.Duration) time.Duration {
	sum := a + b
	switch {
	case b > 0 && sum < a:
		return Forever
	case b < 0 && sum > a:
		return math.MinInt64
	}
	return sum
}
