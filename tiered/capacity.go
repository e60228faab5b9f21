package tiered

import "github.com/tiercache/tiercache/l1"

// L1Stats describes a cache's first tier.
type L1Stats struct {
	Entries int64 `json:"entries"`
	// Bytes is the entries' size with their overhead. It is 0 under MaxEntries.
	Bytes int64 `json:"bytes"`
	// Fill is the share of the capacity that is in use.
	Fill      float64 `json:"fill"`
	Evictions uint64  `json:"evictions"`
}

func (c *Cache[K, V]) l1Stats(first l1.Stats) L1Stats {
	stats := L1Stats{Entries: first.Entries, Fill: float64(first.Used) / float64(first.Capacity), Evictions: first.Evictions}
	if c.cfg.MaxBytes > 0 {
		stats.Bytes = first.Used
	}
	return stats
}
