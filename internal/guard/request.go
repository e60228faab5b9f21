package guard

import (
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// ErrAbandoned means that a load was dropped from the queue because nobody waited for it any longer.
var ErrAbandoned = fmt.Errorf("%w, and all of the load's callers have left", degrade.ErrOverloaded)

// Priority says how a load competes for the budget.
type Priority int

const (
	// Spare loads take only what live traffic leaves over, and are not demand.
	Spare Priority = iota
	// Renewal is Immediate, but may wait if only other tenants' loads do. A loud tenant would otherwise keep all others stale.
	Renewal
	// Immediate loads run now or not at all.
	Immediate
	// Patient loads wait for up to MaxWait.
	Patient
)

// Request describes a load to the guard.
type Request struct {
	// Tenant is whose load it is. Those without one belong to their cache.
	Tenant   string
	History  KeyHistory
	Priority Priority
	// Nested is set if another loader needs this load.
	Nested bool
	// Callers may be nil, for a load that is wanted however long it takes.
	Callers Callers
	// Permit is a zero Permit for Acquire to fill in and return, which saves an allocation. It may be nil.
	Permit *Permit
}

// Callers are those who wait for a load.
type Callers interface {
	// Deadline returns when the last of them will leave, or the zero time if one has no deadline.
	// awaited is false if all have left. It is called under the guard's lock.
	Deadline() (last time.Time, awaited bool)
	// Offers returns the channel on which a loader among them offers its slot.
	// It may return nil, unless queued is set, which says that the load is about to wait.
	Offers(queued bool) <-chan *Loan
}

// deserted reports whether all have left.
func deserted(c Callers) bool {
	if c == nil {
		return false
	}
	_, awaited := c.Deadline()
	return !awaited
}

// LacksRoom reports whether a load was refused by the rate or the limit on loads at once.
func LacksRoom(err error) bool {
	return errors.Is(err, degrade.ErrOverloaded) || errors.Is(err, degrade.ErrRateLimited)
}
