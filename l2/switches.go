package l2

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/tiercache/tiercache/internal/wire"
)

const (
	switchField = "switch1" // the format's version is part of the name
	stampDigits = 16
)

// switchBoard holds the latest setting of each switch, lifted ones too. Every
// heartbeat sends them all, so they outlive a Redis that loses them.
type switchBoard struct {
	mu     sync.Mutex // guards byName
	byName map[string]wire.Switch
}

func (b *switchBoard) fields() (fields []any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, sw := range b.byName {
		fields = append(fields, switchField+":"+name, fmt.Sprintf("%0*d%s", stampDigits, sw.Stamp, sw.Setting))
	}
	return fields
}

// merge takes Redis's setting unless ours is later, and reports whether anything changed.
func (b *switchBoard) merge(name, stored string) bool {
	if len(stored) < stampDigits {
		return false
	}
	theirs := wire.Switch{Stamp: int64(number(stored[:stampDigits])), Setting: stored[stampDigits:], Shared: true}
	b.mu.Lock()
	defer b.mu.Unlock()
	if ours := b.byName[name]; theirs.Stamp < ours.Stamp || theirs == ours {
		return false
	}
	b.byName[name] = theirs
	return true
}

// Switches returns the latest known setting of each switch.
func (s *Store) Switches() map[string]wire.Switch {
	s.switches.mu.Lock()
	defer s.switches.mu.Unlock()
	return maps.Clone(s.switches.byName)
}

// Flip sets a switch in this instance at once, and then waits for Redis to have
// it. After an error, a later heartbeat takes it there.
func (s *Store) Flip(ctx context.Context, name string, sw wire.Switch) error {
	b := &s.switches
	b.mu.Lock()
	sw.Stamp = max(sw.Stamp, b.byName[name].Stamp+1)
	b.byName[name] = sw
	b.mu.Unlock()
	s.listener.Switched()

	share := s.syncCommand("", "")
	if err := s.do(ctx, new(wire.Budget), share); err != nil {
		return err
	}
	_, err := s.adoptSync(share)
	return err
}
