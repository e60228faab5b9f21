package tiered

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/settle"
	"github.com/tiercache/tiercache/internal/tags"
)

// sources are the caches of a group that values have been built from. Such a value has a tag for each key that
// its loader read (notes.go), and a write of the key invalidates that tag. Writes of other caches pay nothing.
type sources struct {
	table  *tags.Table
	marks  *settle.Marks[tags.Hash]
	byName atomic.Pointer[map[string]*source] // replaced whole
	// gaps grows before and after the caches are told that writes may have been missed, so it is odd meanwhile.
	gaps atomic.Uint64
}

// source has the tags that stand for all of a cache.
type source struct{ anyKey, cleared tags.Hash }

func (s *sources) init(t *groupTags) {
	s.table, s.marks = &t.table, &t.marks
	s.byName.Store(&map[string]*source{})
}

// use makes a cache a source. Call it before its entry is read: a write then either comes before that read, or invalidates the key's tag.
func (s *sources) use(cache string) *source {
	for {
		old := s.byName.Load()
		if known := (*old)[cache]; known != nil {
			return known
		}
		all := maps.Clone(*old)
		all[cache] = &source{tags.OfAnyKey(cache), tags.OfClear(cache)}
		s.byName.CompareAndSwap(old, &all)
	}
}

func (s *sources) has(cache string) bool { return (*s.byName.Load())[cache] != nil }

// written ends what was built from a key. Call it after the key's own entry has changed, or that could be built on again.
func (s *sources) written(cache, key string) { s.writtenBy(nil, cache, key) }

// writtenBy is written for a write whose context may be a loader's. n has that loader's notes, or is nil.
// A loader's write leaves no mark, or its value would expire early each time that it is loaded.
func (s *sources) writtenBy(n *notes, cache, key string) {
	source := (*s.byName.Load())[cache]
	if source == nil {
		return
	}
	tag := tags.OfKey(cache, key)
	if n = n.within(s); n == nil {
		s.marks.Mark(time.Now(), tag, source.anyKey) // a loader that reads the key may read a replica too
		s.table.Invalidate(tag, source.anyKey)
		return
	}
	if at, first := s.table.InvalidateAfter(n.lastOwnWrite(tag), tag, source.anyKey); first {
		n.wrote(tag, at)
	}
}

// cleared is written for all of a cache's keys.
func (s *sources) cleared(cache string) {
	if source := (*s.byName.Load())[cache]; source != nil {
		s.marks.Mark(time.Now(), source.cleared)
		s.table.Invalidate(source.cleared)
	}
}

// allCleared ends every derived value.
func (s *sources) allCleared() {
	for cache := range *s.byName.Load() {
		s.cleared(cache)
	}
}

// notesOf returns the notes in which this cache's reads with the scope become dependencies, if any, and makes the cache a source for them.
func (r *reader[K, V]) notesOf(s scope) *notes {
	n := s.notes.within(r.sources)
	if n != nil {
		r.sources.use(r.name)
	}
	return n
}

// noteHit makes a hit a dependency.
func (r *reader[K, V]) noteHit(n *notes, key K, e *entry.Entry[V]) {
	known, _, _ := r.keys.Of(key) // L1 holds no key without a text
	n.depend(r.name, tags.OfKey(r.name, known.Text), entry.BasisOf(e, r.l1.Moment))
}

// noteMisses tells the caller's notes, if it has any, how its reads have ended. A read that found nothing or failed
// is a dependency too, since the caller may build a value on that.
func (r *reader[K, V]) noteMisses(ctx context.Context, waiters []waiter[K, V]) {
	s := scopeOf(ctx)
	n := r.notesOf(s)
	for i := range waiters {
		w := &waiters[i]
		if w.call != nil && !w.lossy {
			s.trail.add(r.sources, CacheKey{r.name, w.key.Text})
		}
		if w.result.Cause != nil {
			s.notes.standIn(r.name, w.result.Tier, w.result.Cause)
		}
		if n == nil {
			continue
		}
		key, inherited := tags.OfKey(r.name, w.key.Text), r.basisOf(w)
		if w.lossy { // its writes go to another key
			key = r.sources.use(r.name).anyKey
		}
		n.depend(r.name, key, inherited)
	}
}

// basisOf returns what a waiter's answer passes on. One without an entry may rest on any tag, and on what a failed load has read.
func (r *reader[K, V]) basisOf(w *waiter[K, V]) (b entry.Basis) {
	if w.entry != nil {
		return entry.BasisOf(w.entry, r.l1.Moment)
	}
	if w.call != nil {
		if load := w.call.State.load.Load(); load != nil {
			b = load.notes.basis()
		}
	}
	if r.tagged {
		b.Tags = append(b.Tags, tags.Any)
	}
	return b
}
