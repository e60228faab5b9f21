package pgfeed_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/pgfeed"
)

func TestFaults(t *testing.T) {
	parts(t, map[string]func(func(string) *fleet){
		"killed with a change in its outbox":       killedWithPendingWrites,
		"cut off from Redis":                       cutOffFromRedis,
		"frozen":                                   frozen,
		"the slot is dropped":                      droppedSlot,
		"killed while it creates the slot":         killedWhileCreating,
		"the publication is dropped":               droppedPublication,
		"another fleet has the slot":               sharedSlot,
		"a table is swapped while no feed runs":    swappedUnseen,
		"a release adds a rule":                    addedRule,
		"a release adds a rule for the same cache": secondRule,
		"a takeover clears nothing twice":          takeoverAfterRedefinition,
		"lag and WAL while nobody can follow":      lagAndWAL,
	})
}

func (in *instance) cutOffFromRedis() {
	in.toRedis.Refuse()
	in.toRedis.Cut()
}

func killedWithPendingWrites(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	active := f.open()
	cfg := active.config()
	cfg.Tables[0].Rules[0] = pgfeed.Keys(active.users, func(row pgfeed.Row) []int64 {
		active.cutOffFromRedis() // no sooner, or it would leave the slot before it has the change
		return column("id")(row)
	})
	active.startFeed(cfg).awaitActive()
	other := f.start()
	other.warm(1, 2)
	must(f.t, differs("the second instance is active", other.feed.Stats().Active, false))
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	eventually(f.t, func() error { return differs("a write is pending", active.users.Stats().Writes.Pending > 0, true) })
	time.Sleep(200 * time.Millisecond) // for a wrong feed to confirm it
	active.kill()
	other.await(other.users, 1, "A")
	must(f.t, differs("clears", other.feed.Stats().Clears, 0))
}

func cutOffFromRedis(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	active, other := f.startActive(), f.start()
	other.warm(1, 2)
	active.cutOffFromRedis()
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	other.await(other.users, 1, "A")
	other.kill()
	active.awaitFault("cannot reach Redis")

	f.db.Exec(`UPDATE users SET name = 'B' WHERE id = 2`)
	active.toRedis.Accept()
	active.await(active.users, 2, "B")
}

func frozen(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	active := f.open()
	cfg := active.config()
	cfg.URL += "&wal_sender_timeout=2s"
	active.startFeed(cfg).awaitActive()
	other := f.start()
	other.warm(1)
	active.toPostgres.Stall()
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	other.await(other.users, 1, "A")
	active.toPostgres.Resume()
	eventually(f.t, func() error { return differs("the first is still active", active.feed.Stats().Active, false) })
}

// loseSlot changes user 1 in a way that the fleet's slot never tells.
func (f *fleet) loseSlot() {
	f.awaitSlot("NOT active")
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	f.db.Exec(`SELECT pg_drop_replication_slot(current_database())`)
}

func droppedSlot(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	in := f.startActive()
	in.feed.Close()
	f.loseSlot()
	fleet := []*instance{f.open(), f.open(), f.open()}
	for _, next := range fleet {
		next.startFeed(next.config())
	}
	in.await(in.users, 1, "A")
	f.awaitSlot("active")
	var clears uint64
	for _, next := range fleet {
		clears += next.feed.Stats().Clears
	}
	must(f.t, differs("clears in the fleet", clears, 1))
}

func killedWhileCreating(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	in := f.startActive()
	in.feed.Close()
	f.loseSlot()

	// An open transaction holds the creation up until Redis is out of reach.
	commit := f.begin(`UPDATE users SET name = 'B' WHERE id = 2`)
	defer commit()
	creator := f.start()
	creator.wantLogged("waits for the transactions that are writing")
	creator.cutOffFromRedis()
	commit()
	f.awaitSlot("confirmed_flush_lsn IS NOT NULL")
	creator.kill()
	must(f.t, differs("clears before the kill", creator.feed.Stats().Clears, 0))

	f.start()
	in.await(in.users, 1, "A")
	in.await(in.users, 2, "B")
}

func droppedPublication(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	in := f.startActive()
	f.db.Exec(`DROP PUBLICATION pub`)
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	in.awaitFault("Run: CREATE PUBLICATION")
	f.db.Exec(published)
	in.awaitActive()
	in.await(in.users, 1, "A")
	in.warm(2)
	f.db.Exec(`UPDATE users SET name = 'B' WHERE id = 2`)
	in.await(in.users, 2, "B")
}

func sharedSlot(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	f.startActive()
	standby := f.start()
	elsewhere := *f // with the same prefix and rules
	elsewhere.redis = redistest.Start(f.t)
	elsewhere.start().awaitFault("its own Slot")
	standby.awaitFault("")
}

func swappedUnseen(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + `CREATE TABLE next (LIKE users INCLUDING ALL); INSERT INTO next VALUES (1, 1, 'copied');
		CREATE PUBLICATION pub FOR ALL TABLES`)
	f.startActive().kill()
	f.db.Exec(`DROP TABLE users; ALTER TABLE next RENAME TO users`)
	in := f.start()
	in.await(in.users, 1, "copied")
}

func addedRule(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published + full)
	old := f.startActive()
	f.tables = usersAndTeams
	in := f.start()
	in.warmIn(in.teams, 1)
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	f.awaitSlot(f.confirmedUpToNow())
	old.kill()
	in.await(in.teams, 1, "A b")
	in.awaitActive()
	in.awaitClears(1)

	f.tables = keysAndTags
	f.start().awaitFault("has no rule from table users to cache rosters")
}

