package pgfeed_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/pgfeed"
	"github.com/tiercache/tiercache/tiered"
)

// awaitLag waits until the cache's answers have lag, or have none.
func (in *instance) awaitLag(cache *tiered.Cache[int64, string], want bool) {
	in.t.Helper()
	eventually(in.t, func() error {
		r, _ := cache.Lookup(in.t.Context(), 3)
		return differs(fmt.Sprintf("%s has lag, with feeds %+v", cache.Name(), in.group.Stats().Feeds), r.Lag > 0, want)
	})
}

// awaitFleetFault waits for a fault of the feed, on an instance that need not run it.
func (in *instance) awaitFleetFault(part string) {
	in.t.Helper()
	eventually(in.t, func() error {
		feeds := in.group.Stats().Feeds
		return differs(fmt.Sprintf("%+v has the fault %q", feeds, part), len(feeds) == 1 && strings.Contains(feeds[0].Fault, part), true)
	})
}

func TestAFeedThatMissesWritesGivesLagOnEveryInstance(t *testing.T) {
	t.Parallel()
	for name, breakFeed := range map[string]func(reader, standby *instance) (mend func()){
		"blind to a child": func(reader, _ *instance) func() {
			reader.db.Exec(`CREATE TABLE child (PRIMARY KEY (id)) INHERITS (users)`)
			return func() { reader.db.Exec(`ALTER PUBLICATION pub ADD TABLE child`) }
		},
		"cut off from the server": func(reader, standby *instance) func() {
			for _, in := range []*instance{reader, standby} {
				in.toPostgres.Refuse()
				in.toPostgres.Cut()
			}
			return standby.toPostgres.Accept
		},
		"frozen": func(reader, _ *instance) func() {
			reader.toPostgres.Stall()
			return reader.toPostgres.Resume
		},
		"slow": func(reader, _ *instance) func() {
			reader.toPostgres.Throttle(100 << 10)
			reader.db.Exec(`INSERT INTO users SELECT n, 1, repeat('x', 1000) FROM generate_series(10, 5000) n`)
			return func() { reader.toPostgres.Throttle(0) }
		},
		"stopped everywhere": func(reader, standby *instance) func() {
			standby.feed.Close()
			reader.feed.Close()
			return func() { reader.start() }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newLoneFleet(t)
			reader, standby, without := f.startActive(), f.start(), f.open()
			fleet := []*instance{reader, standby, without}
			for _, in := range fleet {
				in.awaitLag(in.users, false)
			}
			mend := breakFeed(reader, standby)
			for _, in := range fleet {
				in.awaitLag(in.users, true)
				in.awaitLag(in.teams, false)
			}
			mend()
			for _, in := range fleet {
				in.awaitLag(in.users, false)
			}
		})
	}
}

func TestWhatIsServedIsCheckedWhileTheFeedIsBlind(t *testing.T) {
	t.Parallel()
	for name, withRedis := range map[string]bool{"with Redis": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			f := newLoneFleet(t)
			if !withRedis {
				f.redis = nil
			}
			in := f.startActive()
			if withRedis {
				in = f.open()
			}
			cards := in.addCache(tiered.Config[int64, string]{Name: "cards", Load: in.users.Get})
			strict := in.addCache(tiered.Config[int64, string]{Name: "strict", Load: in.users.Get, MaxLag: time.Second})
			f.db.Exec(`CREATE TABLE child (PRIMARY KEY (id)) INHERITS (users); INSERT INTO child VALUES (4, 1, 'd')`)
			in.awaitFleetFault("ADD TABLE ONLY public.child")
			in.await(cards, 4, "d")
			in.await(strict, 4, "d")
			eventually(t, func() error { return differs("past MaxLag", strict.Stats().Lag > time.Second, true) })

			f.db.Exec(`UPDATE child SET name = 'D'; INSERT INTO child VALUES (5, 1, 'e')`)
			must(t, differs("past MaxLag", textOf(strict.Get(t.Context(), 4)), "D"))
			must(t, differs("a new row, which the filter lacks", textOf(in.users.Get(t.Context(), 5)), "e"))
			f.db.Exec(`UPDATE child SET name = 'checked'`)
			in.await(cards, 4, "checked")
			must(t, differs("a check has found it", in.users.Stats().Checks.Changed > 0, true))
		})
	}
}

func TestATransactionThatHoldsUpTheSlotIsAFault(t *testing.T) {
	f := newLoneFleet(t)
	commit := f.begin(`INSERT INTO other VALUES (1)`)
	defer commit()
	var pid int
	f.db.Scan(`SELECT pid FROM pg_stat_activity WHERE state = 'idle in transaction'`, &pid)
	without, creator := f.open(), f.start()
	f.awaitSlot("active")
	standby := f.start()
	for _, in := range []*instance{creator, standby, without} {
		in.awaitFleetFault(fmt.Sprintf("pg_terminate_backend(%d)", pid))
		in.awaitLag(in.users, true)
	}
	commit()
	for _, in := range []*instance{creator, standby, without} {
		in.awaitLag(in.users, false)
	}
	creator.awaitFault("")
	standby.awaitFault("")
}

