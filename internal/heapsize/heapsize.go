// Package heapsize knows how much heap Go's runtime takes for an object or a map.
package heapsize

import (
	"math"
	"math/bits"
	"reflect"
	"runtime/metrics"
)

// Facts about Go's allocator and its Swiss maps. The tests of package valuetype hold them to runtime.MemStats.
const (
	tinyBlock     = 16 // smaller objects without pointers share a block
	maxHeaderless = 512
	headerBytes   = 8
	maxSmall      = 32 << 10
	pageBytes     = 8 << 10

	mapHeaderBytes = 48
	tableBytes     = 32 + 8 // with its place in the directory
	groupSlots     = 8
	maxTableSlots  = 1024
	maxInSlot      = 128 // a larger key or value is allocated apart
)

// MaxTableLen is how many entries fit in one of a map's tables. Up to this size hint, make gives a map of the same size
// as one that grew entry by entry, which is what [Map.Bytes] assumes.
const MaxTableLen = maxTableSlots * 7 / 8

// sizeClasses gives the allocation for each size, in steps of 8 bytes.
var sizeClasses = func() (classes [maxSmall/8 + 1]uint16) {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs-by-size:bytes"}}
	metrics.Read(sample)
	bounds := sample[0].Value.Float64Histogram().Buckets // each is one past a size class
	for i := range classes {
		for bounds[0] <= float64(i*8) {
			bounds = bounds[1:]
		}
		classes[i] = uint16(min(bounds[0]-1, maxSmall))
	}
	return classes
}()

// Object is the heap that an object of the given size takes.
func Object(size uintptr, pointers bool) int64 {
	switch {
	case size == 0:
		return 0
	case size > maxSmall-headerBytes:
		return int64(size+pageBytes-1) &^ (pageBytes - 1)
	case !pointers && size < tinyBlock:
		return int64(tinyBlock / (tinyBlock / uint8(size)))
	case pointers && size > maxHeaderless:
		size += headerBytes
	}
	return int64(sizeClasses[(size+7)/8])
}

// Map is the layout of one type of map.
type Map struct {
	slotSize uintptr
	apart    int64 // for each entry, of a key or a value that is too large for its slot
	pointers bool
}

// MapOf returns the layout of map type t. pointers says whether its keys, and whether its values, contain pointers.
func MapOf(t reflect.Type, pointers [2]bool) (m Map) {
	slot := []reflect.StructField{{Name: "Key", Type: t.Key()}, {Name: "Elem", Type: t.Elem()}}
	for i := range slot {
		if size := slot[i].Type.Size(); size > maxInSlot {
			slot[i].Type, m.apart = reflect.TypeFor[*byte](), m.apart+Object(size, pointers[i])
		}
	}
	m.slotSize, m.pointers = reflect.StructOf(slot).Size(), pointers[0] || pointers[1]
	return m
}

// Bytes is the heap of a map that grew to count entries, apart from what they point to.
func (m Map) Bytes(count int) int64 {
	bytes := mapHeaderBytes + int64(count)*m.apart
	groups := func(slots int) int64 { return Object(uintptr(slots)*(1+m.slotSize), m.pointers) } // a control byte for each
	switch {
	case count == 0:
		return bytes
	case count <= groupSlots:
		return bytes + groups(groupSlots)
	case count <= MaxTableLen:
		return bytes + tableBytes + groups(1<<bits.Len(uint(count*8/7-1)))
	}
	return bytes + int64(expectedTables(count)*float64(tableBytes+groups(maxTableSlots)))
}

// expectedTables is how many tables a large map has. Each splits when it is
// full, and the hash fills them unevenly, so their number doubles gradually.
func expectedTables(count int) float64 {
	tables := max(2, math.Exp2(math.Round(math.Log2(float64(count)/MaxTableLen))))
	mean := float64(count) / tables
	split := math.Erfc((MaxTableLen-mean)/math.Sqrt(2*mean)) / 2
	return tables * (1 + split)
}
