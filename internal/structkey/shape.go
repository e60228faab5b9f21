package structkey

import (
	"fmt"
	"reflect"
	"strings"
)

// ownText is the shape of a type with MarshalText and UnmarshalText.
const ownText = "text"

// scalars are the types that a shape can name. Others go by ownText.
var scalars = func() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for _, zero := range []any{"", false, int8(0), int16(0), int32(0), int64(0), uint8(0), uint16(0), uint32(0), uint64(0)} {
		types[ShapeOf(reflect.TypeOf(zero))] = reflect.TypeOf(zero)
	}
	return types
}()

// ShapeOf returns the shape of a key or a field that is not a plain struct: "string", "bool", a sized integer such as
// "int64", or "text" for a type with its own MarshalText.
func ShapeOf(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		return fmt.Sprint("int", t.Bits())
	case zero.CanUint():
		return fmt.Sprint("uint", t.Bits())
	case t.Kind() == reflect.String, t.Kind() == reflect.Bool:
		return t.Kind().String()
	}
	return ownText
}

// Shape is a key's text with shapes in place of the values, as in ID=int64,Tenant=string.
func (f *Form[K]) Shape() string {
	if len(f.fields) == 0 {
		return noFields
	}
	parts := make([]string, len(f.fields))
	for i, field := range f.fields {
		parts[i] = field.label + ShapeOf(field.typ)
	}
	return strings.Join(parts, ",")
}

// HasOwnText reports whether a key of that shape, or one of its fields, is written by its own MarshalText. Only a
// program that has the type can tell whether such a text is valid.
func HasOwnText(shape string) bool { return strings.Contains("="+shape+",", "="+ownText+",") }

// CheckShape returns an error if no key of that shape has the text. A shape that it does not know admits any.
func CheckShape(shape, text string) error {
	if !strings.Contains(shape, "=") && shape != noFields {
		if typ := scalars[shape]; typ == nil || typ.Kind() == reflect.String {
			return nil // a whole key is not escaped
		}
		return checkValue(shape, text)
	}
	fields, values := strings.Split(shape, ","), strings.Split(text, ",")
	if len(fields) != len(values) || (shape == noFields) != (text == noFields) {
		return fmt.Errorf("the form is %s", shape)
	}
	for i, field := range fields {
		path, kind, _ := strings.Cut(field, "=")
		value, ok := strings.CutPrefix(values[i], path+"=")
		if shape == noFields {
			break
		} else if !ok {
			return fmt.Errorf("field %s is missing or out of order: the form is %s", path, shape)
		}
		if err := checkValue(kind, value); err != nil {
			return fmt.Errorf("field %s: %w", path, err)
		}
	}
	return nil
}

func checkValue(shape, text string) error {
	f := field{typ: scalars[shape]}
	if f.typ == nil {
		f.typ = scalars["string"]
	}
	value := reflect.New(f.typ).Elem()
	if err := f.parse(value, text); err != nil {
		return err
	}
	if canonical, _ := f.appendValue(nil, value); string(canonical) != text {
		return fmt.Errorf("it must be written %.200q", canonical)
	}
	return nil
}
