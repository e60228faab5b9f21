package entry

import (
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/settle"
	"github.com/tiercache/tiercache/internal/tags"
)

// Origin says when a value was current, and what it was made from.
type Origin struct {
	Moment
	Basis
	// Loaded is set if a loader gave the value. Unlike a writer, that may not see a recent write yet.
	Loaded bool
	// Written is when a loaded value's key was last written, if that was recently.
	Written time.Time
}

// Basis is what a value takes on from the cached values that it was built from. The zero Basis is that of a value built from none.
type Basis struct {
	entryformat.Sources
	// Ends is the earliest of their hard ends, and Settles the time at which the first of those that are settling expires.
	Ends, Settles time.Time
}

// BasisOf returns what an entry passes on to a value that is built from it, beside its key. The slices must not be changed.
func BasisOf[V any](e *Entry[V], now func() Moment) (b Basis) {
	x := e.Value.extra
	if x == nil {
		return b
	}
	if e.Value.Tagged() {
		b.Caches, b.Tags = e.Value.taggedExtra().sources, e.Value.Tags().Hashes()
	}
	if x.hasEnd {
		b.Ends = now().wallOf(x.ends)
	}
	if x.settling {
		b.Settles = now().wallOf(e.Expires)
	}
	return b
}

// BuiltFrom names the caches that any of the entries made so far was built from, at any depth. The slice must not be changed.
func (m *Maker[K, V]) BuiltFrom() []string {
	if caches := m.builtFrom.Load(); caches != nil {
		return *caches
	}
	return nil
}

func (m *Maker[K, V]) noteSource(cache string) {
	for old := m.builtFrom.Load(); old == nil || !slices.Contains(*old, cache); old = m.builtFrom.Load() {
		m.builtFrom.CompareAndSwap(old, new(append(slices.Clone(m.BuiltFrom()), strings.Clone(cache))))
	}
}

// Sooner returns the earlier of two ends, of which the zero time is none.
func Sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// settles returns until when at most a value with these tags of its own is fresh because of recent writes, or the zero time.
func (m *Maker[K, V]) settles(from *Origin, own []tags.Hash) time.Time {
	if !from.Loaded {
		return from.Settles
	}
	written := from.Written
	if len(own) > 0 {
		written = settle.Later(written, m.TagMarks.Last(own...))
	}
	if from.Derived() {
		written = settle.Later(written, m.TagMarks.Last(from.Sources.Tags...))
	}
	if !m.Settling(written, from.Wall) {
		return from.Settles
	}
	end := written.Add(m.Settle)
	if m.Shared {
		// Instances hear of a write at slightly different times. Without this margin,
		// the load that follows could fall under another instance's mark, and be made again.
		end = end.Add(min(m.Settle/20, 50*time.Millisecond))
	}
	return Sooner(from.Settles, end)
}

// Settling reports whether a load that begins at the given time may miss a write. written is zero for none.
func (m *Maker[K, V]) Settling(written, at time.Time) bool {
	return m.Settle > 0 && !written.IsZero() && at.Sub(written) < m.Settle
}

// Settling reports whether the item may be the value from before a recent write.
func (it *Item[V]) Settling() bool { return it.extra != nil && it.extra.settling }

// Doubt is for a draft that may be old, as when a newer version is known. What is built from it expires at once.
func (d *Draft[V]) Doubt() { d.Value.ownExtra().settling, d.Expires = true, d.Value.Loaded }
