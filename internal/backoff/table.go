// Package backoff keeps a row that cannot be loaded from costing other rows
// anything. It remembers the keys whose loads have failed, pauses those that the
// guard has found to be bad rows, and splits a failed batch to find them.
package backoff

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/guard"
)

const (
	// A bad row's pause doubles with each failure, within these bounds.
	minPause, maxPause = 100 * time.Millisecond, 5 * time.Second
	// How long a key is remembered after it failed, after its batch failed, and after it was written.
	keepFailed, keepBatched, keepWritten = 5 * time.Minute, 30 * time.Second, 5 * time.Second
	sweepEvery                           = 5 * time.Second

	maxKeys = 10_000
	// evictionSample is how many keys a full table looks at for one that is not a bad row.
	evictionSample = 16
)

// Table is one cache's failing keys. The zero Table is empty, and costs one atomic load a call while it is.
type Table[K comparable] struct {
	occupied atomic.Bool

	mu      sync.Mutex // guards the rest
	entries map[K]*entry
	sweptAt time.Time
}

// entry is what is known of a key. It is replaced whole, so a load can tell whether a write came in between.
type entry struct {
	history guard.KeyHistory // of the loads of this key alone
	err     error
	pause   time.Duration
	retryAt time.Time

	batchHistory guard.KeyHistory // of the last batch that failed with this key in it
	batchLimit   int              // half of that batch's size; 0 if there was none

	forgetAt time.Time
}

func (e entry) failedAlone(history guard.KeyHistory, err error) *entry {
	now := time.Now()
	e.history, e.forgetAt = history, now.Add(keepFailed)
	if history.BadRow() {
		e.pause = min(max(2*e.pause, minPause), maxPause)
		e.err, e.retryAt = err, now.Add(e.pause)
	}
	return &e
}

func (e entry) failedInBatch(history guard.KeyHistory, size int) *entry {
	e.batchHistory, e.batchLimit = history, (size+1)/2
	if at := time.Now().Add(keepBatched); at.After(e.forgetAt) {
		e.forgetAt = at
	}
	return &e
}

func (e *entry) paused(now time.Time) bool { return now.Before(e.retryAt) }

// Paused returns how many keys are backing off.
func (t *Table[K]) Paused() (keys int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for _, e := range t.entries {
		if e.paused(now) {
			keys++
		}
	}
	return keys
}

// Written ends a key's pause. Its history stays for a moment, or a bad row that
// is written often would pass for many failing rows.
func (t *Table[K]) Written(key K) {
	if !t.occupied.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.lookup(key, time.Now()); e != nil {
		// Only a failure earns the history more time, so that it does not outlive a mended row.
		written := &entry{history: e.history, forgetAt: time.Now().Add(keepWritten)}
		if e.forgetAt.Before(written.forgetAt) {
			written.forgetAt = e.forgetAt
		}
		t.entries[key] = written
	}
}

// Clear forgets every key.
func (t *Table[K]) Clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clear()
}

func (t *Table[K]) clear() {
	t.entries = nil
	t.occupied.Store(false)
}

func (t *Table[K]) get(key K) *entry {
	if !t.occupied.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lookup(key, time.Now())
}

// lookup needs t.mu.
func (t *Table[K]) lookup(key K, now time.Time) *entry {
	if now.Sub(t.sweptAt) >= sweepEvery {
		t.sweptAt = now
		maps.DeleteFunc(t.entries, func(_ K, e *entry) bool { return !now.Before(e.forgetAt) })
		if len(t.entries) == 0 {
			t.clear()
		}
	}
	return t.entries[key]
}

// replace does nothing if the key's entry is no longer old.
func (t *Table[K]) replace(key K, old, next *entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries[key] != old {
		return
	}
	if t.entries == nil {
		t.entries, t.sweptAt = map[K]*entry{}, time.Now()
		t.occupied.Store(true)
	}
	if old == nil && len(t.entries) >= maxKeys {
		t.evict()
	}
	t.entries[key] = next
}

// evict spares bad rows if it can, since an outage fills the table with keys that are well.
func (t *Table[K]) evict() {
	seen := 0
	for key, e := range t.entries {
		if seen++; !e.history.BadRow() || seen == evictionSample {
			delete(t.entries, key)
			return
		}
	}
}

func (t *Table[K]) forget(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if delete(t.entries, key); len(t.entries) == 0 {
		t.clear()
	}
}
