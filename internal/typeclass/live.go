package typeclass

import (
	"reflect"
	"strings"
	"time"
)

// IsLive reports whether a type is a live object, such as a pool of connections or a timer, and not a row.
func IsLive(t reflect.Type) bool {
	return t == reflect.TypeFor[time.Timer]() || t == reflect.TypeFor[time.Ticker]() || hides(t, isSync) || guardsState(t)
}

// guardsState reports whether a struct, or one within it, has unexported references and a lock or
// a channel to guard them, or has methods that work on memory outside Go's heap.
func guardsState(t reflect.Type) bool {
	hasState := hasField(t, func(f reflect.StructField) bool { return !IsExported(f) && holds(f.Type, isState) })
	return isTransparent(t) && hasField(t, func(f reflect.StructField) bool {
		held := Pointee(f.Type)
		outside := held.Kind() == reflect.UnsafePointer || strings.HasPrefix(held.Name(), "_Ctype_")
		return hasState && hides(f.Type, isLock) || HasMethods(t) && (outside || hasState && held.Kind() == reflect.Chan) || guardsState(f.Type)
	})
}

func isSync(t reflect.Type) bool { return strings.HasPrefix(Pointee(t).PkgPath()+"/", "sync/") }

func isLock(t reflect.Type) bool {
	return Pointee(t).PkgPath() == "sync" && Pointee(t).Name() != "Once"
}

func isState(t reflect.Type) bool {
	return !IsBookkeeping(Pointee(t)) && (isLock(t) || t.Kind() > reflect.Array && t.Kind() != reflect.String && t.Kind() != reflect.Struct)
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
