package outbox

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// After a pass that left keys behind, the next waits the longer the more there are to go through.
const minFlushPause, flushPausePerKey, maxFlushPause = 100 * time.Millisecond, 10 * time.Microsecond, time.Second

func (o *Outbox) keepFlushing() {
	for reported := false; ; {
		var pause <-chan time.Time
		wake, changed := o.Wake, o.t.Changed()
		if o.t.Up() && !o.flush(false) {
			// The fleet must know of the unsent writes before this instance can be killed, and an idle one's next heartbeat is not soon.
			reported = reported || o.t.Up() && o.log.Heartbeat() == nil
			wake, changed = nil, nil
			pause = time.After(min(minFlushPause+time.Duration(o.Size.Load())*flushPausePerKey, maxFlushPause))
		} else {
			reported = false
		}
		select {
		case <-wake:
		case <-changed:
		case <-pause:
		case done := <-o.lastFlushes:
			o.flush(true)
			close(done)
		case <-o.t.Life.Done():
			return
		}
	}
}

// FlushAtClose makes one more pass over the outbox, even during a recovery or with shards out of use.
func (o *Outbox) FlushAtClose() {
	done := make(chan struct{})
	select {
	case o.lastFlushes <- done:
		<-done
	case <-o.t.Life.Done():
	}
}

// flush makes one pass over the outbox, and reports whether there is no more to do until Wake rings.
func (o *Outbox) flush(last bool) bool {
	o.mu.Lock()
	writers := slices.Collect(maps.Values(o.writers))
	o.mu.Unlock()
	for _, w := range writers {
		err := w.flushClear()
		if err == nil {
			err = w.flushKeys(last)
		}
		if err != nil && !transport.IsRefusal(err) {
			return false
		}
	}
	return o.Size.Load() == 0 || o.log.Recovering.Load()
}

func (w *Writer) flushClear() error {
	o := w.o
	o.mu.Lock()
	sequence := w.clear
	o.mu.Unlock()
	if sequence == 0 {
		return nil
	}
	err := o.log.Append(o.t.Life, &changelog.Append{Clear: w.cache.Name, Background: true})
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil && w.clear == sequence {
		w.clear = 0
		o.Size.Add(-1)
	}
	return err
}

// flushKeys goes once through the queue. It stops early if nothing gets through.
func (w *Writer) flushKeys(last bool) error {
	w.o.mu.Lock()
	left := len(w.queue)
	w.o.mu.Unlock()
	// A recovery comes first. Our records could trim the log so far that other instances no longer find their position in it.
	for ; left > 0 && (last || !w.o.log.Recovering.Load()); left -= transport.PipelineLength {
		taken := w.take(min(left, transport.PipelineLength))
		failed, stuck, err := w.sendAgain(taken, last)
		if errors.Is(err, changelog.ErrRestarted) { // Close has no later pass
			failed, stuck, err = w.sendAgain(taken, last)
		}
		if w.settle(taken, failed); stuck {
			return err
		}
	}
	return nil
}

// sendAgain deletes keys whatever their versions, and skips those of shards that are out of use unless evenIfDown.
// It is stuck if none that it sent got through.
func (w *Writer) sendAgain(keys map[string]unsentKey, evenIfDown bool) (failed []string, stuck bool, err error) {
	var writes []write
	var skipped []string
	for key, unsent := range keys {
		if evenIfDown || w.cache.ShardOf(key).Up() {
			writes = append(writes, write{key: key, version: unsent.version, respelt: unsent.respelt, deletion: w.cache.Deletion(key, unsent.version, true)})
		} else {
			skipped = append(skipped, key)
		}
	}
	if len(writes) > 0 {
		failed, err = w.send(w.o.t.Life, writes, true)
	}
	return append(skipped, failed...), err != nil && len(failed) >= len(writes), err
}

func (w *Writer) take(limit int) map[string]unsentKey {
	w.o.mu.Lock()
	defer w.o.mu.Unlock()
	keys := w.queue[:min(limit, len(w.queue))]
	taken := make(map[string]unsentKey, len(keys))
	for _, key := range keys {
		taken[key] = w.unsent[key]
	}
	w.queue = w.queue[len(keys):]
	clear(keys)
	return taken
}

// settle takes the keys that were sent out of the outbox, and queues again those that failed or have been written since.
func (w *Writer) settle(taken map[string]unsentKey, failed []string) {
	for _, key := range failed {
		taken[key] = unsentKey{}
	}
	for key, sent := range taken {
		// L1 took this write's value while Redis could not say whether it had a newer version, so L1 must ask again.
		if sent.version != (entryformat.Version{}) {
			w.o.listener.Invalidation(w.cache.Name, key)()
		}
	}
	w.o.mu.Lock()
	defer w.o.mu.Unlock()
	for key, sent := range taken {
		switch unsent, waiting := w.unsent[key]; {
		case !waiting: // a Clear has taken its place
		case unsent == sent:
			delete(w.unsent, key)
			w.countLocked(key, -1)
		default:
			w.queue = append(w.queue, key)
		}
	}
	if len(w.unsent) == 0 {
		w.unsent, w.queue = map[string]unsentKey{}, nil // a map does not shrink
	}
}
