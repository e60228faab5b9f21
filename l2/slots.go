package l2

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

// Get is [Space.Lookup] for one slot after another.
//
// Deprecated: use Lookup.
func (sp *Space) Get(ctx context.Context, budget *wire.Budget, slots []*wire.Slot) {
	for _, s := range slots {
		s.Reply = sp.Lookup(ctx, budget, []string{s.Key})[0]
	}
}

// Acquire is [Space.Claim] for one slot after another.
//
// Deprecated: use Claim.
func (sp *Space) Acquire(ctx context.Context, budget *wire.Budget, slots []*wire.Slot, life time.Duration) {
	for _, s := range slots {
		s.Reply = sp.Claim(ctx, budget, []wire.Claim{{Key: s.Key, Seen: s.Reply.Seen}}, life)[0]
	}
}

// Renew is [Space.Hold] for the slots that have a lease.
//
// Deprecated: use Hold.
func (sp *Space) Renew(slots []*wire.Slot, life time.Duration) (stop func()) {
	var leases []wire.Grant
	for _, s := range slots {
		if s.Reply.Outcome == wire.Lease {
			leases = append(leases, s.Reply.Grant)
		}
	}
	return sp.Hold(leases, life)
}

// Fill is [Space.Commit] for the slots that have a lease.
//
// Deprecated: use Commit.
func (sp *Space) Fill(budget *wire.Budget, slots []*wire.Slot) {
	for _, s := range slots {
		if s.Reply.Outcome == wire.Lease {
			s.Filled = sp.Commit(budget, []wire.Fill{{Grant: s.Reply.Grant, Value: s.Value}})[0]
		}
	}
}
