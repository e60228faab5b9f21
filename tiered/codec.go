package tiered

import (
	"encoding/json"
	"hash/fnv"

	"github.com/tiercache/tiercache/internal/entry"
)

// MaxValueBytes is the longest that an encoded value may be.
const MaxValueBytes = entry.MaxValueBytes

// Codec turns values into bytes and back. Every tier answers with what
// Unmarshal makes of Marshal's bytes. It must be safe for concurrent use.
//
// If it has a method CodecName() string, entries written under another name are
// misses. One that only transforms the bytes of another should have a method Unwrap() Codec[V].
// With a method DroppedFields() []string, [New] warns of the fields that it leaves out.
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

// isJSON reports whether values come out of the codec as they do of the default one.
func isJSON[V any](codec Codec[V]) bool {
	switch entry.Innermost(codec).(type) {
	case JSON[V], *JSON[V]:
		return true
	}
	return false
}

// schemaHash is what an entry in Redis must carry to be read.
func schemaHash[V any](schema string, codec Codec[V]) uint64 {
	if named, ok := codec.(interface{ CodecName() string }); ok {
		schema += "\x00" + named.CodecName()
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(schema))
	return hash.Sum64()
}
