// Package valuetype copies, compares, measures and describes the values of a Go type, by a plan that it makes once.
//
// Some memory belongs to the program rather than to a value, and a copy refers to it as the original does:
// functions, channels, errors, objects that guard their state with a lock, and what the unexported pointers
// and interfaces of a type with methods lead to, since the methods may rely on its identity.
package valuetype

import (
	"reflect"
	"sync"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/heapsize"
)

// Type is the plan of V. It is safe for concurrent use.
type Type[V any] struct {
	root    *node
	dynamic plans
}

// For makes V's plan.
func For[V any]() *Type[V] { return &Type[V]{root: compiler{}.compile(reflect.TypeFor[V](), false)} }

// Mutable reports whether two values can share memory that a caller could change.
func (t *Type[V]) Mutable() bool { return t.root.traits&mutable != 0 }

// node is the plan of one type.
type node struct {
	typ       reflect.Type
	kind      reflect.Kind // Invalid for a lock or other bookkeeping, which is no part of the value
	size      uintptr
	key, elem *node
	fields    []field
	traits    traits
	equal     func(a, b unsafe.Pointer) bool // its own method, if it has one

	private  bool // see variant
	isTime   bool
	foreign  bool  // no walk enters it
	assigned bool  // a pointer or interface that a copy does not follow
	isError  bool  // an interface that holds it is assigned
	direct   bool  // an interface holds it in its data word, not behind it
	box      *node // the pointer by which an interface holds it otherwise
	layout   heapsize.Map
}

type field struct {
	*node
	decl     reflect.StructField
	exported bool // or embeds a struct that has such fields
	guarded  bool // by a lock, so it may be changing
}

// traits are what a type has somewhere in it.
type traits uint8

const (
	pointers  traits = 1 << iota // anything that the collector follows
	mutable                      // a pointer, slice, map or interface that a copy follows
	borrowed                     // a string, which may lie in a buffer, or a lock, which may be held
	timed                        // a time that a copy reaches
	recursive                    // itself or an interface, so values can be cyclic
)

type variant struct {
	reflect.Type
	private bool // it lies in the unexported state of a type with methods
}

type compiler map[variant]*node

func (c compiler) compile(t reflect.Type, private bool) *node {
	if n := c[variant{t, private}]; n != nil {
		return n
	}
	// Only a recursive type is met again before its traits are known, and must count as having all.
	n := &node{
		typ: t, kind: t.Kind(), size: t.Size(), traits: ^traits(0), private: private,
		direct: isDirect(t), isError: t.Implements(reflect.TypeFor[error]()),
	}
	c[variant{t, private}] = n
	var has traits
	switch {
	case t == reflect.TypeFor[time.Time]():
		n.isTime, has = true, pointers|timed
	case isBookkeeping(t):
		n.kind, has = reflect.Invalid, borrowed
	case IsForeign(t):
		n.foreign, has = true, pointers
	case n.kind == reflect.String:
		has = pointers | borrowed
	case n.kind == reflect.Struct:
		has = c.compileFields(n, private)
	case n.kind == reflect.Array:
		n.elem = c.compile(t.Elem(), private)
		has = n.elem.traits
	case n.kind == reflect.Interface:
		n.assigned, has = private, ^traits(0)
	case n.kind == reflect.Map: // a key is found by its identity, so its pointers are assigned
		n.key, n.elem = c.compile(t.Key(), true), c.compile(t.Elem(), private)
		n.layout = heapsize.MapOf(t, [2]bool{n.key.traits&pointers != 0, n.elem.traits&pointers != 0})
		has = pointers | mutable | n.key.traits | n.elem.traits
	case n.kind == reflect.Pointer, n.kind == reflect.Slice:
		n.assigned = n.kind == reflect.Pointer && (private || isService(t.Elem()))
		n.elem = c.compile(t.Elem(), private || n.assigned)
		has = pointers | mutable | n.elem.traits
	}
	if n.traits, n.equal = has, equalMethod(t); n.assigned {
		n.traits &= pointers | recursive
	}
	return n
}

func (c compiler) compileFields(n *node, private bool) (has traits) {
	// A generated protocol buffer message may keep plain data in unexported fields.
	hides, locked := reflect.PointerTo(n.typ).NumMethod() > 0 && !IsMessage(n.typ), hasField(n.typ, isLock)
	for decl := range n.typ.Fields() {
		f := field{decl: decl, exported: IsExported(decl)}
		f.guarded = locked && (private || !f.exported)
		if IsPadding(n.typ, decl) {
			f.node = &node{typ: decl.Type, size: decl.Type.Size(), traits: borrowed}
		} else {
			f.node = c.compile(decl.Type, private || hides && !f.exported)
		}
		n.fields, has = append(n.fields, f), has|f.traits
	}
	return has
}

// plans holds the plans of the types that were met inside interfaces.
type plans struct{ public, private sync.Map }

// unbox returns the plan of what the interface at p holds, and its address. The plan is nil if it holds nothing.
func (ps *plans) unbox(n *node, p unsafe.Pointer) (held *node, at unsafe.Pointer) {
	t := reflect.TypeOf(*(*any)(p))
	if t == nil {
		return nil, nil
	} else if n.typ.NumMethod() > 0 {
		t = reflect.TypeOf(*(*error)(p)) // any interface with methods has this layout
	}
	known := &ps.public
	if n.assigned {
		known = &ps.private
	}
	plan, ok := known.Load(t)
	if !ok {
		fresh := compiler{}.compile(t, n.assigned)
		fresh.box = &node{kind: reflect.Pointer, elem: fresh, traits: fresh.traits}
		plan, _ = known.LoadOrStore(t, fresh)
	}
	if held = plan.(*node); held.direct {
		return held, unsafe.Pointer(&(*interfaceHeader)(p).data)
	}
	return held, (*interfaceHeader)(p).data
}
