package pgfeed_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
)

const (
	walLimit   = "max_slot_wal_keep_size"
	noWALLimit = walLimit + " is unlimited"
	noSlots    = `NOT EXISTS (SELECT FROM pg_replication_slots)`
)

func TestStartRefusesAServerWithoutAWALLimit(t *testing.T) {
	t.Parallel()
	postgres := pgtest.Start(t)
	for _, redis := range []*redistest.Server{nil, redistest.Start(t)} { // a temporary slot, and a lasting one
		f := newFleet(t, postgres, redis, usersTable+published)
		f.set(walLimit, "-1")
		f.awaitTrue(noSlots)
		in := f.open()
		statements := in.refused(in.config(), noWALLimit)
		must(t, differs("there is no slot", f.isTrue(noSlots), true))
		f.execAll(statements)
		f.awaitTrue(`current_setting('` + walLimit + `') = '10GB'`)
		in.startFeed(in.config()).awaitActive()
		in.feed.Close()
	}
}

func TestNoSlotIsCreatedOnAServerThatTurnsOutToHaveNoWALLimit(t *testing.T) {
	t.Parallel()
	f := newFleet(t, pgtest.Start(t, walLimit+"=-1"), redistest.Start(t), usersTable+published)
	in := f.open()
	in.toPostgres.Refuse()
	in.startFeed(in.config())
	in.toPostgres.Accept()
	in.awaitFault(noWALLimit)
	must(t, differs("there is no slot", f.isTrue(noSlots), true))
	f.set(walLimit, "1GB")
	in.awaitActive()
	in.awaitFault("")
}

// To stop reading would fill the disk.
func TestASlotIsStillReadWhenTheWALLimitIsRemoved(t *testing.T) {
	t.Parallel()
	f := newFleet(t, pgtest.Start(t), redistest.Start(t), usersTable+threeUsers+published)
	active, other := f.startActive(), f.start()
	f.set(walLimit, "-1")
	active.awaitFault(noWALLimit)
	active.kill()
	other.awaitActive()
	other.awaitFault(noWALLimit)
	other.warm(1)
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	other.await(other.users, 1, "A")
	f.awaitSlot(f.confirmedUpToNow())

	other.feed.Close()
	for _, part := range []string{"Slot " + f.db.Name + " exists already", "pg_drop_replication_slot('" + f.db.Name + "')"} {
		must(t, differs("statements to run, without the drop", len(other.refused(other.config(), part)), 2))
	}
}
