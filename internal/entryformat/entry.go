// Package entryformat is the format of a cache entry in Redis.
//
// An entry is a head of text, for the Redis tier's scripts, and
// a binary body, which only this package reads. A tombstone or a bare lease is
// a head without a body.
//
//	head  "tc1"  generation:16  version:21  lease id:18  lease deadline:13
//	body  crc32c:4  schema:8  loaded:8  expires:8  ends:8  flags:1  sources  value
//
// Only a derived value has sources (sources.go). A key that was just written has a mark in place of a body:
//
//	mark  "ms1"  deadline:13
package entryformat

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strconv"
	"strings"
	"time"
)

// Magic starts every entry and names the format's version.
const Magic = "tc1"

const (
	generationEnd = len(Magic) + 16
	headSize      = generationEnd + 21 + 18 + 13
	bodyStartSize = 4 + 8 + 8 + 8 + 8 + 1
	markMagic     = "ms1"
	markSize      = len(markMagic) + 13
)

const (
	flagNotFound = 1 << iota
	flagSources
	flagSettling
	allFlags = flagNotFound | flagSources | flagSettling
)

// Why Decode found no entry.
var (
	ErrEmpty   = errors.New("the entry has no body")
	ErrCorrupt = errors.New("not a " + Magic + " entry")
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	blankHead  = Magic + strings.Repeat("0", headSize-len(Magic))
)

// Entry is what a load or a write stored.
type Entry struct {
	Schema   uint64
	Loaded   time.Time
	Expires  time.Time
	Ends     time.Time // the value's own hard end; zero if it has none
	NotFound bool
	// Settling is set if a write was so recent that the value may be the one from before it. Expires allows for that.
	Settling bool
	Sources  Sources
	Value    []byte
	// Generation is from the head, so Body leaves it out.
	Generation uint64
}

// Body encodes the entry.
func (e Entry) Body() []byte {
	body := make([]byte, 4, bodyStartSize+len(e.Value))
	body = binary.BigEndian.AppendUint64(body, e.Schema)
	body = binary.BigEndian.AppendUint64(body, uint64(e.Loaded.UnixMicro()))
	body = binary.BigEndian.AppendUint64(body, uint64(e.Expires.UnixMicro()))
	body = binary.BigEndian.AppendUint64(body, uint64(e.Ends.UnixMicro()))
	var flags byte
	if e.NotFound {
		flags = flagNotFound
	}
	if e.Settling {
		flags |= flagSettling
	}
	if e.Sources.Derived() {
		body = e.Sources.appendTo(append(body, flags|flagSources))
	} else {
		body = append(body, flags)
	}
	body = append(body, e.Value...)
	binary.BigEndian.PutUint32(body, crc32.Checksum(body[4:], castagnoli))
	return body
}

// Join returns a whole entry that has no lease.
func Join(generation uint64, version Version, body []byte) []byte {
	data := append(append(make([]byte, 0, headSize+len(body)), blankHead...), body...)
	var room [20]byte
	digits := strconv.AppendUint(room[:0], generation, 10)
	copy(data[generationEnd-len(digits):], digits)
	copy(data[generationEnd:], version.String())
	return data
}

// Decode reads a whole entry. The entry's Value shares data's memory.
func Decode(data []byte) (e Entry, generation uint64, err error) {
	if len(data) < headSize || string(data[:len(Magic)]) != Magic {
		return Entry{}, 0, ErrCorrupt
	}
	generation, err = strconv.ParseUint(string(data[len(Magic):generationEnd]), 10, 64)
	if err != nil {
		return Entry{}, 0, ErrCorrupt
	}
	if e, err = DecodeBody(data[headSize:]); err != nil {
		return Entry{}, 0, err
	}
	e.Generation = generation
	return e, generation, nil
}

// DecodeBody undoes [Entry.Body]. The entry's Value shares body's memory.
func DecodeBody(body []byte) (e Entry, err error) {
	if isEmpty(body) {
		return Entry{}, ErrEmpty
	}
	if len(body) < bodyStartSize || body[bodyStartSize-1] > allFlags ||
		binary.BigEndian.Uint32(body) != crc32.Checksum(body[4:], castagnoli) {
		return Entry{}, ErrCorrupt
	}
	flags := body[bodyStartSize-1]
	e = Entry{
		Schema:   binary.BigEndian.Uint64(body[4:]),
		Loaded:   time.UnixMicro(int64(binary.BigEndian.Uint64(body[12:]))),
		Expires:  time.UnixMicro(int64(binary.BigEndian.Uint64(body[20:]))),
		Ends:     time.UnixMicro(int64(binary.BigEndian.Uint64(body[28:]))),
		NotFound: flags&flagNotFound != 0,
		Settling: flags&flagSettling != 0,
		Value:    body[bodyStartSize:],
	}
	if flags&flagSources != 0 {
		e.Sources, e.Value, err = cutSources(e.Value)
	}
	return e, err
}

// isEmpty reports whether what follows a head is nothing, or only a mark.
func isEmpty(body []byte) bool {
	return len(body) == 0 || len(body) == markSize && string(body[:len(markMagic)]) == markMagic
}

// BodyStart returns the start of an entry's body, which tells it from any other body
// under the same key. A reader sends it back to say "I have seen this one".
func BodyStart(data []byte) []byte {
	if len(data) <= headSize || isEmpty(data[headSize:]) {
		return nil
	}
	return data[headSize:min(len(data), headSize+bodyStartSize)]
}
