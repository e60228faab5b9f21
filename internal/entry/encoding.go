package entry

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/schema"
	"github.com/tiercache/tiercache/internal/valuetype"
	"github.com/tiercache/tiercache/internal/zones"
)

// Why a value within the limits cannot leave the process.
var (
	ErrUnencodable = errors.New("the codec refuses it")
	ErrAltered     = errors.New("it does not come back the same from the codec")
)

var (
	errMayBeIncomplete = errors.New("the entry is of the first value format, and may lack something that the loader gave")
	errDamaged         = errors.New("the entry's value is damaged")
)

// StaysLocal reports whether an error says that a value is good for this process, but not for Redis.
func StaysLocal(err error) bool { return errors.Is(err, ErrAltered) || errors.Is(err, ErrUnencodable) }

// Codec is tiered.Codec.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// Encoded is a value as it leaves the process.
type Encoded struct {
	Data  []byte // the codec's
	Zones []byte // see package zones
}

// join returns the value as Redis stores it: the length of Zones as an unsigned varint, Zones, and Data.
func (e Encoded) join() []byte {
	var length [binary.MaxVarintLen64]byte
	return slices.Concat(binary.AppendUvarint(length[:0], uint64(len(e.Zones))), e.Zones, e.Data)
}

// Encoding turns values into bytes that give the same values back. It is safe for concurrent use.
type Encoding[V any] struct {
	Schemas schema.Hashes

	codec  Codec[V]
	plan   *valuetype.Type[V]
	limits limits
	zones  zones.Table
	first  schema.FirstReader
	usage  zones.Usage // of the values that were encoded
}

// NewEncoding returns the encoding for a codec. json is the default codec, passed in only so that its type can be
// recognised without importing package tiered. given is the user's Config.Schema.
func NewEncoding[V any, C Codec[V]](codec, json C, given string) *Encoding[V] {
	e := &Encoding[V]{codec: codec, plan: valuetype.For[V]()}
	inner := innermost(codec)
	if t := reflect.TypeOf(inner); t == reflect.TypeOf(json) || t == reflect.PointerTo(reflect.TypeOf(json)) {
		e.first.TagKeys, e.limits.Names = []string{"json"}, true
	} else if name, _ := nameOf(inner); name == "cbor1" {
		e.first.TagKeys = []string{"cbor", "json"}
	}
	if e.limits.TagKeys = e.first.TagKeys; !e.checked() {
		e.limits.TagKeys = []string{"json"} // most codecs follow it
	}
	e.first.SameShape = strings.Contains(given, schema.FirstShape(reflect.TypeFor[V]()))
	if name, named := nameOf(codec); named {
		given += "\x00" + name
	}
	e.Schemas = schema.Of(reflect.TypeFor[V](), given)
	return e
}

// innermost follows the Unwrap methods of codecs that work on the bytes of another.
func innermost[C any](codec C) C {
	if wrapper, ok := any(codec).(interface{ Unwrap() C }); ok {
		return innermost(wrapper.Unwrap())
	}
	return codec
}

func nameOf[C any](codec C) (name string, ok bool) {
	if named, ok := any(codec).(interface{ CodecName() string }); ok {
		return named.CodecName(), true
	}
	return "", false
}

// checked reports whether encoded values are decoded again and compared with the original. That is so for JSON and
// CBOR, which accept any type and silently lose parts of some. Other codecs are trusted.
func (e *Encoding[V]) checked() bool { return len(e.first.TagKeys) > 0 }

// CheckLimits returns an error for a value that is too deep or sure to be too long. Its time is bounded however large
// the value, so call it before [Encoding.Encode].
func (e *Encoding[V]) CheckLimits(value V) error {
	return e.limits.Check(reflect.ValueOf(&value).Elem())
}

// Encode returns [ErrUnencodable], [ErrAltered], or an error for a value that is too long.
func (e *Encoding[V]) Encode(value V) (encoded Encoded, err error) {
	if e.checked() {
		encoded, _, err = e.roundTrip(value)
	} else {
		encoded.Data, err = e.marshal(value)
	}
	return encoded, err
}

// roundTrip is Encode, and also returns the value as another instance will decode it.
func (e *Encoding[V]) roundTrip(value V) (encoded Encoded, back V, err error) {
	if encoded.Data, err = e.marshal(value); err != nil {
		return encoded, back, err
	}
	if e.checked() && e.plan.Timed() {
		encoded.Zones = zones.Describe(value, e.noteZones)
	}
	if back, err = e.codec.Unmarshal(bytes.Clone(encoded.Data)); err != nil {
		return encoded, back, fmt.Errorf("%w: %w", ErrAltered, err)
	}
	if !e.checked() {
		return encoded, back, nil
	}
	if restored, unfit := e.RestoreZones(back, encoded.Zones); unfit == nil {
		back = restored
	} else {
		// The zones do not fit the decoded times, so the codec has lost or changed one. Either the comparison below
		// names it, or the value comes back the same without the zones.
		encoded.Zones = nil
	}
	if place := e.plan.Difference(value, back); place != "" {
		return encoded, back, fmt.Errorf("%w: %s differs", ErrAltered, place)
	}
	return encoded, back, nil
}

func (e *Encoding[V]) marshal(value V) ([]byte, error) {
	data, err := e.codec.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnencodable, err)
	}
	if len(data) > MaxValueBytes {
		return nil, fmt.Errorf("it has %d bytes encoded and the limit is %d", len(data), MaxValueBytes)
	}
	return data, nil
}

// noteZones calls the plan's MapTimes, and records in e.usage the zone of each time, for decodeFirst.
func (e *Encoding[V]) noteZones(value V, replace func(time.Time) time.Time) V {
	return e.plan.MapTimes(value, func(t time.Time) time.Time {
		e.usage.Note(t)
		return replace(t)
	})
}

// RestoreZones puts the times of a value that the codec has decoded back in their zones.
func (e *Encoding[V]) RestoreZones(value V, notes []byte) (V, error) {
	return zones.Restore(&e.zones, value, notes, e.plan.MapTimes)
}

// open decodes an entry's value. The entry's schema hash says whether it is in the current format or the first.
func (e *Encoding[V]) open(schema uint64, stored []byte) (value V, err error) {
	if schema == e.Schemas.First {
		return e.decodeFirst(stored)
	}
	length, size := binary.Uvarint(stored)
	if size <= 0 || length > uint64(len(stored)-size) {
		return value, errDamaged
	}
	notes, data := stored[size:][:length], stored[size:][length:]
	if value, err = e.codec.Unmarshal(data); err != nil {
		return value, err
	}
	return e.RestoreZones(value, notes)
}

// decodeFirst reads the first value format, which is the codec's bytes alone. Its writer neither checked that the value
// survived the codec nor recorded its type or its time zones, so a value is accepted only if nothing can have been
// lost.
func (e *Encoding[V]) decodeFirst(data []byte) (value V, err error) {
	if value, err = e.codec.Unmarshal(bytes.Clone(data)); err != nil {
		return value, err
	}
	if again, err := e.codec.Marshal(value); err != nil || !bytes.Equal(again, data) || !e.first.Whole(reflect.ValueOf(&value).Elem()) {
		return value, errMayBeIncomplete
	}
	if !e.checked() {
		return value, nil
	}
	value = e.plan.MapTimes(value, func(t time.Time) time.Time {
		placed, ok := e.usage.Place(t)
		if !ok {
			err = errMayBeIncomplete
		}
		return placed
	})
	return value, err
}
