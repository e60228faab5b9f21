package wire

import "testing"

func TestLaterSwitchWins(t *testing.T) {
	board := NewBoard()
	for _, step := range []struct {
		encoded string
		changes bool
	}{
		{"4000000000000005on", true},
		{"4000000000000005on", false},
		{"4000000000000004off", false},
		{"short", false},
		{"x000000000000009off", false},
	} {
		if changed := board.Merge("static", step.encoded); changed != step.changes {
			t.Errorf("merging %q: changed is %v", step.encoded, changed)
		}
	}
	board.Flip("static", "off") // the time above is from a clock that runs decades ahead
	if got := board.All()["static"]; got.Encode() != "4000000000000006off" || got.Shared {
		t.Errorf("after a flip: %+v", got)
	}
}
