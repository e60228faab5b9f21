package valuetype

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Shape describes how V is encoded: the names and types of its fields, at every
// depth. It leaves out what no codec sees, such as the names of plain types and
// the order of fields. Any change to this text empties the caches that use it.
func Shape[V any]() string {
	s := shaper{numbers: map[*node]int{}}
	s.describe(For[V]().root)
	return s.text.String()
}

type shaper struct {
	text    strings.Builder
	numbers map[*node]int // of the types that have been described, and could recur
}

func (s *shaper) describe(n *node) {
	if number, ok := s.numbers[n]; ok {
		fmt.Fprintf(&s.text, "#%d", number)
		return
	}
	if n.custom || n.typ == numberType { // its methods decide, and only its name stands for them
		fmt.Fprintf(&s.text, "%s=", n.typ)
	}
	if n.kind == reflect.Struct || n.elem != nil && n.unbounded && n.typ.Name() != "" {
		s.numbers[n] = len(s.numbers)
	}
	switch n.kind {
	case reflect.Struct:
		s.describeFields(n)
	case reflect.Pointer:
		s.text.WriteString("*")
	case reflect.Slice:
		s.text.WriteString("[]")
	case reflect.Array:
		fmt.Fprintf(&s.text, "[%d]", n.typ.Len())
	case reflect.Map:
		s.text.WriteString("map[")
		s.describe(n.key)
		s.text.WriteString("]")
	default:
		s.text.WriteString(n.kind.String())
	}
	if n.elem != nil {
		s.describe(n.elem)
	}
}

func (s *shaper) describeFields(n *node) {
	fields := encodedFields(n)
	if !slices.ContainsFunc(fields, func(f field) bool { return strings.Contains(f.decl.Tag.Get("cbor"), ",toarray") }) {
		slices.SortStableFunc(fields, func(a, b field) int { return cmp.Compare(a.name, b.name) })
	}
	s.text.WriteString("{")
	for _, f := range fields {
		fmt.Fprintf(&s.text, "%q%s ", f.name, otherTags(f))
		if f.quoted {
			s.text.WriteString("quoted ")
		}
		s.describe(f.node)
		s.text.WriteString(";")
	}
	s.text.WriteString("}")
}

// encodedFields lists the fields that JSON keeps, or that are tagged for another codec.
func encodedFields(n *node) (fields []field) {
	for _, f := range n.fields {
		switch {
		case f.inline:
			fields = append(fields, encodedFields(f.body())...)
		case !f.dropped || otherTags(f) != "" || n.promoted && f.decl.IsExported():
			fields = append(fields, f)
		}
	}
	return fields
}

func otherTags(f field) (tags string) {
	for _, codec := range []string{"cbor", "protobuf"} {
		if tag := f.decl.Tag.Get(codec); tag != "" {
			tags += fmt.Sprintf(" %s:%q", codec, tag)
		}
	}
	return tags
}
