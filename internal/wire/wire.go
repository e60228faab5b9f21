// Package wire holds the types that pass between package tiered and the Redis
// tier, so that neither has to export them.
package wire

import (
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/tally"
)

// Why Redis did not store a value.
var (
	ErrOutdated = errors.New("tiered: a newer version is already cached")
	ErrVoided   = errors.New("the lease was voided or has passed to another")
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

// Slot is one key on its way through Redis. Each step leaves its outcome in it.
type Slot struct {
	Key string
	// Err is set once Redis has failed this key. Later steps pass it over.
	Err error
	// Entry is set when a step found an entry that the caller had not seen.
	Entry *record.Entry
	// Corrupt is set when a step found something that is no entry.
	Corrupt bool
	// Seen is the stamp of the last record found.
	Seen []byte
	// Token is set while the caller holds the key's lease, taken in Generation.
	Token      string
	Generation uint64
	// Holder is the last of the Holders leases that the caller has found taken.
	Holder  string
	Holders int
	// Fill is what to store under the lease; nil gives the lease up.
	Fill *Value
}

// Value is an entry ready to be stored.
type Value struct {
	Body []byte
	Mark record.Mark
	// Keep is the entry's physical life; zero is for ever.
	Keep time.Duration
}

// HotKey is a key and an estimate of its recent reads.
type HotKey struct {
	Key  string
	Heat uint64
}

// Status is the Redis tier's state and counters.
type Status struct {
	Up, Following      bool
	Lag                time.Duration
	Outbox             int
	Failures, Refusals uint64
	Gaps, Losses       uint64
	Sent, Received     uint64
	LastError          string
	LastErrorAt        time.Time
	Latency            *tally.Latency
}
