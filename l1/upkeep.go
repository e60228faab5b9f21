package l1

import (
	"math"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

const (
	// sweepEvery is also the half-life of a key's frequency.
	sweepEvery = 30 * time.Second
	never      = time.Duration(math.MaxInt64)
)

// keepUp is the cache's one goroutine. It sweeps a shard at a time, so that a large cache goes on evicting meanwhile.
// Once the cache is not in use and its frequencies have decayed, it sleeps until an entry expires.
func (c *Cache[K, V]) keepUp() {
	timer := time.NewTimer(never)
	defer timer.Stop()
	var began time.Duration // when the last sweep did
	due := never
	sweepBy := func(at time.Duration) {
		if at < due {
			due = at
			timer.Reset(due - c.Now())
		}
	}
	sweeping := wait.NewBell()
	var shard, shardsLeft int
	for {
		select {
		case <-c.closing:
			return
		case <-c.used.Began():
			now := c.Now()
			sweepBy(now + sweepEvery - (now-began)%sweepEvery)
		case <-timer.C:
			c.used.Take()
			shardsLeft, began, due = shardCount, c.Now(), never
		case <-c.cleared:
			shardsLeft = shardCount
		case <-sweeping:
			sweepBy(max(c.sweep(shard), began+sweepEvery))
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

// sweep frees what can no longer be served, and decays the frequencies of the rest. It returns when it will next have work.
func (c *Cache[K, V]) sweep(shard int) (next time.Duration) {
	now, next := c.Now(), never
	for n := range c.table.nodes(shard) {
		switch {
		case !c.kept(&n.entry, now):
			c.policy.delete(n.key, n)
		case n.decay():
			next = now
		default:
			next = min(next, n.entry.StaleUntil)
		}
	}
	return next
}
