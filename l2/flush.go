package l2

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// After a pass that left keys behind, the next waits the longer the more there are to go through.
const minFlushPause, flushPausePerKey, maxFlushPause = 100 * time.Millisecond, 10 * time.Microsecond, time.Second

func (s *Store) keepFlushing() {
	for {
		changed := s.t.Changed()
		for s.t.Up() && !s.flush(false) &&
			wait.Sleep(s.t.Life, min(minFlushPause+time.Duration(s.outbox.size.Load())*flushPausePerKey, maxFlushPause)) {
		}
		select {
		case <-s.t.Life.Done():
			return
		case <-s.outbox.wake:
		case <-changed:
		}
	}
}

// flush makes one pass over what Redis is owed, and reports whether there is no more to do for now.
// The last one, at Close, tries whatever is known of Redis.
func (s *Store) flush(last bool) bool {
	o := &s.outbox
	o.flushing.Lock()
	defer o.flushing.Unlock()
	if !s.replayOwed(s.t.Life) {
		return false
	}
	o.mu.Lock()
	spaces := slices.Clone(o.spaces)
	o.mu.Unlock()
	for _, sp := range spaces {
		err := sp.flushClear(s.t.Life)
		if err == nil {
			err = sp.flushKeys(s.t.Life, last)
		}
		if err != nil && !transport.IsRefusal(err) {
			return false
		}
	}
	return o.size.Load() == 0 || s.recovering() // the recovery's end wakes us
}

func (sp *Space) flushClear(ctx context.Context) error {
	o := &sp.store.outbox
	o.mu.Lock()
	sequence := sp.unsent.clear
	o.mu.Unlock()
	if sequence == 0 {
		return nil
	}
	if err := sp.store.submitPatiently(ctx, sp.clearRequest()); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if sp.unsent.clear == sequence {
		sp.unsent.clear = 0
		o.size.Add(-1)
	}
	return nil
}

// flushKeys goes once through the queue. It stops early if nothing gets through.
func (sp *Space) flushKeys(ctx context.Context, last bool) error {
	s := sp.store
	s.outbox.mu.Lock()
	left := len(sp.unsent.queue)
	s.outbox.mu.Unlock()
	// A recovery comes first: our entries could trim the log to where others cannot find their place in it.
	for ; left > 0 && (last || !s.recovering()); left -= transport.PipelineLength {
		taken := sp.takeUnsent(min(left, transport.PipelineLength))
		failed, stuck, err := sp.sendUnsent(ctx, taken, last)
		if errors.Is(err, errReplaced) { // Close has no later pass
			failed, stuck, err = sp.sendUnsent(ctx, taken, last)
		}
		if sp.settleUnsent(taken, failed); stuck {
			return err
		}
	}
	return nil
}

// sendUnsent passes over the keys of shards that are away, unless it is the last try. It is stuck if none of the others got through.
func (sp *Space) sendUnsent(ctx context.Context, taken map[string]unsentKey, last bool) (failed []string, stuck bool, err error) {
	var writes []write
	var away []string
	for key, unsent := range taken {
		if last || sp.ShardOf(key).Up() {
			w := sp.newWrite(key, unsent.mark, true)
			w.respelt = unsent.respelt
			writes = append(writes, w)
		} else {
			away = append(away, key)
		}
	}
	if len(writes) > 0 {
		failed, err = sp.resend(ctx, writes)
	}
	return append(away, failed...), err != nil && len(failed) >= len(writes), err
}

func (sp *Space) takeUnsent(limit int) map[string]unsentKey {
	o := &sp.store.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	keys := sp.unsent.queue[:min(limit, len(sp.unsent.queue))]
	sp.unsent.queue = sp.unsent.queue[len(keys):]
	taken := make(map[string]unsentKey, len(keys))
	for _, key := range keys {
		taken[key] = sp.unsent.keys[key]
	}
	clear(keys)
	return taken
}

// settleUnsent takes the keys that were sent out of the outbox, and queues the others again.
func (sp *Space) settleUnsent(taken map[string]unsentKey, failed []string) {
	for _, key := range failed {
		taken[key] = unsentKey{}
	}
	for key, sent := range taken {
		// L1 took the value without Redis's word that no newer version had been written.
		if sent.mark != (record.Mark{}) {
			sp.store.listener.Invalidated(sp.Name, key)
		}
	}
	o := &sp.store.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	for key, sent := range taken {
		switch unsent, waiting := sp.unsent.keys[key]; {
		case !waiting: // a Clear has taken its place
		case unsent == sent:
			delete(sp.unsent.keys, key)
			o.count(sp, key, -1)
		default:
			sp.unsent.queue = append(sp.unsent.queue, key)
		}
	}
	if len(sp.unsent.keys) == 0 {
		sp.unsent.keys, sp.unsent.queue = map[string]unsentKey{}, nil // a map does not shrink
	}
}
