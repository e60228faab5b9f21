package warmup

import (
	"encoding/binary"
	"hash/maphash"
	"iter"
)

// maxNotFound is how many keys that were absent or failed a run remembers. A repeat of any later one is tried and counted again.
const maxNotFound = 1 << 18

// keySet is the keys that a run has dealt with or has under way. L1's capacity and maxNotFound bound them.
// There may be millions, so it has no pointers for the collector to follow.
type keySet struct {
	seed maphash.Seed
	// hashes tells repeats. Among a million keys, two have one hash in one run of 30 million, and the second is then skipped.
	hashes   map[uint64]struct{}
	found    []byte // each text after its length
	notFound int
}

func newKeySet() keySet { return keySet{seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}} }

// add reports false for a repeat.
func (s *keySet) add(text string) bool {
	before := len(s.hashes)
	s.hashes[maphash.String(s.seed, text)] = struct{}{}
	return len(s.hashes) > before
}

func (s *keySet) noteNotFound(text string) {
	if s.notFound++; s.notFound > maxNotFound {
		delete(s.hashes, maphash.String(s.seed, text))
	}
}

func (s *keySet) noteFound(text string) {
	s.found = append(binary.AppendUvarint(s.found, uint64(len(text))), text...)
}

// allFound yields the keys that were given to noteFound.
func (s *keySet) allFound() iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := s.found; len(rest) > 0; {
			length, size := binary.Uvarint(rest)
			if rest = rest[size:]; !yield(string(rest[:length])) {
				return
			}
			rest = rest[length:]
		}
	}
}
