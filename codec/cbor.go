package codec

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/tiercache/tiercache/tiered"
)

// maxNesting is encoding/json's limit.
const maxNesting = 10_000

var (
	cborEncoder = must(cbor.EncOptions{
		Time:          cbor.TimeRFC3339Nano,
		TimeTag:       cbor.EncTagRequired, // so that a time in an interface comes back as one
		NaNConvert:    cbor.NaNConvertNone,
		OmitEmpty:     cbor.OmitEmptyGoValue, // the default would omit a pointer to zero
		TextMarshaler: cbor.TextMarshalerTextString,
	}.EncMode())

	cborDecoder = must(cbor.DecOptions{
		MaxNestedLevels:   maxNesting,
		MaxArrayElements:  tiered.MaxValueBytes,
		MaxMapPairs:       tiered.MaxValueBytes,
		IntDec:            cbor.IntDecConvertSignedOrBigInt,
		DefaultMapType:    reflect.TypeFor[map[string]any](),
		UTF8:              cbor.UTF8DecodeInvalid,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		TextUnmarshaler:   cbor.TextUnmarshalerTextString,
	}.DecMode())
)

// CBOR stores a value as CBOR (RFC 8949), a binary format that needs no
// generated code. It writes the fields that JSON would, and follows `cbor` tags
// before `json` tags. Unlike JSON it keeps NaN, strings that are not valid UTF-8,
// and integers, times and byte slices inside interfaces.
//
// A type's own methods for CBOR, binary or text are used. Those for JSON are not,
// so a struct that has only them, and unexported fields, is refused.
// So is a pointer to nil or to the zero time.
func CBOR[V any]() Codec[V] {
	return &format[V]{
		name: "cbor1", marker: "cb1:",
		appendValue: func(data []byte, value V) ([]byte, error) {
			if err := checkEncodable(reflect.ValueOf(&value).Elem(), 0); err != nil {
				return nil, err
			}
			payload, err := cborEncoder.Marshal(&value)
			return append(data, payload...), err
		},
		parse: func(payload []byte) (value V, err error) {
			err = cborDecoder.Unmarshal(payload, &value)
			return value, err
		},
	}
}

var (
	timeType = reflect.TypeFor[time.Time]()

	errTooDeep     = fmt.Errorf("the value is cyclic, or nested more than %d deep", maxNesting)
	errZoneSeconds = errors.New("a time's zone offset has seconds, which would be lost: convert it to UTC")
	errLostPointer = errors.New("a pointer to nil or to the zero time would come back nil")
)

// checkEncodable refuses values that the CBOR library would alter, and cycles, on which it would overflow the stack. A
// cache makes similar checks, but not all of them if this codec is wrapped in one of the user's.
func checkEncodable(v reflect.Value, depth int) (err error) {
	if depth++; depth > maxNesting {
		return errTooDeep
	}
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() && isNull(v.Elem()) {
			return errLostPointer
		}
		return checkEncodable(v.Elem(), depth)
	case reflect.Interface:
		return checkEncodable(v.Elem(), depth)
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && err == nil && isComposite(v.Type().Elem().Kind()); i++ {
			err = checkEncodable(v.Index(i), depth)
		}
	case reflect.Map:
		if isComposite(v.Type().Key().Kind()) || isComposite(v.Type().Elem().Kind()) {
			for entries := v.MapRange(); err == nil && entries.Next(); {
				if err = checkEncodable(entries.Key(), depth); err == nil {
					err = checkEncodable(entries.Value(), depth)
				}
			}
		}
	case reflect.Struct:
		if t, ok := asTime(v); ok {
			if _, offset := t.Zone(); offset%60 != 0 && !t.IsZero() {
				return errZoneSeconds
			}
			return nil
		}
		for i := 0; i < v.NumField() && err == nil; i++ {
			switch field := v.Field(i); {
			case !field.CanInterface() && hasOnlyJSONMethods(v.Type()):
				err = fmt.Errorf("%s would lose its unexported fields: give it MarshalText or MarshalBinary beside MarshalJSON", v.Type())
			case isComposite(field.Kind()) && isEncoded(v.Type().Field(i)):
				err = checkEncodable(field, depth)
			}
		}
	}
	return err
}

func isComposite(k reflect.Kind) bool { return k >= reflect.Array && k != reflect.String }

func isEncoded(f reflect.StructField) bool {
	tag := f.Tag.Get("cbor")
	if tag == "" {
		tag = f.Tag.Get("json")
	}
	return tag != "-" && (f.IsExported() || f.Anonymous)
}

func isNull(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		return v.IsNil()
	}
	t, ok := asTime(v)
	return ok && t.IsZero()
}

func asTime(v reflect.Value) (time.Time, bool) {
	if v.Type() != timeType || !v.CanInterface() {
		return time.Time{}, false
	}
	return reflect.TypeAssert[time.Time](v)
}

// hasOnlyJSONMethods reports whether a type encodes itself for JSON, and in no way that CBOR uses. The library's JSON
// transcoders cannot be used for such types, because they would also pass UnmarshalJSON the output of other types'
// MarshalBinary.
func hasOnlyJSONMethods(t reflect.Type) bool {
	switch reflect.Zero(reflect.PointerTo(t)).Interface().(type) {
	case cbor.Marshaler, encoding.BinaryMarshaler, encoding.TextMarshaler:
		return false
	case json.Marshaler:
		return true
	}
	return false
}
