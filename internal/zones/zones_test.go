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

func TestUsagePlacesOnlyAnOffsetThatStandsForOneZone(t *testing.T) {
	london, err := time.LoadLocation("Europe/London")
	if err != nil {
		t.Fatal(err)
	}
	defer func(local *time.Location) { time.Local = local }(time.Local)
	time.Local = london
	winter, summer := time.Date(2027, 1, 1, 9, 0, 0, 0, time.UTC), time.Date(2027, 7, 1, 9, 0, 0, 0, time.FixedZone("", 3600))
	for name, c := range map[string]struct {
		seen           []time.Time
		winter, summer *time.Location // nil for neither
	}{
		"none":    {},
		"UTC":     {[]time.Time{winter}, time.UTC, nil},
		"local":   {[]time.Time{winter.Local(), {}}, london, london},
		"both":    {[]time.Time{winter, winter.Local()}, nil, london},
		"another": {[]time.Time{winter, summer}, nil, nil},
	} {
		var usage Usage
		for _, seen := range c.seen {
			usage.Note(seen)
		}
		for at, want := range map[time.Time]*time.Location{winter: c.winter, summer: c.summer} {
			if got, ok := usage.Place(at); ok != (want != nil) || ok && got.Location() != want {
				t.Errorf("%s: %v gives %v in %v, %t", name, at, got, got.Location(), ok)
			}
		}
	}
}
