// Package switches keeps a group's manual switches, and lifts them when they expire.
package switches

import (
	"encoding/json"
	"log/slog"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/wire"
)

// MaxRate is the largest rate that a switch may set.
const MaxRate = math.MaxInt32

// prefixes start the stored settings of some kinds, and name their formats' versions. A release
// that lacks such a kind cannot decode its setting, and so does not show a switch that it does not obey.
var prefixes = map[string]string{Rate: "rate1 ", PassThrough: "pass1 "}

// Status is a switch that is on, as in tiered.SwitchStatus.
type Status struct {
	Name, Cache  string
	Level        *degrade.Level
	Rate         float64
	Reason       string
	Since, Until time.Time
	Shared       bool
}

// setting is a switch as Redis stores it. A lifted switch has an empty one.
type setting struct {
	Level  *degrade.Level `json:"level,omitempty"`
	Rate   float64        `json:"rate,omitempty"`
	Reason string         `json:"reason"`
	Since  time.Time      `json:"since"`
	Until  time.Time      `json:"until,omitzero"`
}

// Value is what the level or the rate switch is set to. The others have none.
type Value struct {
	Level *degrade.Level
	Rate  float64
}

// Encode gives the stored setting of a switch. A zero until means until it is lifted.
func Encode(name string, value Value, reason string, since, until time.Time) (string, error) {
	kind, _ := Split(name)
	encoded, err := json.Marshal(setting{value.Level, value.Rate, reason, since.UTC(), until.UTC()})
	return prefixes[kind] + string(encoded), err
}

func decode(kind, encoded string) (s setting, ok bool) {
	encoded, ok = strings.CutPrefix(encoded, prefixes[kind])
	ok = ok && json.Unmarshal([]byte(encoded), &s) == nil
	return s, ok && (kind == Rate) == (s.Rate > 0 && s.Rate <= MaxRate)
}

// Set is the switches of one group.
type Set struct {
	// Board has the settings, which the Redis tier exchanges with the fleet.
	*wire.Board
	logger *slog.Logger
	effect func(on map[string]Status)

	mu         sync.Mutex // guards the rest, and orders the calls of effect
	applied    map[string]Status
	nextExpiry *time.Timer
	stopped    bool
}

// New returns a set that passes the switches that are on, by name, to effect whenever they may have changed.
func New(logger *slog.Logger, effect func(on map[string]Status)) *Set {
	return &Set{Board: wire.NewBoard(), logger: logger, effect: effect}
}

// On returns the switches that are on, by name.
func (s *Set) On() map[string]Status {
	on := map[string]Status{}
	for name, sw := range s.All() {
		kind, cache := Split(name)
		set, ok := decode(kind, sw.Setting)
		if !ok || !set.Until.IsZero() && !time.Now().Before(set.Until) {
			continue
		}
		on[name] = Status{kind, cache, set.Level, set.Rate, set.Reason, set.Since, set.Until, sw.Shared}
	}
	return on
}

// Apply is the one place where switches take effect, whether they were flipped here or elsewhere, or have expired.
func (s *Set) Apply() {
	s.mu.Lock()
	defer s.mu.Unlock()
	on := s.On()
	s.logChangesLocked(on)
	s.applied = on
	s.effect(on)
	s.awaitExpiryLocked()
}

// Stop applies the switches once more, and waits for no further expiry.
func (s *Set) Stop() {
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	s.Apply()
}

func (s *Set) logChangesLocked(on map[string]Status) {
	for name, sw := range on {
		if was, ok := s.applied[name]; !ok || !was.Since.Equal(sw.Since) {
			until := slog.Time("until", sw.Until)
			if sw.Until.IsZero() {
				until = slog.String("until", "lifted")
			}
			var rate slog.Attr // handlers leave out an empty one
			if name == Rate {
				rate = slog.Float64("rate", sw.Rate)
			}
			s.logger.Warn("A switch is on", "switch", name, rate, "reason", sw.Reason, until)
		}
	}
	for name := range s.applied {
		if _, ok := on[name]; !ok {
			s.logger.Info("A switch is off", "switch", name)
		}
	}
}

func (s *Set) awaitExpiryLocked() {
	if s.nextExpiry != nil {
		s.nextExpiry.Stop()
	}
	var next time.Time
	for _, sw := range s.applied {
		if !sw.Until.IsZero() && (next.IsZero() || sw.Until.Before(next)) {
			next = sw.Until
		}
	}
	if !next.IsZero() && !s.stopped {
		s.nextExpiry = time.AfterFunc(time.Until(next), s.Apply)
	}
}
