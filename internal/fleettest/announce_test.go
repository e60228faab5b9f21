package fleettest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// announcementLease is how long a record outlives its instance.
const announcementLease = 4 * time.Second

// openWrite returns once a Write has run announce. The Write stays open until end is called, or the test ends.
func (in *instance) openWrite(announce func(context.Context) error) (end func() error) {
	in.t.Helper()
	announced, release, done := make(chan error), make(chan struct{}), make(chan error, 1)
	go func() {
		done <- in.Group().Write(ctx, func(ctx context.Context) error {
			announced <- announce(ctx)
			<-release
			return nil
		})
	}()
	end = sync.OnceValue(func() error { close(release); return <-done })
	in.t.Cleanup(func() { _ = end() })
	must(in.t, <-announced)
	return end
}

func (in *instance) deleting(keys ...int) func(context.Context) error {
	return func(ctx context.Context) error { return in.Delete(ctx, keys...) }
}

// announcedRecords returns the heads of the records, by their fields in the shared state.
func announcedRecords(client *redis.Client) map[string]string {
	heads := map[string]string{}
	for field, head := range client.HGetAll(ctx, stateKey).Val() {
		if strings.HasPrefix(field, "announced1:") && head != "" {
			heads[field] = head
		}
	}
	return heads
}

func awaitAnnounced(t testing.TB, client *redis.Client, records int) {
	t.Helper()
	eventually(t, func() error {
		if heads := announcedRecords(client); len(heads) != records {
			return fmt.Errorf("Redis has the records %q, want %d", heads, records)
		}
		return nil
	})
}

// lapseAnnounced spares a test the wait for the leases.
func lapseAnnounced(client *redis.Client) {
	for field, head := range announcedRecords(client) {
		_, rest, _ := strings.Cut(head, " ")
		client.HSet(ctx, stateKey, field, "1 "+rest)
	}
}

func taggedByRow(cfg *tiered.Config[int, row]) {
	cfg.Tags = func(key int, _ row) []string { return []string{fmt.Sprint("row ", key)} }
}

func TestWriteReachesTheFleetAndLeavesNoRecord(t *testing.T) {
	t.Parallel()
	common, cluster := documentedACL(t)
	for name, deploy := range map[string]func(*testing.T) (string, *redistest.Server){
		"single": func(t *testing.T) (string, *redistest.Server) {
			server := redistest.Start(t, userArgs(common)...)
			return server.URL(), server
		},
		"cluster": func(t *testing.T) (string, *redistest.Server) {
			servers := redistest.StartCluster(t, userArgs(common, cluster)...)
			return servers.URL(), servers.MasterOf(stateKey)
		},
	} {
		t.Run(name+", with the documented ACL", func(t *testing.T) {
			t.Parallel()
			url, server := deploy(t)
			db, keys, cfg := newDatabase(), span(0, 20), l2.Config{URL: asUser(url)}
			a, b := join(t, db, cfg), join(t, db, cfg)
			for _, closes := range []bool{false, true} {
				converge(keys, a, b)
				end := a.openWrite(a.deleting(keys...))
				awaitAnnounced(t, server.Client(), 1)
				if closes {
					must(t, a.Group().Close())
				}
				for _, key := range keys {
					db.commit(key, true)
				}
				if must(t, end()); !closes {
					a.wantCurrent(keys...)
				}
				converge(keys, b)
				awaitAnnounced(t, server.Client(), 0)
			}
			if s := b.redis(); s.Refusals+s.Losses != 0 {
				t.Errorf("on a healthy Redis: %+v", *s)
			}
		})
	}
}

func TestWriteOfAnInstanceThatVanishesIsCarriedOut(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a := joinByProxy(t, db, server, l2.Config{}, versioned, taggedByRow)
	b, c := join(t, db, l2.Config{URL: server.URL()}, versioned, taggedByRow), join(t, db, l2.Config{URL: server.URL()}, versioned, taggedByRow)
	converge(span(0, 20), b, c)
	a.openWrite(func(ctx context.Context) error {
		return errors.Join(a.Delete(ctx, 0), a.Set(ctx, 1, row{1, 99}), a.DeleteVersion(ctx, 2, 99), a.Group().Invalidate(ctx, "row 3"))
	})
	for key := range 4 {
		db.commit(key, true)
	}
	a.disconnect()
	converge(span(0, 4), b, c)
	awaitAnnounced(t, server.Client(), 0)
	for _, in := range []*instance{b, c} {
		if in.wantFrom(tiered.TierL1, span(4, 20)...); in.redis().Losses != 0 {
			t.Errorf("an epoch began:\n%s", in.log)
		}
	}
}

