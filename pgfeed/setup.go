package pgfeed

import (
	"cmp"
	"context"
	"errors"
	"strings"
)

// checkSetup is Start's check. It finds all that it can at once, in an order in which it is safe to mend.
func (f *Feed) checkSetup(ctx context.Context) error {
	connecting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	s, err := f.connect(connecting)
	if err != nil {
		return err
	}
	defer s.close()
	var faults []error
	for _, check := range []func(context.Context) error{s.checkServer, s.checkSlot, s.checkTables, s.checkPublication, s.checkRole} {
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
	current_setting('max_wal_senders')::int, current_setting('synchronous_standby_names'),
	current_setting('max_replication_slots')::int,
	(SELECT count(*) FROM pg_replication_slots WHERE slot_name NOT IN ($1::name, $2::name)),
	EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1::name)`

func (s *session) checkServer(ctx context.Context) error {
	var (
		version, maxSenders, maxSlots, otherSlots int
		standby, hasSlot                          bool
		walLevel, synchronous                     string
	)
	err := s.scan(ctx, serverQuery, []any{s.slot, s.temporarySlot()},
		&version, &standby, &walLevel, &maxSenders, &synchronous, &maxSlots, &otherSlots, &hasSlot)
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
		faults = append(faults, setupError("max_wal_senders is 0. Run: ALTER SYSTEM SET max_wal_senders = 10; and restart the server"))
	}
	if !hasSlot && otherSlots+2 > maxSlots {
		faults = append(faults, setupError("creating the slot takes two free ones for a moment. "+
			"Run: ALTER SYSTEM SET max_replication_slots = %d; and restart the server", otherSlots+2))
	}
	if strings.Contains(synchronous, "*") {
		// A commit would wait for the feed, which waits for the commit to become visible.
		faults = append(faults, setupError("synchronous_standby_names is %q, which would make the feed a synchronous standby. "+
			"Run: ALTER SYSTEM SET synchronous_standby_names = 'the names of your standbys'; SELECT pg_reload_conf();", synchronous))
	}
	return errors.Join(faults...)
}

func (s *session) checkSlot(ctx context.Context) error {
	_, err := s.readSlot(ctx)
	return err
}

func (s *session) checkTables(ctx context.Context) error {
	definitions, err := s.readDefinitions(ctx)
	return cmp.Or(err, faultsOf(definitions))
}

func (s *session) checkPublication(ctx context.Context) error {
	const query = `SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1::name), current_setting('server_version_num')::int`
	var (
		exists  bool
		version int
	)
	if err := s.scan(ctx, query, []any{s.cfg.Publication}, &exists, &version); err != nil || exists {
		return err
	}
	var names []string
	for _, table := range s.cfg.Tables {
		names = append(names, table.Name)
	}
	tables := strings.Join(names, ", ")
	if version >= 18_00_00 { // see member.HasUnsentStored
		tables += " WITH (publish_generated_columns = stored)"
	}
	return setupError("there is no publication %s. Run: CREATE PUBLICATION %[1]s FOR TABLE %s;", quote(s.cfg.Publication), tables)
}

func (s *session) checkRole(ctx context.Context) error {
	conn, err := s.connectForReplication(ctx)
	if err == nil {
		closeConn(conn)
	}
	return err
}
