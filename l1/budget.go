package l1

const (
	// Ristretto advises ten frequency counters an entry. On real traces, six times
	// as many gain up to five points of hit ratio, so they get that while it is cheap.
	leanCounters, ampleCounters = 10, 64
	cheapCounters               = 1 << 22
	minCounters, maxCounters    = 1 << 8, 1 << 28

	countersPerSlot = 32
	maxFrontSlots   = 1 << 14

	bytesPerCounter, bytesPerSlot = 4, 8
	// counterShare of a budget in bytes goes to counters, since the entries' size is unknown.
	counterShare = 16
	// fixedOverhead is the heap of an empty cache, most of it Ristretto's buffer.
	fixedOverhead = 384 << 10
)

// shares are the parts of a budget.
type shares struct {
	counters   int64 // Ristretto's
	frontSlots int64
	capacity   int64 // what is left for entries, in the budget's unit
}

func divide(cfg Config) (s shares) {
	if cfg.MaxEntries > 0 {
		entries := min(cfg.MaxEntries, maxCounters/leanCounters)
		s.counters = max(entries*leanCounters, min(entries*ampleCounters, cheapCounters), minCounters)
	} else {
		s.counters = min(max(cfg.MaxBytes/counterShare/bytesPerCounter, minCounters), maxCounters)
	}
	s.frontSlots = min(s.counters/countersPerSlot, maxFrontSlots)
	fixed := s.counters*bytesPerCounter + s.frontSlots*bytesPerSlot + min(fixedOverhead, cfg.MaxBytes/4)
	s.capacity = max(cfg.MaxEntries, cfg.MaxBytes-fixed, 1)
	return s
}
