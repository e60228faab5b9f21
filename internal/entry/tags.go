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
	// Past 32 bits the word stays behind, which only costs each hit the look at the set.
	if checked := set.Checked(); checked <= math.MaxUint32 {
		atomic.StoreUint32(&it.word, uint32(checked))
	}
	return true
}

// Stamp is a point among the invalidations of tags, in this process's order and in the fleet's.
type Stamp struct {
	Sequence   tags.Sequence
	Generation uint64
}

// tag gives a draft the tags of its row. They count as invalidated until the caller says when they were valid.
func (m *Maker[K, V]) tag(d *Draft[V], key K) error {
	if m.Tags == nil {
		return nil
	}
	hashes, err := tags.OfEntry(m.Tags(key, d.Value.Row))
	if err != nil || len(hashes) == 0 {
		return err
	}
	x := &taggedExtra{extra: extra{version: d.Value.Version()}, fetched: d.Value.fetched()}
	d.Size += int64(unsafe.Sizeof(*x)) + x.tags.Init(hashes)
	d.Value.extra, d.Value.summary, d.Value.word = &x.extra, x.tags.Summary(), 0
	return nil
}

// tagFound is tag for a draft made of value, which was read from its source after the stamp was taken.
func (m *Maker[K, V]) tagFound(d *Draft[V], key K, value V, at Stamp) error {
	if err := m.tag(d, key); err != nil || m.Tags == nil {
		return err
	}
	var kept []tags.Hash
	if set := d.Value.Tags(); set != nil {
		set.ValidAt(at.Sequence)
		kept = set.Hashes()
	}
	if !m.Encoded() {
		return nil
	}
	// Other instances have only the decoded value to find the tags in.
	given, err := tags.OfEntry(m.Tags(key, value))
	if err == nil && !slices.Equal(given, kept) {
		err = fmt.Errorf("%w: the value has other tags once it has been through the codec", tags.ErrInvalid)
	}
	return err
}
