package pgfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

const plugin = "pgoutput"

var errNoRedis = errors.New("the slot is free, but this instance cannot reach Redis")

// slotState is the slot's row of pg_replication_slots.
type slotState struct {
	exists, lost              bool
	readerPID                 uint32 // 0 if it is free
	serverPosition, confirmed pglogrepl.LSN
	heldWAL                   int64
}

const slotQuery = `
SELECT slot_name IS NOT NULL, coalesce(wal_status = 'lost', false), coalesce(plugin = $2::name AND database = current_database(), false),
	coalesce(active_pid, 0), pg_current_wal_flush_lsn()::text, coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint
FROM (SELECT) one LEFT JOIN pg_replication_slots ON slot_name = $1::name`

// readSlot reads the slot's state, and updates the lag and the held WAL in the statistics.
func (s *session) readSlot(ctx context.Context) (slot slotState, err error) {
	var usable bool
	at := time.Now()
	err = s.scan(ctx, slotQuery, []any{s.slot, plugin},
		&slot.exists, &slot.lost, &usable, &slot.readerPID, &slot.serverPosition, &slot.confirmed, &slot.heldWAL)
	if err != nil {
		return slot, err
	}
	if slot.exists && !usable {
		return slot, setupError("slot %s belongs to another database or plugin. Choose another Slot", s.slot)
	}
	invalidated := slot.confirmed
	if slot.readerPID != 0 && slot.readerPID == s.handover.Reader {
		invalidated = max(invalidated, s.handover.Position)
	}
	s.status.sampled(at, slot, invalidated)
	return slot, nil
}

// takeSlotIfFree reads the slot until something fails, creating it first if there is none. It returns nil at once if
// another instance has the slot, or if this one cannot reach Redis.
func (s *session) takeSlotIfFree(ctx context.Context) error {
	slot, err := s.readSlot(ctx)
	switch {
	case err != nil:
		return err
	case slot.readerPID != 0:
		s.status.setFault(s.checkReader(ctx, slot.readerPID))
		return nil
	case slot.lost: // it fell further behind than max_slot_wal_keep_size
		return s.dropSlot(ctx)
	}
	// Without max_slot_wal_keep_size no slot is created. One that exists is still read, or its WAL would fill the disk.
	unlimited := s.checkWALLimit(ctx)
	if !s.private && !s.group.Stats().Redis.Up {
		s.status.setFault(errors.Join(errNoRedis, unlimited))
		return nil
	}
	if err := cmp.Or(s.checkServer(ctx), s.checkPublication(ctx)); err != nil || unlimited != nil && !slot.exists {
		return errors.Join(err, unlimited)
	}
	conn, err := s.connectForReplication(ctx)
	if err != nil {
		return err
	}
	defer closeConn(conn)
	if !slot.exists {
		if err := s.createSlot(ctx, conn); err != nil {
			return fmt.Errorf("cannot create the slot: %w", err)
		}
	}
	err = s.follow(ctx, conn)
	if codeOf(err) == codeUndefined && !s.private {
		// The slot's next changes were made while the publication did not exist. PostgreSQL fails on them at every try,
		// so the slot has to be replaced.
		return errors.Join(err, s.dropSlot(ctx))
	}
	return err
}

// dropSlot is always safe, because whoever finds the slot gone clears the caches.
func (s *session) dropSlot(ctx context.Context) error {
	s.status.logger.Warn("The slot can no longer be read, and is replaced")
	return s.scan(ctx, `SELECT count(pg_drop_replication_slot(slot_name)) FROM pg_replication_slots WHERE slot_name = $1::name`, []any{s.slot}, nil)
}

// temporarySlot returns the name that the slot has while it is being created. Slot names are unique, so only one
// instance at a time can create it.
func (s *session) temporarySlot() string {
	if s.private {
		return s.slot
	}
	return s.slot + "_creating"
}

// createSlot creates a temporary slot, clears the caches, and only then copies the slot to a permanent one. If this
// instance died between creating a permanent slot and clearing, the next would find the slot and never learn that
// changes were missed.
func (s *session) createSlot(ctx context.Context, conn *pgconn.PgConn) error {
	s.status.logger.Info("Creating the slot, which waits for the transactions that are writing")
	_, err := pglogrepl.CreateReplicationSlot(ctx, conn, s.temporarySlot(), plugin,
		pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "NOEXPORT_SNAPSHOT", Mode: pglogrepl.LogicalReplication})
	if err != nil {
		return err
	}
	if s.private {
		return s.clearAll(ctx)
	}
	slot, err := s.readSlot(ctx)
	if err == nil && !slot.exists { // or another instance has created it meanwhile
		if err = s.clearAll(ctx); err == nil {
			err = s.scan(ctx, `SELECT pg_copy_logical_replication_slot($1, $2, false)::text`, []any{s.temporarySlot(), s.slot}, nil)
		}
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return pglogrepl.DropReplicationSlot(ctx, conn, s.temporarySlot(), pglogrepl.DropReplicationSlotOptions{})
}

// clearAll clears the caches of every rule, because a new slot does not deliver the changes made before it.
func (s *session) clearAll(ctx context.Context) error {
	definitions, err := s.readDefinitions(ctx)
	if err != nil {
		return err
	}
	if err := s.awaitEarlierTransactions(ctx); err != nil {
		return err
	}
	b := newBatch(s.cfg.Tables, s.status)
	for table := range s.cfg.Tables {
		b.addClear(table, causeNewSlot)
	}
	if err := b.send(ctx); err != nil {
		return err
	}
	s.handover = newHandover(0, s.cfg.Tables, definitions)
	_ = s.writeHandover(ctx) // the first inspection reports a failure
	return nil
}
