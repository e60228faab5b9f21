package valuetype

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// A walk queues what lies deeper than maxRecursion for later, so as not to overflow the stack. In a type that cannot be
// cyclic, it starts to remember what it has visited only after trackAfter bytes, so small values need no map.
const maxRecursion, trackAfter = 500, 16 << 20

// sliceHeader is the layout of every slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

type interfaceHeader struct{ typ, data unsafe.Pointer }

// target is what a pointer, slice or map refers to: a map, or so many elements. Its address is nil if there is none.
type target struct {
	*node // of the reference
	at    unsafe.Pointer
	count int
}

// identity is a target's key in walk.seen. It has the element type and not the reference's, so that a target is
// recognised whether it is reached by a pointer, a named pointer type or an interface.
type identity struct {
	elem, at unsafe.Pointer
	count    int
	place    place
}

func (t target) identity() identity {
	return identity{(*interfaceHeader)(unsafe.Pointer(&t.elem.typ)).data, t.at, t.count, t.place}
}

func targetOf(n *node, p unsafe.Pointer) target {
	if n.kind == reflect.Slice {
		return target{n, (*sliceHeader)(p).data, (*sliceHeader)(p).len}
	}
	return target{n, *(*unsafe.Pointer)(p), 1}
}

// walk lets a traversal end on cyclic values, and go to any depth.
type walk struct {
	plans *plans
	bytes int64
	seen  map[identity]unsafe.Pointer
	later []postponed
}

type postponed struct {
	target
	copy unsafe.Pointer
}

// note remembers that t was visited, and the address that goes with it, such as that of its copy.
func (w *walk) note(t target, as unsafe.Pointer) {
	if t.traits&recursive == 0 && w.bytes <= trackAfter {
		return
	} else if w.seen == nil {
		w.seen = map[identity]unsafe.Pointer{}
	}
	w.seen[t.identity()] = as
}

// finish does what was put off, and what that puts off in its turn.
func (w *walk) finish(visit func(postponed)) {
	for ; len(w.later) > 0; w.later = w.later[1:] {
		visit(w.later[0])
	}
}

func mapAt(n *node, m unsafe.Pointer) reflect.Value {
	return reflect.NewAt(n.typ, unsafe.Pointer(&m)).Elem()
}

// eachEntry gives visit a copy of each key and element of a map, until that returns false.
func eachEntry(t target, sorted bool, visit func(key, elem reflect.Value) bool) bool {
	m, key, elem := mapAt(t.node, t.at), reflect.New(t.key.typ).Elem(), reflect.New(t.elem.typ).Elem()
	for entries := m.MapRange(); !sorted && entries.Next(); {
		key.SetIterKey(entries)
		if elem.SetIterValue(entries); !visit(key, elem) {
			return false
		}
	}
	if !sorted {
		return true
	}
	texts := map[reflect.Value]string{}
	for _, k := range m.MapKeys() {
		texts[k] = fmt.Sprint(k)
	}
	for _, k := range slices.SortedFunc(maps.Keys(texts), func(a, b reflect.Value) int { return strings.Compare(texts[a], texts[b]) }) {
		key.Set(k)
		if elem.Set(m.MapIndex(k)); !visit(key, elem) {
			return false
		}
	}
	return true
}

func addressOf(v reflect.Value) unsafe.Pointer { return unsafe.Pointer(v.UnsafeAddr()) }
