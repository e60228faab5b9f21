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

// hearAll returns once each of two or more instances has read the log to where it ended, and knows the members.
func hearAll(fleet ...*instance) {
	t := fleet[0].t
	t.Helper()
	const key = 1 << 30
	for range 2 { // an instance asks for the members after the entry that tells of a change
		for _, writer := range []*instance{fleet[0], fleet[len(fleet)-1]} { // and does not hear its own
			converge([]int{key}, fleet...)
			must(t, writer.overwrite(key))
			converge([]int{key}, fleet...)
		}
	}
}

// wantReplayed requires one replay on each instance, and no new epoch.
func wantReplayed(fleet ...*instance) {
	for _, in := range fleet {
		in.t.Helper()
		in.await("a replay or a new epoch", func(s *tiered.RedisStats) bool {
			return s.Replays > 0 || strings.Contains(in.log.String(), "a new epoch")
		})
		if in.redis().Replays != 1 || strings.Contains(in.log.String(), "a new epoch") {
			in.t.Fatalf("want one replay and no new epoch:\n%s", in.log)
		}
	}
}

// wantNewEpoch requires a new epoch on each instance, and its cause in their logs.
func wantNewEpoch(cause string, fleet ...*instance) {
	for _, in := range fleet {
		in.t.Helper()
		in.await("a new epoch", func(s *tiered.RedisStats) bool { return s.Losses > 0 })
		in.wantLogged(cause)
	}
}

func awaitRecovery(t *testing.T, server *redistest.Server) {
	t.Helper()
	eventually(t, func() error {
		if open := server.Client().HGet(ctx, stateKey, "recovery1").Val(); !strings.Contains(open, " d:") {
			return fmt.Errorf("nobody has done their part in a recovery: %q", open)
		}
		return nil
	})
}

func TestLostWritesCostOnlyTheirKeys(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys  []int
		write func(in *instance, keys []int) error
	}{
		"Delete":       {[]int{1}, func(in *instance, keys []int) error { return in.overwrite(keys...) }},
		"Set":          {[]int{1}, func(in *instance, _ []int) error { return in.Set(ctx, 1, in.db.commit(1, true)) }},
		"many Deletes": {span(100, 1600), func(in *instance, keys []int) error { return in.overwrite(keys...) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{})
			a.wantCurrent(c.keys...)
			hearAll(a, b)
			rdb := server.Backup()
			heard := b.redis().Received + uint64(len(c.keys))
			must(t, c.write(a, c.keys))
			b.await("the writes", func(s *tiered.RedisStats) bool { return s.Received >= heard })
			server.Restore(rdb)

			wantReplayed(a, b)
			late := join(t, a.db, l2.Config{URL: server.URL()})
			late.wantFrom(tiered.TierSource, c.keys...)
			late.wantFrom(tiered.TierL2, span(2, 10)...)
			for _, in := range []*instance{a, b} {
				in.wantCurrent(c.keys...)
				in.wantFrom(tiered.TierL1, span(2, 10)...)
			}
			if again := a.redis().Replayed + b.redis().Replayed; again != uint64(len(c.keys)) {
				t.Errorf("%d writes were lost, and %d sent again", len(c.keys), again)
			}
		})
	}
}

func TestLostClearIsRepeatedOnce(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	hearAll(a, b)
	rdb := server.Backup()
	a.db.commit(1, true)
	must(t, a.Clear(ctx))
	converge([]int{1}, b)
	server.Restore(rdb)
	wantReplayed(a, b)
	join(t, a.db, l2.Config{URL: server.URL()}).wantCurrent(1)
	if again := a.redis().Replayed + b.redis().Replayed; again != 1 {
		t.Errorf("%d Clears were sent", again)
	}
}

