package main

import (
	"slices"
	"strings"
	"testing"
)

func TestLinesExpandToConsecutiveBlocks(t *testing.T) {
	trace, err := parseTrace(strings.NewReader("7 3 0 0\n2 1 0 1\n"))
	if want := []uint64{7, 8, 9, 2}; err != nil || !slices.Equal(trace, want) {
		t.Errorf("got %v, %v; want %v", trace, err, want)
	}
}

func TestABadTraceIsRefused(t *testing.T) {
	for text, want := range map[string]string{"": "no reads", "1 1\nx 1\n": "line 2", "1 999999999999\n": "line 1 takes"} {
		if _, err := parseTrace(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v; want an error with %q", text, err, want)
		}
	}
}

func TestOnlyFirstReadsMissWhenEverythingFits(t *testing.T) {
	trace := slices.Repeat([]uint64{1, 2, 3, 4, 5}, 4)
	for name, through := range map[string]replay{"tiercache": missesOfTiercache, "ristretto": missesOfRistretto, "otter": missesOfOtter} {
		if percent, err := hitRatio(trace, 100, through); err != nil || percent != 75 {
			t.Errorf("%s: got %v%%, %v; want 75%%", name, percent, err)
		}
	}
}

func TestTheTraceMustBeNamedOnce(t *testing.T) {
	for flags, want := range map[[2]string]string{{"", ""}: "one of the flags", {"a.gz", "loop"}: "one of the flags", {"", "lop"}: "loop phases"} {
		if _, err := chooseTrace(flags[0], flags[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v; want an error with %q", flags, err, want)
		}
	}
}
