// Package wire holds what passes between package tiered and the Redis tier, so that neither has to export it.
//
// tier.go and remote.go have the calls that go down, and [Listener] those that come back up. noredis.go
// is the tier of a group without Redis, and board.go has the switches that both sides change. The other files hold the types of their arguments.
package wire

import (
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/feedlag"
)

// Attempt goes with all the calls to Redis that one read makes, so that a silent Redis costs the read its Timeout only once.
type Attempt struct{ TimedOut bool }

// Listener hears what the rest of the fleet does. Its methods must not call Redis.
type Listener interface {
	// Invalidation returns the function that drops a key from L1. It parses the key, which may run
	// a user's code, so it is called under no lock except for tags. The function runs none.
	Invalidation(cache, key string) (drop func())
	Cleared(cache string)
	// Missed means that invalidations may have been missed.
	Missed()
	// Lost means that Redis's entries are gone, or void in a new epoch. Unless since is zero,
	// Redis may have served overwritten values from then on.
	Lost(since time.Time)
	Switched()
	// Feeds gives all the reports of change feeds that Redis has, by slot.
	Feeds(map[string]feedlag.Report)
	// Counted gives the size of the fleet, or 0 when it cannot be counted.
	Counted(instances int)
	Reachable(up bool)
}

// Value is an entry ready to be stored.
type Value struct {
	Body    []byte
	Version entryformat.Version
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

func (NoListener) Invalidation(string, string) func() { return func() {} }
func (NoListener) Cleared(string)                     {}
func (NoListener) Missed()                            {}
func (NoListener) Lost(time.Time)                     {}
func (NoListener) Switched()                          {}
func (NoListener) Feeds(map[string]feedlag.Report)    {}
func (NoListener) Counted(int)                        {}
func (NoListener) Reachable(bool)                     {}
