package pgfeed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

// A commit reaches the feed before other connections can see it: for a moment as a rule, and
// for as long as it waits for a synchronous standby. A key invalidated then would be loaded
// with the old row, and keep it.

const snapshotQuery = `
SELECT pg_snapshot_xmax(s)::text::bigint, ARRAY(SELECT pg_snapshot_xip(s)::text::bigint) FROM pg_current_snapshot() s`

// awaitVisible waits until a new query would see the transactions. No other instance could do better meanwhile, so it keeps the slot.
func (s *stream) awaitVisible(ctx context.Context, xids []uint32) error {
	reportAt := time.Now().Add(stallTimeout)
	for pause := time.Millisecond; len(xids) > 0; pause = min(2*pause, 20*time.Millisecond) {
		var now snapshot
		if err := s.scan(ctx, snapshotQuery, nil, &now.end, &now.running); err != nil {
			return err
		}
		if xids = slices.DeleteFunc(xids, now.sees); len(xids) == 0 {
			break
		}
		if time.Now().After(reportAt) {
			s.status.setFault(fmt.Errorf("the commit of transaction %d is not yet visible to other connections; it may be waiting for a synchronous standby", xids[0]))
			_ = s.shareProgress(ctx, s.group.Instance()) // the next check reports a failure
			// The stream is not read meanwhile, so neither side is to take the other for silent.
			s.lastHeard, reportAt = time.Now(), time.Now().Add(s.cfg.CheckInterval)
			if err := s.report(false); err != nil {
				return err
			}
		}
		if !wait.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
	return nil
}

// snapshot says which transactions a query sees. Its IDs have 64 bits, while the stream sends only the lower 32, which
// wrap around.
type snapshot struct {
	end     int64 // this and all later ones have not ended
	running []int64
}

func (s snapshot) sees(xid uint32) bool {
	return int32(xid-uint32(s.end)) < 0 && !slices.ContainsFunc(s.running, func(running int64) bool { return uint32(running) == xid })
}
