package pgfeed_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
)

// newLoneFleet has servers of its own, which the test may stop.
func newLoneFleet(t *testing.T, settings ...string) *fleet {
	t.Parallel()
	return newFleet(t, pgtest.Start(t, settings...), redistest.Start(t), usersTable+threeUsers+published+`CREATE TABLE other (n int)`)
}

// cacheNewName changes user 1, and waits until the instance has cached that and the feed has recorded it.
func (in *instance) cacheNewName(name string) {
	in.t.Helper()
	in.pool.Reset() // of connections that a restart has broken
	in.db.Exec(`UPDATE users SET name = '` + name + `' WHERE id = 1`)
	in.awaitSlot(in.confirmedUpToNow())
	in.await(in.users, 1, name)
	in.warm(1)
}

func TestARowThatACrashTookBackLeavesTheCache(t *testing.T) {
	for name, restart := range map[string]bool{"of the server": true, "of one process, after which the start time is the same": false} {
		t.Run(name, func(t *testing.T) {
			f := newLoneFleet(t)
			in := f.start()
			in.awaitActive()
			walWriter := f.postgres.FreezeWALWriter()
			f.db.Exec(`SET synchronous_commit = off; UPDATE users SET name = 'lost' WHERE id = 1`)
			in.warm(1)
			in.await(in.users, 1, "lost")
			in.awaitLag(in.users, true)

			must(t, walWriter.Kill())
			if restart {
				f.postgres.Restart()
			}
			in.await(in.users, 1, "a")
			in.wantLogged("the server has crashed")
			in.awaitLag(in.users, false)
		})
	}
}

func TestARestoredSnapshotLeavesNoLaterRow(t *testing.T) {
	for name, c := range map[string]struct {
		running bool   // as the snapshot is taken
		since   string // what the restored server does before the feed reaches it
		cause   string
	}{
		"of a running server":                  {running: true, cause: "the server has crashed"},
		"of a stopped server":                  {cause: "gone back in time"},
		"that has written more than was lost":  {since: `INSERT INTO other SELECT generate_series(1, 50000)`, cause: "gone back in time"},
		"that has changed other rows as often": {since: `UPDATE users SET name = 'C' WHERE id = 3; INSERT INTO other SELECT generate_series(1, 50000)`, cause: "gone back in time"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newLoneFleet(t)
			in := f.startActive()
			if c.running {
				f.postgres.Crash()
			} else {
				f.postgres.Stop()
			}
			restore := f.postgres.Snapshot()
			f.postgres.Restart()
			in.cacheNewName("later")
			in.kill() // so that only Redis knows how far the server had got
			cached := f.open()
			cached.await(cached.users, 1, "later")

			restore()
			f.db.Exec(c.since)
			next := f.start()
			cached.await(cached.users, 1, "a")
			next.wantLogged(c.cause)
		})
	}
}

// An operator, or a tool that keeps slots across failovers, can move a slot or make it anew.
func TestASlotThatWasMovedOnLeadsToAClear(t *testing.T) {
	f := newLoneFleet(t)
	in := f.startActive()
	for i, move := range []string{
		`SELECT pg_replication_slot_advance(current_database(), pg_current_wal_flush_lsn())`,
		`SELECT pg_drop_replication_slot(current_database()), pg_create_logical_replication_slot(current_database(), 'pgoutput')`,
	} {
		in.feed.Close()
		f.awaitSlot("NOT active")
		in.warm(1)
		name := fmt.Sprint("skipped", i)
		f.db.Exec(`UPDATE users SET name = '` + name + `'`)
		f.db.Exec(move)
		in.startFeed(in.config()).await(in.users, 1, name)
	}
	in.wantLogged("the slot is further than")
}

func TestAnotherServerWithTheSameSlotLeadsToAClear(t *testing.T) {
	f := newLoneFleet(t)
	in := f.startActive()
	other := pgtest.Start(t)
	db := other.NewDatabase(t)
	db.Exec(usersTable + `INSERT INTO users VALUES (1, 1, 'elsewhere');` + published)
	db.Exec(`SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')`)
	in.kill()

	f.moveTo(other, db)
	next := f.start()
	next.await(next.users, 1, "elsewhere")
	next.wantLogged("the server is another one")
}

func TestAFailoverLeavesNoOldRow(t *testing.T) {
	for name, synchronise := range map[string]func(*instance, *pgtest.Standby){
		"without the slot":         nil,
		"with a copy of the slot":  func(in *instance, standby *pgtest.Standby) { standby.CopySlot(in.db.Name) },
		"with a synchronised slot": synchroniseSlot,
	} {
		t.Run(name, func(t *testing.T) {
			f := newLoneFleet(t)
			reader, other := f.startActive(), f.start()
			standby := f.postgres.StartStandby("hot_standby_feedback=on")
			if synchronise != nil {
				synchronise(reader, standby)
			}
			// One change reaches the standby and not the feed, and another the feed and not the standby.
			standby.CatchUp()
			other.warm(2)
			for _, in := range []*instance{reader, other} {
				in.toPostgres.Refuse()
				in.toPostgres.Cut()
			}
			f.db.Exec(`UPDATE users SET name = 'kept' WHERE id = 2`)
			standby.CatchUp()
			standby.Stop()
			f.db.Exec(`UPDATE users SET name = 'lost' WHERE id = 1`)
			must(t, other.users.Delete(t.Context(), 1))
			other.await(other.users, 1, "lost")
			other.await(other.users, 2, "b")

			f.postgres.Crash()
			standby.Restart()
			standby.Promote()
			f.moveTo(standby.Server, standby.CopyOf(f.db))
			must(t, differs("the standby has the slot", f.slotHas("NOT temporary"), synchronise != nil))
			for _, in := range []*instance{reader, other} {
				in.toPostgres.Retarget(standby.Addr())
				in.toPostgres.Accept()
			}
			for _, in := range []*instance{reader, other} {
				in.await(in.users, 1, "a")
				in.await(in.users, 2, "kept")
				in.awaitLag(in.users, false)
			}
			other.cacheNewName("after")
		})
	}
}

// synchroniseSlot has PostgreSQL keep the slot on the standby.
func synchroniseSlot(in *instance, standby *pgtest.Standby) {
	in.needs(17)
	in.toPostgres.Refuse()
	conn, err := pgconn.Connect(in.t.Context(), in.db.URL+"&replication=database")
	must(in.t, err)
	defer conn.Close(in.t.Context())
	eventually(in.t, func() error { // the statement waits until the slot is free
		in.db.Exec(`SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = current_database()`)
		return differs("the slot is free", in.slotHas("NOT active") && conn.Exec(in.t.Context(), `ALTER_REPLICATION_SLOT `+in.db.Name+` (FAILOVER)`).Close() == nil, true)
	})
	in.toPostgres.Accept()
	copied := standby.CopyOf(in.db)
	copied.Exec(`ALTER SYSTEM SET sync_replication_slots = on`)
	copied.Exec(`SELECT pg_reload_conf()`)
	eventually(in.t, func() error {
		in.db.Exec(`SELECT pg_log_standby_snapshot(); INSERT INTO other VALUES (1)`)
		var synced bool
		copied.Scan(`SELECT EXISTS (SELECT FROM pg_replication_slots WHERE synced AND NOT temporary)`, &synced)
		return differs("the slot is synchronised", synced, true)
	})
}