func TestLostJoinCostsNothing(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	rdb := server.Backup()
	c := join(t, a.db, l2.Config{URL: server.URL()})
	must(t, c.overwrite(0))
	hearAll(a, b, c)
	server.Restore(rdb)
	wantReplayed(a, b, c)
	b.wantFrom(tiered.TierL1, span(1, 10)...)
	c.wantFrom(tiered.TierL2, span(1, 10)...)
	c.wantFrom(tiered.TierSource, 0)
}

func TestEmptyRestartKeepsL1(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"a member", "a newcomer"} {
		t.Run(first+" is first", func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{})
			hearAll(a, b)
			b.disconnect()
			must(t, a.overwrite(1))
			a.disconnect()
			server.Restore(nil)
			if first == "a newcomer" {
				join(t, a.db, l2.Config{URL: server.URL()})
			}
			b.link.Accept()
			awaitRecovery(t, server)
			a.link.Accept()
			wantReplayed(a, b)
			b.wantFrom(tiered.TierSource, 1)
			b.wantFrom(tiered.TierL1, span(2, 10)...)
			a.wantFrom(tiered.TierL1, span(2, 10)...)
		})
	}
}

func TestEmptyRestartReachesAnInstanceThatLagged(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	hearAll(a, b)
	b.disconnect()
	must(t, a.overwrite(1))
	time.Sleep(2 * time.Second) // the write falls out of what an empty restart replays
	must(t, a.Group().LiftStatic(ctx, "rows"))
	server.Restore(nil)
	awaitRecovery(t, server)
	b.link.Accept()
	wantLossNoticed([]int{1}, b)
}

// The instances that stay have no such cache, so only the log can tell them its versions.
func TestWritesOfAnInstanceThatLeftAreReplayedWithTheirVersions(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	other := func(cfg *tiered.Config[int, row]) { cfg.Name = "other" }
	db, cfg := newDatabase(), l2.Config{URL: server.URL()}
	job := join(t, db, cfg, versioned, other)
	older := []row{db.commit(1, true), db.commit(2, true)}
	job.wantCurrent(1, 2)
	hearAll(a, b)
	rdb := server.Backup()
	must(t, job.Set(ctx, 1, db.commit(1, true)))
	must(t, job.DeleteVersion(ctx, 2, db.commit(2, false).Version))
	must(t, job.Group().Close())
	hearAll(a, b)
	server.Restore(rdb)

	wantReplayed(a, b)
	late := join(t, db, cfg, versioned, other)
	for _, r := range older {
		wantError(t, late.Set(ctx, r.Key, r), tiered.ErrOutdated)
	}
	late.wantCurrent(1, 2)
	if again := a.redis().Replayed + b.redis().Replayed; again != 4 { // hearAll's key, by each of the two
		t.Errorf("%d keys were sent again, want 4", again)
	}
}

func TestLeaseThatComesBackStoresNothing(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	hearAll(a, b)
	reached, release := make(chan struct{}), make(chan struct{})
	a.db.afterRead = func() error { close(reached); <-release; return nil }
	var load sync.WaitGroup
	load.Go(func() { _, _ = b.Get(ctx, 20) })
	<-reached
	a.db.afterRead = nil
	must(t, server.Client().Persist(ctx, entryKey(20)).Err())
	rdb := server.Backup()
	received := b.redis().Received
	must(t, a.overwrite(20))
	b.await("the write", func(s *tiered.RedisStats) bool { return s.Received > received })
	server.Restore(rdb)
	wantReplayed(a, b)
	close(release)
	load.Wait()
	join(t, a.db, l2.Config{URL: server.URL()}).wantCurrent(20)
	b.wantCurrent(20)
}

func TestValueReadBeforeTheLossWasNoticedIsDropped(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	unaware := joinByProxy(t, a.db, server, l2.Config{})
	hearAll(a, b, unaware)
	unaware.disconnect()
	rdb := server.Backup()
	must(t, a.overwrite(1))
	converge([]int{1}, b)
	a.disconnect()
	b.disconnect()
	server.Restore(rdb)
	unaware.link.Accept()
	settle(unaware)
	if unaware.disagreement(1) == nil {
		t.Fatal("Redis did not come back with the old value")
	}
	a.link.Accept()
	b.link.Accept()
	wantReplayed(a, b)
	converge([]int{1}, unaware)
}

