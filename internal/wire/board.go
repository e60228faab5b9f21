package wire

import (
	"fmt"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const setAtDigits = 16

// Switch is a manual setting. Of two with one name, the one that was set later wins.
type Switch struct {
	SetAt   uint64 // in Unix microseconds
	Setting string
	// Shared is set once Redis has it.
	Shared bool
}

// Encode gives the switch as Redis stores it.
func (s Switch) Encode() string { return fmt.Sprintf("%0*d%s", setAtDigits, s.SetAt, s.Setting) }

// Board holds the latest setting of each switch, lifted ones too. Every
// heartbeat sends them all, so they outlive a Redis that loses them.
type Board struct {
	// Bypass makes reads and fills act as if Redis were down.
	Bypass atomic.Bool

	mu     sync.Mutex // guards byName
	byName map[string]Switch
}

// NewBoard returns an empty board.
func NewBoard() *Board { return &Board{byName: map[string]Switch{}} }

// All returns a copy of the switches.
func (b *Board) All() map[string]Switch {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.byName)
}

// Flip overrules the known setting, even one from a clock that runs ahead. It returns the time by which the new one is ordered.
func (b *Board) Flip(name, setting string) (setAt time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.byName[name] = Switch{SetAt: max(uint64(time.Now().UnixMicro()), b.byName[name].SetAt+1), Setting: setting}
	return time.UnixMicro(int64(b.byName[name].SetAt))
}

// Shared reports whether Redis has the switch's latest setting.
func (b *Board) Shared(name string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byName[name].Shared
}

// Merge takes Redis's setting unless ours is later, and reports whether anything changed.
func (b *Board) Merge(name, encoded string) bool {
	if len(encoded) < setAtDigits {
		return false
	}
	setAt, err := strconv.ParseUint(encoded[:setAtDigits], 10, 64)
	theirs := Switch{SetAt: setAt, Setting: encoded[setAtDigits:], Shared: true}
	b.mu.Lock()
	defer b.mu.Unlock()
	if ours := b.byName[name]; err != nil || theirs.SetAt < ours.SetAt || theirs == ours {
		return false
	}
	b.byName[name] = theirs
	return true
}
