package l2

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// unsentOverhead is what a key in the outbox takes beside its text.
const unsentOverhead = 128

// outbox holds the writes that Redis did not confirm. They are sent again as
// deletes, which are safe however late they land.
type outbox struct {
	size, bytes atomic.Int64 // size counts keys and clears
	wake        chan struct{}
	flushing    sync.Mutex // held for one pass over the keys

	mu       sync.Mutex // guards sequence, spaces and each Space's unsent
	sequence uint64
	spaces   []*Space // those that have ever had an unsent write
}

// unsentWrites is one cache's part of the outbox. A write's sequence number
// tells whether it came again while it was being sent.
type unsentWrites struct {
	keys  map[string]unsentKey
	queue []string // the keys, but for those that a flush has in hand
	bytes int64
	clear uint64 // 0 if none
}

type unsentKey struct {
	mark     record.Mark
	respelt  bool // as in write
	sequence uint64
}

func (o *outbox) signal() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// awaitsWrite reports whether Redis may hold an overwritten value for the key.
func (sp *Space) awaitsWrite(key string) bool {
	_, waiting := sp.unsentMark(key)
	return waiting || sp.store.recovering()
}

func (sp *Space) outranked(key string, mark record.Mark) bool {
	unsent, _ := sp.unsentMark(key)
	return mark.Below(unsent)
}

func (sp *Space) unsentMark(key string) (mark record.Mark, waiting bool) {
	o := &sp.store.outbox
	if o.size.Load() == 0 {
		return record.Mark{}, false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	unsent, ok := sp.unsent.keys[key]
	return unsent.mark, ok || sp.unsent.clear != 0
}

func (sp *Space) hasUnsentKeys() bool {
	o := &sp.store.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(sp.unsent.keys) > 0
}

// postpone puts keys in the outbox and returns cause.
func (sp *Space) postpone(cause error, mark record.Mark, keys ...string) error {
	sp.postponeAs(unsentKey{mark: mark}, keys...)
	return cause
}

func (sp *Space) postponeAs(unsent unsentKey, keys ...string) {
	s := sp.store
	for some := range slices.Chunk(keys, transport.PipelineLength) { // reads wait for the lock
		for _, name := range sp.enqueue(unsent, some) {
			s.logger.Warn("The outbox is full; a cache will be cleared when Redis returns", "cache", name)
		}
	}
	s.outbox.signal()
}

// enqueue returns the caches whose keys had to make way for a Clear.
func (sp *Space) enqueue(unsent unsentKey, keys []string) (overflowed []string) {
	o, cfg := &sp.store.outbox, &sp.store.cfg
	o.mu.Lock()
	defer o.mu.Unlock()
	o.enrol(sp)
	for _, key := range keys {
		o.sequence++
		if sp.unsent.clear != 0 {
			sp.unsent.clear = o.sequence
			break
		}
		key = strings.Clone(key) // the caller may reuse its bytes
		old, known := sp.unsent.keys[key]
		sp.unsent.keys[key] = unsentKey{old.mark.Max(unsent.mark), unsent.respelt && (old.respelt || !known), o.sequence}
		if known {
			continue
		}
		sp.unsent.queue = append(sp.unsent.queue, key)
		o.count(sp, key, +1)
		if o.size.Load() > int64(cfg.OutboxSize) || o.bytes.Load() > cfg.OutboxBytes {
			fullest := slices.MaxFunc(o.spaces, func(a, b *Space) int {
				if o.bytes.Load() > cfg.OutboxBytes {
					return int(a.unsent.bytes - b.unsent.bytes)
				}
				return len(a.unsent.keys) - len(b.unsent.keys)
			})
			o.replaceWithClear(fullest)
			overflowed = append(overflowed, fullest.Name)
		}
	}
	return overflowed
}

func (sp *Space) postponeClear() {
	o := &sp.store.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	o.enrol(sp)
	o.replaceWithClear(sp)
	o.signal()
}

func (o *outbox) enrol(sp *Space) {
	if sp.unsent.keys == nil {
		sp.unsent.keys = map[string]unsentKey{}
		o.spaces = append(o.spaces, sp)
	}
}

// count adds a key to the totals, or with a sign of -1 takes it off.
func (o *outbox) count(sp *Space, key string, sign int64) {
	bytes := sign * int64(unsentOverhead+len(key))
	sp.unsent.bytes += bytes
	o.bytes.Add(bytes)
	o.size.Add(sign)
}

func (o *outbox) replaceWithClear(sp *Space) {
	change := -int64(len(sp.unsent.keys))
	if sp.unsent.clear == 0 {
		change++
	}
	o.sequence++
	o.bytes.Add(-sp.unsent.bytes)
	sp.unsent = unsentWrites{keys: map[string]unsentKey{}, clear: o.sequence}
	o.size.Add(change)
}
