package pgfeed_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
)

const (
	standbyFault = "would make the feed a synchronous standby"
	commitWaits  = `EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')`
)

// newSynchronousFleet has a server on which only the commits of pay wait for a standby.
func newSynchronousFleet(t *testing.T, standbys string) *fleet {
	postgres := pgtest.Start(t, "synchronous_standby_names="+standbys, "synchronous_commit=local")
	return newFleet(t, postgres, redistest.Start(t), usersTable+threeUsers+published+`CREATE TABLE payments (n int)`)
}

// requireStandbys returns once commits follow the setting. The checkpointer tells them, and has read it before a second checkpoint.
func (f *fleet) requireStandbys(names string) {
	f.set("synchronous_standby_names", names)
	f.db.Exec(`CHECKPOINT; CHECKPOINT`)
}

// pay commits to a table that the feed does not follow. The channel gets the result.
func (f *fleet) pay(synchronousCommit string) <-chan error {
	conn, err := pgx.Connect(f.t.Context(), f.db.URL+"&synchronous_commit="+synchronousCommit)
	must(f.t, err)
	result := make(chan error, 1)
	var payer sync.WaitGroup
	payer.Go(func() {
		defer conn.Close(context.Background())
		_, err := conn.Exec(f.t.Context(), `INSERT INTO payments VALUES (1)`)
		result <- err
	})
	f.t.Cleanup(payer.Wait)
	return result
}

// wantWaiting requires that a commit still waits after the feed has read past it and has replied to the server.
func (in *instance) wantWaiting(result <-chan error) {
	in.t.Helper()
	eventually(in.t, func() error {
		return differs("a commit waits or has ended", len(result) > 0 || in.isTrue(commitWaits), true)
	})
	var position string
	in.db.Scan(`SELECT pg_current_wal_flush_lsn()::text`, &position)
	in.awaitTrue(`EXISTS (SELECT FROM pg_stat_replication WHERE application_name = 'pgfeed' AND write_lsn >= '` + position + `')`)
	in.awaitInspection()
	must(in.t, differs("the commit waits for a standby", in.isTrue(commitWaits), true))
}

// connectStandby returns a function that confirms all of the log so far, as a physical standby does.
func (f *fleet) connectStandby() (confirm func()) {
	ctx := f.t.Context()
	conn, err := pgconn.Connect(ctx, f.db.URL+"&replication=true&application_name=standby")
	must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	must(f.t, err)
	_, err = pglogrepl.CreateReplicationSlot(ctx, conn, "standby", "", pglogrepl.CreateReplicationSlotOptions{Temporary: true, Mode: pglogrepl.PhysicalReplication})
	must(f.t, err)
	must(f.t, pglogrepl.StartReplication(ctx, conn, "standby", system.XLogPos, pglogrepl.StartReplicationOptions{Mode: pglogrepl.PhysicalReplication}))
	f.awaitTrue(`EXISTS (SELECT FROM pg_stat_replication WHERE application_name = 'standby' AND state = 'streaming')`)
	return func() {
		var position pglogrepl.LSN
		f.db.Scan(`SELECT pg_current_wal_flush_lsn()::text`, &position)
		must(f.t, pglogrepl.SendStandbyStatusUpdate(ctx, conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: position}))
	}
}

func TestTheFeedNeverConfirmsACommitInAStandbysPlace(t *testing.T) {
	t.Parallel()
	f := newSynchronousFleet(t, "")
	in := f.startActive()
	for i, c := range []struct{ names, synchronousCommit string }{
		{"*", "on"}, {"PGfeed", "remote_write"}, {`ANY 1 (other, "pgfeed")`, "remote_apply"},
	} {
		f.requireStandbys(c.names)
		result := f.pay(c.synchronousCommit)
		in.wantWaiting(result)
		in.awaitFault(standbyFault)

		name := fmt.Sprint("name", i)
		in.warm(1)
		f.db.Exec(`UPDATE users SET name = '` + name + `'`)
		in.await(in.users, 1, name)

		f.requireStandbys("")
		must(t, <-result)
		in.awaitFault("")
		f.awaitSlot(f.confirmedUpToNow())
	}
}

// The setting can change while a confirmation is on its way, so none may cover a commit that waits, whatever the setting is.
func TestTheSlotStaysBehindACommitThatWaitsForAStandby(t *testing.T) {
	t.Parallel()
	f := newSynchronousFleet(t, "standby")
	in := f.startActive()
	f.awaitSlot(f.confirmedUpToNow())
	result := f.pay("on")
	f.awaitTrue(commitWaits)
	pastTheCommit := f.confirmedUpToNow()
	in.wantWaiting(result)
	must(t, differs("the slot is past the commit", f.slotHas(pastTheCommit), false))

	f.requireStandbys("*") // as Patroni does when it has lost the last standby
	in.wantWaiting(result)

	f.requireStandbys("standby")
	f.connectStandby()()
	must(t, <-result)
	f.awaitSlot(pastTheCommit)
}

// Of the clients that match *, the server waits for the one that it finds first.
func TestCommitsDoNotWaitForTheFeed(t *testing.T) {
	t.Parallel()
	f := newSynchronousFleet(t, "")
	in := f.startActive()
	f.awaitSlot(f.confirmedUpToNow())
	in.toPostgres.Stall()
	defer in.toPostgres.Resume()
	confirm := f.connectStandby()
	f.requireStandbys("*")
	result := f.pay("on")
	f.awaitTrue(commitWaits)
	confirm()
	select {
	case err := <-result:
		must(t, err)
	case <-time.After(10 * time.Second): // less than the server takes to drop a silent feed
		t.Fatal("the standby has confirmed the commit, and it still waits")
	}
}

func TestALongTransactionIsNoLag(t *testing.T) {
	t.Parallel()
	f := newSynchronousFleet(t, "standby")
	active, other := f.startActive(), f.start()
	commit := f.begin(`INSERT INTO payments VALUES (1)`)
	defer commit()
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	active.await(active.users, 1, "A")
	time.Sleep(time.Second) // for a lag to show
	for _, in := range []*instance{active, other} {
		eventually(t, func() error { return differs("the lag is short", in.feed.Stats().Lag < 500*time.Millisecond, true) })
	}

	// The next reader gets the update again, and must know it for the same one.
	active.kill()
	eventually(t, func() error { return differs("rows read again", other.feed.Stats().Rows, 1) })
	commit()
	f.awaitSlot(f.confirmedUpToNow())
	other.awaitClears(0)
}

func TestTheSlotMovesThoughSomeTransactionIsAlwaysOpen(t *testing.T) {
	t.Parallel()
	f := newSynchronousFleet(t, "standby")
	f.startActive()
	commit := f.begin(`INSERT INTO payments VALUES (1)`)
	defer func() { commit() }()
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	pastTheUpdate := f.confirmedUpToNow()
	eventually(t, func() error {
		next := f.begin(`INSERT INTO payments VALUES (1)`)
		commit()
		commit = next
		return differs("the slot is past the update", f.slotHas(pastTheUpdate), true)
	})
}
