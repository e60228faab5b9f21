package tiered

import "time"

// maxShedKeys bounds each shard's memory of shed keys.
const maxShedKeys = 2048

// countShed counts a shed load as demand if it would have been made. A key that
// is not loaded misses on every read and every instance, but would be loaded once
// in a TTL by one of them; counting more would keep the level up for ever.
func (c *Cache[K, V]) countShed(j *job[K, V], keys []string) {
	if len(keys) > 0 && (c.space == nil || c.space.FirstToShed(&j.budget, keys, c.jittered(c.cfg.TTL))) {
		c.source.CountDemand()
	}
}

// newlyShed returns the keys that this instance has not shed within a TTL.
func (c *Cache[K, V]) newlyShed(flights []*flight[K, V]) (keys []string) {
	now := c.l1.Now()
	for _, f := range flights {
		s := c.shardOf(f.key)
		s.mu.Lock()
		if s.shed == nil || len(s.shed) >= maxShedKeys {
			s.shed = map[uint64]time.Duration{}
		}
		if hash := c.hash(f.key); now >= s.shed[hash] {
			s.shed[hash], keys = plus(now, c.jittered(c.cfg.TTL)), append(keys, f.text)
		}
		s.mu.Unlock()
	}
	return keys
}
