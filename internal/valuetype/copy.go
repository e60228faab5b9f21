package valuetype

import (
	"math"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"
)

const (
	maxScalarJSON = 40   // a number or a time, with its quotes and a comma
	maxEscape     = 7    // one byte as \\u003c, under the option "string"
	maxCopyDepth  = 1000 // ends cycles, well short of the nesting that JSON refuses
)

// Copy returns what encoding value as JSON and decoding it would, without doing
// either, and the copy's [Type.HeapBytes]. The copy shares no memory with value.
//
// ok is false if the result is not certain, if the round trip would fail or
// alter the value, or if the encoding could be longer than limit bytes. So a
// copy needs no check by [Type.Altered].
func (t *Type[V]) Copy(value V, limit int) (copied V, heapBytes int64, ok bool) {
	c := copier{room: limit}
	// Pointers in place of reflect.Values keep both values on the stack.
	if !c.spend(1, t.root.maxJSON) || !c.copy(t.root, unsafe.Pointer(&copied), unsafe.Pointer(&value), 0) {
		var none V
		return none, 0, false
	}
	return copied, c.heap, true
}

type copier struct {
	room int // bytes that the encoding may yet take
	heap int64
}

func (c *copier) spend(count, each int) bool {
	need := int64(count) * int64(each)
	if count > math.MaxInt32 || need > int64(c.room) {
		return false
	}
	c.room -= int(need)
	return true
}

// sliceHeader is the layout of every slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

func move(dst, src unsafe.Pointer, size uintptr) {
	copy(unsafe.Slice((*byte)(dst), size), unsafe.Slice((*byte)(src), size))
}

// copy fills dst, which is zero, from src. The caller has spent n.maxJSON.
func (c *copier) copy(n *node, dst, src unsafe.Pointer, depth int) bool {
	if !n.inspected {
		move(dst, src, n.size)
		return true
	}
	if depth++; n.uncertain || depth > maxCopyDepth {
		return false
	}
	switch n.kind {
	case reflect.String:
		s := *(*string)(src)
		if !c.spend(len(s), maxEscape) || !utf8.ValidString(s) {
			return false
		}
		*(*string)(dst) = strings.Clone(s)
		c.heap += allocated(uintptr(len(s)), false)
		return true
	case reflect.Float32:
		*(*float32)(dst) = *(*float32)(src)
		return isOrdinary(float64(*(*float32)(src)))
	case reflect.Float64:
		*(*float64)(dst) = *(*float64)(src)
		return isOrdinary(*(*float64)(src))
	case reflect.Struct:
		if n.isTime {
			return c.copyTime((*time.Time)(dst), *(*time.Time)(src))
		}
		return c.copyFields(n, dst, src, depth)
	case reflect.Array:
		return c.copyElements(n.elem, dst, src, n.typ.Len(), depth)
	}
	if isNil(src) {
		return true
	}
	switch n.kind {
	case reflect.Pointer:
		return c.copyPointer(n, (*unsafe.Pointer)(dst), *(*unsafe.Pointer)(src), depth)
	case reflect.Slice:
		return c.copySlice(n, (*sliceHeader)(dst), *(*sliceHeader)(src), depth)
	case reflect.Map:
		return c.copyMap(n, (*unsafe.Pointer)(dst), *(*unsafe.Pointer)(src), depth)
	}
	return false
}

// isNil reads a pointer, slice, map or interface, whose first word tells.
func isNil(p unsafe.Pointer) bool { return *(*unsafe.Pointer)(p) == nil }

// isOrdinary excludes what JSON refuses, and -0, which it may omit.
func isOrdinary(f float64) bool {
	return math.Abs(f) <= math.MaxFloat64 && (f != 0 || !math.Signbit(f))
}

// copyTime keeps what RFC 3339 does: the instant and the offset.
func (c *copier) copyTime(dst *time.Time, t time.Time) bool {
	_, offset := t.Zone()
	if year := t.Year(); year < 0 || year > 9999 || offset%60 != 0 || max(offset, -offset) >= 24*3600 {
		return false
	}
	if offset == 0 {
		*dst = t.UTC()
		return true
	}
	*dst = t.Local()
	if _, local := dst.Zone(); local != offset {
		*dst = t.In(time.FixedZone("", offset))
		c.heap += zoneBytes(*dst)
	}
	return !t.IsZero() // "omitzero" would lose its offset
}

type span struct{ offset, size uintptr }

