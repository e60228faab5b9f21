// Package schema decides which entries in Redis a cache may read: those stored for a type of the same
// shape, and those of the first value format, which had no shape, if their content shows them to be whole.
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

// Of takes the user's Schema, followed by the codec's name.
func Of(t reflect.Type, given string) Hashes {
	return Hashes{Current: hash("value2\x00" + Shape(t) + "\x00" + given), First: hash(given)}
}

func hash(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text))
	return h.Sum64()
}

// Shape describes every field of a type, at every depth and whether or not a codec keeps it: an entry from before a
// field was added says nothing of that field. Only types that marshal themselves are named, so others can be renamed.
// Any change to this text makes a miss of every entry.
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

// refer writes the number of a type that has one. Otherwise it gives the type a number, if it needs one.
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
