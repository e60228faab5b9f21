package valuetype

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/typeclass"
	"github.com/tiercache/tiercache/internal/zones"
)

// maxCompareDepth keeps a comparison from overflowing the stack. It is above the depth of any value that may be
// encoded.
const maxCompareDepth = 20_000

// Difference names the first place, such as User.Roles[].Name, in which a caller could tell two values
// apart, or returns "". Nil and empty are alike, a time is its instant and its zone, and a type's own
// Equal method decides for all but its exported fields.
func (t *Type[V]) Difference(a, b V) string {
	c := comparer{walk: walk{plans: &t.dynamic}}
	if c.same(t.root, unsafe.Pointer(&a), unsafe.Pointer(&b), 0) {
		return ""
	}
	name, _, _ := strings.Cut(typeclass.Pointee(t.root.typ).Name(), "[")
	slices.Reverse(c.path)
	return cmp.Or(name, "value") + strings.Join(c.path[:min(len(c.path), 20)], "")
}

type comparer struct {
	walk
	path []string // from the difference outwards
}

func (c *comparer) differsIn(step string) bool {
	c.path = append(c.path, step)
	return false
}

func (c *comparer) same(n *node, a, b unsafe.Pointer, depth int) bool {
	switch {
	case n.kind == reflect.Invalid || a == b:
		return true
	case n.isTime:
		return zones.Same(*(*time.Time)(a), *(*time.Time)(b))
	case n.equal != nil && !n.equal(a, b), depth > maxCompareDepth:
		return false
	case n.kind == reflect.Struct && !n.foreign:
		for i := range n.fields {
			// Exported fields are compared even if the type's Equal accepts the values, since many such methods compare
			// only ids.
			f := &n.fields[i]
			if (f.exported || n.equal == nil) && !c.same(f.node, unsafe.Add(a, f.decl.Offset), unsafe.Add(b, f.decl.Offset), depth) {
				return c.differsIn("." + f.decl.Name)
			}
		}
		return true
	case n.equal != nil:
		return true
	case n.kind == reflect.String:
		return *(*string)(a) == *(*string)(b)
	case n.kind == reflect.Array:
		return c.sameTargets(target{n, a, n.typ.Len()}, target{n, b, n.typ.Len()}, depth)
	case n.kind == reflect.Interface:
		x, atX := c.plans.unbox(n, a)
		y, atY := c.plans.unbox(n, b)
		return x == y && (x == nil || c.same(x, atX, atY, depth+1)) || x != nil && c.differsIn(".("+x.typ.String()+")")
	case n.elem != nil:
		return c.sameTargets(targetOf(n, a), targetOf(n, b), depth+1)
	}
	return sameBytes(a, b, n.size)
}

func (c *comparer) sameTargets(a, b target, depth int) bool {
	if a == b || b.at != nil && c.seen[a.identity()] == b.at && a.count == b.count {
		return true
	}
	if a.kind != reflect.Array {
		c.note(a, b.at)
	}
	switch {
	case a.kind == reflect.Map:
		others, other := mapAt(b.node, b.at), reflect.New(b.elem.typ).Elem()
		return mapAt(a.node, a.at).Len() == others.Len() && eachEntry(a, false, func(key, elem reflect.Value) bool {
			found := others.MapIndex(key)
			if found.IsValid() {
				other.Set(found)
			}
			return found.IsValid() && c.same(a.elem, addressOf(elem), addressOf(other), depth) || c.differsIn("[]")
		})
	case a.kind == reflect.Pointer:
		return a.at != nil && b.at != nil && c.same(a.elem, a.at, b.at, depth)
	case a.count != b.count || a.elem.kind == reflect.Uint8:
		return a.count == b.count && sameBytes(a.at, b.at, uintptr(a.count))
	}
	for i := range uintptr(a.count) {
		if !c.same(a.elem, unsafe.Add(a.at, i*a.elem.size), unsafe.Add(b.at, i*a.elem.size), depth) {
			return c.differsIn("[]")
		}
	}
	return true
}

func sameBytes(a, b unsafe.Pointer, size uintptr) bool {
	return bytes.Equal(unsafe.Slice((*byte)(a), size), unsafe.Slice((*byte)(b), size))
}

// equalMethod returns a function that calls t's method Equal(T) bool or Equal(*T) bool, or nil if there is none. An
// Equal promoted from an embedded field takes that field's type, and is ignored.
func equalMethod(t reflect.Type) func(a, b unsafe.Pointer) bool {
	m, ok := reflect.PointerTo(t).MethodByName("Equal")
	if !ok || m.Type.NumIn() != 2 || typeclass.Pointee(m.Type.In(1)) != t || m.Type.NumOut() != 1 || m.Type.Out(0).Kind() != reflect.Bool {
		return nil
	}
	return func(a, b unsafe.Pointer) bool {
		other := reflect.NewAt(t, b)
		if m.Type.In(1) == t {
			other = other.Elem()
		}
		return m.Func.Call([]reflect.Value{reflect.NewAt(t, a), other})[0].Bool()
	}
}