// interrupted has b wait in a recovery for a, whose write of key 1 is lost, and which is cut off.
func interrupted(t *testing.T) (server *redistest.Server, rdb []byte, a, b *instance) {
	t.Helper()
	server, a, b = pair(t, l2.Config{})
	hearAll(a, b)
	rdb = server.Backup()
	must(t, b.overwrite(2))
	hearAll(a, b)
	b.disconnect()
	must(t, a.overwrite(1))
	a.disconnect()
	server.Restore(rdb)
	b.link.Accept()
	awaitRecovery(t, server)
	return server, rdb, a, b
}

func TestNobodyReadsRedisDuringAReplay(t *testing.T) {
	t.Parallel()
	server, _, a, b := interrupted(t)
	late := start(t, a.db, l2.Config{URL: server.URL()})
	late.await("Redis", func(s *tiered.RedisStats) bool { return s.Up })
	late.wantFrom(tiered.TierSource, 1, 2)
	b.wantFrom(tiered.TierL1, 3)
	a.link.Accept()
	wantReplayed(a, b, late)
	b.wantCurrent(1, 2)
	late.wantFrom(tiered.TierL2, 3)
}

func TestWriterThatDiedMeansANewEpoch(t *testing.T) {
	t.Parallel()
	server, _, _, b := interrupted(t)
	wantNewEpoch("it may have died", b)
	b.wantCurrent(1, 2)
	join(t, b.db, l2.Config{URL: server.URL()}).wantCurrent(1, 2)
}

func TestSecondLossDuringAReplayMeansANewEpoch(t *testing.T) {
	t.Parallel()
	for _, second := range []string{"backup", "empty"} {
		t.Run(second, func(t *testing.T) {
			t.Parallel()
			server, rdb, a, b := interrupted(t)
			if second == "empty" {
				rdb = nil
			}
			server.Restore(rdb)
			wantNewEpoch("lost writes again", b)
			a.link.Accept()
			wantLossNoticed([]int{1, 2}, a, b)
			join(t, b.db, l2.Config{URL: server.URL()}).wantCurrent(1, 2)
		})
	}
}

func TestLostReplayIsReplayed(t *testing.T) {
	t.Parallel()
	server, rdb, a, b := interrupted(t)
	a.link.Accept()
	wantReplayed(a, b)
	hearAll(a, b)
	server.Restore(rdb)
	b.awaitNoticed(1)
	join(t, b.db, l2.Config{URL: server.URL()}).wantCurrent(1, 2)
	b.wantFrom(tiered.TierL1, span(3, 10)...)
}

func TestLossBeyondMemoryMeansANewEpoch(t *testing.T) {
	t.Parallel()
	t.Run("after a gap", func(t *testing.T) {
		t.Parallel()
		server, a, b := pair(t, l2.Config{LogLength: 20})
		rdb := server.Backup()
		must(t, b.overwrite(1))
		converge([]int{1}, a)
		b.disconnect()
		for key := range 30 {
			must(t, a.overwrite(100+key))
		}
		b.link.Accept()
		b.await("the gap", func(s *tiered.RedisStats) bool { return s.Gaps > 0 })
		hearAll(a, b)
		server.Restore(rdb)
		wantNewEpoch("does not reach back", a, b)
		join(t, b.db, l2.Config{URL: server.URL()}).wantCurrent(1)
	})
	t.Run("from before every instance", func(t *testing.T) {
		t.Parallel()
		server, a, b := pair(t, l2.Config{})
		rdb := server.Backup()
		must(t, a.overwrite(1))
		must(t, a.Group().Close())
		must(t, b.Group().Close())
		c := join(t, b.db, l2.Config{URL: server.URL()})
		server.Restore(rdb)
		wantNewEpoch("memory of the log covers", c)
		c.wantCurrent(1)
	})
}

