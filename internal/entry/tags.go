package entry

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/tags"
)

// taggedExtra is what Item.extra points into if the item has tags, so that one with only a version does not pay for them.
type taggedExtra struct {
	extra   // must come first
	tags    tags.Set
	fetched uint32
}

func (it *Item[V]) tagged() bool { return it.summary != tags.Summary{} }

func (it *Item[V]) taggedExtra() *taggedExtra { return (*taggedExtra)(unsafe.Pointer(it.extra)) }

// Tags returns nil if the item has none.
func (it *Item[V]) Tags() *tags.Set {
	if !it.tagged() {
		return nil
	}
	return &it.taggedExtra().tags
}

// Holds reports whether none of the item's tags has been invalidated. Without tags the table may be nil.
func (it *Item[V]) Holds(table *tags.Table) bool {
	if !it.tagged() || table.Untouched(it.summary, tags.Sequence(atomic.LoadUint32(&it.word))) {
		return true
	}
	set := &it.taggedExtra().tags
	if !table.Holds(set) {
		return false
	}
	// Record the check, so that the next hit can take the fast path above. A sequence beyond 32 bits does not fit, and
	// hits then check the set itself, which is only slower.
	if checked := set.Checked(); checked <= math.MaxUint32 {
		atomic.StoreUint32(&it.word, uint32(checked))
	}
	return true
}

// TagClock says which invalidations of tags had happened when a value was read from its source. Later ones apply to the
// value. Sequence orders them in this process, and Generation across the fleet.
type TagClock struct {
	Sequence   tags.Sequence
	Generation uint64
}

// tag sets a draft's tags from its row. Invalidations up to heldAt do not affect the entry. A not-found entry gets
// [tags.All]: it has no row to take tags from, and any invalidated tag may belong to the row's insertion.
func (m *Maker[K, V]) tag(d *Draft[V], key K, heldAt tags.Sequence) (err error) {
	if m.Tags == nil {
		return nil
	}
	hashes := tags.All
	if d.Value.Found {
		if hashes, err = tags.OfEntry(m.Tags(key, d.Value.Row)); err != nil || len(hashes) == 0 {
			return err
		}
	}
	x := &taggedExtra{extra: extra{version: d.Value.Version()}, fetched: d.Value.fetched()}
	d.Size += int64(unsafe.Sizeof(*x)) + x.tags.Init(hashes)
	x.tags.ValidAt(heldAt)
	d.Value.extra, d.Value.summary, d.Value.word = &x.extra, x.tags.Summary(), 0
	return nil
}

// encode encodes the draft's row, and fails if the decoded row would have other tags. Tags are not stored in Redis:
// other instances compute them from the decoded value.
func (m *Maker[K, V]) encode(d *Draft[V], key K) (Encoded, error) {
	if m.Tags == nil {
		return m.Encode(d.Value.Row)
	}
	encoded, back, err := m.roundTrip(d.Value.Row)
	if err != nil {
		return encoded, err
	}
	var own []tags.Hash
	if set := d.Value.Tags(); set != nil {
		own = set.Hashes()
	}
	if theirs, _ := tags.OfEntry(m.Tags(key, back)); !slices.Equal(theirs, own) {
		return encoded, fmt.Errorf("%w: its tags differ", ErrAltered)
	}
	return encoded, nil
}
