package valuetype

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
)

// format is what differs between the encodings that choose a struct's fields as encoding/json does.
type format struct {
	tag          func(reflect.StructTag) string
	marshalers   []marshaler // in the order of preference
	unmarshalers []reflect.Type
	// copies is set if it finds a method with a pointer receiver on a value that has no address.
	copies bool
}

type marshaler struct {
	methods reflect.Type
	// find uses a constant name, which lets the linker go on discarding all other unused methods.
	find func(reflect.Type) (reflect.Method, bool)
}

var (
	jsonMarshaler = reflect.TypeFor[json.Marshaler]()

	marshalsText = marshaler{reflect.TypeFor[encoding.TextMarshaler](),
		func(t reflect.Type) (reflect.Method, bool) { return t.MethodByName("MarshalText") }}

	jsonFormat = &format{
		tag: func(tag reflect.StructTag) string { return tag.Get("json") },
		marshalers: []marshaler{
			{jsonMarshaler, func(t reflect.Type) (reflect.Method, bool) { return t.MethodByName("MarshalJSON") }},
			marshalsText,
		},
		unmarshalers: []reflect.Type{reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler]()},
	}

	cborFormat = &format{
		tag: func(tag reflect.StructTag) string { return cmp.Or(tag.Get("cbor"), tag.Get("json")) },
		marshalers: []marshaler{
			{reflect.TypeFor[interface{ MarshalCBOR() ([]byte, error) }](),
				func(t reflect.Type) (reflect.Method, bool) { return t.MethodByName("MarshalCBOR") }},
			{reflect.TypeFor[encoding.BinaryMarshaler](),
				func(t reflect.Type) (reflect.Method, bool) { return t.MethodByName("MarshalBinary") }},
			marshalsText,
		},
		unmarshalers: []reflect.Type{
			reflect.TypeFor[interface{ UnmarshalCBOR([]byte) error }](),
			reflect.TypeFor[encoding.BinaryUnmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
		},
		copies: true,
	}
)

func (f *format) compile(t reflect.Type) *node {
	return compiler{f, map[reflect.Type]*node{}}.compile(t)
}

// marshalerOf returns nil if an addressable value of the type does not encode itself.
func (f *format) marshalerOf(t reflect.Type) *marshaler {
	if i := slices.IndexFunc(f.marshalers, func(m marshaler) bool { return has(t, m.methods) }); i >= 0 {
		return &f.marshalers[i]
	}
	return nil
}

// marshalsValue reports whether a value of the type encodes itself even if it has no address, as in a map.
func (f *format) marshalsValue(t reflect.Type) bool {
	return f.copies || slices.ContainsFunc(f.marshalers, func(m marshaler) bool { return t.Implements(m.methods) })
}

func (f *format) unmarshals(t reflect.Type) bool {
	return slices.ContainsFunc(f.unmarshalers, func(methods reflect.Type) bool { return has(t, methods) })
}
