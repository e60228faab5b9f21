package writequeue

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	formatVersion = "1"

	opSet    = "set"
	opDelete = "delete"
)

// message is a write as a stream holds it.
type message struct {
	id                     string
	format, op, key, value string
	zones                  string // of the value's times, if it has any

	// The failed attempts so far, and the last one's error.
	attempts int
	reason   string
}

// parseMessage reads an ID followed by field-value pairs, as the scripts return them.
func parseMessage(reply []string) message {
	fields := map[string]string{}
	for i := 1; i+1 < len(reply); i += 2 {
		fields[reply[i]] = reply[i+1]
	}
	attempts, _ := strconv.Atoi(fields["attempts"])
	return message{
		id: reply[0], format: fields["format"], op: fields["op"], key: fields["key"], value: fields["value"],
		zones: fields["zones"], attempts: attempts, reason: fields["reason"],
	}
}

func (m message) size() int64 { return int64(len(m.key) + len(m.value)) }

// sequence returns the write's sequence number n, which enqueueScript stores as the stream ID "n/1000-n%1000".
func (m message) sequence() int64 {
	high, low, _ := strings.Cut(m.id, "-")
	millis, _ := strconv.ParseInt(high, 10, 64)
	micros, _ := strconv.ParseInt(low, 10, 64)
	return millis*1000 + micros
}

func (q *Queue[K, V]) decode(m message) (write Write[K, V], err error) {
	if m.format != formatVersion || m.op != opSet && m.op != opDelete {
		return write, fmt.Errorf("unknown format %q or operation %q", m.format, m.op)
	}
	write.Sequence, write.Delete = m.sequence(), m.op == opDelete
	if write.Key, err = q.cache.ParseKey(m.key); err != nil {
		return write, fmt.Errorf("decode the key: %w", err)
	}
	if !write.Delete {
		if write.Value, err = q.config.Codec.Unmarshal([]byte(m.value)); err != nil {
			return write, fmt.Errorf("decode the value: %w", err)
		}
		// Where this process lacks a zone, the times keep their instants and offsets, and the write must not be lost.
		if inZones, err := q.values.RestoreZones(write.Value, []byte(m.zones)); err == nil {
			write.Value = inZones
		}
	}
	return write, nil
}
