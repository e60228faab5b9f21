package fleettest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// job is a program that only writes.
type job struct {
	*tiered.Invalidator
	db   *database
	link *faultproxy.Proxy
}

func startJob(t testing.TB, db *database, server *redistest.Server) job {
	t.Helper()
	link := proxyTo(t, server)
	inv, err := tiered.NewInvalidator(l2.Config{Prefix: prefix, URL: "redis://" + link.Addr(), Timeout: roomyTimeout})
	must(t, err)
	t.Cleanup(func() { _ = inv.Close() })
	return job{inv, db, link}
}

func (j job) overwrite(key int) error {
	j.db.commit(key, true)
	return j.Delete(ctx, "rows", fmt.Sprint(key))
}

func (j job) vanish() {
	j.link.Refuse()
	j.link.Cut()
}

func TestInvalidatorReachesTheFleetAndIsNotCounted(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	j := startJob(t, a.db, server)
	must(t, j.overwrite(1))
	if server.Client().Exists(ctx, entryKey(1)).Val() != 0 {
		t.Error("Redis still has the entry")
	}
	converge([]int{1}, a, b)
	a.wantFrom(tiered.TierL1, 2)
	a.db.commit(2, true)
	must(t, j.Clear(ctx, "rows"))
	converge([]int{2}, a, b)
	if members, counted := server.Client().ZCard(ctx, membersKey).Val(), a.Group().Stats().Guard.Instances; members != 2 || counted != 2 {
		t.Errorf("the fleet has %d members and counts %d", members, counted)
	}
	must(t, j.Close())
	wantError(t, j.overwrite(1), tiered.ErrClosed)
}

func TestInvalidatorCountsOnlyValues(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a := join(t, db, l2.Config{URL: server.URL()}, versioned)
	must(t, a.Set(ctx, 1, db.commit(1, true)))
	must(t, a.Set(ctx, 2, db.commit(2, true)))
	must(t, a.Delete(ctx, 2)) // leaves a tombstone
	db.commit(3, false)
	_, err := a.Get(ctx, 3)
	wantError(t, err, tiered.ErrNotFound)
	must(t, server.Client().LPush(ctx, entryKey(4), "foreign").Err())
	if n := server.Client().Exists(ctx, entryKey(2), entryKey(3)).Val(); n != 2 {
		t.Fatalf("Redis has %d of the tombstone and the not-found", n)
	}

	j := startJob(t, db, server)
	if n, err := j.Count(ctx, "rows", "1", "2", "3", "4", "5"); n != 1 || err != nil {
		t.Errorf("counted %d (%v), want 1", n, err)
	}
	j.vanish()
	_, err = j.Count(ctx, "rows", "1")
	wantError(t, err, tiered.ErrUnavailable)
}

func TestInvalidatorInvalidatesTags(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{})
	j := startJob(t, a.db, server)
	a.db.commit(1, true)
	a.db.commit(11, true)
	wantError(t, j.Invalidate(ctx, rowTag(1), "", rowTag(11)), tiered.ErrInvalidTag)
	b.awaitTags(2)
	b.wantFrom(tiered.TierSource, 1, 11)
	b.wantFrom(tiered.TierL1, 2)

	j.vanish()
	a.db.commit(2, true)
	wantError(t, j.Invalidate(ctx, rowTag(2)), tiered.ErrPending)
	j.link.Accept()
	converge(span(0, 20), a, b)
	must(t, j.Close())
	wantError(t, j.Invalidate(ctx, rowTag(2)), tiered.ErrClosed)
}

func TestInvalidatorKnowsTheFleetsCaches(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	j := startJob(t, db, server)
	wantUnknown := func(err error, hint string) {
		t.Helper()
		if wantError(t, err, tiered.ErrUnknownCache); !strings.Contains(err.Error(), hint) {
			t.Errorf("%q lacks %q", err, hint)
		}
	}
	wantUnknown(j.overwrite(1), "no instance is running")

	a := join(t, db, l2.Config{URL: server.URL()}, versioned)
	older := db.commit(1, true)
	must(t, a.Set(ctx, 1, db.commit(1, true)))
	must(t, server.Client().Del(ctx, "tiercache:#{tiercache}:caches1").Err()) // as eviction would
	j = startJob(t, db, server)
	must(t, j.overwrite(2))
	wantUnknown(j.Delete(ctx, "row", "1"), "check its name")
	wantUnknown(j.Clear(ctx, "rows 1"), "no cache can have")
	wantUnknown(j.Clear(ctx, "#tags1"), "no cache can have")
	wantUnknown(j.Invalidate(ctx, "red"), "no cache with tags")

	// The service is stopped for a migration, and its entries and their versions are still in Redis.
	must(t, a.Group().Close())
	must(t, startJob(t, db, server).overwrite(1))
	a = join(t, db, l2.Config{URL: server.URL()}, versioned)
	wantError(t, a.Set(ctx, 1, older), tiered.ErrOutdated)
	a.wantFrom(tiered.TierSource, 1)
}

