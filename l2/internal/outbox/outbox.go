// Package outbox sends writes to Redis and the log, and keeps those that Redis has not confirmed until it has.
//
// write.go is the way of a caller's write. What fails is queued here, and one goroutine sends it again (flush.go).
// repeat.go sends logged writes again: those that Redis has lost, and those whose key we spell another way.
// carry.go sends the writes that another instance has announced.
//
// It has no Redis keys of its own. Package entries makes its commands, and package changelog appends its records.
//
// Invariants:
//   - An entry is changed before the log tells of it, since whoever hears of a write reads Redis next.
//     The exception is an entry on a Cluster shard that is away. Its write is logged at once, and again when it is sent.
//   - A write is sent again only as a delete, which is right however late it arrives.
//   - A write is never dropped. When the outbox is full, a Clear takes the place of one cache's keys.
package outbox

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/logqueue"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// keyOverhead is what a key in the outbox takes beside its text.
const keyOverhead = 128

// Outbox holds the unconfirmed writes of all caches.
type Outbox struct {
	// Size counts keys and Clears. Both are for others to read only.
	Size, Bytes atomic.Int64
	// Wake has the outbox sent. Ring it when a recovery has ended.
	Wake wait.Bell

	t           *transport.Transport
	log         *changelog.Log
	caches      *entries.Caches
	listener    wire.Listener
	lastFlushes chan chan struct{}
	spellers    sync.Map // of speller, by the cache's name
	warnings    logqueue.Throttle

	mu       sync.Mutex // guards the rest, and what each Writer has unsent
	sequence uint64
	writers  map[string]*Writer
}

// Writer makes one cache's writes.
type Writer struct {
	cache *entries.Cache
	o     *Outbox

	unsent map[string]unsentKey
	queue  []string // the unsent keys, but for those that a flush has in hand
	bytes  int64
	clear  uint64 // the sequence number of an unsent Clear, or 0
}

// unsentKey has a sequence number, which tells whether the key was written again while it was being sent.
type unsentKey struct {
	version  entryformat.Version
	respelt  bool // as in write
	sequence uint64
}

// New starts the goroutine that sends the outbox.
func New(t *transport.Transport, log *changelog.Log, caches *entries.Caches, listener wire.Listener) *Outbox {
	o := &Outbox{
		t: t, log: log, caches: caches, listener: listener,
		Wake: wait.NewBell(), lastFlushes: make(chan chan struct{}), writers: map[string]*Writer{},
	}
	t.Go(o.keepFlushing)
	return o
}

// Writer returns the Writer of the named cache, and makes it at the first call.
func (o *Outbox) Writer(cache string) *Writer {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.writers[cache] == nil {
		o.writers[cache] = &Writer{cache: o.caches.Named(cache), o: o, unsent: map[string]unsentKey{}}
	}
	return o.writers[cache]
}

// ask reports whether question holds for a cache's unsent writes. It takes no lock while the outbox is empty.
func (o *Outbox) ask(cache string, question func(*Writer) bool) bool {
	if o.Size.Load() == 0 {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writers[cache] != nil && question(o.writers[cache])
}

// HasKeys reports whether any key of the cache is waiting.
func (o *Outbox) HasKeys(cache string) bool {
	return o.ask(cache, func(w *Writer) bool { return len(w.unsent) > 0 })
}

// Unsent reports whether Redis may lack a write of the key: one of ours, or during a recovery anyone's.
func (o *Outbox) Unsent(cache, key string) bool {
	return o.ask(cache, func(w *Writer) bool { return w.clear != 0 || w.unsent[key].sequence != 0 }) || o.log.Recovering.Load()
}

// UnsentTag is Unsent for the invalidation of any of an entry's tags. The outbox does not know
// its keys by their tags, so any unsent write of a cache that the entry was built from counts.
func (o *Outbox) UnsentTag(e wire.Tagged) bool {
	hasWrites := func(w *Writer) bool { return w.clear != 0 || len(w.unsent) > 0 }
	return o.ask(wire.TagSpace, func(w *Writer) bool {
		return w.clear != 0 || tags.HasAny(e.Tags) && len(w.unsent) > 0 ||
			slices.ContainsFunc(e.Tags, func(tag tags.Hash) bool { return w.unsent[wire.TagKey(tag)].sequence != 0 })
	}) || slices.ContainsFunc(e.Sources, func(cache string) bool { return o.ask(cache, hasWrites) }) || o.log.Recovering.Load()
}

// outranked reports whether a newer version of the key is waiting.
func (w *Writer) outranked(key string, version entryformat.Version) bool {
	return w.o.ask(w.cache.Name, func(w *Writer) bool { return version.Below(w.unsent[key].version) })
}

func (w *Writer) postpone(write unsentKey, keys ...string) {
	for some := range slices.Chunk(keys, transport.PipelineLength) { // reads wait for the lock meanwhile
		w.o.mu.Lock()
		for _, key := range some {
			w.addLocked(write, key)
		}
		w.o.mu.Unlock()
	}
	w.o.Wake.Ring()
}

func (w *Writer) addLocked(write unsentKey, key string) {
	o := w.o
	if o.sequence++; w.clear != 0 {
		w.clear = o.sequence // a Clear that is on its way may be too early for this write
		return
	}
	key = strings.Clone(key) // the caller may reuse its bytes
	old, known := w.unsent[key]
	if w.unsent[key] = (unsentKey{old.version.Max(write.version), write.respelt && (old.respelt || !known), o.sequence}); known {
		return
	}
	w.queue = append(w.queue, key)
	w.countLocked(key, +1)
	if overBytes := o.Bytes.Load() > o.t.Config.OutboxBytes; overBytes || o.Size.Load() > int64(o.t.Config.OutboxSize) {
		fullest := slices.MaxFunc(slices.Collect(maps.Values(o.writers)), func(a, b *Writer) int {
			if overBytes {
				return cmp.Compare(a.bytes, b.bytes)
			}
			return len(a.unsent) - len(b.unsent)
		})
		fullest.replaceWithClearLocked()
		o.t.Logger.Warn("The outbox is full; a cache will be cleared when Redis returns", "cache", fullest.cache.Name)
	}
}

// countLocked adds a key to the totals, or with a sign of -1 takes it off.
func (w *Writer) countLocked(key string, sign int64) {
	bytes := sign * int64(keyOverhead+len(key))
	w.bytes += bytes
	w.o.Bytes.Add(bytes)
	w.o.Size.Add(sign)
}

func (w *Writer) replaceWithClearLocked() {
	change := -int64(len(w.unsent))
	if w.clear == 0 {
		change++
	}
	w.o.sequence++
	w.o.Bytes.Add(-w.bytes)
	w.o.Size.Add(change)
	w.unsent, w.queue, w.bytes, w.clear = map[string]unsentKey{}, nil, 0, w.o.sequence
}