// The server flushes such a transaction's log only to the end of a page, which is in the middle of a record.
func TestAnOpenTransactionOnAQuietServerIsNoLag(t *testing.T) {
	f := newLoneFleet(t, "bgwriter_delay=10s")
	in := f.startActive()
	defer f.begin(`INSERT INTO other SELECT generate_series(1, 1000)`)()
	var written string
	f.db.Scan(`SELECT pg_current_wal_insert_lsn()::text`, &written)
	checks := 0
	for ; !f.isTrue(`pg_current_wal_flush_lsn() >= '` + written + `'`); checks++ {
		f.awaitInspection()
	}
	if checks > 25 {
		t.Errorf("the log was flushed only after %d checks", 2*checks)
	}
	in.awaitLag(in.users, false)
}

func TestAnIdleFeedWritesNothingToTheServer(t *testing.T) {
	f := newLoneFleet(t)
	in := f.startActive()
	const nextXID = `SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint`
	// A record of the server's own can have the feed use a transaction ID, so it takes one quiet spell of several.
	eventually(t, func() error {
		var before, after int64
		f.db.Exec(`SELECT pg_switch_wal()`) // so that the log ends with a page
		f.db.Scan(nextXID, &before)
		for range 10 {
			f.awaitInspection()
		}
		f.db.Scan(nextXID, &after)
		return differs("transaction IDs used", after-before, 0)
	})
	in.awaitLag(in.users, false)
}

func TestTheSlotMovesWhileRedisIsFull(t *testing.T) {
	f := newLoneFleet(t)
	in := f.startActive()
	must(t, f.redis.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	f.awaitSlot(f.confirmedUpToNow())
	in.await(in.users, 1, "A")
	in.awaitFault("")
}

func TestATableThatTheReaderDoesNotFollowYetGivesLag(t *testing.T) {
	f := newLoneFleet(t)
	f.db.Exec(`CREATE TABLE profiles (id bigint PRIMARY KEY); ALTER PUBLICATION pub ADD TABLE profiles`)
	old := f.startActive()
	f.tables = func(in *instance) []pgfeed.Table {
		profiles := in.usersByID()
		profiles.Name = "profiles"
		return []pgfeed.Table{in.usersByID(), profiles}
	}
	next := f.start()
	next.awaitFault("has no rule from table profiles")
	eventually(t, func() error {
		return differs("it has the old reader's report", next.group.Stats().Feeds[0].Reader, old.group.Instance())
	})
	next.awaitLag(next.users, true)
	old.feed.Close()
	next.awaitLag(next.users, false)
}

func TestAReaderThatLosesRedisLeavesTheSlotThoughNoRowChanges(t *testing.T) {
	f := newLoneFleet(t)
	reader, standby := f.startActive(), f.start()
	reader.cutOffFromRedis()
	standby.awaitActive()
	standby.awaitLag(standby.users, false)
	standby.awaitClears(0)
}

func TestLagOutlastsALossInRedisAndEndsWhenTheFeedIsRetired(t *testing.T) {
	f := newLoneFleet(t)
	reader, without := f.startActive(), f.open()
	reader.kill()
	without.awaitLag(without.users, true)
	f.redis.Kill()
	f.redis.Restore(nil)
	eventually(t, func() error {
		redis := without.group.Stats().Redis
		return differs("it has got over the loss", redis.Losses > 0 && redis.LogLag == 0, true)
	})
	time.Sleep(time.Second) // for the lag to end, if it wrongly does
	without.awaitLag(without.users, true)
	late := f.open()
	eventually(t, func() error { return differs("feeds that a new instance knows", len(late.group.Stats().Feeds), 1) })
	late.awaitLag(late.users, true)

	must(t, f.redis.Client().HDel(t.Context(), f.db.Name+":#{"+f.db.Name+"}:state", "feed1:"+f.db.Name).Err())
	for _, in := range []*instance{late, without} {
		in.awaitLag(in.users, false)
	}
}

func TestWithoutRedisAFeedOnAnotherSlotEndsTheLagOfTheOneItReplaces(t *testing.T) {
	f := newLoneFleet(t)
	f.redis = nil
	in := f.startActive()
	in.feed.Close()
	in.awaitLag(in.users, true)
	cfg := in.config()
	cfg.Slot = "renamed"
	in.startFeed(cfg).awaitLag(in.users, false)
}