func secondRule(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	old := f.startActive()
	f.tables = func(in *instance) []pgfeed.Table { return []pgfeed.Table{in.usersByID(), in.usersByID()} }
	in := f.start()
	in.awaitFault("or fewer than this one")
	in.awaitLag(in.users, true)
	old.feed.Close()
	in.awaitLag(in.users, false)
	in.awaitClears(1)
}

func takeoverAfterRedefinition(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	active, standby := f.startActive(), f.start()
	f.db.Exec(`ALTER PUBLICATION pub DROP TABLE users; ALTER PUBLICATION pub ADD TABLE users`)
	active.awaitClears(2)
	f.awaitInspection()
	active.kill()
	standby.awaitActive()
	standby.awaitClears(0)

	// An instance remembers the handover if Redis loses it, and one that cannot know has to clear.
	standby.toPostgres.Refuse()
	standby.toPostgres.Cut()
	standby.awaitFault("connect")
	must(f.t, f.redis.Client().Del(f.t.Context(), f.handoverKey()).Err())
	standby.toPostgres.Accept()
	standby.awaitActive()
	standby.awaitClears(0)
	standby.feed.Close()
	must(f.t, f.redis.Client().Set(f.t.Context(), f.handoverKey(), "damaged", 0).Err())
	f.startActive().awaitClears(1)
}

func lagAndWAL(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published + `CREATE TABLE other (n int)`)
	in := f.startActive()
	in.feed.Close()
	in.cutOffFromRedis()
	eventually(f.t, func() error { return differs("Redis is up", in.group.Stats().Redis.Up, false) })
	in.startFeed(in.config())
	f.db.Exec(`INSERT INTO other SELECT generate_series(1, 40000)`)
	holds := func(behind bool) error {
		stats := in.feed.Stats()
		return differs(fmt.Sprintf("behind, in %+v", stats), [2]bool{stats.Lag > 300*time.Millisecond, stats.HeldWAL > 2<<20}, [2]bool{behind, behind})
	}
	eventually(f.t, func() error { return holds(true) })

	in.toRedis.Accept() // no followed row has changed, and the slot must move all the same
	in.awaitActive()
	eventually(f.t, func() error {
		f.db.Exec(`CHECKPOINT`)
		return holds(false)
	})
}

func TestPostgresGoesAway(t *testing.T) {
	t.Parallel()
	f := newFleet(t, pgtest.Start(t), redistest.Start(t), usersTable+threeUsers+published)
	in := f.startActive()
	for i, stop := range []func(){f.postgres.Stop, f.postgres.Crash} {
		stop()
		eventually(t, func() error { return differs("a fault", in.feed.Stats().Fault != "", true) })
		in.toPostgres.Refuse()
		f.postgres.Restart()
		f.db.Exec(fmt.Sprintf(`UPDATE users SET name = 'new' WHERE id = %d`, i+1))
		in.toPostgres.Accept()
		in.await(in.users, int64(i+1), "new")
		in.awaitFault("")
	}
	must(t, differs("clears: the new slot's and the crash's", in.feed.Stats().Clears, 2))

	in.feed.Close()
	f.postgres.Stop()
	in.startFeed(in.config())
	f.postgres.Restart("max_slot_wal_keep_size=1MB")
	in.awaitActive()

	in.feed.Close()
	f.db.Exec(`UPDATE users SET name = 'new' WHERE id = 3`)
	eventually(t, func() error {
		f.db.Exec(`SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()`)
		f.db.Exec(`CHECKPOINT`)
		return differs("the slot is lost", f.slotHas("wal_status = 'lost'"), true)
	})
	in.startFeed(in.config()).await(in.users, 3, "new")
	in.wantLogged("The slot can no longer be read")
}

func TestACommitThatWaitsForAStandbyIsInvalidatedOnceVisible(t *testing.T) {
	t.Parallel()
	postgres := pgtest.Start(t, "synchronous_standby_names=absent", "synchronous_commit=local")
	f := newFleet(t, postgres, nil, usersTable+threeUsers+published) // whose temporary slot would not outlast a failure
	in := f.open()
	cfg := in.config()
	cfg.URL += "&wal_sender_timeout=4s"
	in.startFeed(cfg).awaitActive()
	in.warm(1)
	committed := make(chan error, 1)
	go func() {
		_, err := f.pool.Exec(t.Context(), `SET LOCAL synchronous_commit = on; UPDATE users SET name = 'A' WHERE id = 1`)
		committed <- err
	}()
	eventually(t, func() error { // a feed that did not wait would have these reads load the old row again
		must(t, differs("the user meanwhile", textOf(in.users.Get(t.Context(), 1)), "a"))
		return differs("the feed has waited for the commit", strings.Contains(in.log.String(), "not yet visible"), true)
	})
	time.Sleep(2 * time.Second) // for the server to drop a feed that does not reply
	in.awaitFault("not yet visible")
	in.awaitLag(in.users, true)
	f.db.Exec(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	must(t, <-committed)
	in.await(in.users, 1, "A")
	in.awaitFault("")
	f.awaitTrue(`EXISTS (SELECT FROM pg_replication_slots WHERE active)`)
	in.awaitLag(in.users, false)
	in.awaitClears(1)
}
