package entry

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/tiercache/tiercache/internal/crash"

	"github.com/tiercache/tiercache/internal/valuetype"
)

// MaxValueBytes is the longest that an encoded value may be.
const MaxValueBytes = 16 << 20

// ErrAltered says of a value that other instances would read other digits or bytes.
var ErrAltered = errors.New("JSON alters it")

// Values copies, encodes and measures one cache's values.
type Values[V any] struct {
	Type  *valuetype.Type[V]
	Codec interface {
		Marshal(V) ([]byte, error)
		Unmarshal([]byte) (V, error)
	}
	// JSON is set if Codec is the default one, or only wraps that.
	JSON bool
	// Shared is set if entries go to Redis too.
	Shared bool

	Cost  func(V) int64
	Clone func(V) V
}

// Encoded reports whether what is stored is what the codec makes of a value.
func (v *Values[V]) Encoded() bool { return v.Shared || v.Cost == nil }

// Innermost follows the Unwrap methods of codecs that work on the bytes of another.
func Innermost[Codec any](codec Codec) Codec {
	if wrapper, ok := any(codec).(interface{ Unwrap() Codec }); ok {
		return Innermost(wrapper.Unwrap())
	}
	return codec
}

// Encode is for values that are Shared but get no entry. It returns [ErrAltered] as a draft would.
func (v *Values[V]) Encode(value V) ([]byte, error) {
	if !v.JSON {
		return v.encode(value)
	}
	return v.keep(new(Draft[V]), value)
}

// keep gives a draft the value as other instances will read it, so that all tiers give one answer.
// It returns the encoded value, unless nobody needs that.
func (v *Values[V]) keep(d *Draft[V], value V) (data []byte, err error) {
	if !v.Encoded() {
		v.keepAsItIs(d, value)
		return nil, nil
	}
	var heap int64
	var copied bool
	if v.JSON {
		d.Value.Row, heap, copied = v.Type.Copy(value, MaxValueBytes)
	}
	if v.Shared || !copied {
		if data, err = v.encode(value); err != nil {
			return nil, fmt.Errorf("cannot encode it: %w", err)
		}
	}
	if !copied {
		if d.Value.Row, err = v.Codec.Unmarshal(bytes.Clone(data)); err != nil {
			return nil, fmt.Errorf("cannot decode what was encoded: %w", err)
		}
		if v.JSON {
			if change := v.Type.Altered(value, d.Value.Row); change != nil {
				v.keepAsItIs(d, value)
				return nil, fmt.Errorf("%w: %w", ErrAltered, change)
			}
		}
	}
	if !copied || v.Cost != nil {
		heap = v.sizeOf(d.Value.Row)
	}
	d.Size += heap
	return data, nil
}

func (v *Values[V]) keepAsItIs(d *Draft[V], value V) {
	if v.Clone != nil {
		value = v.Clone(value)
	}
	d.Value.Row = value
	d.Size += v.sizeOf(value)
}

func (v *Values[V]) encode(value V) ([]byte, error) {
	data, err := v.Codec.Marshal(value)
	if err != nil {
		return nil, err
	}
	if len(data) > MaxValueBytes {
		return nil, fmt.Errorf("it has %d bytes encoded and the limit is %d", len(data), MaxValueBytes)
	}
	return data, nil
}

func (v *Values[V]) sizeOf(value V) int64 {
	if v.Cost != nil {
		return min(max(v.Cost(value), 0), math.MaxInt64/2)
	}
	return v.Type.HeapBytes(value)
}

// Same reports whether two stored values are the same row.
func (v *Values[V]) Same(a, b V) (same bool) {
	defer crash.Catch(new(error))
	if v.Encoded() { // a value may have state that only its codec knows to ignore, as protocol buffers do
		first, errA := v.Codec.Marshal(a)
		second, errB := v.Codec.Marshal(b)
		same = errA == nil && errB == nil && bytes.Equal(first, second)
	}
	return same || reflect.DeepEqual(a, b)
}