func TestInstanceThatStartsLaterCarriesAWriteOutBeforeItsFirstRead(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a := joinByProxy(t, db, server, l2.Config{})
	keys := span(1, 3000) // so many that they are not carried out at once
	a.wantCurrent(span(0, 3000)...)
	a.openWrite(a.deleting(keys...))
	awaitAnnounced(t, server.Client(), 1)
	for _, key := range keys {
		db.commit(key, true)
	}
	a.disconnect()
	lapseAnnounced(server.Client())

	b := start(t, db, l2.Config{URL: server.URL(), Timeout: 5 * time.Second})
	if heads := announcedRecords(server.Client()); len(heads) > 0 {
		t.Errorf("the instance has started, and Redis still has %q", heads)
	}
	b.wantCurrent(keys...)
	b.wantFrom(tiered.TierL2, 0)
}

func TestCarrierThatLacksTheCacheKeepsItsVersions(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a := joinByProxy(t, db, server, l2.Config{}, versioned)
	join(t, db, l2.Config{URL: server.URL()}, func(cfg *tiered.Config[int, row]) { cfg.Name = "others" })
	older := db.commit(1, true)
	must(t, a.Set(ctx, 1, db.commit(1, true)))
	a.openWrite(a.deleting(1))
	db.commit(1, true)
	a.disconnect()
	lapseAnnounced(server.Client())
	awaitAnnounced(t, server.Client(), 0)

	b := join(t, db, l2.Config{URL: server.URL()}, versioned)
	wantError(t, b.Set(ctx, 1, older), tiered.ErrOutdated)
	b.wantCurrent(1)
}

func TestWriteOfVeryManyKeysIsCarriedOutAsAClear(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a, b := joinByProxy(t, db, server, l2.Config{}), join(t, db, l2.Config{URL: server.URL()})
	b.wantCurrent(1)
	a.openWrite(a.deleting(span(0, 20_000)...))
	awaitAnnounced(t, server.Client(), 1)
	db.commit(1, true)
	a.disconnect()
	lapseAnnounced(server.Client())
	converge([]int{1}, b)
	b.wantLogged("keys=0 cleared=1")
}

func TestWriteGoesOnWhileRedisIsAway(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a, b := joinByProxy(t, db, server, l2.Config{}), join(t, db, l2.Config{URL: server.URL()})
	converge([]int{1, 2}, a, b)
	a.disconnect()
	must(t, a.Group().Write(ctx, func(ctx context.Context) error {
		defer db.commit(1, true)
		return a.Delete(ctx, 1)
	}))
	a.wantCurrent(1)

	// This one is still open when Redis returns, and its instance then vanishes.
	a.openWrite(a.deleting(2))
	a.link.Accept()
	settle(a)
	converge([]int{1}, b)
	body := prefix + ":#{" + prefix + "}:announced1:" + a.Group().Stats().Instance
	redistest.Eventually(t, "only the open Write is announced", func() bool {
		return server.Client().HExists(ctx, body, "k rows 2").Val() && !server.Client().HExists(ctx, body, "k rows 1").Val()
	})
	db.commit(2, true)
	a.disconnect()
	b.wantLogged("keys=1 cleared=0") // the new epoch that may follow would hide a lost record
	converge([]int{2}, b)
}

func TestWriteThatWasCarriedOutTooEarlyIsAnnouncedAgain(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a, b := joinByProxy(t, db, server, l2.Config{}), join(t, db, l2.Config{URL: server.URL()})
	a.openWrite(a.deleting(1))
	a.disconnect()
	lapseAnnounced(server.Client())
	awaitAnnounced(t, server.Client(), 0)
	b.wantCurrent(1)

	a.link.Accept()
	awaitAnnounced(t, server.Client(), 1)
	db.commit(1, true)
	a.disconnect()
	converge([]int{1}, b)
}

func TestTransactionMayCommitLongAfterItsGroupHasClosed(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a, b := join(t, db, l2.Config{URL: server.URL()}), join(t, db, l2.Config{URL: server.URL()})
	end := a.openWrite(a.deleting(1))
	expired, cancel := context.WithCancel(ctx)
	cancel()
	wantError(t, a.Group().Shutdown(expired), context.Canceled)
	time.Sleep(announcementLease + time.Second)
	b.wantCurrent(1)
	db.commit(1, true)
	must(t, end())
	converge([]int{1}, b)
}

