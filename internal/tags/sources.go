package tags

import (
	"crypto/sha1"
	"encoding/binary"
)

// A cache that a loader has read is a source. Redis's scripts work out its tags too, and SHA-1 is the only hash that they have.

// OfKey returns the tag that a write of one key invalidates.
func OfKey(cache, key string) Hash { return sourceHash(cache + " " + key) }

// OfAnyKey returns the tag that a write of any of a cache's keys invalidates.
func OfAnyKey(cache string) Hash { return sourceHash(cache) }

// OfClear returns the tag that clearing a cache invalidates. Only the table hears of it, since Redis has the cache's floor.
func OfClear(cache string) Hash { return sourceHash("#" + cache) }

func sourceHash(text string) Hash {
	sum := sha1.Sum([]byte(text))
	return Hash(binary.BigEndian.Uint64(sum[:]))
}
