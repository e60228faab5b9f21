// Package codec has codecs for [tiered.Config] beside the default, JSON:
// protocol buffers, CBOR, raw bytes and strings, and Zstandard around any codec.
//
// Each starts its bytes with a marker of its own, which JSON cannot parse, and
// refuses bytes without it. So a deploy that changes a cache's codec gets misses,
// never misread values.
//
// codec.go has the type that writes and checks the marker, and the raw codecs. Each other codec has a file of its own.
package codec

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/tiercache/tiercache/tiered"
)

// Codec is a [tiered.Codec] that names its format.
type Codec[V any] interface {
	tiered.Codec[V]
	// CodecName is the format and its version. A cache treats an entry that was written under another name as a miss.
	CodecName() string
}

// format is a codec whose bytes are a marker and a payload.
type format[V any] struct {
	name, marker string
	appendValue  func(data []byte, value V) ([]byte, error)
	parse        func(payload []byte) (V, error)
}

func (f *format[V]) CodecName() string { return f.name }

func (f *format[V]) Marshal(value V) ([]byte, error) {
	data, err := f.appendValue([]byte(f.marker), value)
	if err != nil {
		return nil, fmt.Errorf("codec %s: %w", f.name, err)
	}
	return data, nil
}

func (f *format[V]) Unmarshal(data []byte) (V, error) {
	var none V
	payload, ok := bytes.CutPrefix(data, []byte(f.marker))
	if !ok {
		return none, fmt.Errorf("codec %s: the data does not start with %q, so another codec wrote it", f.name, f.marker)
	}
	value, err := f.parse(payload)
	if err != nil {
		return none, fmt.Errorf("codec %s: %w", f.name, err)
	}
	return value, nil
}

// Bytes stores a byte slice as it is. A nil slice comes back empty.
func Bytes[V ~[]byte]() Codec[V] {
	return &format[V]{
		name: "bytes1", marker: "by1:",
		appendValue: func(data []byte, value V) ([]byte, error) { return append(data, value...), nil },
		// Clipped, so that callers who append to one cached value do not write to the same memory.
		parse: func(payload []byte) (V, error) { return slices.Clip(payload), nil },
	}
}

// String stores a string as it is, whether or not it is valid UTF-8.
func String[V ~string]() Codec[V] {
	return &format[V]{
		name: "string1", marker: "st1:",
		appendValue: func(data []byte, value V) ([]byte, error) { return append(data, value...), nil },
		parse:       func(payload []byte) (V, error) { return V(payload), nil },
	}
}
