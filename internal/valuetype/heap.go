package valuetype

import (
	"reflect"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/heapsize"
	"github.com/tiercache/tiercache/internal/zones"
)

// HeapBytes estimates the heap that value holds beyond its inline size. It leaves out what belongs to the program.
func (t *Type[V]) HeapBytes(value V) int64 { return t.measure(value, false) }

// KeepMeasured is [Type.Keep] and the copy's [Type.HeapBytes]. For a long list it takes half the time of the two.
func (t *Type[V]) KeepMeasured(value V) (kept V, heapBytes int64) {
	c := copier{wanted: mutable | borrowed}
	t.run(&value, &c)
	return value, t.measure(value, !c.metRepeat)
}

func (t *Type[V]) measure(value V, isTree bool) int64 {
	m := meter{walk{plans: &t.dynamic}, isTree}
	m.add(t.root, unsafe.Pointer(&value), 0)
	m.finish(func(p postponed) { m.addContents(p.target, 0) })
	return m.bytes
}

type meter struct {
	walk
	isTree bool // nothing that a copy follows is met twice
}

// add counts the heap that the value at p points to.
func (m *meter) add(n *node, p unsafe.Pointer, depth int) {
	switch {
	case n.traits&pointers == 0 || n.unowned:
	case n.isTime:
		m.bytes += zones.HeapBytes(*(*time.Time)(p))
	case n.kind == reflect.String:
		m.bytes += heapsize.Object(uintptr(len(*(*string)(p))), false)
	case n.kind == reflect.Struct:
		for i := range n.fields {
			m.add(n.fields[i].node, unsafe.Add(p, n.fields[i].decl.Offset), depth)
		}
	case n.kind == reflect.Array:
		m.addElements(n.elem, p, n.typ.Len(), depth)
	case n.kind == reflect.Interface:
		if held, at := m.plans.unbox(n, p); held == nil || held.unique {
			return
		} else if held.direct {
			m.add(held, at, depth)
		} else if held.size > 1 { // the runtime does not allocate to put a smaller value in an interface
			m.follow(target{held.box, (*interfaceHeader)(p).data, 1}, 1, depth)
		}
	case n.kind == reflect.Slice:
		m.follow(targetOf(n, p), (*sliceHeader)(p).cap, depth)
	default:
		m.follow(targetOf(n, p), 1, depth)
	}
}

func (m *meter) follow(t target, capacity, depth int) {
	if t.at == nil || m.seen[t.identity()] != nil {
		return
	}
	if t.kind == reflect.Map {
		m.bytes += t.layout.Bytes(mapAt(t.node, t.at).Len())
	} else {
		m.bytes += heapsize.Object(uintptr(capacity)*t.elem.size, t.elem.traits&pointers != 0)
	}
	if !m.isTree || t.place == sealed {
		m.note(t, t.at)
	}
	if depth < maxRecursion {
		m.addContents(t, depth+1)
	} else {
		m.later = append(m.later, postponed{target: t})
	}
}

func (m *meter) addContents(t target, depth int) {
	if t.kind != reflect.Map {
		m.addElements(t.elem, t.at, t.count, depth)
	} else if (t.key.traits|t.elem.traits)&pointers != 0 {
		eachEntry(t, false, func(key, elem reflect.Value) bool {
			m.add(t.key, addressOf(key), depth)
			m.add(t.elem, addressOf(elem), depth)
			return true
		})
	}
}

func (m *meter) addElements(elem *node, p unsafe.Pointer, count, depth int) {
	for i := uintptr(0); i < uintptr(count) && elem.traits&pointers != 0; i++ {
		m.add(elem, unsafe.Add(p, i*elem.size), depth)
	}
}
