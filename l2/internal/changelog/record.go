package changelog

import (
	"cmp"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// ID is the id of a stream's entry. The zero ID is before all others, and its text is empty.
type ID struct{ Millis, Sequence uint64 }

// ParseID gives the zero ID for a text that is none.
func ParseID(text string) ID {
	millis, sequence, _ := strings.Cut(text, "-")
	return ID{transport.Number(millis), transport.Number(sequence)}
}

func (id ID) String() string {
	if id == (ID{}) {
		return ""
	}
	return string(strconv.AppendUint(append(strconv.AppendUint(make([]byte, 0, 32), id.Millis, 10), '-'), id.Sequence, 10))
}

// Before reports whether id comes earlier in the log than other.
func (id ID) Before(other ID) bool {
	return id.Millis < other.Millis || id.Millis == other.Millis && id.Sequence < other.Sequence
}

// Position names a record that this instance has read or written, with the epoch and the server of that time.
type Position struct {
	ID ID
	// Digest tells the record from one that another master added under the same id.
	Digest string
	Epoch  uint64
	Server string
}

// Kind is what a record tells of.
type Kind uint8

// The kinds, with their messages. docs/internals/formats.md has the other fields.
const (
	Unknown      Kind = iota // of a later release; it may be a write, so it counts as a gap
	Write                    // k <writer> <cache> <key>
	Clear                    // c <generation> <cache>
	NewEpoch                 // e <epoch> <the last epoch that began because Redis went back in time>
	Joining                  // w: an instance has joined or left
	Switching                // w, with the cause "switch"
	RecoveryStep             // w r
)

// RecoveryMessage is that of a RecoveryStep.
const RecoveryMessage = "w r"

// respeltVersion stands in for the version of a write that repeats another under a different spelling of its key.
const respeltVersion = "r"

// Record is an entry of the log. Tens of thousands are kept, so its texts are parts of its message.
type Record struct {
	ID ID
	// Generation is the one that a Clear, an epoch, the invalidation of a tag or a write of a source began.
	Generation, Rewound uint64
	Cause               string
	Kind                Kind

	cacheAt, keyAt   int32
	message, version string
}

// Parse reads a record's id and message.
func Parse(id, message string) Record {
	r := Record{ID: ParseID(id), message: message}
	kind, rest, _ := strings.Cut(message, " ")
	first, rest, _ := strings.Cut(rest, " ")
	cache, _, hasKey := strings.Cut(rest, " ")
	r.cacheAt = int32(len(message) - len(rest))
	r.keyAt = r.cacheAt + int32(len(cache)) + 1
	switch {
	case kind == "k" && hasKey:
		r.Kind = Write
	case kind == "c":
		r.Kind, r.Generation = Clear, transport.Number(first)
	case kind == "e":
		r.Kind, r.Generation, r.Rewound = NewEpoch, transport.Number(first), transport.Number(rest)
	case message == RecoveryMessage:
		r.Kind = RecoveryStep
	case kind == "w":
		r.Kind = Joining
	}
	return r
}

// NewWrite returns the record of a write by this instance. A respelt one only repeats another instance's.
func (l *Log) NewWrite(cache, key string, version entryformat.Version, tombstoneMillis int64, respelt bool) Record {
	r := Parse("", "k "+l.Instance+" "+cache+" "+key)
	if respelt {
		r.version = strconv.FormatInt(tombstoneMillis, 10) + ":" + respeltVersion
	} else if tombstoneMillis != 0 {
		r.version = strconv.FormatInt(tombstoneMillis, 10) + ":" + version.String()
	}
	return r
}

// By returns a Write of this instance's under another writer's name.
func (r Record) By(writer string) Record {
	renamed := Parse("", "k "+writer+" "+r.message[r.cacheAt:])
	renamed.version = r.version
	return renamed
}

// Writer is the instance that made a Write.
func (r Record) Writer() string { return r.message[len("k ") : r.cacheAt-1] }

// Cache is that of a Write or a Clear.
func (r Record) Cache() string { return r.message[r.cacheAt : r.keyAt-1] }

// Key is that of a Write.
func (r Record) Key() string { return r.message[r.keyAt:] }

// Version returns a Write's version, and how long its cache keeps tombstones.
func (r Record) Version() (version entryformat.Version, tombstoneMillis int64) {
	life, digits, _ := strings.Cut(r.version, ":")
	return entryformat.ParseVersion(digits), int64(transport.Number(life))
}

// Respelt reports whether a Write only repeats another under a different spelling of its key.
func (r Record) Respelt() bool { return strings.HasSuffix(r.version, ":"+respeltVersion) }

// Digest is as in [Position]. SHA-1 is the only hash that scripts have.
func (r Record) Digest() string {
	sum := sha1.Sum([]byte(r.ID.String() + " " + r.message))
	return hex.EncodeToString(sum[:6])
}

// At returns the record's position.
func (r Record) At(epoch uint64, server string) Position {
	return Position{r.ID, r.Digest(), epoch, server}
}

// recordOf reads a stream's entry. Its first field is named after the format's version.
func recordOf(entry redis.XMessage) Record {
	field := func(name string) string { text, _ := entry.Values[name].(string); return text }
	r := Parse(entry.ID, field("1"))
	if r.version, r.Cause = field("v"), field("why"); r.Kind == Write {
		if digits := cmp.Or(field("g"), field("s")); digits != "" {
			r.Generation = transport.Number(digits)
		}
	} else if r.Kind == Joining && r.Cause == "switch" {
		r.Kind = Switching
	}
	return r
}

// Range runs "xrange" or "xrevrange" on the log, whether or not its shard is in use.
func (l *Log) Range(command, from, to string, count int) (records []Record, err error) {
	read := transport.Plain(command, l.keys[0], from, to, "count", count)
	err = l.t.Run(read)
	items, _ := read.Slice() // a key of another type has none
	for _, item := range items {
		entry := redis.XMessage{Values: map[string]any{}}
		if pair, _ := item.([]any); len(pair) == 2 {
			entry.ID, _ = pair[0].(string)
			for fields, _ := pair[1].([]any); len(fields) >= 2; fields = fields[2:] {
				entry.Values[fmt.Sprint(fields[0])] = fields[1]
			}
		}
		records = append(records, recordOf(entry))
	}
	return records, err
}
