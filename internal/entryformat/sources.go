package entryformat

import (
	"encoding/binary"
	"strings"

	"github.com/tiercache/tiercache/internal/tags"
)

// In a body, sources are
//
//	version:1  generation:8  length of caches:4  number of tags:4  caches, separated by spaces  tags:8 each
const (
	sourcesVersion   = 1
	sourcesStartSize = 1 + 8 + 4 + 4
)

// Sources are the cached values that a value was built from. The zero Sources are none.
type Sources struct {
	// Caches has the name of each cache that they are in.
	Caches []string
	// Tags, sorted, has those of their keys and their own.
	Tags []tags.Hash
	// Generation is one up to which no write of them can have been missed.
	Generation uint64
}

// Derived reports whether there are any.
func (s Sources) Derived() bool { return len(s.Caches) > 0 }

func (s Sources) appendTo(body []byte) []byte {
	caches := strings.Join(s.Caches, " ")
	body = binary.BigEndian.AppendUint64(append(body, sourcesVersion), s.Generation)
	body = binary.BigEndian.AppendUint32(body, uint32(len(caches)))
	body = binary.BigEndian.AppendUint32(body, uint32(len(s.Tags)))
	body = append(body, caches...)
	for _, tag := range s.Tags {
		body = binary.BigEndian.AppendUint64(body, uint64(tag))
	}
	return body
}

// cutSources undoes appendTo, and returns what follows. The sources share no memory with data.
func cutSources(data []byte) (s Sources, rest []byte, err error) {
	if len(data) < sourcesStartSize || data[0] != sourcesVersion {
		return s, nil, ErrCorrupt
	}
	length, count, rest := uint64(binary.BigEndian.Uint32(data[9:])), uint64(binary.BigEndian.Uint32(data[13:])), data[sourcesStartSize:]
	if length == 0 || count == 0 || length+8*count > uint64(len(rest)) {
		return s, nil, ErrCorrupt
	}
	s = Sources{strings.Split(string(rest[:length]), " "), make([]tags.Hash, count), binary.BigEndian.Uint64(data[1:])}
	rest = rest[length:]
	for i := range s.Tags {
		s.Tags[i], rest = tags.Hash(binary.BigEndian.Uint64(rest)), rest[8:]
	}
	return s, rest, nil
}
