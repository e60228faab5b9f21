package fleettest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// derive adds a cache whose loader gives the rows of this one. It has no tags and no versions of its own.
func (in *instance) derive(name string) *instance { return in.deriveBy(name, in.Get) }

func (in *instance) deriveBy(name string, load func(context.Context, int) (row, error)) *instance {
	outer := *in
	var err error
	outer.Cache, err = tiered.New(in.Group(), tiered.Config[int, row]{
		Name: name, TTL: ttl, NotFoundTTL: ttl, StaleFor: ttl, HotKeys: tiered.Off, Settle: tiered.Off, Load: load,
	})
	must(in.t, err)
	return &outer
}

func hearEachOther(fleet ...*instance) {
	for _, writer := range fleet {
		for _, reader := range fleet {
			reader.t.Helper()
			eventually(reader.t, func() error { return reader.waitFor(writer.token()) })
		}
	}
}

// denyTheLog keeps all instances from reading the log, and lets them use the rest of Redis.
func denyTheLog(server *redistest.Server, fleet ...*instance) (undo func()) {
	t := fleet[0].t
	must(t, server.Client().Do(ctx, "acl", "setuser", "default", "-xread").Err())
	for _, in := range fleet {
		in.await("the log to be denied", func(s *tiered.RedisStats) bool { return !s.Following })
	}
	return func() {
		must(t, server.Client().Do(ctx, "acl", "setuser", "default", "+xread").Err())
		settle(fleet...)
		hearEachOther(fleet...)
	}
}

func TestADerivedValueFollowsItsSourceAcrossTheFleet(t *testing.T) {
	t.Parallel()
	for name, url := range withDocumentedACL(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cfg := newDatabase(), l2.Config{URL: url(t)}
			top := func() *instance { return join(t, db, cfg, tagged, versioned).derive("middle").derive("top") }
			a, b, writer := top(), top(), join(t, db, cfg, tagged, versioned) // no loader of the writer reads a cache
			inv, err := tiered.NewInvalidator(l2.Config{URL: cfg.URL, Prefix: prefix, Timeout: roomyTimeout})
			must(t, err)
			defer inv.Close()
			a.wantFrom(tiered.TierSource, span(0, 20)...)
			b.wantFrom(tiered.TierL2, span(0, 10)...)

			for _, key := range []int{0, 10} {
				must(t, writer.overwrite(key))
				must(t, writer.Set(ctx, key+1, db.commit(key+1, true)))
				must(t, writer.retag(key+2))
				must(t, inv.Delete(ctx, "rows", fmt.Sprint(db.commit(key+3, true).Key)))
			}
			must(t, writer.overwrite(99)) // its token then covers the invalidator's writes
			hearEachOther(a, b, writer)
			b.wantFrom(tiered.TierSource, span(0, 4)...)
			a.wantFrom(tiered.TierL2, span(0, 4)...)
			b.wantFrom(tiered.TierL1, span(4, 10)...)
			b.wantFrom(tiered.TierL2, span(14, 20)...)

			late := top()
			late.wantFrom(tiered.TierSource, span(10, 14)...)
			late.wantFrom(tiered.TierL2, append(span(0, 10), span(14, 20)...)...)

			db.commit(5, true)
			must(t, writer.Clear(ctx))
			hearEachOther(b, writer)
			top().wantFrom(tiered.TierSource, 6)
			b.wantFrom(tiered.TierSource, 5)
			if s := b.redis(); s.Refusals+s.Losses+s.Gaps != 0 {
				t.Errorf("on a healthy Redis: %+v", *s)
			}
		})
	}
}

func TestADerivedValueFollowsASourceThatItsInstanceLacks(t *testing.T) {
	t.Parallel()
	db, cfg := newDatabase(), l2.Config{URL: redistest.Start(t).URL()}
	rows := join(t, db, cfg)
	rows.derive("copies").wantFrom(tiered.TierSource, 0, 1)
	reader := join(t, db, cfg, func(cfg *tiered.Config[int, row]) { cfg.Name = "copies" })
	reader.wantFrom(tiered.TierL2, 0, 1)
	must(t, rows.overwrite(0))
	hearEachOther(rows, reader)
	reader.wantFrom(tiered.TierSource, 0)
	reader.wantFrom(tiered.TierL1, 1)
	must(t, rows.Clear(ctx))
	hearEachOther(rows, reader)
	reader.wantFrom(tiered.TierSource, 1)
}

