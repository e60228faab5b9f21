package l1

import (
	"math"
	"sync/atomic"
	"time"
)

// The values of Entry.renewal that are no time.
const (
	notRenewed = iota
	due
)

// RenewAt has the first hit from the given time on make the entry [Entry.Due]. A hit that uses a recent reading of the
// clock may be too early by that reading's age. No entry comes due in its last 2 ms, or more than 49 days before it expires.
// Call it once Expires is set. It may be called on an entry that is in the cache.
func (e *Entry[V]) RenewAt(at time.Duration) {
	ahead := uint32(notRenewed)
	if at < e.Expires {
		ahead = uint32(min(uint64(e.Expires-at)/uint64(time.Millisecond), math.MaxUint32))
	}
	if ahead == due {
		ahead = notRenewed
	}
	atomic.StoreUint32(&e.renewal, ahead)
}

// MarkIfDue makes the entry [Entry.Due] if a hit at the given time would.
// It writes only once, since a write takes the entry out of the other cores' caches.
func (e *Entry[V]) MarkIfDue(now time.Duration) {
	if ahead := atomic.LoadUint32(&e.renewal); now >= e.Expires-time.Duration(ahead)*time.Millisecond && ahead > due {
		atomic.CompareAndSwapUint32(&e.renewal, ahead, due)
	}
}

// Due reports whether the entry has been hit since the time given to [Entry.RenewAt], and nobody has taken its renewal.
func (e *Entry[V]) Due() bool { return atomic.LoadUint32(&e.renewal) == due }

// TakeRenewal reports true to one of those who find the entry due. It does not come due again unless RenewAt is called.
func (e *Entry[V]) TakeRenewal() bool {
	return atomic.CompareAndSwapUint32(&e.renewal, due, notRenewed)
}
