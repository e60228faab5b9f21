// Package valuetype knows what encoding/json does to the values of a type, and
// how much heap they hold.
package valuetype

import (
	"encoding/json"
	"reflect"
	"sync"
	"time"
)

// Type is the compiled plan of V. It is safe for concurrent use.
type Type[V any] struct {
	root    *node
	dynamic plans
}

// For compiles V's plan.
func For[V any]() *Type[V] {
	return &Type[V]{root: jsonFormat.compile(reflect.TypeFor[V]())}
}

// plans holds the plans of the types that were met inside interfaces.
type plans struct{ byType sync.Map }

func (p *plans) of(t reflect.Type) *node {
	n, ok := p.byType.Load(t)
	if !ok {
		n, _ = p.byType.LoadOrStore(t, jsonFormat.compile(t))
	}
	return n.(*node)
}

// node is the plan of one type.
type node struct {
	typ       reflect.Type
	kind      reflect.Kind
	size      uintptr
	key, elem *node
	fields    []field
	plain     []span   // the runs of fields that Copy moves as bytes
	others    []*field // the rest of those that JSON keeps

	marshals  bool // it has MarshalJSON or MarshalText
	custom    bool // it marshals, or has UnmarshalJSON or UnmarshalText
	oneWay    bool // it marshals, and is decoded like any other type
	promoted  bool // its Marshal method is that of an embedded field
	isTime    bool
	uncertain bool    // Copy cannot tell what JSON makes of it
	direct    bool    // an interface holds it in its data word, not behind it
	shared    bool    // see isShared
	slotSize  uintptr // of a map

	traits
}

// traits are what a type inherits from its parts.
type traits struct {
	pointers  bool // it is more than plain bytes
	unbounded bool // its values can nest without end, and so be cyclic
	alterable bool // a round trip can alter it
	inspected bool // Copy must look at it, not just move its bytes
	maxJSON   int  // the most bytes that it encodes to, apart from what it points to
}

func (t *traits) include(part traits) {
	t.pointers = t.pointers || part.pointers
	t.unbounded = t.unbounded || part.unbounded
	t.alterable = t.alterable || part.alterable
	t.inspected = t.inspected || part.inspected
}

var (
	timeType   = reflect.TypeFor[time.Time]()
	numberType = reflect.TypeFor[json.Number]()
)

// has reports whether an addressable value of the type has the interface's methods.
func has(t, methods reflect.Type) bool {
	return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
}

type compiler struct {
	*format
	nodes map[reflect.Type]*node
}

func (c compiler) compile(t reflect.Type) *node {
	if n := c.nodes[t]; n != nil {
		return n
	}
	n := newNode(t)
	c.nodes[t] = n
	if n.kind != reflect.Pointer && n.kind != reflect.Interface {
		n.marshals = c.marshalerOf(t) != nil
		n.custom, n.oneWay = n.marshals || c.unmarshals(t), n.marshals && !c.unmarshals(t)
	}
	switch n.kind {
	case reflect.Map:
		n.key, n.elem, n.slotSize = c.compile(t.Key()), c.compile(t.Elem()), slotSizeOf(t)
		n.uncertain = n.key.custom || n.key.kind != reflect.String && !isInteger(n.key.kind)
	case reflect.Pointer:
		n.elem = c.compile(t.Elem())
		n.uncertain = t.Name() != "" // JSON finds no Unmarshal method behind a named pointer
	case reflect.Slice, reflect.Array:
		n.elem = c.compile(t.Elem())
	case reflect.Struct:
		c.compileFields(n)
	case reflect.Chan, reflect.Func, reflect.UnsafePointer, reflect.Complex64, reflect.Complex128:
		n.uncertain = true
	}
	n.uncertain = n.uncertain || n.custom && !n.isTime || t == numberType
	n.settle()
	return n
}

// newNode starts with the traits of a recursive type, since only such a type
// is met again before it is settled.
func newNode(t reflect.Type) *node {
	return &node{
		typ: t, kind: t.Kind(), size: t.Size(), isTime: t == timeType, direct: isDirect(t), shared: isShared(t),
		traits: traits{pointers: true, unbounded: true, alterable: true, inspected: true},
	}
}

// settle works out the node's traits from those of its parts.
func (n *node) settle() {
	t := traits{maxJSON: maxScalarJSON, alterable: n.custom, inspected: n.uncertain || n.isTime}
	for _, part := range []*node{n.key, n.elem} {
		if part != nil {
			t.include(part.traits)
		}
	}
	switch n.kind {
	case reflect.Float32, reflect.Float64:
		t.inspected = true
	case reflect.String:
		t.include(traits{pointers: true, inspected: true, alterable: true})
	case reflect.Interface:
		t.include(traits{pointers: true, inspected: true, alterable: true, unbounded: true})
	case reflect.Pointer:
		t.include(traits{pointers: true, inspected: true, alterable: n.elem.nullable()})
	case reflect.Slice, reflect.Map, reflect.Chan, reflect.Func, reflect.UnsafePointer:
		t.include(traits{pointers: true, inspected: true})
	case reflect.Array:
		t.maxJSON += n.typ.Len() * n.elem.maxJSON
	case reflect.Struct:
		for i := range n.fields {
			f := &n.fields[i]
			t.include(f.traits())
			if !f.dropped {
				t.maxJSON += maxEscape*len(f.name) + len(`"":`) + f.maxJSON
			}
		}
		n.plain, n.others = planCopy(n.fields)
	}
	n.traits = t
}

func (n *node) nullable() bool {
	return n.kind == reflect.Pointer || n.kind == reflect.Slice || n.kind == reflect.Map || n.kind == reflect.Interface
}

// isBytes reports whether JSON writes the type in base64.
func (n *node) isBytes() bool {
	return n.kind == reflect.Slice && n.elem.kind == reflect.Uint8 && !n.elem.custom
}

func isInteger(k reflect.Kind) bool { return reflect.Int <= k && k <= reflect.Uintptr }