func TestAValueBuiltOnAnUnheardWriteIsNeverSharedAsFresh(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(a, aCopies, bCopies *instance) error{
		"a Delete of both":                      func(a, aCopies, _ *instance) error { must(a.t, a.overwrite(1)); return aCopies.Delete(ctx, 1) },
		"a Clear":                               func(a, _, _ *instance) error { a.db.commit(1, true); return a.Clear(ctx) },
		"a tag, and a Clear of the outer cache": func(a, _, bCopies *instance) error { must(a.t, a.retag(1)); return bCopies.Clear(ctx) },
		"a Delete, and a write of the builder's": func(a, _, bCopies *instance) error {
			must(a.t, a.overwrite(1))
			return bCopies.retag(100)
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, a, b := taggedPair(t, l2.Config{})
			aCopies, bCopies := a.derive("copies"), b.derive("copies")
			bCopies.wantFrom(tiered.TierSource, 0)
			hearAgain := denyTheLog(server, a, b)
			must(t, write(a, aCopies, bCopies))
			_, err := bCopies.Get(ctx, 1)
			must(t, err)
			aCopies.wantCurrent(1)
			hearAgain()
			bCopies.wantCurrent(1)
		})
	}
}

func TestADerivedValueInRedisIsNotTrustedWhileAWriteOfItsSourceIsUnsent(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{})
	a.derive("copies").wantFrom(tiered.TierSource, 1)
	bCopies := b.derive("copies")
	must(t, server.Client().Do(ctx, "acl", "setuser", "default", "-xadd").Err())
	wantError(t, b.overwrite(1), tiered.ErrPending)
	bCopies.wantCurrent(1)
}

func TestADerivedValueFollowsAWriteThatWasMissedOrLost(t *testing.T) {
	t.Parallel()
	t.Run("a gap", func(t *testing.T) {
		_, a, b := taggedPair(t, l2.Config{LogLength: 4})
		bCopies := b.derive("copies")
		bCopies.wantFrom(tiered.TierSource, 1, 2)
		b.disconnect()
		must(t, a.overwrite(append([]int{1}, span(100, 120)...)...))
		b.link.Accept()
		b.await("the gap", func(s *tiered.RedisStats) bool { return s.Gaps > 0 && s.Following })
		bCopies.wantFrom(tiered.TierSource, 1)
		bCopies.wantFrom(tiered.TierL2, 2)
	})
	t.Run("a restore", func(t *testing.T) {
		server, a, b := taggedPair(t, l2.Config{})
		a.derive("copies").wantFrom(tiered.TierSource, 1, 2)
		hearAll(a, b)
		rdb := server.Backup()
		must(t, a.overwrite(1))
		hearEachOther(a, b)
		server.Restore(rdb)
		wantReplayed(a, b)
		bCopies := b.derive("copies")
		bCopies.wantFrom(tiered.TierSource, 1)
		bCopies.wantFrom(tiered.TierL2, 2)
	})
}

func TestAListOfFiveThousandRowsIsSharedAndFollowsThem(t *testing.T) {
	t.Parallel()
	db, cfg := newDatabase(), l2.Config{URL: redistest.Start(t).URL()}
	rows := join(t, db, cfg)
	want := func(tier tiered.Tier, sum int64) {
		t.Helper()
		in := join(t, db, cfg, func(cfg *tiered.Config[int, row]) { cfg.BatchSize = 1000 })
		sums, err := tiered.New(in.Group(), tiered.Config[int, row]{Name: "sums", TTL: ttl, LoadTimeout: patience, Load: func(ctx context.Context, _ int) (sum row, err error) {
			all, err := in.GetMany(ctx, span(0, 5000))
			for _, r := range all {
				sum.Version += r.Version
			}
			return sum, err
		}})
		must(t, err)
		if got, _ := sums.Lookup(ctx, 0); got.Err != nil || got.Tier != tier || got.Value.Version != sum {
			t.Fatalf("got %+v, want %d from %v", got, sum, tier)
		}
	}
	want(tiered.TierSource, 0)
	must(t, rows.overwrite(span(5000, 5100)...))
	want(tiered.TierL2, 0)
	must(t, rows.overwrite(4321))
	want(tiered.TierSource, 1)
}

func TestAnExpiryOfASourceReachesOtherInstances(t *testing.T) {
	t.Parallel()
	db, cfg, end := newDatabase(), l2.Config{URL: redistest.Start(t).URL()}, time.Now().Add(10*time.Minute)
	expiring := func(cfg *tiered.Config[int, row]) { cfg.Expiry = func(int, row) time.Time { return end } }
	join(t, db, cfg, expiring).derive("middle").wantFrom(tiered.TierSource, 1)
	top := join(t, db, cfg, expiring).derive("middle").derive("top")
	top.wantFrom(tiered.TierSource, 1)
	status, err := top.Handle().Inspect(ctx, "1")
	if must(t, err); status.L2 == nil || status.L1.FreshFor > 10*time.Minute || status.L2.FreshFor > 10*time.Minute {
		t.Errorf("L1 has %+v, and Redis %+v", status.L1, status.L2)
	}
}

