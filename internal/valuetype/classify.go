package valuetype

import (
	"reflect"
	"slices"
	"strings"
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
func IsRecursive(t reflect.Type) bool { return compiler{}.compile(t, false).traits&recursive != 0 }

const protobufInternals = "google.golang.org/protobuf/internal/"

func isBookkeeping(t reflect.Type) bool {
	return t.PkgPath() == "sync" && strings.HasSuffix(t.Name(), "Mutex") || t.PkgPath() == protobufInternals+"impl" && t.Name() == "MessageState"
}

// IsForeign reports whether a type is code, or a handle to something of the program's.
func IsForeign(t reflect.Type) bool {
	pkg := pointee(t).PkgPath()
	return t.Kind() == reflect.Func || t.Kind() == reflect.Chan || t.Kind() == reflect.UnsafePointer || t.String() == "*time.Location" ||
		pkg == "reflect" || pkg == "unique" || pkg == "context" || strings.HasPrefix(pkg, protobufInternals)
}

// isService reports whether a type is an object that goroutines share, such as a pool of connections, and not a row.
func isService(t reflect.Type) bool {
	acts := func(f reflect.StructField) bool {
		return f.Type.Kind() == reflect.Func || f.Type.Kind() == reflect.Chan
	}
	return isLock(reflect.StructField{Type: t}) || hasField(t, isLock) && (!hasField(t, IsExported) || hasField(t, acts))
}

func isLock(f reflect.StructField) bool {
	pkg := pointee(f.Type).PkgPath()
	return pkg == "sync" || pkg == "sync/atomic"
}

func hasField(t reflect.Type, match func(reflect.StructField) bool) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(slices.Collect(t.Fields()), match)
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func isDirect(t reflect.Type) bool {
	return t.Size() == unsafe.Sizeof(uintptr(0)) && (*interfaceHeader)(unsafe.Pointer(new(reflect.Zero(t).Interface()))).data == nil
}
