package l1

const (
	// Ristretto advises ten frequency counters an entry. On real traces, six times
	// as many gain up to five points of hit ratio, so they get that while it is cheap.
	leanCounters, ampleCounters = 10, 64
	cheapCounters               = 1 << 22
	minCounters, maxCounters    = 1 << 8, 1 << 28

	bytesPerCounter = 4
	// counterShare of a budget in bytes goes to counters, since the entries' size is unknown.
	counterShare = 16
	// fixedOverhead is the heap of an empty cache, most of it Ristretto's buffer.
	fixedOverhead = 384 << 10
)

// divide returns how many counters Ristretto gets, and what is left of the budget for entries.
func divide(cfg Config) (counters, capacity int64) {
	if cfg.MaxEntries > 0 {
		entries := min(cfg.MaxEntries, maxCounters/leanCounters)
		return max(entries*leanCounters, min(entries*ampleCounters, cheapCounters), minCounters), cfg.MaxEntries
	}
	counters = min(max(cfg.MaxBytes/counterShare/bytesPerCounter, minCounters), maxCounters)
	return counters, max(cfg.MaxBytes-counters*bytesPerCounter-min(fixedOverhead, cfg.MaxBytes/4), 1)
}