// A replaced master goes on taking writes for a while. Backups stand for the two masters here.
func TestWriteToAReplacedMasterIsNotCoveredByAnEarlierEpoch(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	hearAll(a, b)
	a.disconnect()
	replaced := server.Backup()
	must(t, server.Client().Del(ctx, stateKey).Err())
	wantNewEpoch("evicted or deleted", b)
	b.wantFrom(tiered.TierSource, 1)
	b.disconnect()
	promoted := server.Backup()

	server.Restore(replaced)
	a.link.Accept()
	settle(a)
	must(t, a.overwrite(1))
	a.disconnect()
	server.Restore(promoted)
	a.link.Accept()
	b.link.Accept()
	wantLossNoticed([]int{1}, a)
	converge([]int{1}, b)
}

func TestEntryWithTheSameIDHidesNoLoss(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	hearAll(a, b)
	rdb := server.Backup()
	must(t, a.overwrite(1))
	converge([]int{1}, b)
	a.disconnect()
	b.disconnect()
	id := server.Client().XRevRangeN(ctx, logKey, "+", "-", 1).Val()[0].ID
	server.Restore(rdb)
	must(t, server.Client().XAdd(ctx, &redis.XAddArgs{Stream: logKey, ID: id, Values: []string{"1", "k OTHERWRITER0 rows 2"}}).Err())
	a.link.Accept()
	b.link.Accept()
	wantReplayed(a, b)
	join(t, b.db, l2.Config{URL: server.URL()}).wantCurrent(1)
	b.wantFrom(tiered.TierL2, 2)
}

func TestCloseReplaysWhatOnlyItKnowsToBeLost(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a := join(t, db, l2.Config{URL: server.URL()})
	a.wantCurrent(1)
	rdb := server.Backup()
	must(t, a.overwrite(1))
	server.Restore(rdb)
	_ = a.Delete(ctx, 2)
	must(t, a.Group().Close())
	late := start(t, db, l2.Config{URL: server.URL()})
	late.await("Redis", func(s *tiered.RedisStats) bool { return s.Up })
	late.wantCurrent(1)
}

func TestCloseDuringAReplayDoesNotRepeatIt(t *testing.T) {
	t.Parallel()
	const lost = 10_000
	server := redistest.Start(t)
	a := join(t, newDatabase(), l2.Config{URL: server.URL()})
	rdb := server.Backup()
	must(t, a.overwrite(span(0, lost)...))
	must(t, a.Group().LiftLevel(ctx)) // waits for a heartbeat
	server.Restore(rdb)
	eventually(t, func() error {
		if server.Client().XLen(ctx, logKey).Val() < 100 {
			return errors.New("the replay has not begun")
		}
		return nil
	})
	if must(t, a.Group().Close()); a.redis().Replayed != lost {
		t.Errorf("%d writes were lost, and %d sent again", lost, a.redis().Replayed)
	}
}

func TestPlannedFailoverUnderWritesKeepsTheEntries(t *testing.T) {
	t.Parallel()
	set, db, written := redistest.StartSentinel(t), newDatabase(), span(100, 400)
	cfg := l2.Config{URL: set.URL()}
	a, b := join(t, db, cfg), join(t, db, cfg)
	converge(span(0, 400), a, b)
	old := set.Master()
	old.WaitForReplica()
	stop := traffic(t, written, a, b)
	sentinel := redis.NewSentinelClient(&redis.Options{Addr: set.Addrs()[0]})
	defer sentinel.Close()
	eventually(t, func() error { return sentinel.Failover(context.Background(), redistest.MasterName).Err() })
	set.WaitForPromotion(old)
	wantReplayed(a, b)
	stop()

	settle(a, b)
	converge(written, a, b)
	late := join(t, db, cfg)
	late.wantCurrent(written...)
	late.wantFrom(tiered.TierL2, span(0, 100)...)
	b.wantFrom(tiered.TierL1, span(0, 100)...)
}
