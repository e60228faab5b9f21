package wire

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
)

// Why a write did not store its value.
var (
	ErrOutdated = errors.New("tiered: a newer version is already cached")
	ErrVoided   = errors.New("the lease was voided or has passed to another")
)

// Remote is one cache's part of a [Tier]. The packages entries and outbox of l2 document the methods.
type Remote interface {
	Readable() bool
	ByShard(keys []string) (indexes []int)
	Lookup(ctx context.Context, attempt *Attempt, keys []string) []Reply
	Claim(ctx context.Context, attempt *Attempt, claims []Claim, life time.Duration) []Reply
	Hold(leases []Grant, life time.Duration) (stop func())
	Commit(attempt *Attempt, fills []Fill) []FillOutcome

	Set(ctx context.Context, key string, value *Value) error
	Delete(ctx context.Context, version entryformat.Version, keys ...string) error
	Clear(ctx context.Context) error
	SweepCleared()
	Lock(ctx context.Context, key string, lost func()) (unlock func(), err error)

	ShareHot(hot []HotKey) error
	FleetHot(ctx context.Context) ([]HotKey, error)
	FirstToShed(attempt *Attempt, keys []string, life time.Duration) bool
}

// Outcome is what Redis said when it was asked for a key's entry or lease.
type Outcome uint8

const (
	// Miss means that there is no entry to use.
	Miss Outcome = iota
	// Hit comes with an entry, which may be stale.
	Hit
	// Lease means that the caller may load the key and fill it.
	Lease
	// Busy means that another instance holds the lease, or has a round under way.
	Busy
	// Unavailable means that Redis cannot be used for this key now.
	Unavailable
)

// Reply is an outcome and what goes with it.
type Reply struct {
	Outcome Outcome
	Entry   *entryformat.Entry // with Hit
	Grant   Grant              // with Lease, and with Busy if a round has begun all the same
	Holder  string             // with Busy, the id of the other's lease; empty for a round
	Writing bool               // with Holder, if that is a Set and no load
	Result  *RoundResult       // for a contended claim, with Miss, Hit or Busy
	Err     error              // with Unavailable, the cause
	// Settles, with Lease or Busy, is how much longer the mark lasts that a write has left on the key.
	Settles time.Duration
	// Seen is the start of the body that was found, usable or not. It tells that entry from any other of the key.
	Seen []byte
	// Corrupt is set if what was found is no entry.
	Corrupt bool
}

// Claim asks for a key's lease, unless Redis has an entry other than the one that an earlier reply has Seen.
type Claim struct {
	Key  string
	Seen []byte
	// ExpectAbsent is a hint that Redis has nothing under the key. If it is wrong, it costs a round trip.
	ExpectAbsent bool
	// Asked is set, to the present tick, if the key is contended, and so is loaded in rounds. The claim
	// then also takes the result of a round that began after a claim which was asked at Wanted or later.
	Asked, Wanted Tick
	// Impatient lets a round begin though another holds the lease.
	Impatient bool
}

// Tick orders the reads of one key in one process. It only grows, and is never zero.
type Tick uint64

// OverruledWait is the longest that a load which a write has overruled holds up the key's next one.
const OverruledWait = 500 * time.Millisecond

// RoundResult is what another's load has found. It may answer the reads that arrived up to Asked, and must not be stored.
type RoundResult struct {
	Entry entryformat.Entry
	Asked Tick
}

// Grant is a key's lease, taken in a generation, or its round, or both.
type Grant struct {
	Key, ID    string
	Round      string
	Generation uint64
	WasAbsent  bool // the claim expected nothing under the key, and was right
}

// Fill ends a lease and stores Value, unless that is nil.
type Fill struct {
	Grant
	Value *Value
	// With a round, Result is the body of an entry for those who wait for it, and Asked is the present tick.
	Result []byte
	Asked  Tick
}

// FillOutcome is what became of a [Fill].
type FillOutcome uint8

const (
	// Stored means that Redis has done as asked.
	Stored FillOutcome = iota
	// Lost means that a write, an eviction or time had ended the lease.
	Lost
	// Outdated means that Redis knows a newer version.
	Outdated
	// Unknown means that Redis did not answer, turned down the command, or was not asked.
	Unknown
	// Refused means that the lease held and the version passed, but Redis had no memory for the value.
	Refused
)
