// Package typeclass says, from a Go type alone, which of its parts are a value's data and which belong to the program.
//
// typeclass.go has the simple classes. live.go recognises live objects, such as connection pools, which a value may
// point to but which must not be copied with it.
package typeclass

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"
)

// IsExported reports whether a field is exported, or embeds a struct with exported fields.
func IsExported(f reflect.StructField) bool {
	t := Pointee(f.Type)
	return f.IsExported() || f.Anonymous && t.Kind() == reflect.Struct && slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported)
}

// IsMessage reports whether a struct was generated from a protocol buffer message.
func IsMessage(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ ProtoMessage() }]()) && hasField(t, func(f reflect.StructField) bool {
		return f.Name == "sizeCache" || f.Name == "XXX_sizecache" // the method alone may come from an embedded message
	})
}

// IsPadding reports whether a field holds none of its owner's data.
func IsPadding(owner reflect.Type, f reflect.StructField) bool {
	return f.Name == "_" || IsBookkeeping(f.Type) || (f.Name == "sizeCache" || f.Name == "XXX_sizecache") && IsMessage(owner)
}

const protobufInternals = "google.golang.org/protobuf/internal/"

// IsBookkeeping reports whether a type is a mutex, or the state that a protocol buffer message keeps about itself.
func IsBookkeeping(t reflect.Type) bool {
	return t.PkgPath() == "sync" && strings.HasSuffix(t.Name(), "Mutex") || t.PkgPath() == protobufInternals+"impl" && t.Name() == "MessageState"
}

// IsTime reports whether a type is time.Time, or was declared as one.
func IsTime(t reflect.Type) bool { return t.ConvertibleTo(reflect.TypeFor[time.Time]()) }

// IsForeign reports whether a type is not data at all, but a function, a channel, or a handle to something that the
// whole program shares, such as a context, a reflect.Type or a *time.Location.
func IsForeign(t reflect.Type) bool {
	pkg := Pointee(t).PkgPath()
	return t.Kind() == reflect.Func || t.Kind() == reflect.Chan || t.Kind() == reflect.UnsafePointer || t.String() == "*time.Location" ||
		pkg == "reflect" || pkg == "unique" || pkg == "context" || strings.HasPrefix(pkg, protobufInternals)
}

// IsUnique reports whether programs tell values of a type apart by their identity, as they do errors and elliptic curves.
func IsUnique(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[error]()) || t.Kind() == reflect.Pointer && isOpaque(t.Elem()) && !IsSealed(t.Elem())
}

func isOpaque(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && HasMethods(t) && !hasField(t, IsExported) && !IsMessage(t)
}

// IsSealed reports whether a struct hides all its state and marshals itself.
func IsSealed(t reflect.Type) bool {
	methods := reflect.PointerTo(t)
	return isOpaque(t) && (methods.Implements(reflect.TypeFor[json.Marshaler]()) ||
		methods.Implements(reflect.TypeFor[encoding.TextMarshaler]()) || methods.Implements(reflect.TypeFor[encoding.BinaryMarshaler]()))
}

// HasMethods reports whether a type, or a pointer to it, has exported methods.
func HasMethods(t reflect.Type) bool { return reflect.PointerTo(t).NumMethod() > 0 }

func hasField(t reflect.Type, match func(reflect.StructField) bool) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(slices.Collect(t.Fields()), match)
}

// Pointee returns what a pointer type points to, and any other type as it is.
func Pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
