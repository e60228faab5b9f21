package l1

import (
	"cmp"
	"slices"
)

// Large is a key and about the size that was given to [Cache.Store] with it.
type Large[K comparable] struct {
	Key  K
	Size int64
}

// Largest returns the keys of the largest entries, at most limit and largest first, among
// those that wanted accepts. It visits every entry.
func (c *Cache[K, V]) Largest(limit int, wanted func(*Entry[V]) bool) (large []Large[K]) {
	limits := c.policy.limits.Load()
	for _, r := range c.top(limit, wanted, func(n *node[K, V]) int64 { return limits.sizeOf(n.weight) + 1 }) {
		large = append(large, Large[K]{r.key, r.score - 1})
	}
	return large
}

type ranked[K comparable] struct {
	key   K
	score int64
}

// top returns the keys with the highest scores above 0, at most limit and highest first, among the entries that wanted accepts.
func (c *Cache[K, V]) top(limit int, wanted func(*Entry[V]) bool, scoreOf func(*node[K, V]) int64) (top []ranked[K]) {
	if limit <= 0 {
		return nil
	}
	var cutoff int64
	trim := func() {
		slices.SortFunc(top, func(a, b ranked[K]) int { return cmp.Compare(b.score, a.score) })
		if len(top) >= limit {
			top, cutoff = top[:limit], top[limit-1].score
		}
	}
	now := c.Now()
	for shard := range shardCount {
		for n := range c.table.nodes(shard) {
			if score := scoreOf(n); score > cutoff && c.kept(&n.entry, now) && wanted(&n.entry) {
				if top = append(top, ranked[K]{n.key, score}); len(top)/2 >= limit {
					trim()
				}
			}
		}
	}
	trim()
	for i := range top {
		top[i].key = c.table.detached(top[i].key)
	}
	return top
}
