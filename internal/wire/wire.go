// Package wire holds the types that pass between package tiered and the Redis
// tier, so that neither has to export them.
package wire

import (
	"time"

	"github.com/tiercache/tiercache/internal/record"
)

// Budget is the time that Redis has cost one read so far.
type Budget struct{ Spent time.Duration }

// Listener hears what the rest of the fleet does. Its methods must not call Redis.
type Listener interface {
	// Invalidated tells of another instance's write, or of our own that may have been outdated.
	Invalidated(cache, key string)
	Cleared(cache string)
	// Missed means that invalidations may have been missed.
	Missed()
	// Lost means that Redis's entries are gone or disowned. Unless since is zero,
	// Redis may have served overwritten values from then on.
	Lost(since time.Time)
	Switched()
	// Counted gives the size of the fleet, or 0 when it cannot be counted.
	Counted(instances int)
	Reachable(up bool)
}

// Value is an entry ready to be stored.
type Value struct {
	Body []byte
	Mark record.Mark
	// Keep is the entry's physical life; zero is for ever.
	Keep time.Duration
	// Generation, unless it is zero, is stored in place of the lease's: see [Tagged].
	Generation uint64
}

// HotKey is a key and an estimate of its recent reads.
type HotKey struct {
	Key  string
	Heat uint64
}

// NoListener is the [Listener] of an instance that has no L1.
type NoListener struct{}

//revive:disable:exported // The methods are those of Listener.

func (NoListener) Invalidated(string, string) {}
func (NoListener) Cleared(string)             {}
func (NoListener) Missed()                    {}
func (NoListener) Lost(time.Time)             {}
func (NoListener) Switched()                  {}
func (NoListener) Counted(int)                {}
func (NoListener) Reachable(bool)             {}
