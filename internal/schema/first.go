package schema

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/tiercache/tiercache/internal/typeclass"
)

// FirstShape returns the text of tiered.SchemaOf, which users could put in Config.Schema before the hash included the
// type's shape. It covers only what JSON writes. It must not change, or the entries stored under it would become
// misses.
func FirstShape(t reflect.Type) string {
	s := shaper{numbers: map[reflect.Type]int{}}
	s.describeEncoded(t)
	sum := sha256.Sum256([]byte(s.String()))
	return "shape1-" + hex.EncodeToString(sum[:8])
}

func (s *shaper) describeEncoded(t reflect.Type) {
	if s.refer(t, t.Kind() == reflect.Struct || isRecursive(t)) {
		return
	}
	if marshalsItself(t) || t == reflect.TypeFor[json.Number]() {
		fmt.Fprintf(s, "%s=", t)
	}
	if t.Kind() != reflect.Struct {
		s.describeElements(t, s.describeEncoded)
		return
	}
	fields := encodedFields(t, nil, "json")
	slices.SortStableFunc(fields, func(a, b encodedField) int { return cmp.Compare(a.tag.Name, b.tag.Name) })
	s.WriteString("{")
	for _, f := range fields {
		fmt.Fprintf(s, "%q", f.tag.Name)
		for _, key := range []string{"cbor", "protobuf"} {
			if text := f.Tag.Get(key); text != "" {
				fmt.Fprintf(s, " %s:%q", key, text)
			}
		}
		if s.WriteString(" "); f.tag.Quoted {
			s.WriteString("quoted ")
		}
		s.describeEncoded(f.Type)
		s.WriteString(";")
	}
	s.WriteString("}")
}

type encodedField struct {
	reflect.StructField
	tag Tag
}

// encodedFields lists a struct's fields with those of the structs that it embeds.
func encodedFields(t reflect.Type, within []reflect.Type, tagKeys ...string) (fields []encodedField) {
	t = typeclass.Pointee(t)
	if slices.Contains(within, t) {
		return nil
	}
	for f := range t.Fields() {
		if tag := TagOf(f, tagKeys...); tag.Inline {
			fields = append(fields, encodedFields(f.Type, append(within, t), tagKeys...)...)
		} else if !tag.Skipped {
			fields = append(fields, encodedField{f, tag})
		}
	}
	return fields
}

// FirstReader decides whether a value decoded from the first value format is complete. That format did not record the
// writer's type, nor check what the codec dropped. So a zero field may be one that was lost, or that the writer's type
// did not have yet.
type FirstReader struct {
	// TagKeys are the keys of the struct tags that the codec follows. They are empty for a codec that is trusted to
	// lose nothing.
	TagKeys []string
	// SameShape is set if the entry's schema has [FirstShape] in it.
	SameShape bool
}

// Whole reports whether v is sure to have lost nothing but its times' zones. The caller must have checked that v
// encodes to the bytes that it was decoded from.
func (r FirstReader) Whole(v reflect.Value) bool {
	t, trusted := v.Type(), len(r.TagKeys) == 0
	switch {
	case t == timeType, isWholeText(t):
		return true
	case marshalsItself(t) && !trusted: // its method may have left anything out
		return false
	case t.Kind() == reflect.Interface: // JSON and CBOR do not say what type it held
		return v.IsNil() || trusted && r.Whole(v.Elem())
	case t.Kind() == reflect.Pointer:
		return v.IsNil() || r.Whole(v.Elem())
	case t.Kind() == reflect.Struct:
		return r.wholeFields(v)
	case hasElements(t) && t.Elem().Kind() != reflect.Uint8:
		for key, elem := range v.Seq2() {
			if !r.Whole(key) || !r.Whole(elem) {
				return false
			}
		}
	}
	return true
}

func (r FirstReader) wholeFields(v reflect.Value) bool {
	t, trusted := v.Type(), len(r.TagKeys) == 0
	names := map[string]bool{}
	for _, f := range encodedFields(t, nil, r.TagKeys...) {
		if names[f.tag.Name] { // of two fields with one name, the codec keeps at most one
			return false
		}
		names[f.tag.Name] = true
	}
	for f, value := range v.Fields() {
		whole := true
		switch tag := TagOf(f, r.TagKeys...); {
		case typeclass.IsPadding(t, f), tag.Skipped && trusted && typeclass.IsMessage(t):
		case tag.Skipped:
			whole = trusted && !value.IsZero()
		case value.IsZero() && !r.SameShape && (tag.Optional || trusted):
			whole = false
		default:
			whole = r.Whole(value)
		}
		if !whole {
			return false
		}
	}
	return true
}

// isWholeText reports whether a type is a UUID, a decimal, a big number or a network address, whose marshal methods are
// known to lose nothing.
func isWholeText(t reflect.Type) bool {
	known := slices.Contains([]string{"math/big.Int", "math/big.Rat", "net.IP"}, t.PkgPath()+"."+t.Name()) || t.PkgPath() == "net/netip"
	return marshalsItself(t) && (known || t.String() == "uuid.UUID" || t.String() == "decimal.Decimal")
}
