package tiered

import (
	"context"
	"hash/maphash"
	"time"

	"github.com/tiercache/tiercache/internal/settle"
	"github.com/tiercache/tiercache/internal/tags"
)

// RecentlyWritten reports, to a loader, whether its key or one of its batch was written within [Config.Settle].
// A replica may not have that write yet, so read the primary then. A Clear counts as a write, and so does the invalidation
// of a tag that the key's last value had, or a write of what that was built from.
// It is always true within [Group.Write], and false for a context that is no loader's.
func RecentlyWritten(ctx context.Context) bool {
	load, _ := ctx.Value(loadKey{}).(*loadContext)
	return load != nil && (load.recentlyWritten || load.scope.write != nil)
}

// keyMarks has the times of the recent writes of a cache's keys that this instance has made or heard.
type keyMarks struct {
	marks settle.Marks[uint64]
	seed  maphash.Seed
}

func newKeyMarks(life time.Duration) *keyMarks {
	m := &keyMarks{seed: maphash.MakeSeed()}
	m.marks.KeepFor(life)
	return m
}

// mark is called before the key's entry changes, so that the next load finds the mark.
func (m *keyMarks) mark(key string, at time.Time) { m.marks.Mark(at, maphash.String(m.seed, key)) }
func (m *keyMarks) markAll(at time.Time)          { m.marks.MarkAll(at) }
func (m *keyMarks) lastOfAll() time.Time          { return m.marks.Last() }
func (m *keyMarks) last(key string) time.Time     { return m.marks.Last(maphash.String(m.seed, key)) }

// noteWrites gives each call the time of its key's last write, and reports whether any is recent as a load begins.
func (d *database[K, V]) noteWrites(calls []*call[K, V], began time.Time) (recent bool) {
	if d.maker.Settle == 0 {
		return false
	}
	for _, c := range calls {
		s := &c.State
		s.written = settle.Later(s.written, d.marks.last(c.Key.Text))
		recent = recent || d.maker.Settling(s.written, began) || d.maker.Settling(d.lastRetagged(c), began)
	}
	return recent
}

// lastRetagged returns when a tag of the key's last value, in L1 or in Redis, was last invalidated. The next value's tags are not known yet.
func (d *database[K, V]) lastRetagged(c *call[K, V]) time.Time {
	var fetched []tags.Hash
	if set := c.State.draft.Value.Tags(); set != nil {
		fetched = set.Hashes()
	}
	if old := tags.Union(fetched, d.l1.TagsOf(c.Key.Key)); len(old) > 0 {
		return d.maker.TagMarks.Last(old...)
	}
	return time.Time{}
}
