package zones

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func each(times []time.Time, replace func(time.Time) time.Time) (replaced []time.Time) {
	for _, t := range times {
		replaced = append(replaced, replace(t))
	}
	return replaced
}

// A change to this needs a new value format.
const golden = "\xd0\xed\x02\x03\rEurope/Berlin\x03UTC\t19800 IST\x00\x01\x02\x01"

func sample(t *testing.T) (times, decoded []time.Time) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	at := time.Date(2027, 1, 1, 9, 0, 0, 0, time.UTC)
	times = []time.Time{at.In(berlin), at, at.In(time.FixedZone("IST", 19800)), {}}
	return times, each(times, time.Time.UTC)
}

func TestNotesGolden(t *testing.T) {
	times, decoded := sample(t)
	if notes := Describe(times, each); string(notes) != golden {
		t.Errorf("the notes are %q", notes)
	}
	restored, err := Restore(new(Table), decoded, []byte(golden), each)
	for i := range times {
		if err != nil || !Same(restored[i], times[i]) || restored[i].Location().String() != times[i].Location().String() {
			t.Fatalf("got %v, %v", restored, err)
		}
	}
}

func TestNotesThatDoNotFitAreAnError(t *testing.T) {
	_, decoded := sample(t)
	bad := []string{golden + "\x00", strings.Replace(golden, "Berlin", "London", 1), strings.Replace(golden, "Berlin", "Utopia", 1)}
	for length := 1; length < len(golden); length++ {
		bad = append(bad, golden[:length])
	}
	for _, notes := range bad {
		if restored, err := Restore(new(Table), decoded, []byte(notes), each); err == nil {
			t.Errorf("%q gave %v", notes, restored)
		}
	}
}
