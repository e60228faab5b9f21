package units_test

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/units"
)

func TestDurationsReadAsPeopleWriteThem(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0:                                    "0 s",
		250 * time.Microsecond:               "0.25 ms",
		450 * time.Millisecond:               "450 ms",
		1500*time.Millisecond + 7:            "1.5 s",
		7 * time.Minute:                      "7 min",
		90 * time.Minute:                     "1 h 30 min",
		48*time.Hour + 5*time.Second:         "48 h 5 s",
		2*time.Minute - 100*time.Millisecond: "2 min",
	} {
		if got := units.Duration(d); got != want {
			t.Errorf("%v reads as %q, want %q", d, got, want)
		}
	}
}
