package pgfeed

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

// A commit reaches the feed before other connections can see it: for a moment as a rule, and
// for as long as it waits for a synchronous standby. A key invalidated then would be loaded
// with the old row, and keep it.

var errInvisible = errors.New("a commit is not yet visible to other connections; it may be waiting for a synchronous standby")

const snapshotQuery = `
SELECT pg_snapshot_xmax(s)::text::bigint, ARRAY(SELECT pg_snapshot_xip(s)::text::bigint) FROM pg_current_snapshot() s`

// awaitVisible waits until a new query would see the transactions.
func (s *session) awaitVisible(ctx context.Context, xids []uint32) error {
	deadline := time.Now().Add(stallTimeout)
	for pause := time.Millisecond; len(xids) > 0; pause = min(2*pause, 20*time.Millisecond) {
		var now snapshot
		if err := s.scan(ctx, snapshotQuery, nil, &now.end, &now.running); err != nil {
			return err
		}
		xids = slices.DeleteFunc(xids, now.sees)
		if len(xids) > 0 && (time.Now().After(deadline) || !wait.Sleep(ctx, pause)) {
			return errInvisible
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
