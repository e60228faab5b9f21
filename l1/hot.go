package l1

import (
	"cmp"
	"slices"
)

// Hot is a key and an estimate of its reads, in which each read's weight halves every 30 seconds.
type Hot[K comparable] struct {
	Key  K
	Heat uint32
}

// Hottest returns the most read keys, at most limit and hottest first, among
// the entries that wanted accepts. It visits every entry.
func (c *Cache[K, V]) Hottest(limit int, wanted func(*Entry[V]) bool) []Hot[K] {
	if limit <= 0 {
		return nil
	}
	var hot []Hot[K]
	var cutoff uint32
	trim := func() {
		slices.SortFunc(hot, func(a, b Hot[K]) int { return cmp.Compare(b.Heat, a.Heat) })
		if len(hot) >= limit {
			hot, cutoff = hot[:limit], hot[limit-1].Heat
		}
	}
	now := c.Now()
	c.index.Range(func(key K, n *node[K, V]) bool {
		if heat := n.heat.Load(); heat > cutoff {
			if e := n.entry.Load(); e != nil && c.kept(e, now) && wanted(e) {
				if hot = append(hot, Hot[K]{key, heat}); len(hot)/2 >= limit {
					trim()
				}
			}
		}
		return true
	})
	trim()
	return hot
}

// cool halves every key's heat, rounding up so that a quiet spell does not empty the hot set.
func (c *Cache[K, V]) cool() {
	c.index.Range(func(_ K, n *node[K, V]) bool {
		if heat := n.heat.Load(); heat > 1 {
			n.heat.Store(heat - heat/2)
		}
		return true
	})
}
