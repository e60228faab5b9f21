package entry

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/tags"
)

// taggedExtra is what Item.extra points into if the item has tags, so that one with only a version does not pay for them.
type taggedExtra struct {
	extra   // must come first
	tags    tags.Set
	sources []string // the caches that it was built from
	fetched uint32
}

// Tagged reports whether the item has tags: its own, or those of what it was built from.
func (it *Item[V]) Tagged() bool { return it.summary != tags.Summary{} }

func (it *Item[V]) taggedExtra() *taggedExtra { return (*taggedExtra)(unsafe.Pointer(it.extra)) }

// Tags returns nil if the item has none.
func (it *Item[V]) Tags() *tags.Set {
	if !it.Tagged() {
		return nil
	}
	return &it.taggedExtra().tags
}

// Holds reports whether none of the item's tags has been invalidated.
func (it *Item[V]) Holds(table *tags.Table) bool {
	return !it.Tagged() || it.untouched(table) || table.Holds(&it.taggedExtra().tags)
}

func (it *Item[V]) confirmed() tags.Sequence { return tags.Sequence(atomic.LoadUint32(&it.word)) }

func (it *Item[V]) untouched(table *tags.Table) bool {
	return table.Untouched(it.summary, it.confirmed())
}

// Confirm is Holds for a hit on an item with tags. It records the check, so that the next hit need not look at the tags.
func (it *Item[V]) Confirm(table *tags.Table) bool {
	if it.untouched(table) {
		return true
	}
	since, holds := table.Confirm(&it.taggedExtra().tags, it.summary, it.confirmed())
	// A sequence beyond 32 bits does not fit. Hits then check the set itself, which is only slower.
	if since != 0 && since <= math.MaxUint32 {
		atomic.StoreUint32(&it.word, uint32(since))
	}
	return holds
}

// TagClock says which invalidations of tags had happened when a value was read from its source. Later ones apply to the
// value. Sequence orders them in this process, and Generation across the fleet.
type TagClock struct {
	Sequence   tags.Sequence
	Generation uint64
}

var anyTag = []tags.Hash{tags.Any}

// ownTags returns the tags that the user gives an item. Not-found gets [tags.Any]: it has no row
// to take tags from, and any invalidated tag may belong to the row's insertion.
func (m *Maker[K, V]) ownTags(key K, it *Item[V]) ([]tags.Hash, error) {
	switch {
	case m.Tags == nil:
		return nil, nil
	case !it.Found:
		return anyTag, nil
	}
	return tags.OfEntry(m.Tags(key, it.Row))
}

// tag gives a draft its own tags and those of its sources. Invalidations up to heldAt do not affect it.
func (m *Maker[K, V]) tag(d *Draft[V], own []tags.Hash, sources entryformat.Sources, heldAt tags.Sequence) {
	hashes := tags.Union(own, sources.Tags)
	if len(hashes) == 0 {
		return
	}
	x := &taggedExtra{sources: sources.Caches, fetched: d.Value.fetched()}
	if d.Value.extra != nil {
		x.extra = *d.Value.extra
	}
	d.Size += int64(unsafe.Sizeof(*x)) + x.tags.Init(hashes)
	for _, cache := range sources.Caches {
		d.Size += int64(unsafe.Sizeof(cache)) + int64(len(cache))
		m.noteSource(cache)
	}
	x.tags.ValidAt(heldAt)
	d.Value.extra, d.Value.summary, d.Value.word = &x.extra, x.tags.Summary(), 0
}

// encode encodes the draft's row, and fails if the decoded row would have other tags than own. Those are not
// stored in Redis: other instances compute them from the decoded value.
func (m *Maker[K, V]) encode(d *Draft[V], key K, own []tags.Hash) (Encoded, error) {
	if m.Tags == nil {
		return m.Encode(d.Value.Row)
	}
	encoded, back, err := m.roundTrip(d.Value.Row)
	if err != nil {
		return encoded, err
	}
	if theirs, _ := tags.OfEntry(m.Tags(key, back)); !slices.Equal(theirs, own) {
		return encoded, fmt.Errorf("%w: its tags differ", ErrAltered)
	}
	return encoded, nil
}