func planCopy(fields []field) (plain []span, others []*field) {
	adjoins := false
	for i := range fields {
		f := &fields[i]
		isPlain := !f.traits().inspected
		switch {
		case isPlain && adjoins:
			last := &plain[len(plain)-1]
			last.size = f.decl.Offset + f.size - last.offset
		case isPlain:
			plain = append(plain, span{f.decl.Offset, f.size})
		case !f.dropped:
			others = append(others, f)
		}
		adjoins = isPlain
	}
	return plain, others
}

func (c *copier) copyFields(n *node, dst, src unsafe.Pointer, depth int) bool {
	for _, run := range n.plain {
		move(unsafe.Add(dst, run.offset), unsafe.Add(src, run.offset), run.size)
	}
	for _, f := range n.others {
		to, from := unsafe.Add(dst, f.decl.Offset), unsafe.Add(src, f.decl.Offset)
		switch {
		case f.fragile && !isNil(from), f.ownIsZero && mayBeLost(f.node, from):
			return false
		case f.omitEmpty && !f.uncertain && isEmpty(f.node, from):
		case !c.copy(f.node, to, from, depth):
			return false
		}
	}
	return true
}

// mayBeLost reports whether the IsZero method of a field could have more than a zero value omitted.
func mayBeLost(n *node, p unsafe.Pointer) bool {
	if n.kind == reflect.Pointer {
		return !isNil(p) && (!n.elem.isTime || (*(**time.Time)(p)).IsZero())
	}
	return !n.isTime
}

func isEmpty(n *node, p unsafe.Pointer) bool {
	return n.kind == reflect.Slice && (*sliceHeader)(p).len == 0 ||
		n.kind == reflect.Map && mapOf(n, *(*unsafe.Pointer)(p)).Len() == 0
}

func (c *copier) copyElements(elem *node, dst, src unsafe.Pointer, count, depth int) bool {
	if !elem.inspected {
		move(dst, src, uintptr(count)*elem.size)
		return true
	}
	for i := range uintptr(count) {
		if !c.copy(elem, unsafe.Add(dst, i*elem.size), unsafe.Add(src, i*elem.size), depth) {
			return false
		}
	}
	return true
}

func (c *copier) copyPointer(n *node, dst *unsafe.Pointer, src unsafe.Pointer, depth int) bool {
	if n.elem.nullable() && isNil(src) || !c.spend(1, n.elem.maxJSON) {
		return false
	}
	*dst = reflect.New(n.elem.typ).UnsafePointer()
	c.heap += allocated(n.elem.size, n.elem.pointers)
	return c.copy(n.elem, *dst, src, depth)
}

func (c *copier) copySlice(n *node, dst *sliceHeader, src sliceHeader, depth int) bool {
	each := n.elem.maxJSON
	if n.isBytes() {
		each = 2
	}
	if !c.spend(src.len, each) {
		return false
	}
	*dst = sliceHeader{reflect.MakeSlice(n.typ, src.len, src.len).UnsafePointer(), src.len, src.len}
	c.heap += allocated(uintptr(src.len)*n.elem.size, n.elem.pointers)
	return c.copyElements(n.elem, dst.data, src.data, src.len, depth)
}

func (c *copier) copyMap(n *node, dst *unsafe.Pointer, src unsafe.Pointer, depth int) bool {
	from := mapOf(n, src)
	if !c.spend(from.Len(), n.key.maxJSON+n.elem.maxJSON) {
		return false
	}
	to := reflect.MakeMapWithSize(n.typ, min(from.Len(), maxTableLen)) // larger ones grow as mapBytes expects
	*dst = to.UnsafePointer()
	c.heap += mapBytes(n, from.Len())
	old, fresh := newMapEntry(n), newMapEntry(n)
	for entries := from.MapRange(); entries.Next(); {
		old.read(entries)
		fresh.elem.SetZero()
		if !c.copy(n.key, fresh.keyAt, old.keyAt, depth) || !c.copy(n.elem, fresh.elemAt, old.elemAt, depth) {
			return false
		}
		to.SetMapIndex(fresh.key, fresh.elem)
	}
	return true
}

func mapOf(n *node, m unsafe.Pointer) reflect.Value {
	return reflect.NewAt(n.typ, unsafe.Pointer(&m)).Elem()
}

// mapEntry gives an address to a key and a value of a map.
type mapEntry struct {
	key, elem     reflect.Value
	keyAt, elemAt unsafe.Pointer
}

func newMapEntry(n *node) mapEntry {
	key, elem := reflect.New(n.key.typ), reflect.New(n.elem.typ)
	return mapEntry{key.Elem(), elem.Elem(), key.UnsafePointer(), elem.UnsafePointer()}
}

func (e *mapEntry) read(entries *reflect.MapIter) {
	e.key.SetIterKey(entries)
	e.elem.SetIterValue(entries)
}
