package pgfeed

import (
	"context"
	"fmt"
	"time"
)

// checkHolder finds out, on an instance that stands by, whether the process that holds the slot invalidates this instance's caches.
func (s *session) checkHolder(ctx context.Context, slot slotState) error {
	err := s.readHandover(ctx)
	if err != nil || slot.holderPID != s.lastHolder {
		s.lastHolder, s.holderSince = slot.holderPID, time.Now()
	}
	switch held := time.Since(s.holderSince); {
	case slot.confirmed == 0:
		return s.checkCreation(ctx, slot.holderPID, held)
	case s.handover.Reader == slot.holderPID:
		return s.checkReadersRules()
	case held < stallTimeout+10*s.cfg.CheckInterval: // a reader from this fleet writes its handover at each check
		return nil
	}
	return setupError("slot %s is read by process %d of PostgreSQL, for a client that does not write to this Redis under this prefix. "+
		"Give each fleet its own Slot", s.slot, slot.holderPID)
}

func (s *session) checkReadersRules() error {
	for _, r := range s.routes {
		if s.handover.lacks(r) {
			return fmt.Errorf("the active instance has no rule from table %s to cache %s, or fewer than this one; "+
				"that cache misses changes until an instance with the rule takes over", r.tableName, r.cache)
		}
	}
	return nil
}
