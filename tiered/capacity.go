package tiered

import (
	"fmt"
	"time"

	"github.com/tiercache/tiercache/l1"
)

// L1Stats describes a cache's first tier.
type L1Stats struct {
	Entries int64 `json:"entries"`
	// Bytes is the entries' size with their overhead. It is 0 under MaxEntries.
	Bytes int64 `json:"bytes"`
	// Capacity is MaxBytes or MaxEntries, or what [Cache.Resize] was last given. Unit says which: "bytes" or "entries".
	Capacity int64  `json:"capacity"`
	Unit     string `json:"unit"`
	// Fill is the share of the room for entries that is in use. Under MaxBytes that room is less than Capacity, which covers L1's own tables too.
	Fill      float64 `json:"fill"`
	Evictions uint64  `json:"evictions"`
	// EvictedAge is for how long the entries that were evicted lately had been in L1: about their median. Lately is
	// the last 30 to 60 s, and not before the last Resize. It is 0 if there were none. Entries that expire or are deleted do not count.
	EvictedAge time.Duration `json:"evicted_age_ns"`
	// TooSmall says that a larger L1 would answer many more reads. It is set if lately a fifth of L1's misses, and one read
	// in a hundred, were of keys that L1 had evicted before they expired, at least twice running. Those are estimated from a sample.
	// A scan, or keys that are read only once, make EvictedAge short too, but do not set TooSmall, since no size would help them.
	TooSmall bool `json:"too_small"`
}

// Resize sets L1's budget on this instance, in the unit that the cache was given: MaxEntries if that was set, and otherwise MaxBytes.
// The new budget lasts until the process ends, and no other instance hears of it.
//
// Growing keeps every entry. Shrinking evicts the entries that are read least, and Resize returns once the rest
// are within the budget. Reads and writes go on meanwhile. Either starts [L1Stats.EvictedAge] and [L1Stats.TooSmall] afresh.
//
// It returns an error, and changes nothing, if n is a size that [Config] would refuse, or 0. It returns [ErrClosed] once the group is closed.
func (c *Cache[K, V]) Resize(n int64) error {
	if !c.group.life.enter() {
		return ErrClosed
	}
	defer c.group.life.leave()
	switch {
	case c.cfg.MaxEntries > 0 && n <= 0:
		return fmt.Errorf("tiered: resizing cache %s: field MaxEntries is %d; it must be positive", c.cfg.Name, n)
	case c.cfg.MaxEntries == 0 && n < minBytes:
		return fmt.Errorf("tiered: resizing cache %s: field MaxBytes is %d; it must be at least %d", c.cfg.Name, n, minBytes)
	}
	c.local.Resize(n)
	return nil
}

func (c *Cache[K, V]) l1Stats(first l1.Stats) L1Stats {
	stats := L1Stats{
		Entries: first.Entries, Capacity: first.Budget, Unit: "entries", Fill: float64(first.Used) / float64(first.Capacity),
		Evictions: first.Evictions, EvictedAge: first.EvictedAge, TooSmall: first.TooSmall,
	}
	if c.cfg.MaxBytes > 0 {
		stats.Bytes, stats.Unit = first.Used, "bytes"
	}
	return stats
}
