package tiered

import "encoding/json"

// MaxValueBytes is the longest that an encoded value may be.
const MaxValueBytes = 16 << 20

// Codec turns values into bytes and back. Every tier answers with what
// Unmarshal makes of Marshal's bytes. It must be safe for concurrent use.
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
