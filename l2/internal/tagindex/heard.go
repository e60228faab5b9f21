package tagindex

import (
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Index is what one instance has read of tags in the log, and its way to Redis's index.
type Index struct {
	t        *transport.Transport
	log      *changelog.Log
	listener wire.Listener
	floor    func() uint64  // of wire.TagSpace, which is cleared when tags overflow an outbox
	progress wait.Broadcast // of the applied generation and the sources

	mu sync.Mutex // guards the rest
	// Unless since is 0, every invalidation after that generation is noted in newest, or has yet to be read.
	since  uint64
	newest []uint64 // the generation of each bucket's last invalidation; nil until there is one
	last   uint64   // that of the last invalidation of a user's tag

	applied uint64 // L1 has been told of all invalidations up to this generation
	own     uint64 // and of this instance's up to this one
	others  uint64 // counts the other instances'

	// What the last heartbeat found: the log's last record, the highest generation, and the floor of Redis's index.
	tip             changelog.ID
	top, redisFloor uint64
	sources         map[string]uint64 // the generation at which each became one
	tagged          uint64            // the generation of the last invalidation of a user's tag
	// Its clock, when that was read, and the epoch.
	millis, epoch uint64
	heardAt       time.Time

	writing map[uint64]int // counts our writes of keys that are under way, by what was applied when they began
}

// New returns an index that tells the listener of each invalidation, as a write in wire.TagSpace.
func New(t *transport.Transport, log *changelog.Log, listener wire.Listener) *Index {
	return &Index{t: t, log: log, listener: listener, floor: log.Floor(wire.TagSpace), writing: map[uint64]int{}}
}

// inDoubt returns those of an entry's tags whose buckets have had an invalidation since it was made.
// It returns all of them unless the log has been read without a gap since then.
func (x *Index) inDoubt(e wire.Tagged) (doubtful []tags.Hash) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.since == 0 || e.Generation < x.since {
		return e.Tags
	}
	for _, tag := range e.Tags {
		if tag == tags.Any && x.last > e.Generation || tag != tags.Any && x.newest != nil && x.newest[bucketOf(tag)] > e.Generation {
			doubtful = append(doubtful, tag)
		}
	}
	return doubtful
}

func (x *Index) noteLocked(generation uint64, hashes ...tags.Hash) {
	if x.newest == nil {
		x.newest = make([]uint64, bucketCount)
	}
	for _, tag := range hashes {
		x.newest[bucketOf(tag)] = max(x.newest[bucketOf(tag)], generation)
	}
}

// Missed stops trusting what has been heard. Call it before the caches hear of a gap, since they then check their entries.
func (x *Index) Missed() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.since = 0
}

// Hear notes a tag's invalidation, and tells L1. This instance's own come twice, from
// Appended and from the log, and either may be first; a copy in the log that comes second is skipped.
func (x *Index) Hear(r changelog.Record) {
	tag, ok := wire.ParseTagKey(r.Key())
	x.mu.Lock()
	defer x.mu.Unlock()
	if !ok || r.Writer() == x.log.Instance && r.Generation <= x.own {
		return
	}
	x.noteLocked(r.Generation, tag)
	x.last = max(x.last, r.Generation)
	x.listener.Invalidation(wire.TagSpace, r.Key())()
}

// Appended hears the tags and notes the keys of one of our own appends, which share a generation. previous is the one that Redis gave
// out before it. If L1 has been told of everything up to previous, it now has been up to theirs.
func (x *Index) Appended(records []changelog.Record, previous uint64) {
	for _, r := range records {
		if r.Cache() == wire.TagSpace {
			x.Hear(r)
		} else {
			x.Noting(r)()
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.own = records[0].Generation; previous <= max(x.applied, x.log.Epoch()) {
		x.applied = max(x.applied, x.own)
	}
}

// Applied notes that L1 has been told of these records. Several tags can share a generation,
// so unless the records reach the log's end, a generation among them may not be complete yet.
func (x *Index) Applied(records []changelog.Record, toEnd bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, r := range records {
		if r.Kind == changelog.Write && r.Cache() == wire.TagSpace && r.Writer() != x.log.Instance {
			x.others++
		}
		if toEnd {
			x.applied = max(x.applied, r.Generation)
		} else if r.Generation != 0 {
			x.applied = max(x.applied, r.Generation-1)
		}
		x.reachedLocked(r.ID)
	}
	x.progress.Notify()
}

// reachedLocked counts all generations that the last heartbeat found as applied, once the log has been read to where it
// ended then. Some have no record that we read, because it was in a gap or came before this instance joined.
func (x *Index) reachedLocked(id changelog.ID) {
	if !id.Before(x.tip) {
		x.applied = max(x.applied, x.top)
	}
}

// Adopt takes a heartbeat's state, once the cursor has. After a gap, what is heard from here on can be trusted again.
func (x *Index) Adopt(s *changelog.State) {
	top, floor := transport.Number(s.Fields["top"]), transport.Number(s.Fields["tags1"])
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.since == 0 {
		x.since = top
	}
	if x.redisFloor != 0 && floor > max(x.redisFloor, s.Epoch) {
		x.t.Logger.Warn("The record of invalidated tags was evicted or deleted; older tagged entries in Redis may be loaded again")
	}
	x.tip, x.top, x.redisFloor = s.Tip.ID, top, floor
	x.sources, x.millis, x.epoch, x.heardAt = parseSources(s.Fields["sources1"]), s.Millis, s.Epoch, time.Now()
	x.tagged = transport.Number(s.Fields["tagged1"])
	x.reachedLocked(x.log.Position().ID)
	x.progress.Notify()
}

// LastInvalidation returns when the cache was last cleared, or with tagged when a tag was last invalidated,
// as of the last heartbeat. It is zero if that was not in this epoch. A generation is also a reading of Redis's clock.
func (x *Index) LastInvalidation(cache string, tagged bool) time.Time {
	generation := x.log.Floor(cache)()
	x.mu.Lock()
	defer x.mu.Unlock()
	if tagged {
		generation = max(generation, x.tagged, x.floor())
	}
	if generation <= x.epoch || x.heardAt.IsZero() {
		return time.Time{}
	}
	return x.heardAt.Add(-time.Duration(x.millis-min(x.millis, generation/1000)) * time.Millisecond)
}

// Generation returns the one to store with a tagged entry of the cache whose value is about to be read. Whatever is invalidated
// later gets a higher one. It says nothing of what L1 has been told of, so a value that is built from entries needs [Index.AppliedFor].
func (x *Index) Generation(cache string) uint64 {
	floor := x.log.Floor(cache)()
	x.mu.Lock()
	defer x.mu.Unlock()
	return max(x.applied, floor)
}

// Heard counts the invalidations that have come from other instances.
func (x *Index) Heard() uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.others
}
