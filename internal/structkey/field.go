package structkey

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"unsafe"
)

// field is a string, an integer, a boolean or a text type, at any depth of a key.
type field struct {
	path   string
	label  string // the escaped path and "="
	typ    reflect.Type
	offset uintptr
}

type textType interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func fieldsOf(t reflect.Type, prefix string, offset uintptr) (fields []field, err error) {
	for decl := range t.Fields() {
		f := field{path: prefix + decl.Name, typ: decl.Type, offset: offset + decl.Offset}
		switch kind := f.typ.Kind(); {
		case decl.Name == "_": // == ignores it too
		case kind == reflect.String, kind == reflect.Bool, reflect.Int <= kind && kind <= reflect.Uintptr,
			reflect.PointerTo(f.typ).Implements(reflect.TypeFor[textType]()):
			f.label = string(appendEscaped(nil, f.path)) + "="
			fields = append(fields, f)
		case kind == reflect.Struct:
			nested, err := fieldsOf(f.typ, f.path+".", f.offset)
			if err != nil {
				return nil, err
			}
			fields = append(fields, nested...)
		default:
			return nil, fmt.Errorf("field %s has type %v, and must be a string, an integer, a boolean, "+
				"a non-pointer type with MarshalText and UnmarshalText, or a struct of these", f.path, f.typ)
		}
	}
	return fields, nil
}

// in finds the field by its address, which reaches unexported fields too.
func (f *field) in(key unsafe.Pointer) reflect.Value {
	return reflect.NewAt(f.typ, unsafe.Add(key, f.offset)).Elem()
}

// appendValue appends the text of a field's value. A string, boolean or integer type is written as such even if it has
// a MarshalText, as a whole key is.
func (f *field) appendValue(text []byte, v reflect.Value) ([]byte, error) {
	switch {
	case v.Kind() == reflect.String:
		return appendEscaped(text, v.String()), nil
	case v.Kind() == reflect.Bool:
		return strconv.AppendBool(text, v.Bool()), nil
	case v.CanInt():
		return strconv.AppendInt(text, v.Int(), 10), nil
	case v.CanUint():
		return strconv.AppendUint(text, v.Uint(), 10), nil
	}
	marshaled, err := losslessText(v)
	return appendEscaped(text, marshaled), err
}

func (f *field) parse(v reflect.Value, escaped string) error {
	text, err := unescape(escaped)
	if err != nil {
		return err
	}
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		var b bool
		b, err = strconv.ParseBool(text)
		v.SetBool(b)
	case v.CanInt():
		var n int64
		n, err = strconv.ParseInt(text, 10, f.typ.Bits())
		v.SetInt(n)
	case v.CanUint():
		var n uint64
		n, err = strconv.ParseUint(text, 10, f.typ.Bits())
		v.SetUint(n)
	default:
		err = methodsOf(v).UnmarshalText([]byte(text))
	}
	if number, ok := errors.AsType[*strconv.NumError](err); ok {
		err = number.Err // without the text, which is quoted below at a bounded length
	}
	if err != nil {
		return fmt.Errorf("%.100q is no %v: %w", text, f.typ, err)
	}
	return nil
}

func methodsOf(v reflect.Value) textType { return v.Addr().Interface().(textType) }

// losslessText returns v's text, or [ErrLossy] if that parses to a different value. A value that differs under == is
// accepted if v's Equal method calls it equal and it survives a round trip unchanged. Its text is then the one
// returned.
func losslessText(v reflect.Value) (string, error) {
	text, normal, err := roundTrip(v)
	if err != nil || normal.Equal(v) {
		return text, err
	}
	if !saysEqual(v, normal) {
		return "", ErrLossy
	}
	text, again, err := roundTrip(normal)
	if err == nil && !again.Equal(normal) {
		return "", ErrLossy
	}
	return text, err
}

func roundTrip(v reflect.Value) (text string, back reflect.Value, err error) {
	marshaled, err := methodsOf(v).MarshalText()
	if err != nil {
		return "", back, err
	}
	text, back = string(marshaled), reflect.New(v.Type()).Elem()
	if err := methodsOf(back).UnmarshalText([]byte(text)); err != nil {
		return "", back, fmt.Errorf("%w: %w", ErrLossy, err)
	}
	return text, back, nil
}

// saysEqual reports whether a has a method Equal(T) bool that calls b equal. An Equal promoted from an embedded field
// takes that field's type, and is ignored.
func saysEqual(a, b reflect.Value) bool {
	equal := a.Addr().MethodByName("Equal")
	want := reflect.FuncOf([]reflect.Type{a.Type()}, []reflect.Type{reflect.TypeFor[bool]()}, false)
	return equal.IsValid() && equal.Type() == want && equal.Call([]reflect.Value{b})[0].Bool()
}
