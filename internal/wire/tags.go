package wire

import (
	"fmt"
	"math"
	"strconv"

	"github.com/tiercache/tiercache/internal/tags"
)

// TagSpace is the name under which tags are written and heard of, as if they were the keys of a cache. No cache can have it.
const TagSpace = "#tags1"

// TagShape describes the keys of [TagSpace]. A group declares it once one of its caches has tags.
func TagShape() KeyShape { return KeyShape{Text: "hash"} }

// TagKey returns a tag's key in [TagSpace].
func TagKey(tag tags.Hash) string { return fmt.Sprintf("%016x", uint64(tag)) }

// ParseTagKey undoes [TagKey].
func ParseTagKey(key string) (tag tags.Hash, ok bool) {
	n, err := strconv.ParseUint(key, 16, 64)
	return tags.Hash(n), err == nil
}

// NoGeneration is above all generations.
const NoGeneration = math.MaxUint64

// Tagged is an entry from Redis that has tags.
type Tagged struct {
	Tags []tags.Hash // sorted
	// Sources names the caches that it was built from, if any.
	Sources []string
	// Generation is one up to which its writer can have missed no invalidation of the tags.
	Generation uint64
}
