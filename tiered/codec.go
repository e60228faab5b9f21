package tiered

import (
	"encoding/json"

	"github.com/tiercache/tiercache/internal/entry"
)

// The limits on a value that goes to Redis or to the write queue.
const (
	// MaxValueBytes is the longest that it may be encoded.
	MaxValueBytes = entry.MaxValueBytes
	// MaxValueDepth is how many pointers, slices, maps and interfaces may lie within one another in it.
	MaxValueDepth = entry.MaxValueDepth
)

// Codec turns values into the bytes that Redis stores, and back. It must be safe for concurrent use.
// The cache checks that each value comes back the same from JSON and CBOR, and trusts other codecs to see to that.
//
// If it has a method CodecName() string, entries written under another name are
// misses. One that only transforms the bytes of another should have a method Unwrap() Codec[V].
type Codec[V any] interface {
	Marshal(value V) ([]byte, error)
	// Unmarshal may keep data.
	Unmarshal(data []byte) (V, error)
}

// JSON is the default [Codec], which uses encoding/json.
type JSON[V any] struct{}

// Marshal encodes a value as JSON.
func (JSON[V]) Marshal(value V) ([]byte, error) {
	return json.Marshal(&value) // by pointer, so that a MarshalJSON on *V is found
}

// Unmarshal decodes a value from JSON.
func (JSON[V]) Unmarshal(data []byte) (value V, err error) {
	err = json.Unmarshal(data, &value)
	return value, err
}
