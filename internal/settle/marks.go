// Package settle remembers when keys and tags were last written, for as long as a loader may still see the rows from before.
package settle

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/highwater"
)

const (
	shardCount = 16 // so that writers seldom wait for one another
	// maxMarks bounds a shard's marks of one period. Any further write marks all of the shard.
	maxMarks = 1 << 18 / shardCount
)

// Marks keeps the times of recent writes by a hash of what was written. It is safe for concurrent use.
// The zero Marks keeps none.
type Marks[H ~uint64] struct {
	life   atomic.Int64              // how long a mark is kept at least
	all    atomic.Pointer[time.Time] // when everything was last marked
	shards [shardCount]shard[H]
}

type shard[H ~uint64] struct {
	_     [64]byte    // keeps its neighbour's fields off its cache line
	inUse atomic.Bool // spares loads the lock while there are no marks

	mu sync.Mutex // guards the rest
	// A period lasts as long as a mark is kept. The maps have the marks of this one and the last, as times since each began.
	current, previous    map[H]time.Duration
	began, previousBegan time.Time
	overflowed           time.Time // the last write that found no room
}

// KeepFor has marks kept for at least the given time.
func (m *Marks[H]) KeepFor(life time.Duration) {
	highwater.Raise(&m.life, int64(life))
}

// Mark notes writes that were made at the given time, which is not in the future.
func (m *Marks[H]) Mark(at time.Time, hashes ...H) {
	if life := time.Duration(m.life.Load()); life != 0 {
		for _, hash := range hashes {
			m.shards[hash%shardCount].mark(hash, at, life)
		}
	}
}

func (s *shard[H]) mark(hash H, at time.Time, life time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	after := at.Sub(s.began)
	if s.current == nil || after >= life {
		s.previous, s.previousBegan, s.current, s.began, after = s.current, s.began, map[H]time.Duration{}, at, 0
		s.inUse.Store(true)
	}
	if old, ok := s.current[hash]; !ok && len(s.current) == maxMarks {
		s.overflowed = Later(s.overflowed, at)
	} else if !ok || after > old {
		s.current[hash] = after
	}
}

// MarkAll notes that anything may have been written at the given time, which is not in the future.
func (m *Marks[H]) MarkAll(at time.Time) {
	for old := m.all.Load(); (old == nil || old.Before(at)) && !m.all.CompareAndSwap(old, &at); {
		old = m.all.Load()
	}
}

// Last returns when any of the hashes was last marked. It may return the zero time for a mark that need no longer be kept.
func (m *Marks[H]) Last(hashes ...H) (last time.Time) {
	if all := m.all.Load(); all != nil {
		last = *all
	}
	var now time.Time // read once, and only if needed
	for _, hash := range hashes {
		if s := &m.shards[hash%shardCount]; s.inUse.Load() {
			if now.IsZero() {
				now = time.Now()
			}
			last = Later(last, s.last(hash, now, time.Duration(m.life.Load())))
		}
	}
	return last
}

func (s *shard[H]) last(hash H, now time.Time, life time.Duration) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.began)/2 >= life { // the period has ended, and so has the life of its last mark
		s.current, s.previous = nil, nil
		s.inUse.Store(false)
		return time.Time{}
	}
	last := s.overflowed
	if after, ok := s.current[hash]; ok {
		last = Later(last, s.began.Add(after))
	}
	if after, ok := s.previous[hash]; ok {
		last = Later(last, s.previousBegan.Add(after))
	}
	return last
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.Before(b) {
		return b
	}
	return a
}
