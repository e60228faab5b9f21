package l2

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/record"
)

const flushRetry = 100 * time.Millisecond

// outbox holds the writes that Redis did not confirm. They are replayed as
// deletes, which are safe however late they land.
type outbox struct {
	size atomic.Int64 // keys and clears
	wake chan struct{}

	mu       sync.Mutex // guards sequence, spaces and each Space's unsent
	sequence uint64
	spaces   []*Space // those that have ever had an unsent write
}

// unsentWrites is one cache's part of the outbox. A write's sequence number
// tells whether it came again while it was being replayed.
type unsentWrites struct {
	keys  map[string]unsentKey
	clear uint64 // 0 if none
}

type unsentKey struct {
	mark     record.Mark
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
	return waiting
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

// postpone puts keys in the outbox and returns cause.
func (sp *Space) postpone(cause error, mark record.Mark, keys ...string) error {
	s := sp.store
	o := &s.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.signal()
	o.enrol(sp)
	for _, key := range keys {
		o.sequence++
		if sp.unsent.clear != 0 {
			sp.unsent.clear = o.sequence
			break
		}
		old, known := sp.unsent.keys[key]
		sp.unsent.keys[key] = unsentKey{old.mark.Max(mark), o.sequence}
		if !known && o.size.Add(1) > int64(s.cfg.OutboxSize) {
			fullest := slices.MaxFunc(o.spaces, func(a, b *Space) int { return len(a.unsent.keys) - len(b.unsent.keys) })
			s.logger.Warn("The outbox is full; a cache will be cleared when Redis returns", "cache", fullest.name)
			o.replaceWithClear(fullest)
		}
	}
	return cause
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

func (o *outbox) replaceWithClear(sp *Space) {
	change := -int64(len(sp.unsent.keys))
	if sp.unsent.clear == 0 {
		change++
	}
	o.sequence++
	sp.unsent = unsentWrites{keys: map[string]unsentKey{}, clear: o.sequence}
	o.size.Add(change)
}

func (s *Store) keepFlushing() {
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.outbox.wake:
		}
		for s.health.up() && !s.flush(s.life) && s.pause(flushRetry) {
		}
	}
}

// flush replays the outbox, and reports whether that emptied it.
func (s *Store) flush(ctx context.Context) bool {
	o := &s.outbox
	o.mu.Lock()
	spaces := slices.Clone(o.spaces)
	o.mu.Unlock()
	for _, sp := range spaces {
		o.mu.Lock()
		unsent := unsentWrites{maps.Clone(sp.unsent.keys), sp.unsent.clear}
		o.mu.Unlock()
		if unsent.clear != 0 {
			sp.replayClear(ctx, unsent.clear)
		}
		for keys := range slices.Chunk(slices.Collect(maps.Keys(unsent.keys)), pipelineLength) {
			if ctx.Err() != nil || sp.replayKeys(ctx, keys, unsent.keys) != nil {
				break
			}
		}
	}
	return o.size.Load() == 0
}

func (sp *Space) replayClear(ctx context.Context, sequence uint64) {
	if sp.store.submitPatiently(ctx, sp.clearRequest()) != nil {
		return
	}
	o := &sp.store.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	if sp.unsent.clear == sequence {
		sp.unsent.clear = 0
		o.size.Add(-1)
	}
}

func (sp *Space) replayKeys(ctx context.Context, keys []string, unsent map[string]unsentKey) error {
	s := sp.store
	err := sp.resend(ctx, s.history.currentServer(), keys, unsent)
	// Close cannot wait for a heartbeat to learn of a new server.
	if replaced, ok := errors.AsType[replacedError](err); ok {
		err = sp.resend(ctx, replaced.by, keys, unsent)
	}
	if err != nil {
		return err
	}
	for _, key := range keys {
		// L1 took the value without Redis's word that no newer version had been written.
		if unsent[key].mark != (record.Mark{}) {
			s.listener.Invalidated(sp.name, key)
		}
	}
	s.outbox.mu.Lock()
	defer s.outbox.mu.Unlock()
	for _, key := range keys {
		if sp.unsent.keys[key] == unsent[key] {
			delete(sp.unsent.keys, key)
			s.outbox.size.Add(-1)
		}
	}
	return nil
}

func (sp *Space) resend(ctx context.Context, server string, keys []string, unsent map[string]unsentKey) error {
	commands := make([]command, len(keys))
	for i, key := range keys {
		commands[i] = sp.invalidateCommand(key, unsent[key].mark, true, "")
	}
	if err := sp.store.run(commands...); err != nil {
		return err
	}
	return sp.store.submitPatiently(ctx, sp.keysRequest(server, keys))
}
