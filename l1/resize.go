package l1

import (
	"math/bits"
	"slices"
)

// An entry's rank says how much it is worth keeping: from 0, for one that can no longer be served, to below ranks.
const (
	idleRanks = 16
	ranks     = (32 + 1) * idleRanks
)

// Resize sets MaxBytes or MaxEntries, whichever the cache was given, to a positive budget. If the cache holds more than
// that, the caller evicts the coldest entries before Resize returns. Other calls go on meanwhile, and do none of that work.
func (c *Cache[K, V]) Resize(budget int64) {
	c.resizing.Lock()
	defer c.resizing.Unlock()
	p, cfg := &c.policy, Config{MaxEntries: budget}
	if budget == p.limits.Load().budget {
		return
	}
	if p.limits.Load().overhead > 0 {
		cfg = Config{MaxBytes: budget}
	}
	to := newLimits[K, V](cfg)
	p.limits.Store(to)
	for {
		// Room that is not in use can go at once.
		p.capacity.Store(max(to.capacity, min(p.capacity.Load(), p.used.Load())))
		if p.capacity.Load() == to.capacity {
			break
		}
		c.shedColdest(to.capacity)
	}
	p.forgetOldSize()
	p.wake.Ring()
}

// shedColdest evicts the entries of the lowest ranks until the capacity has fallen to the target.
// It can fall short if other calls change the entries meanwhile.
func (c *Cache[K, V]) shedColdest(target int64) {
	p, rank := &c.policy, c.ranking(target)
	cutoff, share := c.findCutoff(rank, p.capacity.Load()-target)
	var owed float64 // by the cutoff's rank, which so loses its share in each shard alike
	for shard := range shardCount {
		for n := range c.table.nodes(shard) {
			if p.capacity.Load() == target {
				break
			}
			switch r := rank(n); {
			case r < cutoff:
				p.shed(n, target)
			case r == cutoff:
				if owed += share * float64(n.cost()); owed > 0 {
					owed -= float64(n.cost())
					p.shed(n, target)
				}
			}
		}
		c.table.trim(shard)
		for p.shrink() { // drops the tickets of evicted entries, which a request would otherwise have to get past
		}
	}
}

// ranking orders entries by their frequency's power of two, and within that by how lately they were hit.
func (c *Cache[K, V]) ranking(capacity int64) func(*node[K, V]) int {
	now, quota := c.Now(), c.policy.reportQuota.Load()
	return func(n *node[K, V]) int {
		if !c.kept(&n.entry, now) || int64(n.cost()) > capacity {
			return 0
		}
		idleness := min(max(int(n.idleness(quota)), 0), idleRanks-1)
		return bits.Len32(n.frequency.Load())*idleRanks + idleRanks - 1 - idleness
	}
}

// findCutoff says what must go to free so much room: all entries below the cutoff's rank, and a share of those that have it.
func (c *Cache[K, V]) findCutoff(rank func(*node[K, V]) int, room int64) (cutoff int, share float64) {
	var costs [ranks]int64
	for n := range c.table.fromAnywhere() {
		costs[rank(n)] += int64(n.cost())
	}
	for r, cost := range costs {
		if cost >= room {
			return r, float64(room) / float64(cost)
		}
		room -= cost
	}
	return ranks, 0
}

// shed evicts a node and takes its room off the capacity, down to the target. As the two fall
// together, no request finds the cache far over its capacity and sets about evicting.
func (p *policy[K, V]) shed(n *node[K, V], target int64) {
	at := p.table.lock(p.table.hash(n.key))
	defer at.unlock()
	if at.node != n {
		return
	}
	at.remove()
	p.evictions.Add(1)
	p.window.mu.Lock()
	defer p.window.mu.Unlock()
	p.refundLocked(n)
	p.capacity.Store(max(target, p.capacity.Load()-int64(n.cost())))
}

// forgetOldSize drops what was measured or allocated for the capacity before a Resize.
func (p *policy[K, V]) forgetOldSize() {
	w := &p.window
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue = slices.Clone(w.queue)
	p.untilRaise = min(p.untilRaise, p.entries.Load()/reportsPerTurnover)
	p.pressure.reset()
}
