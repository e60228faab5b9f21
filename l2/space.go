package l2

import (
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Space is one cache's part of Redis.
type Space struct {
	*entries.Cache
	store  *Store
	unsent unsentWrites
}

// SweepDisowned is [entries.Cache.SweepCleared].
func (sp *Space) SweepDisowned() { sp.SweepCleared() }

// Space returns the named cache's part of Redis. If the cache has versions,
// keepMarks is how long a deleted entry's version is remembered.
func (s *Store) Space(name string, keepMarks time.Duration) *Space {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	space := s.space(name)
	space.TombstoneMillis.Store(transport.Millis(keepMarks))
	return space
}

// space needs history.mu.
func (s *Store) space(name string) *Space {
	space, ok := s.history.spaces[name]
	if !ok {
		space = &Space{store: s, Cache: s.caches.Named(name)}
		s.history.spaces[name] = space
	}
	return space
}

// cleared returns the generation that a cache's last Clear began.
func (s *Store) cleared(cache string) *atomic.Uint64 {
	generation, _ := s.history.cleared.LoadOrStore(cache, new(atomic.Uint64))
	return generation.(*atomic.Uint64)
}

func (s *Store) floor(cache string) func() uint64 {
	cleared := s.cleared(cache)
	return func() uint64 { return max(cleared.Load(), s.history.epoch.Load()) }
}

func (s *Store) unsent(cache, key string) bool {
	return s.recovering() || s.outbox.size.Load() > 0 && s.spaceNamed(cache).awaitsWrite(key)
}
