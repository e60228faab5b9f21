package codec

import (
	"fmt"
	"runtime"

	"github.com/klauspost/compress/zstd"

	"github.com/tiercache/tiercache/tiered"
)

// All caches share one encoder and one decoder, because their buffers are large. Both are set up at start-up: a channel
// made on first use inside a testing/synctest bubble could not be used outside it.
var (
	compressor   = newCompressor()
	decompressor = must(zstd.NewReader(nil, zstd.WithDecoderMaxMemory(tiered.MaxValueBytes), zstd.WithDecoderConcurrency(0)))
)

func newCompressor() *zstd.Encoder {
	encoder := must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20),
		zstd.WithLowerEncoderMem(true), zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), 8))))
	encoder.EncodeAll(nil, nil) // the encoder makes its channel on first use
	return encoder
}

// must is for constructors that fail only on options, which are constant here.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Wrapper is a [Codec] that works on the bytes of another.
type Wrapper[V any] interface {
	Codec[V]
	// Unwrap returns the inner codec.
	Unwrap() tiered.Codec[V]
}

type compressed[V any] struct {
	format[V]
	inner tiered.Codec[V]
}

func (c *compressed[V]) Unwrap() tiered.Codec[V] { return c.inner }

// Zstd compresses the bytes of inner with Zstandard. [tiered.MaxValueBytes]
// limits them before compression too, and decompression stops there.
func Zstd[V any](inner tiered.Codec[V]) Wrapper[V] {
	return &compressed[V]{inner: inner, format: format[V]{
		name: "zstd1(" + nameOf(inner) + ")", marker: "zs1:",
		appendValue: func(data []byte, value V) ([]byte, error) {
			plain, err := inner.Marshal(value)
			if err != nil {
				return nil, err
			}
			if len(plain) > tiered.MaxValueBytes {
				return nil, fmt.Errorf("the value has %d bytes before compression and the limit is %d", len(plain), tiered.MaxValueBytes)
			}
			return compressor.EncodeAll(plain, data), nil
		},
		parse: func(payload []byte) (none V, _ error) {
			plain, err := decompressor.DecodeAll(payload, nil)
			if err != nil {
				return none, err
			}
			return inner.Unmarshal(plain)
		},
	}}
}

func nameOf[V any](c tiered.Codec[V]) string {
	switch c := c.(type) {
	case Codec[V]:
		return c.CodecName()
	case tiered.JSON[V], *tiered.JSON[V]:
		return "json"
	}
	return "custom"
}
