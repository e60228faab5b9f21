package pgfeed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/internal/wait"
)

// Publishing a table does not wait for the transactions that are writing to it, and what they have written is never sent.
// Neither is a commit from before the slot was made, which may not be visible yet. A clear covers such a writer only once
// it has ended. Most end at once, so the clear waits for a moment. After a longer one, the caches are cleared a second time.

// writerPatience is how long a clear waits for the writers.
const writerPatience = 100 * time.Millisecond

// writer is a transaction that has written to a relation and has not ended. Its fields are the columns of writersQuery.
type writer struct {
	Relation uint32
	XID      string
	PID      int32 // 0 for a prepared transaction
}

// A transaction keeps its locks until its commit is visible. It is known by its ID, which stays the same if it is prepared.
const writersQuery = `
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT DISTINCT rel.relation, own.transactionid::text, coalesce(rel.pid, 0)
FROM locks rel JOIN locks own USING (virtualtransaction)
WHERE rel.relation = ANY ($1::oid[]) AND rel.database = (SELECT oid FROM pg_database WHERE datname = current_database())
	AND rel.mode = 'RowExclusiveLock' AND own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'`

// updateWriters adds the present writers of the relations to s.writers, and removes all those that have ended.
func (s *stream) updateWriters(ctx context.Context, relations []uint32) error {
	deadline := time.Now()
	if relations != nil {
		found, err := collect(ctx, s.session, pgx.RowToStructByPos[writer], writersQuery, relations)
		if err != nil {
			return err
		}
		s.writers, s.writersSince, deadline = append(s.writers, found...), time.Now(), time.Now().Add(writerPatience)
	}
	for len(s.writers) > 0 {
		locked := make([]uint32, len(s.writers))
		for i, w := range s.writers {
			locked[i] = w.Relation
		}
		open, err := collect(ctx, s.session, pgx.RowToStructByPos[writer], writersQuery, locked)
		if err != nil {
			return err
		}
		s.writers = slices.DeleteFunc(open, func(w writer) bool {
			return !slices.ContainsFunc(s.writers, func(known writer) bool { return known.Relation == w.Relation && known.XID == w.XID })
		})
		if len(s.writers) > 0 && (time.Now().After(deadline) || !wait.Sleep(ctx, writerPatience/10)) {
			break
		}
	}
	return nil
}

// writersFault names a writer that has kept the feed blind for long.
func (s *stream) writersFault() error {
	if len(s.writers) == 0 || time.Since(s.writersSince) < stallTimeout {
		return nil
	}
	pid := slices.MaxFunc(s.writers, func(a, b writer) int { return int(a.PID - b.PID) }).PID
	return fmt.Errorf("a transaction was writing to a table before the feed could follow that, so its caches are cleared again when it ends. %s", endAdvice(pid))
}

// endAdvice says how to end the transaction of a process, or with 0 a prepared one.
func endAdvice(pid int32) string {
	if pid == 0 {
		return "It is a prepared transaction: find it in pg_prepared_xacts, and commit it or roll it back"
	}
	return fmt.Sprintf("It is that of process %d in pg_stat_activity. If it is stuck, pg_terminate_backend(%[1]d) rolls it back", pid)
}
