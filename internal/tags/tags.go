// Package tags hashes entries' tags, and remembers which tags this process has seen invalidated, and when.
//
// A derived value has a tag for each key that it was built from, so that a write of the key is the invalidation of that
// tag (sources.go). The table is in table.go, an entry's tags in set.go, and what keeps hits on many tags quick in watch.go.
package tags

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

const (
	// MaxBytes is the longest that a tag may be.
	MaxBytes = 1024
	// MaxPerEntry is how many tags an entry may have.
	MaxPerEntry = 1024
)

// ErrInvalid is wrapped by the errors of [Hashes] and [OfEntry].
var ErrInvalid = errors.New("tiered: invalid tag")

// Hash stands for a tag everywhere, in Redis too. Two tags with one hash would only invalidate each other's entries.
type Hash uint64

// Any is invalidated along with each of a user's tags. It is for an entry whose tags cannot be known.
// If a real tag had this hash, its entries would only be dropped more often.
const Any Hash = math.MaxUint64

// HasAny reports whether [Any] is among sorted hashes.
func HasAny(hashes []Hash) bool { return len(hashes) > 0 && hashes[len(hashes)-1] == Any }

// Union returns the hashes of two sorted lists, sorted and distinct. The result may be one of the two.
func Union(a, b []Hash) []Hash {
	if len(a) == 0 {
		return b
	} else if len(b) == 0 {
		return a
	}
	return Sorted(slices.Concat(a, b))
}

// Sorted sorts hashes in place, and removes those that repeat.
func Sorted(hashes []Hash) []Hash {
	slices.Sort(hashes)
	return slices.Compact(hashes)
}

// Hashes returns the valid tags' hashes, sorted and distinct, and an error for the first tag that is not valid.
func Hashes(tags []string) (hashes []Hash, err error) {
	hashes = make([]Hash, 0, len(tags))
	for _, tag := range tags {
		switch {
		case tag != "" && len(tag) <= MaxBytes:
			sum := sha256.Sum256([]byte(tag))
			hashes = append(hashes, Hash(binary.BigEndian.Uint64(sum[:])))
		case err != nil:
		case tag == "":
			err = fmt.Errorf("%w: it is empty", ErrInvalid)
		default:
			err = fmt.Errorf("%w: %.40q has %d bytes and the limit is %d", ErrInvalid, tag, len(tag), MaxBytes)
		}
	}
	return Sorted(hashes), err
}

// OfEntry is [Hashes] for the tags of one entry, which may not be stored if there is an error.
func OfEntry(tags []string) ([]Hash, error) {
	if len(tags) > MaxPerEntry {
		return nil, fmt.Errorf("%w: the value has %d tags and the limit is %d", ErrInvalid, len(tags), MaxPerEntry)
	}
	return Hashes(tags)
}
