package degrade

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Level is how much a group has given up to protect its database.
type Level int

// Each level does what the ones before it do.
const (
	// Normal: a failed call falls to the next tier, or to a stale value.
	Normal Level = iota
	// Warning: the caches affected answer with stale values at once and renew them in the background.
	Warning
	// Error: optional caches stop loading.
	Error
	// Severe: no cache loads, but for a few probes.
	Severe
)

var levelNames = []string{"normal", "warning", "error", "severe"}

// String returns the level's name in lower case.
func (l Level) String() string {
	if l < Normal || l > Severe {
		return fmt.Sprintf("level(%d)", int(l))
	}
	return levelNames[l]
}

// MarshalText returns the level's name.
func (l Level) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText reads a level's name in any letter case.
func (l *Level) UnmarshalText(text []byte) error {
	i := slices.Index(levelNames, strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		return fmt.Errorf("unknown level %.40q; use normal, warning, error or severe", text)
	}
	*l = Level(i)
	return nil
}

// Change is one change of the level in force, or of whether it is set by hand.
type Change struct {
	At     time.Time `json:"at"`
	From   Level     `json:"from"`
	To     Level     `json:"to"`
	Reason string    `json:"reason"`
	Manual bool      `json:"manual"` // To was set by hand
}
