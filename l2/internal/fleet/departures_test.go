package fleet

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// second is a time on Redis's clock.
func second(n int) time.Time { return time.UnixMilli(1_800_000_000_000 + int64(n)*1000) }

func TestDepartureFormat(t *testing.T) {
	for golden, want := range map[string]departure{
		"silent 1800000009000 1800000001000":  {silent, second(9), second(1)},
		"dismissed 1800000009000 0":           {fate: dismissed, heard: second(9)},
		"running 1800000009000 1800000001000": {running, second(9), second(1)},
		"closed 1800000009000 1800000001000":  {closed, second(9), second(1)},
	} {
		if got, ok := decodeDeparture(golden); !ok || got != want || want.encode() != golden {
			t.Errorf("%q opens as %+v, and %+v is stored as %q", golden, got, want, want.encode())
		}
	}
	for _, damaged := range []string{"", "silent", "gone 1 1", "silent 1 1 1"} {
		if _, ok := decodeDeparture(damaged); ok {
			t.Errorf("%q opens", damaged)
		}
	}
}

func TestCopiesOfTheDeparturesAgreeWhateverTheOrder(t *testing.T) {
	history := []departure{
		{silent, second(10), second(1)}, {fate: dismissed, heard: second(10)}, {fate: running, heard: second(20)},
		{fate: silent, heard: second(20)}, {fate: closed, heard: second(15)},
	}
	for n, want := range history {
		want.started = second(1)
		for range 50 {
			all := departures{}
			for _, i := range rand.Perm(n + 1) {
				all.note("a", history[i])
			}
			if all["a"] != want {
				t.Fatalf("after %d records: %+v, want %+v", n+1, all["a"], want)
			}
		}
	}
}

func TestDeparturesAreBoundedAndClosingsPushOutNoSilence(t *testing.T) {
	all := departures{"old": {fate: silent, heard: second(-601)}}
	for i := range 300 {
		all.note(fmt.Sprint("dead", i), departure{fate: silent, heard: second(-200 - i)})
		all.note(fmt.Sprint("closed", i), departure{fate: closed, heard: second(-i / 2)})
	}
	all.prune(second(0))
	if len(all) != maxSilent+maxClosed || all["dead199"].fate != silent || all["closed0"].fate != closed {
		t.Errorf("%d are kept", len(all))
	}
	if all.prune(second(601)); len(all) != 0 {
		t.Errorf("ten minutes later %d are kept", len(all))
	}
}
