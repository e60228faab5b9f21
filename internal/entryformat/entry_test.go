package entryformat

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	sampleHead  = Magic + "1700000000000000" + strings.Repeat("0", 52)
	sampleEntry = Entry{Schema: 7, Loaded: time.UnixMicro(1e15), Expires: time.UnixMicro(2e15), Value: []byte(`"v"`)}
)

func TestDecodeUndoesBody(t *testing.T) {
	e, generation, err := Decode(append([]byte(sampleHead), sampleEntry.Body()...))
	if err != nil || generation != 17e14 || e.Schema != 7 || string(e.Value) != `"v"` || e.NotFound ||
		!e.Loaded.Equal(sampleEntry.Loaded) || !e.Expires.Equal(sampleEntry.Expires) || !e.Ends.IsZero() {
		t.Fatalf("got %+v, generation %d, error %v", e, generation, err)
	}
	if _, _, err := Decode([]byte(sampleHead)); !errors.Is(err, ErrEmpty) {
		t.Fatalf("a bare head gives %v", err)
	}
}

func TestJoinWritesTheHeadAsTheScriptsDo(t *testing.T) {
	const noLease = "0000000000000000000000000000000"
	for want, got := range map[string][]byte{
		sampleHead + "body": Join(17e14, Version{}, []byte("body")),
		"tc1" + "0000000000000042" + "092233720368547758151" + noLease: Join(42, Deleted(7), nil),
	} {
		if string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestDamageToTheBodyIsNoticed(t *testing.T) {
	whole := append([]byte(sampleHead), sampleEntry.Body()...)
	for i := headSize; i < len(whole); i++ {
		damaged := bytes.Clone(whole)
		damaged[i] ^= 1
		for _, data := range [][]byte{damaged, whole[:i]} {
			if _, _, err := Decode(data); err == nil {
				t.Fatalf("%q decodes", data)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(append([]byte(sampleHead), sampleEntry.Body()...))
	f.Add(append([]byte(sampleHead), Entry{NotFound: true}.Body()...))
	f.Add([]byte(sampleHead))
	f.Fuzz(func(t *testing.T, data []byte) {
		if start := BodyStart(data); len(start) > bodyStartSize {
			t.Fatalf("a start of %d bytes", len(start))
		}
		if e, _, err := Decode(data); err == nil && !bytes.Equal(e.Body(), data[headSize:]) {
			t.Fatalf("%q decodes to %+v, which encodes otherwise", data, e)
		}
	})
}

func TestMarksSortAsTheirText(t *testing.T) {
	var marks []Version
	for _, version := range []int64{math.MinInt64, -1, 0, 1, 1 << 53, 1<<53 + 1, math.MaxInt64} {
		marks = append(marks, Written(version), Deleted(version))
	}
	for i, a := range marks {
		for j, b := range marks {
			if a.Below(b) != (i < j) || (a.String() < b.String()) != (i < j) || a.Max(b) != marks[max(i, j)] {
				t.Errorf("%v and %v are out of order", a, b)
			}
		}
		if none := (Version{}); a.Below(none) || none.Below(a) || slices.Contains([]Version{a.Max(none), none.Max(a)}, none) {
			t.Errorf("%v is ordered against no version", a)
		}
	}
}
