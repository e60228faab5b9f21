// Package inuse counts the hits on a cache's keys in bounded memory, to find those that are most worth checking.
//
// A key's count is of its hits since it was last checked. So the hottest keys come first, and a
// cooler one moves up while it waits. After a check a key rests, and cannot be checked again for a while.
package inuse

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"time"
)

const (
	shardCount, shardSize = 32, 1024
	// MaxKeys is how many keys a table holds, those that rest included.
	MaxKeys = shardCount * shardSize
	// idleAfter is how long a key stays in the table without a hit.
	idleAfter = time.Minute
)

// Table holds the keys in use, each with a note of type N from the first hit since its last check. It is safe for concurrent use.
type Table[K comparable, N any] struct {
	seed   maphash.Seed
	shards [shardCount]shard[K, N]
}

type shard[K comparable, N any] struct {
	mu   sync.Mutex // guards the rest
	keys map[K]*record[N]
	_    [48]byte
}

type record[N any] struct {
	note      N
	hits      uint64
	noted     bool
	hit       bool // since Waiting last looked
	resting   bool
	hitAt     time.Time // as Waiting has seen it, which spares a hit the clock
	restUntil time.Time
}

// Use is a key that waits for a check.
type Use[K comparable, N any] struct {
	Key  K
	Note N
	Hits uint64
}

// New returns an empty table.
func New[K comparable, N any]() *Table[K, N] { return &Table[K, N]{seed: maphash.MakeSeed()} }

func (t *Table[K, N]) lock(key K) *shard[K, N] {
	s := &t.shards[maphash.Comparable(t.seed, key)%shardCount]
	s.mu.Lock()
	return s
}

// Hit counts so many hits. It reports true if the caller is to call Add instead, because the table lacks the key or its note.
func (t *Table[K, N]) Hit(key K, hits uint64) (add bool) {
	s := t.lock(key)
	defer s.mu.Unlock()
	r := s.keys[key]
	if r == nil {
		return s.makeRoomLocked(hits)
	}
	if r.noted {
		r.hits, r.hit = r.hits+hits, true
	}
	return !r.noted
}

// Add counts so many hits, and keeps the key and the note.
func (t *Table[K, N]) Add(key K, hits uint64, note N) {
	s := t.lock(key)
	defer s.mu.Unlock()
	r := s.keys[key]
	if r == nil {
		if len(s.keys) >= shardSize {
			return
		} else if s.keys == nil {
			s.keys = map[K]*record[N]{}
		}
		r = new(record[N])
		s.keys[key] = r
	}
	r.note, r.noted, r.hits, r.hit = note, true, r.hits+hits, true
}

// makeRoomLocked reports whether there is room for a new key. In a full shard the newcomer takes its hits
// from a key at random, and its place if they were the last. So a scan cannot push the hot keys out, nor keep one out.
func (s *shard[K, N]) makeRoomLocked(hits uint64) bool {
	if len(s.keys) < shardSize {
		return true
	}
	for key, r := range s.keys {
		if r.resting {
			break // without its record it could be checked again at once
		}
		if r.hits -= min(hits, r.hits); r.hits == 0 {
			delete(s.keys, key)
		}
		break
	}
	return len(s.keys) < shardSize
}

// Waiting returns the keys that have been hit and do not rest, hottest first. It forgets those that are no longer in use.
func (t *Table[K, N]) Waiting() (uses []Use[K, N]) {
	now := time.Now()
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for key, r := range s.keys {
			if r.hit {
				r.hit, r.hitAt = false, now
			}
			switch r.resting = now.Before(r.restUntil); {
			case r.resting:
			case r.hits == 0 || now.Sub(r.hitAt) > idleAfter:
				delete(s.keys, key)
			default:
				uses = append(uses, Use[K, N]{key, r.note, r.hits})
			}
		}
		s.mu.Unlock()
	}
	slices.SortFunc(uses, func(a, b Use[K, N]) int { return cmp.Compare(b.Hits, a.Hits) })
	return uses
}

// Rest notes that a key is being checked, and keeps it out of Waiting for the given time.
// It reports false if the key has lost its place or still rests, and so must not be checked.
func (t *Table[K, N]) Rest(key K, d time.Duration) bool {
	s := t.lock(key)
	defer s.mu.Unlock()
	r, now := s.keys[key], time.Now()
	if r == nil || now.Before(r.restUntil) {
		return false
	}
	*r = record[N]{resting: true, restUntil: now.Add(d)}
	return true
}

// Forget removes a key that does not rest.
func (t *Table[K, N]) Forget(key K) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if r := s.keys[key]; r != nil && !r.resting {
		delete(s.keys, key)
	}
}

// Clear frees all keys and notes.
func (t *Table[K, N]) Clear() {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		s.keys = nil
		s.mu.Unlock()
	}
}
