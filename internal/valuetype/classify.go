package valuetype

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// IsExported reports whether a field is exported, or embeds a struct with exported fields.
func IsExported(f reflect.StructField) bool {
	t := pointee(f.Type)
	return f.IsExported() || f.Anonymous && t.Kind() == reflect.Struct && slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported)
}

// IsMessage reports whether a struct was generated from a protocol buffer message.
func IsMessage(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ ProtoMessage() }]()) && hasField(t, func(f reflect.StructField) bool {
		return f.Name == "sizeCache" || f.Name == "XXX_sizecache" // a struct that only embeds one has its methods too
	})
}

// IsPadding reports whether a field holds none of its owner's data.
func IsPadding(owner reflect.Type, f reflect.StructField) bool {
	return f.Name == "_" || isBookkeeping(f.Type) || (f.Name == "sizeCache" || f.Name == "XXX_sizecache") && IsMessage(owner)
}

// IsRecursive reports whether a type has itself or an interface in it.
func IsRecursive(t reflect.Type) bool { return compiler{}.compile(t, public).traits&recursive != 0 }

const protobufInternals = "google.golang.org/protobuf/internal/"

func isBookkeeping(t reflect.Type) bool {
	return t.PkgPath() == "sync" && strings.HasSuffix(t.Name(), "Mutex") || t.PkgPath() == protobufInternals+"impl" && t.Name() == "MessageState"
}

// IsTime reports whether a type is time.Time, or was declared as one.
func IsTime(t reflect.Type) bool { return t.ConvertibleTo(reflect.TypeFor[time.Time]()) }

// IsForeign reports whether a type is code, or a handle to something of the program's.
func IsForeign(t reflect.Type) bool {
	pkg := pointee(t).PkgPath()
	return t.Kind() == reflect.Func || t.Kind() == reflect.Chan || t.Kind() == reflect.UnsafePointer || t.String() == "*time.Location" ||
		pkg == "reflect" || pkg == "unique" || pkg == "context" || strings.HasPrefix(pkg, protobufInternals)
}

// isService reports whether a type is a live object, such as a pool of connections or a timer, and not a row.
func isService(t reflect.Type) bool {
	return t == reflect.TypeFor[time.Timer]() || t == reflect.TypeFor[time.Ticker]() || hides(t, isSync) || guardsState(t)
}

// guardsState reports whether a struct, or one within it, has unexported references and a lock or
// a channel to guard them, or has methods that work on memory outside Go's heap.
func guardsState(t reflect.Type) bool {
	hasState := hasField(t, func(f reflect.StructField) bool { return !IsExported(f) && holds(f.Type, isState) })
	return isTransparent(t) && hasField(t, func(f reflect.StructField) bool {
		held := pointee(f.Type)
		outside := held.Kind() == reflect.UnsafePointer || strings.HasPrefix(held.Name(), "_Ctype_")
		return hasState && hides(f.Type, isLock) || hasMethods(t) && (outside || hasState && held.Kind() == reflect.Chan) || guardsState(f.Type)
	})
}

func isSync(t reflect.Type) bool { return strings.HasPrefix(pointee(t).PkgPath()+"/", "sync/") }

func isLock(t reflect.Type) bool {
	return pointee(t).PkgPath() == "sync" && pointee(t).Name() != "Once"
}

func isState(t reflect.Type) bool {
	return !isBookkeeping(pointee(t)) && (isLock(t) || t.Kind() > reflect.Array && t.Kind() != reflect.String && t.Kind() != reflect.Struct)
}

// holds reports whether a type matches, or a struct has a part that does.
func holds(t reflect.Type, match func(reflect.Type) bool) bool {
	return match(t) || isTransparent(t) && hasField(t, func(f reflect.StructField) bool { return holds(f.Type, match) })
}

// hides is holds for a type that shows nothing else.
func hides(t reflect.Type, match func(reflect.Type) bool) bool {
	return holds(t, match) && (match(t) || !hasField(t, IsExported))
}

// isTransparent reports whether a type's fields say anything about the value that it is in.
func isTransparent(t reflect.Type) bool { return !IsTime(t) && !IsForeign(t) && !isSync(t) }

// isUnique reports whether programs tell values of a type apart by their identity, as they do errors and elliptic curves.
func isUnique(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[error]()) || t.Kind() == reflect.Pointer && isOpaque(t.Elem()) && !isSealed(t.Elem())
}

func isOpaque(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && hasMethods(t) && !hasField(t, IsExported) && !IsMessage(t)
}

func isSealed(t reflect.Type) bool {
	methods := reflect.PointerTo(t)
	return isOpaque(t) && (methods.Implements(reflect.TypeFor[json.Marshaler]()) ||
		methods.Implements(reflect.TypeFor[encoding.TextMarshaler]()) || methods.Implements(reflect.TypeFor[encoding.BinaryMarshaler]()))
}

func hasMethods(t reflect.Type) bool { return reflect.PointerTo(t).NumMethod() > 0 }

func hasField(t reflect.Type, match func(reflect.StructField) bool) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(slices.Collect(t.Fields()), match)
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// isDirect reports whether an interface holds the value itself, as it does a pointer. The zero value then shows as nil.
func isDirect(t reflect.Type) bool {
	return t.Size() == unsafe.Sizeof(uintptr(0)) && (*interfaceHeader)(unsafe.Pointer(new(reflect.Zero(t).Interface()))).data == nil
}
