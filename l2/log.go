package l2

import (
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// A log entry's first field is named after the format's version. Its value is one of
//
//	k <instance> <cache> <key>   a key was written
//	c <generation> <cache>       a cache was cleared
//	e <epoch> <rewound>          Redis's entries were disowned
//	w                            the switches or the members changed
//	w r                          a recovery took a step
//
// The other fields are optional, and earlier releases pass them over.
const (
	logField        = "1"
	linkField       = "p"   // the digest of the entry before
	versionField    = "v"   // with k in a cache that has versions: <tombstone's life in ms>:<version>
	generationField = "g"   // with k for a tag
	causeField      = "why" // with e, with w if the members are as they were, and with c for a dispute

	onlySwitches    = "switch"
	disputedShape   = "shape"
	recoveryMessage = "w r"
	// respeltVersion is the version of a write that repeats another under a different spelling of its key.
	respeltVersion = "r"
)

type logEntry struct {
	id, message, version, link, cause string
	generation                        uint64
}

func (e *logEntry) set(field, value any) {
	switch text, _ := value.(string); field {
	case logField:
		e.message = text
	case linkField:
		e.link = text
	case versionField:
		e.version = text
	case generationField:
		e.generation = transport.Number(text)
	case causeField:
		e.cause = text
	}
}

// parts splits the message into its kind, the next word and the rest.
func (e logEntry) parts() (kind, first, rest string) {
	kind, rest, _ = strings.Cut(e.message, " ")
	first, rest, _ = strings.Cut(rest, " ")
	return kind, first, rest
}

// written returns the cache and the key of an entry of kind k.
func (e logEntry) written() (cache, key string) {
	_, _, rest := e.parts()
	cache, key, _ = strings.Cut(rest, " ")
	return cache, key
}

func (e logEntry) respelt() bool { return strings.HasSuffix(e.version, ":"+respeltVersion) }

// digest tells the entry from one that another master added under the same id. SHA-1 is the hash that scripts have.
func (e logEntry) digest() string {
	sum := sha1.Sum([]byte(e.id + " " + e.message))
	return hex.EncodeToString(sum[:6])
}

func encodeVersion(w write, tombstoneMillis int64) string {
	switch {
	case w.respelt:
		return strconv.FormatInt(tombstoneMillis, 10) + ":" + respeltVersion
	case tombstoneMillis == 0:
		return ""
	}
	return strconv.FormatInt(tombstoneMillis, 10) + ":" + w.version.String()
}

func decodeVersion(text string) (version record.Mark, tombstoneMillis int64) {
	life, digits, _ := strings.Cut(text, ":")
	tombstoneMillis, _ = strconv.ParseInt(life, 10, 64)
	if len(digits) != 21 {
		return record.Mark{}, tombstoneMillis
	}
	switch biased, err := strconv.ParseUint(digits[:20], 10, 64); {
	case err != nil:
	case digits[20] == '1':
		version = record.Deleted(int64(biased ^ 1<<63))
	default:
		version = record.Written(int64(biased ^ 1<<63))
	}
	return version, tombstoneMillis
}

// readRange runs XRANGE or XREVRANGE on the log.
func (s *Store) readRange(name, from, to string, count int) ([]logEntry, error) {
	read := transport.Plain(name, s.controlKeys[0], from, to, "count", count)
	if err := s.t.Run(read); err != nil {
		return nil, err
	}
	items, _ := read.Slice() // a key of another type holds no entries
	entries := make([]logEntry, len(items))
	for i, item := range items {
		pair, _ := item.([]any)
		if len(pair) != 2 {
			return nil, fmt.Errorf("%s returned %v for an entry", name, item)
		}
		entries[i].id, _ = pair[0].(string)
		for fields, _ := pair[1].([]any); len(fields) >= 2; fields = fields[2:] {
			entries[i].set(fields[0], fields[1])
		}
	}
	return entries, nil
}

// checkpoint is a log entry that this instance has read or written. While it is
// there, so is every write before it.
type checkpoint struct {
	id, digest string
	epoch      uint64
	server     string
}

func (e logEntry) checkpoint(epoch uint64, server string) checkpoint {
	return checkpoint{e.id, e.digest(), epoch, server}
}

// What lua/audit.lua says of a checkpoint.
const (
	kept = 'k'
	gone = 'g' // trimmed, or disowned by a later epoch
	lost = 'l'
)

// auditArgs are the arguments that lua/audit.lua takes. server is for a Redis that does not tell scripts its id.
func (s *Store) auditArgs(server string, checkpoints ...checkpoint) []any {
	var list strings.Builder
	for _, c := range checkpoints {
		fmt.Fprintf(&list, "%s,%s,%d,%s ", c.id, c.digest, c.epoch, c.server)
	}
	h := &s.history
	h.mu.Lock()
	defer h.mu.Unlock()
	return []any{s.cfg.LogLength, h.top, h.epoch.Load(), s.instance, server, list.String()}
}

func idBefore(a, b string) bool {
	timeA, seqA, _ := strings.Cut(a, "-")
	timeB, seqB, _ := strings.Cut(b, "-")
	if timeA != timeB {
		return transport.Number(timeA) < transport.Number(timeB)
	}
	return transport.Number(seqA) < transport.Number(seqB)
}
