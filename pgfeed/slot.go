package pgfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	plugin = "pgoutput"
	// maxAttempts is how many readers in a row may fail at the same place before the slot is replaced.
	maxAttempts = 3
)

var (
	errSettings = errors.New("the settings of the database or the role have changed, so the feed connects again to get them")
	errNoRedis  = errors.New("the slot is free, but this instance cannot reach Redis")
)

// slotState is the slot's row of pg_replication_slots, and where the server's log ends.
type slotState struct {
	exists, lost bool
	holderPID    uint32        // 0 if it is free
	confirmed    pglogrepl.LSN // 0 while it is being created
	// serverPosition is past every commit that is visible, which an asynchronous one is before it has been flushed.
	serverPosition, flushed pglogrepl.LSN
}

const slotQuery = `
SELECT slot_name IS NOT NULL, coalesce(wal_status = 'lost', false), coalesce(plugin = $2::name AND database = current_database(), false),
	coalesce(active_pid, 0), coalesce(confirmed_flush_lsn, '0/0')::text, pg_current_wal_insert_lsn()::text, pg_current_wal_flush_lsn()::text,
	coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint, ` + settingsQuery + `,
	starts_with(current_setting('DateStyle'), 'ISO') AND current_setting('extra_float_digits')::int > 0
FROM (SELECT) one LEFT JOIN pg_replication_slots ON slot_name = $1::name`

// readSlot reads the slot's state, and updates the held WAL in the statistics. It fails if the session has outdated settings.
func (s *session) readSlot(ctx context.Context) (slot slotState, err error) {
	var (
		usable   bool
		heldWAL  int64
		settings string
	)
	err = s.scan(ctx, slotQuery, []any{s.slot, plugin},
		&slot.exists, &slot.lost, &usable, &slot.holderPID, &slot.confirmed, &slot.serverPosition, &slot.flushed, &heldWAL, &settings, &s.printsAsStream)
	if isRefusal(err) {
		return slot, setupError("the role must be able to read the catalog: %v", err)
	} else if err != nil {
		return slot, err
	}
	s.settings = cmp.Or(s.settings, settings)
	if settings != s.settings {
		return slot, errSettings
	}
	if slot.exists && !usable {
		return slot, setupError("slot %s belongs to another database or plugin. Choose another Slot", s.slot)
	}
	// When the log ends with a page, the server gives the position after the next page's header, where no record ends.
	// No commit fits between the two: a header takes 24 or 40 bytes, and a commit more than 24.
	const smallestPage, longestHeader = 1024, 40
	if slot.flushed%smallestPage == 0 && slot.serverPosition <= slot.flushed+longestHeader {
		slot.serverPosition = slot.flushed
	}
	s.status.setHeldWAL(heldWAL)
	return slot, nil
}

// takeSlotIfFree reads the slot until something fails, creating it first if there is none. It returns nil at once if
// another instance has the slot, or if this one cannot reach Redis.
func (s *session) takeSlotIfFree(ctx context.Context) error {
	slot, err := s.readSlot(ctx)
	switch {
	case err != nil:
		return err
	case slot.holderPID != 0:
		s.status.setFault(s.checkHolder(ctx, slot))
		return nil
	case slot.lost: // it fell further behind than max_slot_wal_keep_size
		return s.dropSlot(ctx)
	}
	// Without max_slot_wal_keep_size no slot is created. One that exists is still read, or its WAL would fill the disk.
	unlimited := s.checkWALLimit(ctx)
	if !s.reachesRedis() {
		s.status.setFault(errors.Join(errNoRedis, unlimited))
		return nil
	}
	if err := cmp.Or(s.checkServer(ctx), s.checkPublication(ctx), s.readHandover(ctx)); err != nil || unlimited != nil && !slot.exists {
		return errors.Join(err, unlimited)
	}
	if slot.exists && s.handover.Attempts >= maxAttempts {
		// Whatever the cause is, in the server or here, reading the same changes again will not get past it.
		return s.dropSlot(ctx)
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
	return s.follow(ctx, conn)
}

func (s *session) reachesRedis() bool { return s.private || s.group.Stats().Redis.Up }

// dropSlot is always safe, because whoever reads the next slot clears the caches.
func (s *session) dropSlot(ctx context.Context) error {
	s.status.logger.Warn("The slot can no longer be read, and is replaced")
	return s.scan(ctx, `SELECT count(pg_drop_replication_slot(slot_name)) FROM pg_replication_slots WHERE slot_name = $1::name`, []any{s.slot}, nil)
}

// createSlot first voids the handover. Whichever instance then comes to read the new slot clears the caches.
func (s *session) createSlot(ctx context.Context, conn *pgconn.PgConn) error {
	s.handover = handover{Cause: causeNewSlot}
	if err := s.writeHandover(ctx); err != nil {
		return err
	}
	s.status.logger.Info("Creating the slot, which waits for the transactions that are writing")
	var creator sync.WaitGroup
	defer creator.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	created, began, pid := make(chan error, 1), time.Now(), conn.PID()
	creator.Go(func() {
		_, err := pglogrepl.CreateReplicationSlot(ctx, conn, s.slot, plugin,
			pglogrepl.CreateReplicationSlotOptions{Temporary: s.private, SnapshotAction: "NOEXPORT_SNAPSHOT", Mode: pglogrepl.LogicalReplication})
		created <- err
	})
	for {
		select {
		case err := <-created:
			return err
		case <-time.After(s.cfg.CheckInterval):
		}
		fault := s.checkCreation(ctx, pid, time.Since(began))
		if ctx.Err() != nil || s.sql.IsClosed() { // the server is away, and the other connection may never notice
			return cmp.Or(ctx.Err(), fault)
		}
		s.status.setFault(fault)
		s.repeatReport(ctx)
	}
}

// checkCreation names the transaction that has long kept a process from creating the slot.
func (s *session) checkCreation(ctx context.Context, creator uint32, waited time.Duration) error {
	var blockers []int32
	if err := s.scan(ctx, `SELECT pg_blocking_pids($1)`, []any{creator}, &blockers); err != nil || len(blockers) == 0 || waited < stallTimeout {
		return err
	}
	return fmt.Errorf("the slot cannot be created until an open transaction ends. %s", endAdvice(blockers[0]))
}
