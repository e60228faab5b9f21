package l2

import (
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// heardTags sums up what the log has said of tags, so that most entries can be trusted without asking Redis.
type heardTags struct {
	mu sync.Mutex // guards the rest
	// While complete is set, every invalidation after the generation since is noted in newest, or has yet to be read.
	complete bool
	since    uint64
	newest   []uint64 // by bucket; nil until a tag is invalidated
	last     uint64   // the highest in newest

	applied uint64 // L1 has been told of all invalidations up to this generation
	own     uint64 // and of this instance's up to this one
	others  uint64 // counts the other instances'

	// What the last heartbeat found: the log's last entry, the highest generation, and the floor of Redis's record.
	tip        string
	top, floor uint64
}

// vouchesFor reports false if in doubt.
func (h *heardTags) vouchesFor(e wire.Tagged) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.complete && e.Generation >= h.since && (!tags.IsAll(e.Tags) || e.Generation >= h.last) &&
		(h.newest == nil || !slices.ContainsFunc(e.Tags, func(tag tags.Hash) bool { return h.newest[tagBucket(tag)] > e.Generation }))
}

func (h *heardTags) interrupt() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.complete = false
}

// gapListener tells heardTags of a gap before the caches, which then go to Redis.
type gapListener struct {
	wire.Listener
	heard *heardTags
}

func (l gapListener) Missed() {
	l.heard.interrupt()
	l.Listener.Missed()
}

func (l gapListener) Lost(since time.Time) {
	l.heard.interrupt()
	l.Listener.Lost(since)
}

// hearTag applies a tag's invalidation. This instance's own come twice, in the reply
// to the append and in the log, and L1 has to know of them as soon as either has come.
func (s *Store) hearTag(entry logEntry) {
	_, writer, _ := entry.parts()
	_, key := entry.written()
	tag, ok := wire.ParseTagKey(key)
	s.history.raiseTop(entry.generation)
	h := &s.heardTags
	h.mu.Lock()
	defer h.mu.Unlock()
	if !ok || writer == s.instance && entry.generation <= h.own {
		return
	}
	if h.newest == nil {
		h.newest = make([]uint64, tagBuckets)
	}
	h.newest[tagBucket(tag)], h.last = max(h.newest[tagBucket(tag)], entry.generation), max(h.last, entry.generation)
	s.listener.Invalidated(wire.TagSpace, key)
}

// appendedTags follows hearTag for all the tags of one append. previous is the generation that Redis gave out before theirs.
func (s *Store) appendedTags(generation, previous uint64) {
	h := &s.heardTags
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.own = generation; previous <= max(h.applied, s.history.epoch.Load()) {
		h.applied = max(h.applied, generation)
	}
}

// readTags follows the applying of entries. Unless they reach the log's end, more may have the last one's generation.
func (s *Store) readTags(entries []logEntry, toEnd bool) {
	h := &s.heardTags
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, entry := range entries {
		generation := entry.generation
		if kind, first, _ := entry.parts(); kind == "c" || kind == "e" {
			generation = transport.Number(first)
		} else if generation != 0 && first != s.instance {
			h.others++
		}
		if !toEnd && generation != 0 {
			generation--
		}
		h.applied = max(h.applied, generation)
	}
	h.reached(s.follower.journal.last().id)
}

// reached covers the generations whose entries were in a gap, or before this instance joined. It needs mu.
func (h *heardTags) reached(id string) {
	if !idBefore(id, h.tip) {
		h.applied = max(h.applied, h.top)
	}
}

// adoptTags takes a heartbeat's view of the shared state, from which on the log will be read without a gap.
func (s *Store) adoptTags(found *survey) {
	top, floor := transport.Number(found.state["top"]), transport.Number(found.state[tagFloorCopy])
	s.history.raiseTop(top)
	h := &s.heardTags
	h.mu.Lock()
	if !h.complete && top != 0 {
		h.complete, h.since = true, top
	}
	lost := h.floor != 0 && floor > max(h.floor, found.epoch)
	h.tip, h.top, h.floor = found.tip.id, top, floor
	h.reached(s.follower.position().id)
	h.mu.Unlock()
	if lost {
		s.logger.Warn("The record of invalidated tags was evicted or deleted; older tagged entries in Redis may be loaded again")
	}
}

func (h *history) raiseTop(generation uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.top = max(h.top, generation)
}

// Generation is for a tagged entry of the cache whose value is about to be read. Whatever is invalidated later gets a
// higher one. It does not run ahead of what L1 has been told, since a loader may build its value of other entries.
func (s *Store) Generation(cache string) uint64 {
	oldest, h := s.spaceNamed(cache).Floor(), &s.heardTags
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(h.applied, oldest)
}

// TagsHeard counts the invalidations of tags that have come from other instances.
func (s *Store) TagsHeard() uint64 {
	h := &s.heardTags
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.others
}
