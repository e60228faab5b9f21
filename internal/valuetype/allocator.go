package valuetype

import (
	"math"
	"math/bits"
	"reflect"
	"runtime/metrics"
)

// Facts about Go's allocator and its Swiss maps. The tests hold them to runtime.MemStats.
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
	maxTableLen    = maxTableSlots * 7 / 8
	maxInSlot      = 128 // a larger key or value is allocated apart
)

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

// allocated is the heap that an object of the given size takes.
func allocated(size uintptr, pointers bool) int64 {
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

func slotSizeOf(m reflect.Type) uintptr {
	slot := []reflect.StructField{{Name: "Key", Type: m.Key()}, {Name: "Elem", Type: m.Elem()}}
	for i := range slot {
		if slot[i].Type.Size() > maxInSlot {
			slot[i].Type = reflect.TypeFor[*byte]()
		}
	}
	return reflect.StructOf(slot).Size()
}

// mapBytes is the heap of a map that grew to count entries, apart from what they point to.
func mapBytes(n *node, count int) int64 {
	bytes := int64(mapHeaderBytes)
	for _, part := range [...]*node{n.key, n.elem} {
		if part.size > maxInSlot {
			bytes += int64(count) * allocated(part.size, part.pointers)
		}
	}
	groups := func(slots int) int64 {
		return allocated(uintptr(slots)*(1+n.slotSize), n.key.pointers || n.elem.pointers) // a control byte for each
	}
	switch {
	case count == 0:
		return bytes
	case count <= groupSlots:
		return bytes + groups(groupSlots)
	case count <= maxTableLen:
		return bytes + tableBytes + groups(1<<bits.Len(uint(count*8/7-1)))
	}
	return bytes + int64(expectedTables(count)*float64(tableBytes+groups(maxTableSlots)))
}

// expectedTables is how many tables a large map has. Each splits when it is
// full, and the hash fills them unevenly, so their number doubles gradually.
func expectedTables(count int) float64 {
	tables := max(2, math.Exp2(math.Round(math.Log2(float64(count)/maxTableLen))))
	mean := float64(count) / tables
	split := math.Erfc((maxTableLen-mean)/math.Sqrt(2*mean)) / 2
	return tables * (1 + split)
}
