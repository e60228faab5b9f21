// Package backoff keeps a row that cannot be loaded from failing the loads of other rows. It remembers the keys whose
// loads have failed, splits a failed batch to find them, and pauses the bad rows: keys that fail again although the
// database has answered another load in between.
//
// table.go holds what is remembered of each key. load.go decides which keys are queried together, and when to give up.
// remember.go records a query that never returned.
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

// entry is what is known of a key's failures. It is replaced and never changed, so a load can tell by comparing
// pointers whether the key was written in the meantime.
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

// Written ends a key's pause, since the write may have mended the row. The key's history is kept for a moment.
// Otherwise each failure of a bad row that is written often would look like that of a new key, and together they would
// look like a failing database.
func (t *Table[K]) Written(key K) {
	if !t.occupied.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.lookupLocked(key, time.Now()); e != nil {
		// A write never puts off forgetAt, or frequent writes would keep the history of a mended row for ever.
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
	t.clearLocked()
}

func (t *Table[K]) clearLocked() {
	t.entries = nil
	t.occupied.Store(false)
}

func (t *Table[K]) get(key K) *entry {
	if !t.occupied.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lookupLocked(key, time.Now())
}

// lookupLocked returns the key's entry or nil. Once in sweepEvery it first removes the entries that have expired.
func (t *Table[K]) lookupLocked(key K, now time.Time) *entry {
	if now.Sub(t.sweptAt) >= sweepEvery {
		t.sweptAt = now
		maps.DeleteFunc(t.entries, func(_ K, e *entry) bool { return !now.Before(e.forgetAt) })
		if len(t.entries) == 0 {
			t.clearLocked()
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
		t.evictLocked()
	}
	t.entries[key] = next
}

// evictLocked removes one entry. It keeps bad rows if it can, since an outage fills the table with keys that have
// nothing wrong with them.
func (t *Table[K]) evictLocked() {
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
		t.clearLocked()
	}
}
