package l1

import (
	"math"
	"math/bits"
	"time"
)

// The sample has so many levels, each with a slot for so many keys.
const sampleLevels, slotsPerLevel = 16, 128

// evictedKeys is a sample of the keys that were evicted while they were fresh. It finds those
// that come back again and again, in a fixed 48 KiB however large the working set is.
//
// A key's hash gives its level and its slot, where it stays until another key takes that. Half of all keys have the first level, a
// quarter the second, and so on. So the first level sees many of the keys that come back soon, and the last a few of
// those that come back after millions of evictions.
type evictedKeys struct {
	slots     *[sampleLevels][slotsPerLevel]evictedKey // nil until the first eviction
	evictions uint32                                   // wraps around
}

type evictedKey struct {
	fingerprint uint32
	// last is the count of evictions when the key was last evicted. previous is that
	// of the eviction before, if the key has come back from it, and else equals last.
	last, previous uint32
	// resets and expires are those of the evicted entry. expires is zero while the key is back in the cache.
	resets  uint32
	expires time.Duration
}

func (s *evictedKeys) slot(hash uint64) *evictedKey {
	return &s.slots[min(bits.TrailingZeros64(hash), sampleLevels-1)][hash>>sampleLevels%slotsPerLevel]
}

// find returns nil if the key is not in the sample.
func (s *evictedKeys) find(hash uint64) *evictedKey {
	if s.slots == nil || s.slot(hash).fingerprint != fingerprint[uint32](hash) {
		return nil
	}
	return s.slot(hash)
}

func (s *evictedKeys) add(hash, resets uint64, expires time.Duration) {
	if s.slots == nil {
		s.slots = new([sampleLevels][slotsPerLevel]evictedKey)
	}
	s.evictions++
	previous := s.evictions
	if k := s.find(hash); k != nil {
		previous = k.last
	}
	*s.slot(hash) = evictedKey{fingerprint[uint32](hash), s.evictions, previous, uint32(resets), expires}
}

func (s *evictedKeys) forget(hash uint64) {
	if k := s.find(hash); k != nil {
		*k = evictedKey{}
	}
}

// noteReturn is for a key of the sample that a read has brought back. If its evicted entry would still be fresh, and this has
// happened to the key before, it returns how many such misses this one stands for. Otherwise it returns 0.
func (s *evictedKeys) noteReturn(k *evictedKey, resets uint64, now time.Duration) (misses float64) {
	if now >= k.expires || k.resets != uint32(resets) {
		*k = evictedKey{}
		return 0
	}
	if k.expires = 0; k.previous == k.last {
		return 0
	}
	// Over all levels, about one key in this many keeps its slot through so many evictions.
	return max(1, float64(s.evictions-k.previous)*math.Ln2/slotsPerLevel)
}
