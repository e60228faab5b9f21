package valuetype

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"unicode"
)

// field is one field of a struct. The node of an inline field belongs to the
// outermost struct, because that decides which of its fields are shadowed.
type field struct {
	*node
	decl reflect.StructField
	name string // in JSON

	inline  bool // an embedded struct, whose fields JSON writes as its parent's
	dropped bool
	foreign bool // what it points to is shared, or guarded by a lock

	tagged, quoted, omitEmpty, omitZero bool
	ownIsZero                           bool // an IsZero method decides whether it is omitted
	fragile                             bool // an embedded pointer that may not come back
}

var zeroer = reflect.TypeFor[interface{ IsZero() bool }]()

func (f *field) traits() traits {
	t := f.node.traits
	if f.dropped {
		return traits{pointers: t.pointers, unbounded: t.unbounded, inspected: true}
	}
	holdsFloat := f.kind == reflect.Float32 || f.kind == reflect.Float64 ||
		f.omitZero && t.inspected && (f.kind == reflect.Struct || f.kind == reflect.Array)
	t.include(traits{
		alterable: f.fragile || f.ownIsZero || (f.omitEmpty || f.omitZero) && holdsFloat, // -0 is omitted as 0
		inspected: f.ownIsZero,
	})
	return t
}

// body is the struct of an inline field.
func (f *field) body() *node {
	if f.kind == reflect.Pointer {
		return f.elem
	}
	return f.node
}

// compileFields applies the rules of encoding/json, one depth of embedding at a time.
func (c compiler) compileFields(root *node) {
	taken := map[string]bool{}
	depthOf := map[reflect.Type]int{}
	for depth, level := 0, []*node{root}; len(level) > 0; depth++ {
		var next []*node
		claims := map[string][]*field{}
		for _, n := range level {
			firstDepth, repeated := depthOf[n.typ]
			if !repeated {
				depthOf[n.typ] = depth
			}
			n.fields = c.fieldsOf(n.typ)
			for i := range n.fields {
				switch f := &n.fields[i]; {
				case f.dropped:
				case repeated && (f.inline || firstDepth < depth):
					f.dropped, f.inline = true, false
				case f.inline:
					f.node = newNode(f.typ)
					if f.kind == reflect.Pointer {
						f.elem = newNode(f.typ.Elem())
					}
					f.body().isTime = false // inline, it is a struct like any other
					next = append(next, f.body())
				default:
					claims[f.name] = append(claims[f.name], f)
				}
			}
		}
		for name, rivals := range claims {
			dropLosers(rivals, taken[name])
			taken[name] = true
		}
		level = next
	}
	settleInline(root)
	if marshaler := c.promotedMarshaler(root); marshaler != nil {
		for i := range root.fields {
			f := &root.fields[i]
			f.node, f.inline, f.dropped = c.compile(f.decl.Type), false, f != marshaler
		}
		root.promoted = true
	}
}

// dropLosers keeps the only field of a name, or else the only tagged one.
func dropLosers(rivals []*field, shadowed bool) {
	for _, f := range rivals {
		f.dropped = shadowed || slices.ContainsFunc(rivals, func(rival *field) bool {
			return rival != f && (rival.tagged || !f.tagged)
		})
	}
}

func settleInline(n *node) {
	for i := range n.fields {
		f := &n.fields[i]
		if !f.inline {
			continue
		}
		body := f.body()
		settleInline(body)
		body.settle()
		if f.kind == reflect.Pointer {
			f.settle()
			// Decoding allocates it only on meeting one of its fields.
			f.dropped = !body.keeps(func(*field) bool { return true })
			f.fragile = f.fragile || !body.keeps(func(g *field) bool { return !g.omitEmpty && !g.omitZero && !g.inline })
		}
	}
}

// keeps reports whether JSON keeps a matching field of the struct, or of those embedded in it by value.
func (n *node) keeps(match func(*field) bool) bool {
	return slices.ContainsFunc(n.fields, func(f field) bool {
		if f.inline && f.kind == reflect.Struct {
			return f.keeps(match)
		}
		return !f.dropped && match(&f)
	})
}

func (c compiler) fieldsOf(t reflect.Type) []field {
	fields := make([]field, t.NumField())
	locked := false
	for decl := range t.Fields() {
		locked = locked || isLock(decl.Type)
	}
	for i := range fields {
		decl := t.Field(i)
		tag := c.tag(decl.Tag)
		options := strings.Split(tag, ",")
		f := field{decl: decl, name: decl.Name, tagged: tag != "-" && isJSONName(options[0])}
		if f.tagged {
			f.name = options[0]
		}
		embeds := decl.Anonymous && pointee(decl.Type).Kind() == reflect.Struct
		f.dropped = tag == "-" || !decl.IsExported() && !embeds
		f.inline = embeds && !f.tagged && !f.dropped
		f.fragile = !decl.IsExported() && decl.Type.Kind() == reflect.Pointer // decoding cannot set it
		f.foreign = isShared(decl.Type) || locked && !decl.IsExported() && !embeds
		if !f.inline {
			f.quoted = slices.Contains(options[1:], "string")
			f.omitEmpty = slices.Contains(options[1:], "omitempty")
			f.omitZero = slices.Contains(options[1:], "omitzero")
			f.ownIsZero = f.omitZero && has(decl.Type, zeroer)
		}
		if f.foreign && f.dropped {
			f.node = newNode(decl.Type) // never entered, so its parts need no plan
			f.unbounded = false
		} else {
			f.node = c.compile(decl.Type)
		}
		fields[i] = f
	}
	return fields
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func isLock(t reflect.Type) bool {
	t = pointee(t)
	return t.PkgPath() == "sync" && t.Name() != "Map"
}

// isJSONName reports whether encoding/json accepts the name in a tag.
func isJSONName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		if r <= unicode.MaxASCII {
			return unicode.IsControl(r) || strings.ContainsRune("\"'\\`", r)
		}
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
}

// promotedMarshaler returns the embedded field whose Marshal method encodes the whole struct, if one does.
func (c compiler) promotedMarshaler(n *node) *field {
	if !n.marshals {
		return nil
	}
	m := c.marshalerOf(n.typ)
	i := slices.IndexFunc(n.fields, func(f field) bool { return f.decl.Anonymous && has(f.typ, m.methods) })
	if i < 0 {
		return nil
	}
	receiver := n.typ
	if !receiver.Implements(m.methods) {
		receiver = reflect.PointerTo(receiver)
	}
	method, _ := m.find(receiver)
	// Reflection does not say where a method was declared, but a promoted one has no source file.
	code := runtime.FuncForPC(method.Func.Pointer())
	if file, _ := code.FileLine(code.Entry()); file != "<autogenerated>" {
		return nil
	}
	return &n.fields[i]
}
