// Package feedstats has the statistics of a feed of package pgfeed. It stands
// apart so that packages tiered and metrics can report them without linking a PostgreSQL driver.
package feedstats

import "time"

// Snapshot describes a feed as one instance sees it. Counters run from its start.
type Snapshot struct {
	Group string `json:"group"`
	Slot  string `json:"slot"`
	// Active is set on the instance that reads the slot.
	Active bool `json:"active"`
	// Lag is for how long the feed may have missed writes to any of its caches, because it is behind, stopped or
	// blind to a table. It is 0 while all is well.
	Lag time.Duration `json:"lag_ns"`
	// HeldWAL is how many bytes of write-ahead log the slot keeps PostgreSQL from removing.
	HeldWAL int64 `json:"held_wal"`
	// Rows counts the changed rows that this instance has read. After a fault some are read again.
	Rows uint64 `json:"rows"`
	// Unmapped counts the rows that could not be read or on which a rule failed, so that caches were cleared instead.
	Unmapped uint64 `json:"unmapped"`
	// Clears counts the caches that this instance's feed has cleared.
	Clears uint64 `json:"clears"`
	// Fault is what is wrong at present, or empty.
	Fault string `json:"fault,omitempty"`
}
