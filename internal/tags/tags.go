// Package tags hashes entries' tags, and remembers which tags this process has seen invalidated, and when.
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

// All is the tags of an entry that the invalidation of any tag invalidates. If a real tag had this hash, its entries
// would only be dropped more often.
var All = []Hash{math.MaxUint64}

// IsAll reports whether an entry's tags are [All].
func IsAll(hashes []Hash) bool { return len(hashes) == 1 && hashes[0] == All[0] }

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
	slices.Sort(hashes)
	return slices.Compact(hashes), err
}

// OfEntry is [Hashes] for the tags of one entry, which may not be stored if there is an error.
func OfEntry(tags []string) ([]Hash, error) {
	if len(tags) > MaxPerEntry {
		return nil, fmt.Errorf("%w: the value has %d tags and the limit is %d", ErrInvalid, len(tags), MaxPerEntry)
	}
	return Hashes(tags)
}
