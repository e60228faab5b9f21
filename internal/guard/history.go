package guard

import (
	"cmp"
	"math"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/highwater"
)

// KeyHistory is how a key's loads have failed since one last succeeded. With it
// the guard tells a bad row from a failing database. The zero KeyHistory is that
// of a key that has not failed, or of a load whose key is not known.
type KeyHistory struct {
	failures    int
	first, last uint64 // the failures' numbers in the group's timeline
	firstTick   uint64 // the source's tick that counted the first
	badRow      bool
	blameless   bool
}

// Blameless is the history of a load whose failure will say nothing of the database, and is to be recorded as
// [Inconclusive]. It never takes the breaker's probe, and being stopped by the breaker does not count as a failure.
func Blameless() KeyHistory { return KeyHistory{blameless: true} }

// BadRow reports whether the key failed, then another load succeeded, and then the key failed again.
func (h KeyHistory) BadRow() bool { return h.badRow }

// Compare orders keys from the likeliest to load to the least likely.
func (h KeyHistory) Compare(other KeyHistory) int {
	return cmp.Or(cmp.Compare(h.suspicion(), other.suspicion()), cmp.Compare(h.last, other.last))
}

func (h KeyHistory) suspicion() int {
	if h.badRow {
		return math.MaxInt
	}
	return h.failures
}

// timeline numbers a group's failures, and tells whether a load has succeeded
// since a given one. While no loads fail it is only read, so it costs little.
type timeline struct {
	failures atomic.Uint64
	answered atomic.Uint64 // the number of the last failure after which a load has begun and succeeded
}

func (t *timeline) succeeded(failuresBefore uint64) {
	highwater.Raise(&t.answered, failuresBefore)
}

// attempt is a key's history as a load of it begins.
type attempt struct {
	KeyHistory
	// informative is set if the key has not failed since the database last answered. Another
	// failure of a key that has would not show whether the row or the database is at fault.
	informative bool
}

func (t *timeline) attempt(past KeyHistory) attempt {
	return attempt{past, t.answered.Load() >= past.last}
}

// blame is what is at fault for a failed load.
type blame int

const (
	blameDatabase blame = iota // one more key fails
	blameUnclear               // the same key fails again, and nothing has succeeded meanwhile
	blameRow                   // the same key fails again, although other loads have succeeded
)
