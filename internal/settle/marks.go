// Package settle remembers when keys and tags were last written, for as long as a loader may still see the rows from before.
package settle

import (
	"sync"
	"sync/atomic"
	"time"
)

// maxMarks bounds the marks of one period. Any further write marks everything.
const maxMarks = 1 << 18

// Marks keeps the times of recent writes by a hash of what was written. It is safe for concurrent use.
// The zero Marks keeps none.
type Marks[H ~uint64] struct {
	life  atomic.Int64 // how long a mark is kept at least
	inUse atomic.Bool  // spares loads the lock while there are no marks

	mu sync.Mutex // guards the rest
	// A period lasts as long as a mark is kept. The maps have the marks of this one and the last, as times since each began.
	began, previousBegan time.Time
	current, previous    map[H]time.Duration
	all, latest          time.Time // when everything was last marked, and anything
}

// KeepFor has marks kept for at least the given time.
func (m *Marks[H]) KeepFor(life time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.life.Store(max(m.life.Load(), int64(life)))
}

// Mark notes writes that are made now.
func (m *Marks[H]) Mark(hashes ...H) {
	life := time.Duration(m.life.Load())
	if life == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.current == nil || now.Sub(m.began) >= life {
		m.previous, m.previousBegan, m.current, m.began = m.current, m.began, map[H]time.Duration{}, now
	}
	for _, hash := range hashes {
		if len(m.current) < maxMarks {
			m.current[hash] = now.Sub(m.began)
		} else {
			m.all = now
		}
	}
	m.latest = now
	m.inUse.Store(true)
}

// MarkAll notes that anything may have been written at the given time, which is not in the future.
func (m *Marks[H]) MarkAll(at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.all, m.latest = Later(m.all, at), Later(m.latest, at)
	m.inUse.Store(true)
}

// Last returns when any of the hashes was last marked. It may return the zero time for a mark that need no longer be kept.
func (m *Marks[H]) Last(hashes ...H) time.Time {
	if !m.inUse.Load() {
		return time.Time{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.latest) >= time.Duration(m.life.Load()) {
		m.current, m.previous = nil, nil
		m.inUse.Store(false)
		return time.Time{}
	}
	last := m.all
	for _, hash := range hashes {
		if after, ok := m.current[hash]; ok {
			last = Later(last, m.began.Add(after))
		} else if after, ok := m.previous[hash]; ok {
			last = Later(last, m.previousBegan.Add(after))
		}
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
