package valuetype

import (
	"maps"
	"reflect"
	"strings"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/heapsize"
)

// Copy returns a value that its holder can change without changing the original.
func (t *Type[V]) Copy(value V) V {
	t.run(&value, &copier{wanted: mutable})
	return value
}

// Keep is [Type.Copy] for a value that is to be stored. It also clones the strings, and leaves the copy's mutexes
// unlocked.
func (t *Type[V]) Keep(value V) V {
	t.run(&value, &copier{wanted: mutable | borrowed})
	return value
}

// MapTimes replaces each time, in an order that depends on the value alone. The result may share memory with the original.
func (t *Type[V]) MapTimes(value V, replace func(time.Time) time.Time) V {
	t.run(&value, &copier{wanted: timed, replace: replace})
	return value
}

func (t *Type[V]) run(value *V, c *copier) {
	c.plans = &t.dynamic
	c.detach(t.root, unsafe.Pointer(value), 0)
	c.finish(func(p postponed) { c.fill(p.target, p.copy, 0) })
}

var textsType, objectType = reflect.TypeFor[map[string]string](), reflect.TypeFor[map[string]any]()

type copier struct {
	walk
	wanted    traits // parts without any of these stay as assignment has left them
	replace   func(time.Time) time.Time
	metRepeat bool
}

// detach turns the shallow copy at p into a deep one.
func (c *copier) detach(n *node, p unsafe.Pointer, depth int) {
	switch {
	case n.traits&c.wanted == 0:
	case n.isTime:
		*(*time.Time)(p) = c.replace(*(*time.Time)(p))
	case n.kind == reflect.Invalid:
		clear(unsafe.Slice((*byte)(p), n.size))
	case n.kind == reflect.String:
		if c.bytes += int64(len(*(*string)(p))); c.bytes <= 2*trackAfter { // a huge or much repeated text would fill the heap
			*(*string)(p) = strings.Clone(*(*string)(p))
		}
	case n.kind == reflect.Struct:
		for i := range n.fields {
			if f := &n.fields[i]; f.traits&c.wanted != 0 {
				c.detach(f.node, unsafe.Add(p, f.decl.Offset), depth)
			}
		}
	case n.kind == reflect.Array:
		c.detachElements(n.elem, p, n.typ.Len(), depth)
	case n.kind == reflect.Interface:
		if held, at := c.plans.unbox(n, p); held == nil || held.unique || held.traits&c.wanted == 0 {
			return
		} else if held.direct {
			c.detach(held, at, depth)
		} else {
			(*interfaceHeader)(p).data = c.follow(target{held.box, (*interfaceHeader)(p).data, 1}, depth)
		}
	case *(*unsafe.Pointer)(p) != nil:
		if *(*unsafe.Pointer)(p) = c.follow(targetOf(n, p), depth); n.kind == reflect.Slice {
			(*sliceHeader)(p).cap = (*sliceHeader)(p).len
		}
	}
}

// follow returns the address of a target's copy.
func (c *copier) follow(t target, depth int) unsafe.Pointer {
	if known := c.seen[t.identity()]; known != nil {
		c.metRepeat = true
		return known
	}
	fresh := c.shallowCopy(t)
	if t.kind == reflect.Map {
		c.bytes += t.layout.Bytes(mapAt(t.node, t.at).Len())
	} else {
		c.bytes += int64(t.count) * int64(t.elem.size)
	}
	if c.note(t, fresh); depth < maxRecursion {
		c.fill(t, fresh, depth+1)
	} else {
		c.later = append(c.later, postponed{t, fresh})
	}
	return fresh
}

// shallowCopy allocates a target's copy. A map is returned empty, for fill to add its entries, except that Copy clones
// map[string]string and map[string]any at once, which takes half the time of reflection.
func (c *copier) shallowCopy(t target) unsafe.Pointer {
	switch {
	case c.wanted == mutable && t.typ == textsType:
		return reflect.ValueOf(maps.Clone(*(*map[string]string)(unsafe.Pointer(&t.at)))).UnsafePointer()
	case c.wanted == mutable && t.typ == objectType:
		return reflect.ValueOf(maps.Clone(*(*map[string]any)(unsafe.Pointer(&t.at)))).UnsafePointer()
	case t.kind == reflect.Map:
		return reflect.MakeMapWithSize(t.typ, min(mapAt(t.node, t.at).Len(), heapsize.MaxTableLen)).UnsafePointer()
	case t.kind == reflect.Slice:
		fresh := reflect.MakeSlice(t.typ, t.count, t.count)
		reflect.Copy(fresh, reflect.NewAt(t.typ, unsafe.Pointer(&sliceHeader{t.at, t.count, t.count})).Elem())
		return fresh.UnsafePointer()
	}
	fresh := reflect.New(t.elem.typ)
	fresh.Elem().Set(reflect.NewAt(t.elem.typ, t.at).Elem())
	return fresh.UnsafePointer()
}

func (c *copier) fill(t target, fresh unsafe.Pointer, depth int) {
	switch {
	case c.wanted == mutable && t.typ == textsType:
	case c.wanted == mutable && t.typ == objectType:
		object := *(*map[string]any)(unsafe.Pointer(&fresh))
		for key, elem := range object {
			if held := reflect.TypeOf(elem); held != nil && held.Kind() >= reflect.Array && held.Kind() != reflect.String {
				c.detach(t.elem, unsafe.Pointer(&elem), depth)
				object[key] = elem
			}
		}
	case t.kind == reflect.Map:
		into := mapAt(t.node, fresh)
		eachEntry(t, c.wanted == timed, func(key, elem reflect.Value) bool {
			c.detach(t.key, addressOf(key), depth)
			c.detach(t.elem, addressOf(elem), depth)
			into.SetMapIndex(key, elem)
			return true
		})
	default:
		c.detachElements(t.elem, fresh, t.count, depth)
	}
}

func (c *copier) detachElements(elem *node, p unsafe.Pointer, count, depth int) {
	for i := uintptr(0); i < uintptr(count) && elem.traits&c.wanted != 0; i++ {
		c.detach(elem, unsafe.Add(p, i*elem.size), depth)
	}
}
