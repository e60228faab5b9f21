package tiered

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/settle"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// MaxTagBytes is the longest that a tag may be.
	MaxTagBytes = tags.MaxBytes
	// MaxTags is how many tags [Config.Tags] may give one value.
	MaxTags = tags.MaxPerEntry
)

// ErrInvalidTag means that a tag is empty or longer than [MaxTagBytes], or that a
// value has more than [MaxTags].
var ErrInvalidTag = tags.ErrInvalid

var warnInvalidTags = &warningKind{"invalid-tags", "has a value whose tags cannot be used, so each read of it reaches the database",
	"Keep within MaxTags and MaxTagBytes."}

// TagStats counts the invalidations of tags in a group.
type TagStats struct {
	// Invalidated counts the tags that this instance has invalidated.
	Invalidated uint64 `json:"invalidated"`
	// Pending is the part of those whose call returned ErrPending.
	Pending uint64 `json:"pending"`
	// Heard counts the tags that other instances have invalidated, as this one read them in the log.
	Heard uint64 `json:"heard"`
}

// DropStats counts by the tier that had the entry.
type DropStats struct {
	L1 uint64 `json:"l1"`
	L2 uint64 `json:"l2"`
}

// Invalidate drops every entry that has one of the tags, in all of the group's caches and on all instances.
// In caches with Tags it also ends every remembered not-found, since a tag may be that of a new row.
// Call it within [Group.Write], or else after the database write has committed. It is a write like [Cache.Delete], and takes the same time
// however many entries have the tags. If a tag is invalid, it invalidates the others and returns [ErrInvalidTag].
func (g *Group) Invalidate(ctx context.Context, tags ...string) (err error) {
	if g.life.ended() {
		return ErrClosed
	}
	ctx, span := g.tracer.start(ctx, "invalidate")
	defer func() { span.end(len(tags), "", err) }()
	hashes, bad := hashTags(tags)
	if tx := scopeOf(ctx).write; tx != nil {
		return cmp.Or(bad, g.tagTarget().announce(ctx, tx, false, hashes...))
	}
	return cmp.Or(bad, g.invalidateTags(ctx, hashes))
}

// hashTags is for [Group.Invalidate], whose parameter hides the package.
func hashTags(names []string) ([]tags.Hash, error) { return tags.Hashes(names) }

func (g *Group) tagTarget() target[tags.Hash] {
	return target[tags.Hash]{space: space{g.life, wire.TagSpace}, redis: g.redis, text: wire.TagKey, invalidate: g.invalidateTags}
}

// invalidateTags does not change L1 itself. The Redis tier calls groupTags.hear for that
// after it has tried to write, so that no reader can refill L1 from an entry that is about to go.
func (g *Group) invalidateTags(ctx context.Context, hashes []tags.Hash) error {
	if !g.life.enter() {
		return ErrClosed
	}
	defer g.life.leave()
	ctx = writeContext(ctx)
	var writing span
	if g.redis.Config().Client != nil {
		_, writing = g.tracer.startInner(ctx, "redis.write")
	}
	err := g.redis.InvalidateTags(ctx, hashes)
	writing.end(0, "", err)
	if g.tags.invalidated.Add(uint64(len(hashes))); err != nil {
		g.tags.pending.Add(uint64(len(hashes)))
	}
	return pending(err)
}

func (g *Group) tagStats() TagStats {
	return TagStats{Invalidated: g.tags.invalidated.Load(), Pending: g.tags.pending.Load(), Heard: g.redis.TagsHeard()}
}

// groupTags is what a group knows of invalidated tags.
type groupTags struct {
	table                tags.Table
	marks                settle.Marks[tags.Hash]
	invalidated, pending atomic.Uint64
}

func (t *groupTags) hear(key string) {
	if tag, ok := wire.ParseTagKey(key); ok {
		t.marks.Mark(time.Now(), tag, tags.Any)
		t.table.Invalidate(tag, tags.Any)
	}
}

// hearAll invalidates every tag. An instance asks for that when its invalidations have overflowed its outbox.
func (t *groupTags) hearAll() {
	t.marks.MarkAll(time.Now())
	t.table.InvalidateAll()
}

// taggedOf describes an entry from Redis, which was decoded into d and has tags, for a check of those.
func taggedOf[V any](d *entry.Draft[V], found *entryformat.Entry) wire.Tagged {
	tagged := wire.Tagged{Tags: d.Value.Tags().Hashes(), Generation: found.Generation}
	if found.Sources.Derived() {
		tagged.Sources, tagged.Generation = found.Sources.Caches, found.Sources.Generation
	}
	return tagged
}

// takeTagged is takeEntry for entries with tags. It asks Redis about the tags first, and an entry with an invalidated one is a miss.
func (l *loader[K, V]) takeTagged(ctx context.Context, b *loadBatch[K, V], calls []*call[K, V], entries []wire.Tagged) {
	for _, e := range entries {
		for _, cache := range e.Sources {
			l.database.sources.use(cache)
		}
	}
	since := l.local.Sequence() // Redis's answer covers the invalidations up to here, and L1 checks for later ones
	hold, err := l.redis.CheckTags(ctx, &b.attempt, entries)
	now := l.local.Moment()
	for i, c := range calls {
		switch s := &c.State; {
		case hold[i]:
			s.draft.Value.Tags().ValidAt(since)
			l.takeEntry(b, c, now)
		case err == nil:
			if l.counters.droppedByTag.Add(1); s.holders > 0 { // it is what the call had waited for
				l.local.NoteOverruled(c.Key.Key)
			}
		case errors.Is(err, ctx.Err()): // the caller has left, and others may have joined
			s.seen, b.fetched = nil, false
		}
	}
}

// overtaken reports whether a read must not use a call's answer, because one of its tags may have been
// invalidated after the call began and before the read did. A write of a key keeps later reads from
// joining the call, but an invalidation of a tag cannot: the tags are known only once the call is done.
func (r *reader[K, V]) overtaken(c *call[K, V], began tags.Sequence) bool {
	switch s := &c.State; {
	case began <= c.Began:
		return false
	case s.err == nil:
		return !r.l1.Holds(&s.draft.Entry)
	default: // an excused error is an answer that has no tags to check
		return s.excused.Load() && (r.tagged || s.load.Load().notes.derived())
	}
}
