package pgfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// checkSetup returns all the faults in PostgreSQL's set-up that it can find, in an order in which they are safe to
// mend.
func (f *Feed) checkSetup(ctx context.Context) error {
	connecting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	s, err := f.connect(connecting)
	if err != nil {
		return err
	}
	defer s.close()
	var faults []error
	for _, check := range []func(context.Context) error{
		s.checkServer, s.checkWALLimit, s.checkStandbyNames, s.checkSlot, s.checkTables, s.checkRole,
	} {
		err := check(ctx)
		if err != nil && !errors.Is(err, ErrSetup) {
			return cmp.Or(errors.Join(faults...), err) // an earlier fault may be the cause
		}
		faults = append(faults, err)
	}
	return errors.Join(faults...)
}

const serverQuery = `
SELECT current_setting('server_version_num')::int, pg_is_in_recovery(), current_setting('wal_level'),
	current_setting('max_wal_senders')::int, current_setting('max_replication_slots')::int,
	(SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $1::name),
	EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1::name)`

func (s *session) checkServer(ctx context.Context) error {
	var (
		version, maxSenders, maxSlots, otherSlots int
		standby, hasSlot                          bool
		walLevel                                  string
	)
	err := s.scan(ctx, serverQuery, []any{s.slot},
		&version, &standby, &walLevel, &maxSenders, &maxSlots, &otherSlots, &hasSlot)
	switch {
	case err != nil:
		return err
	case version < 13_00_00:
		return setupError("the server is PostgreSQL %d, and the feed needs 13 or later", version/1_00_00)
	case standby:
		return setupError("the server is a standby. Point field URL at the primary")
	}
	var faults []error
	if walLevel != "logical" {
		faults = append(faults, setupError("wal_level is %s. Run: ALTER SYSTEM SET wal_level = logical; and restart the server", walLevel))
	}
	if maxSenders == 0 {
		faults = append(faults, setupError("max_wal_senders is 0. A standby stops if it has fewer than its primary, so begin with any standbys. "+
			"Run: ALTER SYSTEM SET max_wal_senders = 10; and restart the server"))
	}
	if !hasSlot && otherSlots >= maxSlots {
		faults = append(faults, setupError("the server has no free replication slot. "+
			"Run: ALTER SYSTEM SET max_replication_slots = %d; and restart the server", otherSlots+1))
	}
	return errors.Join(faults...)
}

const walLimitQuery = `
SELECT current_setting('max_slot_wal_keep_size') = '-1', EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1::name),
	(SELECT coalesce(max(pg_current_wal_lsn() - restart_lsn), 0)::bigint FROM pg_replication_slots WHERE slot_name <> $1::name)`

// checkWALLimit fails if max_slot_wal_keep_size is unlimited. That holds for a temporary slot too, which also keeps WAL
// on the disk while its reader is stalled.
func (s *session) checkWALLimit(ctx context.Context) error {
	var (
		unlimited, hasSlot bool
		heldByOthers       int64
	)
	if err := s.scan(ctx, walLimitQuery, []any{s.slot}, &unlimited, &hasSlot, &heldByOthers); err != nil || !unlimited {
		return err
	}
	fault := "max_slot_wal_keep_size is unlimited, so a slot that nobody reads keeps the log until the disk is full."
	if hasSlot && !s.private {
		fault += fmt.Sprintf(" Slot %s exists already, and is filling the disk whenever no instance reads it: "+
			"set the limit now or, if you give up the feed, call pg_drop_replication_slot('%[1]s').", s.slot)
	}
	return setupError("%s The limit holds for every slot of the server, so choose one that the disk has room for and no standby falls behind by. "+
		"Send each statement by itself. "+
		"Run: ALTER SYSTEM SET max_slot_wal_keep_size = '%dGB'; SELECT pg_reload_conf();", fault, advisedWALLimitGB(heldByOthers))
}

// advisedWALLimitGB is over twice what another slot holds, because the server gives up a slot that is past the limit.
// It moves in steps of ten, so that the fault is not logged anew at each check.
func advisedWALLimitGB(held int64) int64 { return (2*held/(10<<30) + 1) * 10 }

// checkStandbyNames fails if synchronous_standby_names matches the feed. Its error suggests no SQL, because only the
// operator knows which standbys commits have to wait for.
func (s *session) checkStandbyNames(ctx context.Context) error {
	var names string
	if err := s.scan(ctx, `SELECT current_setting('synchronous_standby_names')`, nil, &names); err != nil || !matchesFeed(names) {
		return err
	}
	return setupError("synchronous_standby_names is %q, which would make the feed a synchronous standby. "+
		"The feed therefore confirms nothing, and its slot keeps the log. List your standbys there by name, without * or %s", names, applicationName)
}

func (s *session) checkSlot(ctx context.Context) error {
	_, err := s.readSlot(ctx)
	return err
}

func (s *session) checkTables(ctx context.Context) error {
	definitions := make([]definition, len(s.cfg.Tables))
	for i, table := range s.cfg.Tables {
		var err error
		if definitions[i], err = s.readDefinition(ctx, table); err != nil {
			return err
		}
	}
	return s.diagnose(ctx, definitions)
}

// checkPublication fails only if the publication does not exist, since the slot can be read despite any other fault of
// the tables. It then returns checkTables' error, which says how to create the publication.
func (s *session) checkPublication(ctx context.Context) error {
	const query = `SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1::name)`
	var exists bool
	if err := s.scan(ctx, query, []any{s.cfg.Publication}, &exists); err != nil || exists {
		return err
	}
	return s.checkTables(ctx)
}

func (s *session) checkRole(ctx context.Context) error {
	conn, err := s.connectForReplication(ctx)
	if err == nil {
		closeConn(conn)
	}
	return err
}
