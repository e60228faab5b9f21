// Package schema decides which entries in Redis a cache may decode, so that a deploy that changes the value type gets
// misses and never half-filled values.
//
// Each entry carries a hash of its type's shape, which is the names, types and struct tags of its fields (schema.go).
// Entries in the first value format have no shape in their hash, and are accepted only if their content shows that
// nothing was lost (first.go). tags.go reads struct tags as the codecs do.
//
// Release c9359d9 stored values without checking what the codec had dropped (first.go). Such an entry is used if it
// says not-found, or if its value encodes to the same bytes again and has none of these:
//
//   - a field that the codec leaves out;
//   - an empty field that may have been added since, unless the cache's Schema uses SchemaOf. That is one with
//     omitempty or omitzero, or any with a codec other than JSON and CBOR;
//   - with JSON or CBOR, anything in an interface, or a type that marshals itself, other than times, UUIDs, decimals,
//     big numbers and IP addresses.
//
// Its times have an offset but no zone. They are used once the instance has loaded or written a value with times, and
// only while all of those were in UTC or the local zone. If rows have zones of their own, one in London's winter could
// pass for UTC until it expires.
package schema

import (
	"fmt"
	"hash/fnv"
	"reflect"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/typeclass"
	"github.com/tiercache/tiercache/internal/valuetype"
)

// Hashes are what a cache's entries carry in each value format.
type Hashes struct{ Current, First uint64 }

// Of returns the hashes for values of type t. given is the user's Config.Schema, followed by the codec's name if it has
// one.
func Of(t reflect.Type, given string) Hashes {
	return Hashes{Current: hash("value2\x00" + Shape(t) + "\x00" + given), First: hash(given)}
}

func hash(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text))
	return h.Sum64()
}

// Shape describes every field of a type, at every depth. It includes fields that a codec skips, since an entry written
// before any field was added cannot say what that field should hold. Type names appear only where a type's own methods
// or internals decide its encoding, so other types can be renamed. Any change to this text turns every stored entry
// into a miss.
func Shape(t reflect.Type) string {
	s := shaper{numbers: map[reflect.Type]int{}}
	s.describe(t)
	return s.String()
}

type shaper struct {
	strings.Builder
	numbers map[reflect.Type]int // of the types that are being described, or are too long to repeat
}

var timeType = reflect.TypeFor[time.Time]()

func (s *shaper) describe(t reflect.Type) {
	if typeclass.IsTime(t) || typeclass.IsForeign(t) { // their insides change from build to build
		s.WriteString(t.String())
		return
	}
	if s.refer(t, t.Kind() == reflect.Struct || isRecursive(t)) {
		return
	}
	if marshalsItself(t) {
		fmt.Fprintf(s, "%s=", t)
	}
	if t.Kind() != reflect.Struct {
		s.describeElements(t, s.describe)
		return
	}
	s.WriteString("{")
	for f := range t.Fields() {
		if !typeclass.IsPadding(t, f) || f.Tag != "" {
			fmt.Fprintf(s, "%s %t %q ", f.Name, f.Anonymous, f.Tag)
			s.describe(f.Type)
			s.WriteString(";")
		}
	}
	s.WriteString("}")
}

// refer writes a back-reference, and reports true, if t has been numbered before. Otherwise it numbers t if needsNumber
// is set, so that describing a recursive type ends.
func (s *shaper) refer(t reflect.Type, needsNumber bool) (written bool) {
	number, known := s.numbers[t]
	if known {
		fmt.Fprintf(s, "#%d", number)
	} else if needsNumber {
		s.numbers[t] = len(s.numbers)
	}
	return known
}

func (s *shaper) describeElements(t reflect.Type, describe func(reflect.Type)) {
	switch t.Kind() {
	case reflect.Pointer:
		s.WriteString("*")
	case reflect.Slice:
		s.WriteString("[]")
	case reflect.Array:
		fmt.Fprintf(s, "[%d]", t.Len())
	case reflect.Map:
		s.WriteString("map[")
		describe(t.Key())
		s.WriteString("]")
	default:
		s.WriteString(t.Kind().String())
		return
	}
	describe(t.Elem())
}

// isRecursive reports whether t is a named pointer, slice, array or map that holds a type within itself, or an interface.
func isRecursive(t reflect.Type) bool {
	return t.Name() != "" && hasElements(t) && valuetype.IsRecursive(t)
}

func hasElements(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Array || t.Kind() == reflect.Map
}