func TestInvalidatorReturnsNilOnlyOnceRedisHasConfirmed(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	j, unconnected := startJob(t, a.db, server), startJob(t, a.db, server)
	must(t, j.overwrite(0))
	j.vanish()
	wantError(t, j.overwrite(1), tiered.ErrPending)
	j.link.Accept()
	converge([]int{1}, a, b)

	j.vanish()
	unconnected.vanish()
	wantError(t, j.Clear(ctx, "rows"), tiered.ErrPending)
	wantError(t, j.Close(), tiered.ErrPending)
	wantError(t, unconnected.overwrite(1), tiered.ErrUnavailable)
}

func TestInvalidatorTrimsTheLogAsTheFleetDoes(t *testing.T) {
	t.Parallel()
	server, a, _ := pair(t, l2.Config{})
	inv, err := tiered.NewInvalidator(l2.Config{Prefix: prefix, URL: server.URL(), Timeout: roomyTimeout, LogLength: 1})
	must(t, err)
	defer inv.Close()
	must(t, a.overwrite(span(100, 150)...))
	must(t, inv.Delete(ctx, "rows", "1"))
	if length := server.Client().XLen(ctx, logKey).Val(); length < 50 {
		t.Errorf("the log has %d entries", length)
	}
}

// code is a key type that reads either case and writes lower case.
type code struct{ text string }

func (c code) MarshalText() ([]byte, error) { return []byte(c.text), nil }

func (c *code) UnmarshalText(text []byte) error {
	if c.text = strings.ToLower(string(text)); len(text) != 3 {
		return fmt.Errorf("a code has three letters")
	}
	return nil
}

func TestInvalidatorsMisspeltKeyIsNeverSilent(t *testing.T) {
	t.Parallel()
	server, a, _ := pair(t, l2.Config{})
	j := startJob(t, a.db, server)
	a.db.commit(2, true)
	wantError(t, j.Delete(ctx, "rows", "01", "2", "x"), tiered.ErrInvalidKey)
	converge([]int{2}, a)

	codes, err := tiered.New(a.Group(), tiered.Config[code, row]{
		Name: "codes", TTL: ttl, Load: func(ctx context.Context, _ code) (row, error) { return a.db.load(ctx, 1) },
	})
	must(t, err)
	_, err = codes.Get(ctx, code{"abc"})
	must(t, err)
	want := a.db.commit(1, true)
	must(t, j.Delete(ctx, "codes", "ABC"))
	a.wantLogged("spells keys another way")
	settle(a)
	if got, err := codes.Get(ctx, code{"abc"}); got != want {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
	must(t, j.Delete(ctx, "codes", "abcd"))
	a.wantLogged("invalidated nothing")
}

func TestInvalidatorsLostWritesAreReplayed(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(j job, a, b *instance){
		"by itself": func(j job, a, b *instance) {
			hearAll(a, b)
			a.disconnect()
			b.disconnect()
			must(a.t, j.overwrite(1))
		},
		"by the fleet once it has closed": func(j job, a, b *instance) {
			must(a.t, j.overwrite(1))
			must(a.t, j.Close())
			hearAll(a, b)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{})
			rdb := server.Backup()
			j := startJob(t, a.db, server)
			must(t, j.overwrite(0))
			write(j, a, b)
			server.Restore(rdb)
			a.link.Accept()
			b.link.Accept()
			wantReplayed(a, b)
			b.wantCurrent(0, 1)
			late := join(t, a.db, l2.Config{URL: server.URL()})
			late.wantCurrent(0, 1)
			late.wantFrom(tiered.TierL2, span(2, 10)...)
		})
	}
}

// The fleet is slow, so that unless it waited to be heard the invalidator would have come and gone unheard.
func TestInvalidatorThatLeftUnheardMeansANewEpoch(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a := joinByProxy(t, db, server, l2.Config{})
	a.wantCurrent(1)
	rdb := server.Backup()
	must(t, a.overwrite(2))
	a.link.Delay(100 * time.Millisecond)
	j := startJob(t, db, server)
	must(t, j.CheckKey(ctx, "rows", "1"))
	a.disconnect()
	must(t, j.overwrite(1))
	must(t, j.Close())
	server.Restore(rdb)
	a.link.Delay(0)
	a.link.Accept()
	wantLossNoticed([]int{1}, a)
}

func TestInvalidatorThatHasLapsedIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	j := startJob(t, a.db, server)
	must(t, j.overwrite(0))
	hearAll(a, b)
	j.vanish()
	const rosterKey = "tiercache:#{tiercache}:roster1"
	for name := range server.Client().HGetAll(ctx, rosterKey).Val() {
		if strings.HasPrefix(name, "+") {
			must(t, server.Client().HSet(ctx, rosterKey, name, 1).Err()) // as half a minute would
		}
	}
	must(t, a.Group().LiftLevel(ctx)) // waits for a heartbeat
	must(t, b.Group().LiftLevel(ctx))
	hearAll(a, b)
	rdb := server.Backup()
	must(t, a.overwrite(1))
	server.Restore(rdb)
	converge([]int{1}, b)
	wantReplayed(a)
}
