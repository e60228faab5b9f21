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

// guardsState reports whether a struct, or a struct within it, looks like an object that manages state of its own.
// There are three signs:
//   - it has a lock, and unexported fields that are more than plain data;
//   - it has methods, and an unsafe or C pointer;
//   - it has methods and a channel, beside such unexported fields or a type from package sync.
func guardsState(t reflect.Type) bool {
	hasState := hasField(t, func(f reflect.StructField) bool { return !IsExported(f) && isState(f.Type) })
	isActive := hasState || hasPart(t, isSync) // without either, a channel is only data
	return hasPart(t, func(part reflect.Type) bool {
		held := Pointee(part)
		outside := held.Kind() == reflect.UnsafePointer || strings.HasPrefix(held.Name(), "_Ctype_")
		return hasState && hides(part, isLock) || HasMethods(t) && (outside || isActive && held.Kind() == reflect.Chan) || guardsState(part)
	})
}

func isSync(t reflect.Type) bool { return strings.HasPrefix(Pointee(t).PkgPath()+"/", "sync/") }

func isLock(t reflect.Type) bool {
	t = Pointee(t)
	return t.PkgPath() == "sync" && t.Name() != "Once" && t.Size() > 0 // the size rules out sync's empty noCopy marker
}

// isState reports whether a type has more in it than numbers, strings, times and mutexes.
func isState(t reflect.Type) bool {
	switch t = element(t); {
	case IsTime(t), IsBookkeeping(Pointee(t)):
		return false
	case t.Kind() == reflect.Struct:
		return isLock(t) || hasField(t, func(f reflect.StructField) bool { return isState(f.Type) })
	}
	return t.Kind() > reflect.Array && t.Kind() != reflect.String
}

// hides reports whether a type matches, or wraps a type that does in one or more structs without exported fields.
func hides(t reflect.Type, match func(reflect.Type) bool) bool {
	return match(t) || !hasField(t, IsExported) && hasPart(t, func(part reflect.Type) bool { return hides(part, match) })
}

// hasPart reports whether a field of a struct matches, or the elements of one that is an array.
// The insides of times, handles and the types of package sync say nothing about their owner.
func hasPart(t reflect.Type, match func(reflect.Type) bool) bool {
	return !IsTime(t) && !IsForeign(t) && !isSync(t) && hasField(t, func(f reflect.StructField) bool { return match(element(f.Type)) })
}

// element returns what an array holds, and any other type as it is.
func element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Array && t.Len() > 0 {
		t = t.Elem()
	}
	return t
}
