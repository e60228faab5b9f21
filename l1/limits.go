package l1

import (
	"math"
	"math/bits"
	"slices"
	"unsafe"
)

const (
	// indexOverhead is the heap that the table and the window spend on an entry.
	indexOverhead = 32
	// fixedOverhead is the heap of a full cache apart from its entries and counters, most of it Ristretto's buffer.
	fixedOverhead = 320 << 10

	// Ristretto advises ten frequency counters an entry. On real traces, three times
	// as many gain over a point of hit ratio, so small caches get that while it is cheap.
	leanCounters, ampleCounters = 8, 32
	cheapCounters               = 1 << 20
	minCounters, maxCounters    = 1 << 8, 1 << 28
	bytesPerCounter             = 4
	// One byte in counterShare of MaxBytes is set aside for counters.
	counterShare = 16

	// While Ristretto decides, the cache may run over by its capacity divided by slackShare, or by minSlack if that is more.
	slackShare, minSlack = 64, 32
)

// limits are the sizes that follow from a Config, in its unit: bytes or entries. They never change; Resize makes new ones.
type limits struct {
	budget      int64 // MaxBytes or MaxEntries
	capacity    int64 // what is left for entries
	slack       int64 // by how much the cache may run over while Ristretto decides
	overhead    int64 // added to each entry's size; zero when the capacity counts entries
	maxCounters int64
}

func newLimits[K comparable, V any](cfg Config) *limits {
	l := &limits{budget: max(cfg.MaxBytes, cfg.MaxEntries), capacity: cfg.MaxEntries, maxCounters: maxCounters}
	if cfg.MaxBytes > 0 {
		l.maxCounters = min(max(cfg.MaxBytes/counterShare/bytesPerCounter, minCounters), maxCounters)
		l.capacity = max(cfg.MaxBytes-l.maxCounters*bytesPerCounter-min(fixedOverhead, cfg.MaxBytes/4), 1)
		l.overhead = indexOverhead + allocated(unsafe.Sizeof(node[K, V]{}))
	}
	l.slack = max(l.capacity/slackShare, min(l.capacity/4, minSlack))
	return l
}

// allocated rounds a size up as the allocator does.
func allocated(size uintptr) int64 { return int64(cap(slices.Grow([]byte(nil), int(size)))) }

// cost is an entry's share of the capacity. It is exact up to 16 MiB, and takes half the room of an int64.
type cost float32

// weight gives both an entry's cost and its size, in the room of one number. Where the capacity counts bytes,
// it is the cost. Where it counts entries, each costs 1, and the weight is the negative of the size.
type weight float32

func (w weight) cost() cost {
	if w <= 0 {
		return 1
	}
	return cost(w)
}

func (l *limits) weightOf(size int64) weight {
	if size = min(max(size, 0), math.MaxInt64>>12); l.overhead == 0 {
		return weight(-size)
	}
	return weight(l.overhead + size)
}

// sizeOf undoes weightOf.
func (l *limits) sizeOf(w weight) int64 {
	if l.overhead == 0 {
		return int64(-w)
	}
	return int64(w) - l.overhead
}

// covers reports whether an entry that costs other may be charged c instead: it fits, and wastes a quarter at most.
func (c cost) covers(other cost) bool { return other <= c && other >= c*3/4 }

// countersFor returns four fifths of a power of two. Ristretto rounds both its counters and
// its filter, of 9.6 bits a counter, up to such a power, so any other number wastes up to half of them.
func (l *limits) countersFor(entries int64) int64 {
	want := max(entries*leanCounters, min(entries*ampleCounters, cheapCounters), minCounters)
	power := int64(1) << (bits.Len64(uint64(min(want*3/2, l.maxCounters*5/4))) - 1)
	return power * 4 / 5
}
