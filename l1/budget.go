package l1

import (
	"math"
	"slices"
	"unsafe"
)

const (
	// indexOverhead is the heap that the table, the window and Ristretto's two maps spend on an entry.
	indexOverhead = 144
	// fixedOverhead is the heap of a full cache apart from its entries and counters, most of it Ristretto's buffer.
	fixedOverhead = 320 << 10

	// Ristretto advises ten frequency counters an entry. On real traces, six times
	// as many gain up to five points of hit ratio, so they get that while it is cheap.
	leanCounters, ampleCounters = 8, 64
	cheapCounters               = 1 << 22
	minCounters, maxCounters    = 1 << 8, 1 << 28
	bytesPerCounter             = 4
	// counterShare of a budget in bytes is set aside for counters.
	counterShare = 16

	// slackShare of the budget, or minSlack if that is more, may wait for Ristretto's verdict.
	slackShare, minSlack = 64, 32
)

// budget is a Config worked out. Costs are in its unit, bytes or entries.
type budget struct {
	capacity    int64 // what is left for entries
	slack       int64 // by how much the cache may run over while Ristretto decides
	overhead    int64 // added to each entry's size; zero when the budget counts entries
	maxCounters int64
}

func newBudget[K comparable, V any](cfg Config) budget {
	b := budget{capacity: cfg.MaxEntries, maxCounters: maxCounters}
	if cfg.MaxBytes > 0 {
		b.maxCounters = min(max(cfg.MaxBytes/counterShare/bytesPerCounter, minCounters), maxCounters)
		b.capacity = max(cfg.MaxBytes-b.maxCounters*bytesPerCounter-min(fixedOverhead, cfg.MaxBytes/4), 1)
		b.overhead = indexOverhead + allocated(unsafe.Sizeof(node[K, V]{}))
	}
	b.slack = max(b.capacity/slackShare, min(b.capacity/4, minSlack))
	return b
}

// allocated rounds a size up as the allocator does.
func allocated(size uintptr) int64 { return int64(cap(slices.Grow([]byte(nil), int(size)))) }

// cost is an entry's share of the budget. It is exact up to 16 MiB, and takes half the room of an int64.
type cost float32

func (b *budget) costOf(size int64) cost {
	if b.overhead == 0 {
		return 1
	}
	return cost(b.overhead + min(max(size, 0), math.MaxInt64>>12))
}

// covers reports whether an entry that costs other may take over this one's room.
func (c cost) covers(other cost) bool { return other <= c && other >= c*3/4 }

func (b *budget) countersFor(entries int64) int64 {
	return min(max(entries*leanCounters, min(entries*ampleCounters, cheapCounters), minCounters), b.maxCounters)
}
