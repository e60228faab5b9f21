package local

import "github.com/tiercache/tiercache/internal/entry"

// writers tracks the Sets of one key that are on their way through Redis. If
// another write ends meanwhile, nobody can tell which was later, and L1 keeps neither.
type writers struct {
	count  int
	writes uint64 // how many have ended since the first of them began
}

// Write is one Set's view of its key's writers. The zero Write is a Set that overlaps nothing.
type Write struct {
	writers *writers
	seen    uint64
}

// BeginWrite notes that a Set has left for Redis. Defer EndWrite.
func (c *Cache[K, V, S]) BeginWrite(key K) Write {
	s := c.lock(key)
	defer s.mu.Unlock()
	w := s.writers[key]
	if w == nil {
		if s.writers == nil {
			s.writers = map[K]*writers{}
		}
		w = new(writers)
		s.writers[key] = w
	}
	w.count++
	return Write{w, w.writes}
}

// EndWrite undoes BeginWrite.
func (c *Cache[K, V, S]) EndWrite(key K) {
	s := c.lock(key)
	defer s.mu.Unlock()
	w := s.writers[key]
	if w.count--; w.count == 0 {
		delete(s.writers, key)
	}
}

// Put stores a written entry. If another write of the key has ended since w began, or e is suspect,
// it removes the key's entry instead. It reports false, and does nothing, if L1 knows a newer version.
func (c *Cache[K, V, S]) Put(key entry.Key[K], e *entry.Draft[V], w Write) bool {
	defer c.l1.Settle()
	s := c.lock(key.Key)
	defer s.mu.Unlock()
	if e.Value.Version().Below(c.NewestVersion(key.Key)) {
		return false
	}
	overtaken := w.writers != nil && w.writers.writes != w.seen || c.IsSuspect(&e.Entry)
	c.invalidateLocked(s, key.Key)
	if overtaken {
		c.removeLocked(key, e.Value.Version())
	} else {
		e.Foreseen = true
		c.l1.Store(key.Key, e.Entry, e.Size)
	}
	return true
}

// Drop invalidates a key, and remembers the version unless it knows a newer one.
func (c *Cache[K, V, S]) Drop(key entry.Key[K], version entry.Version) {
	defer c.l1.Settle()
	s := c.lock(key.Key)
	defer s.mu.Unlock()
	c.invalidateLocked(s, key.Key)
	c.removeLocked(key, version)
}

// invalidateLocked keeps the key's call and its Sets under way from storing in L1. Later readers need a new call.
func (c *Cache[K, V, S]) invalidateLocked(s *shard[K, V, S], key K) {
	if call := s.calls[key]; call != nil {
		if call.invalidated.Store(true); !call.onlyLooks {
			c.noteOverruledLocked(s, call.Key.Key)
		}
	}
	if w := s.writers[key]; w != nil {
		w.writes++
	}
}
