// Package valuetype copies, compares and measures the values of a Go type, by a plan that it makes once.
//
// Some memory belongs to the program rather than to a value. A copy shares it with the original, and it is not
// measured. That holds for the types that package typeclass picks out, such as functions and connection pools. It also
// holds for whatever a type with methods keeps behind unexported pointers and interfaces, since the methods may rely on
// its identity.
//
// valuetype.go makes the plan. copy.go, compare.go and heap.go each walk a value by it, and walk.go has what they share
// to cope with cycles and with great depth.
package valuetype

import (
	"reflect"
	"sync"
	"unsafe"

	"github.com/tiercache/tiercache/internal/heapsize"
	"github.com/tiercache/tiercache/internal/typeclass"
)

// Type is the plan of V. It is safe for concurrent use.
type Type[V any] struct {
	root    *node
	dynamic plans
}

// For makes V's plan.
func For[V any]() *Type[V] { return &Type[V]{root: compiler{}.compile(reflect.TypeFor[V](), public)} }

// Mutable reports whether two values can share memory that a caller could change.
func (t *Type[V]) Mutable() bool { return t.root.traits&mutable != 0 }

// Timed reports whether [Type.MapTimes] can find a time in a value.
func (t *Type[V]) Timed() bool { return t.root.traits&timed != 0 }

// IsRecursive reports whether a type has itself or an interface in it.
func IsRecursive(t reflect.Type) bool { return compiler{}.compile(t, public).traits&recursive != 0 }

// node is the plan of one type.
type node struct {
	typ       reflect.Type
	kind      reflect.Kind // Invalid for a lock or other bookkeeping, which is no part of the value
	size      uintptr
	key, elem *node
	fields    []field
	traits    traits
	equal     func(a, b unsafe.Pointer) bool // its own method, if it has one

	place    place
	isTime   bool
	foreign  bool  // it is compared by its own bytes alone
	assigned bool  // a pointer or an interface that a copy does not follow
	unowned  bool  // it is foreign or assigned, and what it leads to is not measured either
	unique   bool  // an interface that holds it is treated as unowned
	direct   bool  // an interface holds it in its data word
	box      *node // stands for the data word of an interface that holds it by a pointer
	layout   heapsize.Map
}

type field struct {
	*node
	decl     reflect.StructField
	exported bool // or embeds a struct that has such fields
}

// traits are what a type has somewhere in it.
type traits uint8

const (
	pointers  traits = 1 << iota // anything that the collector follows
	mutable                      // a pointer, slice, map or interface that a copy follows
	borrowed                     // what Keep replaces: a string, which may lie in a reused buffer, or a lock, which may be held
	timed                        // a time that a copy reaches
	recursive                    // itself or an interface, so values can be cyclic
)

// place is where in a value a type lies. It decides whether what the type's pointers and interfaces lead to belongs to
// the value or to the program.
type place uint8

const (
	public place = iota // they are the value's, and are copied
	sealed              // in a type that hides all its state and marshals itself: they are the value's, but are not copied
	hidden              // in the unexported fields of any other type with methods: they are the program's
)

type variant struct {
	reflect.Type
	place
}

type compiler map[variant]*node

func (c compiler) compile(t reflect.Type, at place) *node {
	if n := c[variant{t, at}]; n != nil {
		return n
	}
	// The node starts with all traits. Only a recursive type meets its own node before the real traits are known, and
	// assuming all of them is then safe.
	n := &node{typ: t, kind: t.Kind(), size: t.Size(), traits: ^traits(0), place: at, direct: isDirect(t), unique: typeclass.IsUnique(t)}
	c[variant{t, at}] = n
	var has traits
	switch {
	case typeclass.IsTime(t):
		n.isTime, has = true, pointers|timed
	case typeclass.IsBookkeeping(t):
		n.kind, has = reflect.Invalid, borrowed
	case typeclass.IsForeign(t):
		n.foreign, n.unowned, has = true, true, pointers
	case n.kind == reflect.String:
		has = pointers | borrowed
	case n.kind == reflect.Struct:
		has = c.compileFields(n)
	case n.kind == reflect.Array:
		n.elem = c.compile(t.Elem(), at)
		has = n.elem.traits
	case n.kind == reflect.Slice:
		n.elem = c.compile(t.Elem(), at)
		has = pointers | mutable | n.elem.traits
	case n.kind == reflect.Interface:
		n.assigned, n.unowned, has = at != public, at == hidden, ^traits(0)
	case n.kind == reflect.Map: // a key is found by its identity, so its pointers are not copied
		n.key, n.elem = c.compile(t.Key(), hidden), c.compile(t.Elem(), at)
		n.layout = heapsize.MapOf(t, [2]bool{n.key.traits&pointers != 0, n.elem.traits&pointers != 0})
		has = pointers | mutable | n.key.traits | n.elem.traits
	case n.kind == reflect.Pointer:
		n.unowned = at == hidden || typeclass.IsLive(t.Elem())
		n.assigned, n.elem = n.unowned || at == sealed, c.compile(t.Elem(), at)
		has = pointers | mutable | n.elem.traits
	}
	if n.traits, n.equal = has, equalMethod(t); n.assigned {
		n.traits &= pointers | recursive
	}
	return n
}

func (c compiler) compileFields(n *node) (has traits) {
	unexported := n.place
	if n.place == public && typeclass.IsSealed(n.typ) {
		unexported = sealed
	} else if n.place == public && typeclass.HasMethods(n.typ) && !typeclass.IsMessage(n.typ) { // a message may keep plain data unexported
		unexported = hidden
	}
	for decl := range n.typ.Fields() {
		f := field{decl: decl, exported: typeclass.IsExported(decl)}
		if typeclass.IsPadding(n.typ, decl) {
			f.node = &node{typ: decl.Type, size: decl.Type.Size(), traits: borrowed}
		} else if f.exported {
			f.node = c.compile(decl.Type, n.place)
		} else {
			f.node = c.compile(decl.Type, unexported)
		}
		n.fields, has = append(n.fields, f), has|f.traits
	}
	return has
}

// plans holds the plans of the types that were met inside interfaces.
type plans [hidden + 1]sync.Map

// unbox returns the plan of what the interface at p holds, and its address. The plan is nil if it holds nothing.
func (ps *plans) unbox(n *node, p unsafe.Pointer) (held *node, at unsafe.Pointer) {
	t := reflect.TypeOf(*(*any)(p))
	if t == nil {
		return nil, nil
	} else if n.typ.NumMethod() > 0 {
		t = reflect.TypeOf(*(*error)(p)) // every interface with methods has the layout of error
	}
	plan, ok := ps[n.place].Load(t)
	if !ok {
		fresh := compiler{}.compile(t, n.place)
		fresh.box = &node{kind: reflect.Pointer, elem: fresh, place: n.place, traits: fresh.traits}
		plan, _ = ps[n.place].LoadOrStore(t, fresh)
	}
	if held = plan.(*node); held.direct {
		return held, unsafe.Pointer(&(*interfaceHeader)(p).data)
	}
	return held, (*interfaceHeader)(p).data
}

// isDirect reports whether an interface holds the value itself, as it does a pointer. The zero value then shows as nil.
func isDirect(t reflect.Type) bool {
	return t.Size() == unsafe.Sizeof(uintptr(0)) && (*interfaceHeader)(unsafe.Pointer(new(reflect.Zero(t).Interface()))).data == nil
}