func TestADerivedValueWhoseBuildSpansAGapIsNotShared(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{LogLength: 4})
	aCopies, built, gapSeen := a.derive("copies"), make(chan struct{}), make(chan struct{})
	aCopies.wantFrom(tiered.TierSource, 0)
	bCopies := b.deriveBy("copies", func(ctx context.Context, key int) (row, error) {
		defer func() { close(built); <-gapSeen }()
		return b.Get(ctx, key)
	})
	denyTheLog(server, a, b)
	var building sync.WaitGroup
	building.Go(func() { _, _ = bCopies.Get(ctx, 1) })
	<-built
	must(t, a.overwrite(append([]int{1}, span(100, 120)...)...))
	must(t, server.Client().Do(ctx, "acl", "setuser", "default", "+xread").Err())
	b.await("the gap", func(s *tiered.RedisStats) bool { return s.Gaps > 0 && s.Following })
	close(gapSeen)
	building.Wait()
	aCopies.wantCurrent(1)
}

func TestADerivedValueIsNoStaleAnswerOnceRedisMayHaveServedOverwrittenRows(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{})
	var broken atomic.Bool
	copies := b.deriveBy("copies", func(ctx context.Context, key int) (row, error) {
		if broken.Load() {
			return row{}, errBadRow
		}
		return b.Get(ctx, key)
	})
	copies.wantFrom(tiered.TierSource, 1)
	rdb := server.Backup()
	must(t, a.overwrite(2))
	hearAll(a, b)
	a.link.Close() // so it cannot replay, and an epoch begins
	server.Restore(rdb)
	b.await("the epoch", func(s *tiered.RedisStats) bool { return s.Losses > 0 })
	broken.Store(true)
	_, err := copies.Get(ctx, 1)
	wantError(t, err, errBadRow)
}

func TestADerivedKeyThatIsWrittenAllTheTimeIsNotAnsweredFromAnInstanceThatLags(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{})
	slowly := func(in *instance) *instance {
		return in.deriveBy("copies", func(ctx context.Context, key int) (row, error) {
			time.Sleep(5 * time.Millisecond)
			return in.Get(ctx, key)
		})
	}
	aCopies, bCopies := slowly(a), slowly(b)
	aCopies.wantFrom(tiered.TierSource, 0)
	denyTheLog(server, a, b)
	must(t, a.overwrite(1))
	var busy sync.WaitGroup
	for _, copies := range []*instance{aCopies, aCopies, bCopies, bCopies} {
		busy.Go(func() {
			for range 100 {
				_ = copies.Delete(ctx, 1) // one that is pending overrules a load too
				if got, err := copies.Get(ctx, 1); copies == aCopies && err == nil && got.Version != 1 {
					t.Errorf("the writer read %+v", got)
					return
				}
			}
		})
	}
	busy.Wait()
}

func TestAValueWhoseSourceIsWrittenAllTheTimeIsLoadedInSharedRounds(t *testing.T) {
	t.Parallel()
	db, cfg := newDatabase(), l2.Config{URL: redistest.Start(t).URL()}
	var borrowed atomic.Bool
	var busy sync.WaitGroup
	deadline := time.Now().Add(patience)
	for range 3 {
		in := join(t, db, cfg)
		copies := in.deriveBy("copies", func(ctx context.Context, key int) (row, error) {
			r, err := in.Get(ctx, key)
			time.Sleep(20 * time.Millisecond)
			return r, errors.Join(err, in.overwrite(key)) // so no value outlives its load
		})
		busy.Go(func() {
			for !borrowed.Load() && time.Now().Before(deadline) {
				got, _ := copies.Lookup(ctx, 1)
				borrowed.CompareAndSwap(false, got.Tier == tiered.TierL2)
			}
		})
	}
	if busy.Wait(); !borrowed.Load() {
		t.Error("no instance was answered with another's load")
	}
}

func TestNothingIsBuiltOnARowThatOnlyASlowRedisKnowsToBeOutdated(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	must(t, join(t, db, l2.Config{URL: server.URL()}, versioned).DeleteVersion(ctx, 1, 0))
	in := joinByProxy(t, db, server, l2.Config{}, versioned)
	copies := in.derive("copies")
	in.link.Delay(25 * time.Millisecond)
	for key := 10; key < 16; key++ {
		in.wantCurrent(key)
	}
	_, err := copies.Get(ctx, 1) // from a replica that is behind
	must(t, err)
	db.commit(1, true)
	converge([]int{1}, copies)
}
