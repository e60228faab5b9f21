package codec

import (
	"reflect"

	"github.com/fxamacker/cbor/v2"

	"github.com/tiercache/tiercache/internal/entry"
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
// A type's own methods for CBOR, binary or text are used, and those for JSON are not.
func CBOR[V any]() Codec[V] {
	limits := &entry.Limits{TagKeys: []string{"cbor", "json"}}
	return &format[V]{
		name: "cbor1", marker: "cb1:",
		appendValue: func(data []byte, value V) ([]byte, error) {
			if err := limits.Check(reflect.ValueOf(&value).Elem()); err != nil { // the library would overflow the stack on a cycle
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
