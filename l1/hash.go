package l1

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"unsafe"
)

// hasher hashes keys with a seed of its own, so that nobody can choose keys that collide.
type hasher[K comparable] struct {
	integer, text bool
	integerSeed   uint64
	seed          maphash.Seed
}

func newHasher[K comparable]() hasher[K] {
	zero := reflect.Zero(reflect.TypeFor[K]())
	return hasher[K]{integer: zero.CanInt() || zero.CanUint(), text: zero.Kind() == reflect.String, integerSeed: rand.Uint64(), seed: maphash.MakeSeed()}
}

// hash mixes a 64-bit integer itself, since a call of maphash is a quarter of a hit.
func (h *hasher[K]) hash(key K) uint64 {
	if unsafe.Sizeof(key) == 8 && h.integer {
		return mix(*(*uint64)(unsafe.Pointer(&key)) ^ h.integerSeed)
	}
	if unsafe.Sizeof(key) == unsafe.Sizeof("") && h.text {
		return maphash.String(h.seed, *textOf(&key))
	}
	return maphash.Comparable(h.seed, key)
}

func mix(x uint64) uint64 {
	hi, lo := bits.Mul64(x, 0x9E3779B97F4A7C15)
	hi, lo = bits.Mul64(hi^lo, 0xD6E8FEB86659FD93)
	return hi ^ lo
}
