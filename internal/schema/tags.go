package schema

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/typeclass"
)

// Tag is what a field's declaration asks of a codec that goes by tags.
type Tag struct {
	Name string
	// Skipped is set for an unexported field too. Inline is set for an embedded struct whose fields count as its owner's.
	Skipped, Inline bool
	// Optional is set if the field is left out while it is empty.
	Optional, Quoted bool
}

// TagOf parses a field's struct tag, under the first of the keys that the tag has.
func TagOf(f reflect.StructField, keys ...string) Tag {
	text := ""
	for _, key := range keys {
		text = cmp.Or(text, f.Tag.Get(key))
	}
	parts, body := strings.Split(text, ","), typeclass.Pointee(f.Type)
	tag := Tag{Name: cmp.Or(parts[0], f.Name), Skipped: text == "-" || !typeclass.IsExported(f), Quoted: slices.Contains(parts[1:], "string")}
	tag.Inline = !tag.Skipped && f.Anonymous && parts[0] == "" && body.Kind() == reflect.Struct
	tag.Optional = slices.Contains(parts[1:], "omitempty") || slices.Contains(parts[1:], "omitzero") || tag.Inline && body != f.Type
	return tag
}

func has[Methods any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Methods]())
}

func marshalsItself(t reflect.Type) bool {
	return has[json.Marshaler](t) || has[json.Unmarshaler](t) || has[encoding.TextMarshaler](t) || has[encoding.TextUnmarshaler](t)
}