func TestCloseSaysThatAnOpenWriteIsNotAnnounced(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a := joinByProxy(t, db, server, l2.Config{})
	a.disconnect()
	a.openWrite(a.deleting(1))
	wantError(t, a.Group().Close(), tiered.ErrPending)
}

func TestRecordStaysUntilTheOutboxHasBeenSent(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t, userArgs([]string{"on", ">" + password, "~*", "+@all"})...), newDatabase()
	link := proxyTo(t, server)
	a, b := join(t, db, l2.Config{URL: asUser("redis://" + link.Addr())}), join(t, db, l2.Config{URL: server.URL()})
	a.link = link
	b.wantCurrent(1)
	end := a.openWrite(a.deleting(1))
	db.commit(1, true)
	// It may keep its record, and may not change an entry.
	must(t, server.Client().ACLSetUser(ctx, "cache", "resetkeys", "~"+prefix+":#*").Err())
	must(t, end())
	a.wantCurrent(1)
	time.Sleep(announcementLease / 2)
	if a.redis().Outbox == 0 {
		t.Fatal("Redis has taken the write")
	}
	a.disconnect()
	b.wantLogged("keys=1 cleared=0") // the new epoch that follows would hide a lost record
	converge([]int{1}, b)
}

func TestCarriedWriteIsReplayedAfterRedisHasLostIt(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a := join(t, db, l2.Config{URL: server.URL()})
	a.wantCurrent(1, 2)
	end := a.openWrite(a.deleting(1))
	must(t, a.Group().Close())
	b := join(t, db, l2.Config{URL: server.URL()})
	b.wantFrom(tiered.TierL2, 1, 2)
	// The copy has no record, so that only the replay can remove the old row again.
	heads := announcedRecords(server.Client())
	for saved := false; !saved; {
		for field := range heads {
			server.Client().HDel(ctx, stateKey, field)
		}
		server.Save()
		saved = len(announcedRecords(server.Client())) == 0
	}
	db.commit(1, true)
	must(t, end())
	converge([]int{1}, b)
	awaitAnnounced(t, server.Client(), 0)

	server.Restart()
	b.await("a replay", func(s *tiered.RedisStats) bool { return s.Replays+s.Losses > 0 })
	if settle(b); b.redis().Losses != 0 {
		t.Fatalf("an epoch began:\n%s", b.log)
	}
	c := join(t, db, l2.Config{URL: server.URL()})
	c.wantCurrent(1)
	c.wantFrom(tiered.TierL2, 2)
}

// slowWriter is an instance whose Redis answers, but too slowly to be in use.
func slowWriter(t *testing.T) (server *redistest.Server, slow *instance) {
	t.Parallel()
	server = redistest.Start(t)
	slow = joinByProxy(t, newDatabase(), server, l2.Config{Timeout: 40 * time.Millisecond})
	slow.link.Delay(80 * time.Millisecond)
	eventually(t, func() error {
		if _ = slow.Delete(ctx, 100); slow.redis().Up {
			return errors.New("the slow Redis is still in use")
		}
		return nil
	})
	return server, slow
}

func TestWriteIsAnnouncedToARedisThatIsTooSlowForReads(t *testing.T) {
	server, slow := slowWriter(t)
	slow.openWrite(slow.deleting(1))
	awaitAnnounced(t, server.Client(), 1)
}

func TestInstanceLeavesARedisThatIsTooSlowForReads(t *testing.T) {
	server, slow := slowWriter(t)
	wantError(t, slow.overwrite(1), tiered.ErrPending)
	must(t, slow.Group().Close())
	wantError(t, server.Client().HGet(ctx, rosterKey, slow.Group().Instance()).Err(), redis.Nil)
}

func TestWriteLeavesNoRecordThoughRedisDeniesHDEL(t *testing.T) {
	t.Parallel()
	common, _ := documentedACL(t)
	server := redistest.Start(t, userArgs(common, []string{"-hdel"})...)
	in := join(t, newDatabase(), l2.Config{URL: asUser(server.URL())})
	end := in.openWrite(in.deleting(1))
	awaitAnnounced(t, server.Client(), 1)
	must(t, end())
	awaitAnnounced(t, server.Client(), 0)
}
