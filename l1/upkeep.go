package l1

import (
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

// sweepEvery is also the half-life of a key's frequency.
const sweepEvery = 30 * time.Second

// keepUp is the cache's one goroutine. It sweeps a shard at a time, so that a large cache goes on evicting meanwhile.
func (c *Cache[K, V]) keepUp() {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	sweeping := wait.NewBell()
	var shard, shardsLeft int
	for {
		select {
		case <-c.closing:
			return
		case <-ticker.C:
			shardsLeft = shardCount
		case <-c.cleared:
			shardsLeft = shardCount
		case <-sweeping:
			c.sweep(shard)
			shard, shardsLeft = (shard+1)%shardCount, shardsLeft-1
		case <-c.policy.wake:
		}
		if c.policy.makeRoom() {
			c.policy.wake.Ring()
		}
		if shardsLeft > 0 {
			sweeping.Ring()
		}
	}
}

// sweep frees what can no longer be served, and decays the frequencies of the rest.
func (c *Cache[K, V]) sweep(shard int) {
	now := c.Now()
	for n := range c.table.nodes(shard) {
		if c.kept(&n.entry, now) {
			n.decay()
		} else {
			c.policy.delete(n.key, n)
		}
	}
}
