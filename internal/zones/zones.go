// Package zones preserves the time zones of a value's times, which JSON and CBOR reduce to offsets. [Describe] writes
// notes that are stored beside the encoded value, and [Restore] applies them after decoding. usage.go infers the zones
// of entries that were stored without notes.
//
// The notes on a value are the sum of its times' offsets as a varint, the number of zones, each zone's length and text,
// and, if there are several, the number of each time's zone. All but the first are unsigned varints. A zone's text is
// UTC, Local, a name in the time zone database, or for a fixed zone its offset in seconds, a space and its name.
package zones

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Mapper calls replace with each time in a value, always in one order, and returns the value with the results.
type Mapper[V any] func(value V, replace func(time.Time) time.Time) V

var (
	errDamaged    = errors.New("the notes on its time zones are damaged")
	errOtherRules = errors.New("its times were in a zone that has other rules here")
)

// Same reports whether two times are one instant, in zones with the same rules.
func Same(a, b time.Time) bool {
	nameA, offsetA := a.Zone()
	nameB, offsetB := b.Zone()
	return a.Equal(b) && nameA == nameB &&
		offsetA == offsetB && isFixed(a) == isFixed(b) && (isFixed(a) || a.Location().String() == b.Location().String())
}

// HeapBytes returns the heap that a time's zone takes. Most zones are shared, and count as nothing. Parsing allocates
// one for each time only if the zone has no name and its offset is not a whole number of hours.
func HeapBytes(t time.Time) int64 {
	const fixedZoneBytes = 160
	if name, offset := t.Zone(); name != "" || offset%3600 == 0 {
		return 0
	}
	return fixedZoneBytes
}

func isFixed(t time.Time) bool {
	start, end := t.ZoneBounds()
	return start.IsZero() && end.IsZero()
}

func textOf(t time.Time) string {
	switch name, offset := t.Zone(); {
	case t.Location() == time.Local:
		return "Local"
	case t.Location() != time.UTC && isFixed(t) && name == t.Location().String():
		return strconv.Itoa(offset) + " " + name
	}
	return t.Location().String()
}

// Describe returns the notes on a value, which are empty if it has no times.
func Describe[V any](value V, each Mapper[V]) []byte {
	var texts []string
	var numbers []byte
	var offsets int64
	each(value, func(t time.Time) time.Time {
		text := textOf(t)
		if !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
		_, offset := t.Zone()
		numbers, offsets = binary.AppendUvarint(numbers, uint64(slices.Index(texts, text))), offsets+int64(offset)
		return t
	})
	if len(texts) == 0 {
		return nil
	}
	notes := binary.AppendUvarint(binary.AppendVarint(nil, offsets), uint64(len(texts)))
	for _, text := range texts {
		notes = append(binary.AppendUvarint(notes, uint64(len(text))), text...)
	}
	if len(texts) > 1 {
		notes = append(notes, numbers...)
	}
	return notes
}

// Table remembers the zones that it has looked up. The zero Table is ready, and safe for concurrent use.
type Table struct{ byText sync.Map }

func (t *Table) zone(text string) (zone *time.Location, err error) {
	if known, ok := t.byText.Load(text); ok {
		return known.(*time.Location), nil
	}
	if seconds, name, fixed := strings.Cut(text, " "); fixed {
		offset, err := strconv.Atoi(seconds)
		return time.FixedZone(name, offset), err // not cached, since their number is unbounded
	}
	if zone, err = time.LoadLocation(text); err != nil {
		return nil, fmt.Errorf("it has a time in a zone that cannot be found here: %w", err)
	}
	t.byText.Store(text, zone)
	return zone, nil
}

// Restore puts the times of a decoded value back in the zones that the notes name.
func Restore[V any](table *Table, value V, notes []byte, each Mapper[V]) (restored V, err error) {
	if len(notes) == 0 {
		return value, nil
	}
	offsets, size := binary.Varint(notes)
	r := reader{notes[max(size, 0):], size <= 0}
	zones := make([]*time.Location, r.number(len(notes)))
	for i := range zones {
		if zones[i], err = table.zone(r.text()); err != nil {
			return restored, err
		}
	}
	if r.damaged || len(zones) == 0 {
		return restored, errDamaged
	}
	restored = each(value, func(t time.Time) time.Time {
		zone := zones[0]
		if len(zones) > 1 {
			zone = zones[r.number(len(zones))]
		}
		t = t.In(zone)
		_, offset := t.Zone()
		offsets -= int64(offset)
		return t
	})
	switch {
	case r.damaged || len(r.rest) > 0:
		return restored, errDamaged
	case offsets != 0:
		return restored, errOtherRules
	}
	return restored, nil
}

type reader struct {
	rest    []byte
	damaged bool
}

func (r *reader) number(below int) int {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || n >= uint64(below) {
		r.damaged = true
		return 0
	}
	r.rest = r.rest[size:]
	return int(n)
}

func (r *reader) text() string {
	length := r.number(len(r.rest))
	if length > len(r.rest) {
		r.damaged = true
		return ""
	}
	text := r.rest[:length]
	r.rest = r.rest[length:]
	return string(text)
}
