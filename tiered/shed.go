package tiered

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/guard"
)

// maxShedKeys bounds a cache's memory of shed keys.
const maxShedKeys = 1 << 17

// countShed counts a shed load as demand if it would have been made. A key that
// is not loaded misses on every read and every instance, but would be loaded once
// in a TTL by one of them; counting more would keep the level up for ever.
func (l *loader[K, V]) countShed(b *loadBatch[K, V], calls []*call[K, V], keys []string) {
	if len(keys) > 0 && l.remote.FirstToShed(&b.attempt, keys, l.shed.ttl()) {
		req, _ := l.database.request(b, calls, guard.KeyHistory{}) // without its tenant, it is the cache's demand
		l.database.guard.CountDemand(req.Tenant)
	}
}

// shedKeys remembers which keys this instance has shed within a TTL.
type shedKeys struct {
	ttl  func() time.Duration
	seed maphash.Seed

	mu    sync.Mutex // guards until
	until map[uint64]time.Time
}

// unseen notes that keys were shed, and returns those that it did not remember.
func (s *shedKeys) add(keys []string) (unseen []string) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		if s.until == nil || len(s.until) >= maxShedKeys {
			s.until = map[uint64]time.Time{}
		}
		if hash := maphash.String(s.seed, key); !now.Before(s.until[hash]) {
			s.until[hash], unseen = now.Add(s.ttl()), append(unseen, key)
		}
	}
	return unseen
}
