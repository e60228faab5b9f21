package valuetype

import (
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// maxHeapDepth spares the stack. No codec decodes a value this deep.
const maxHeapDepth = 200_000

// HeapBytes estimates the heap that value holds beyond its inline size. It
// leaves out what values share, such as time zones, and the unexported fields
// of a struct that has a lock, which it could not read safely.
func (t *Type[V]) HeapBytes(value V) int64 {
	m := meter{plans: &t.dynamic}
	return m.held(t.root, unsafe.Pointer(&value), 0)
}

type meter struct {
	plans *plans
	// The addresses that could be met again. The first few need no allocation.
	few   [8]unsafe.Pointer
	count int
	many  map[unsafe.Pointer]bool
}

// held is the heap that the value at p points to.
func (m *meter) held(n *node, p unsafe.Pointer, depth int) (bytes int64) {
	if depth++; !n.pointers || depth > maxHeapDepth {
		return 0
	}
	switch n.kind {
	case reflect.String:
		return allocated(uintptr(len(*(*string)(p))), false)
	case reflect.Struct:
		if n.isTime {
			return zoneBytes(*(*time.Time)(p))
		}
		for i := range n.fields {
			if f := &n.fields[i]; f.pointers && !f.foreign {
				bytes += m.held(f.node, unsafe.Add(p, f.decl.Offset), depth)
			}
		}
		return bytes
	case reflect.Array:
		return m.elements(n.elem, p, n.typ.Len(), depth)
	case reflect.Interface:
		return m.boxed(n, p, depth)
	}
	target := *(*unsafe.Pointer)(p)
	if target == nil || n.shared || n.unbounded && m.revisits(target) {
		return 0
	}
	switch n.kind {
	case reflect.Pointer:
		return allocated(n.elem.size, n.elem.pointers) + m.held(n.elem, target, depth)
	case reflect.Slice:
		s := (*sliceHeader)(p)
		return allocated(uintptr(s.cap)*n.elem.size, n.elem.pointers) + m.elements(n.elem, target, s.len, depth)
	case reflect.Map:
		return m.entries(n, target, depth)
	}
	return 0
}

func (m *meter) revisits(p unsafe.Pointer) bool {
	if slices.Contains(m.few[:m.count], p) || m.many[p] {
		return true
	}
	if m.count < len(m.few) {
		m.few[m.count] = p
		m.count++
		return false
	}
	if m.many == nil {
		m.many = map[unsafe.Pointer]bool{}
	}
	m.many[p] = true
	return false
}

func (m *meter) elements(elem *node, p unsafe.Pointer, count, depth int) (bytes int64) {
	if elem.pointers {
		for i := range uintptr(count) {
			bytes += m.held(elem, unsafe.Add(p, i*elem.size), depth)
		}
	}
	return bytes
}

func (m *meter) entries(n *node, p unsafe.Pointer, depth int) int64 {
	values := mapOf(n, p)
	bytes := mapBytes(n, values.Len())
	if n.key.pointers || n.elem.pointers {
		entry := newMapEntry(n)
		for entries := values.MapRange(); entries.Next(); {
			entry.read(entries)
			bytes += m.held(n.key, entry.keyAt, depth) + m.held(n.elem, entry.elemAt, depth)
		}
	}
	return bytes
}

// interfaceHeader is the layout of every interface.
type interfaceHeader struct{ typ, data unsafe.Pointer }

func isDirect(t reflect.Type) bool {
	if t.Size() != unsafe.Sizeof(uintptr(0)) {
		return false
	}
	zero := reflect.Zero(t).Interface()
	return (*interfaceHeader)(unsafe.Pointer(&zero)).data == nil
}

func (m *meter) boxed(n *node, p unsafe.Pointer, depth int) int64 {
	if isNil(p) {
		return 0
	}
	var dynamic *node
	if n.typ.NumMethod() == 0 {
		dynamic = m.plans.of(reflect.TypeOf(*(*any)(p)))
	} else {
		dynamic = m.plans.of(reflect.TypeOf(*(*error)(p))) // any interface with methods would do
	}
	header := (*interfaceHeader)(p)
	switch {
	case dynamic.direct:
		return m.held(dynamic, unsafe.Pointer(&header.data), depth)
	case dynamic.size == 1: // the runtime has these ready-made
		return 0
	}
	return allocated(dynamic.size, dynamic.pointers) + m.held(dynamic, header.data, depth)
}

// isShared reports whether the type refers to memory that belongs to the program, not to one value.
func isShared(t reflect.Type) bool {
	t = pointee(t)
	switch pkg := t.PkgPath(); pkg {
	case "time":
		return t.Name() == "Location"
	case "reflect", "sync", "unique":
		return true
	default:
		return strings.HasPrefix(pkg, "google.golang.org/protobuf/internal/")
	}
}

// zoneBytes counts the one kind of zone that parsing allocates anew for each
// time: an unnamed one, off the full hour.
func zoneBytes(t time.Time) int64 {
	const fixedZoneBytes = 160
	if t.Location() == time.UTC || t.Location() == time.Local {
		return 0
	}
	if name, offset := t.Zone(); name != "" || offset%3600 == 0 {
		return 0
	}
	return fixedZoneBytes
}
