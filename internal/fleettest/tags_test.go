package fleettest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const tagsKey = "tiercache:#{tiercache}:tags1"

func rowTag(key int) string { return fmt.Sprint("row:", key) }

// tagged gives each row a tag of its own, and one that it shares with every other even or odd row.
func tagged(cfg *tiered.Config[int, row]) {
	cfg.Tags = func(_ int, r row) []string { return []string{rowTag(r.Key), parityTag(r.Key)} }
}

func parityTag(key int) string { return fmt.Sprint("parity:", key%2) }

// retag changes rows, and tells the cache only through their tags.
func (in *instance) retag(keys ...int) error {
	var tags []string
	for _, key := range keys {
		in.db.commit(key, true)
		tags = append(tags, rowTag(key))
	}
	return in.Group().Invalidate(ctx, tags...)
}

func (in *instance) awaitTags(heard int) {
	in.t.Helper()
	eventually(in.t, func() error {
		if got := in.Group().Stats().Tags.Heard; got < uint64(heard) {
			return fmt.Errorf("%d of %d tags have been heard", got, heard)
		}
		return nil
	})
}

func TestATagIsInvalidatedAcrossTheFleet(t *testing.T) {
	t.Parallel()
	for name, url := range withDocumentedACL(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cfg := newDatabase(), l2.Config{URL: url(t)}
			a, b, untagged := join(t, db, cfg, tagged), join(t, db, cfg, tagged), join(t, db, cfg)
			a.wantFrom(tiered.TierSource, span(0, 20)...)
			b.wantFrom(tiered.TierL2, span(0, 10)...)

			must(t, untagged.retag(0, 1, 10, 11))
			a.awaitTags(4)
			b.awaitTags(4)
			b.wantFrom(tiered.TierSource, 0, 10)
			a.wantFrom(tiered.TierL2, 0, 10)
			b.wantFrom(tiered.TierL1, span(2, 10)...)
			b.wantFrom(tiered.TierL2, span(12, 20)...)

			late := join(t, db, cfg, tagged)
			late.wantFrom(tiered.TierSource, 1, 11)
			late.wantFrom(tiered.TierL2, append(span(2, 11), 0)...)
			a.wantFrom(tiered.TierL2, 1, 11)
			for _, in := range []*instance{a, b, late} {
				in.wantCurrent(span(0, 20)...)
				if s := in.redis(); s.Refusals+s.Losses+s.Gaps != 0 {
					t.Errorf("on a healthy Redis: %+v", *s)
				}
			}
		})
	}
}

// taggedPair is two instances behind proxies. Redis has keys 0 to 19, a's L1 too, and b's 0 to 9.
func taggedPair(t *testing.T, cfg l2.Config) (server *redistest.Server, a, b *instance) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a, b = joinByProxy(t, db, server, cfg, tagged), joinByProxy(t, db, server, cfg, tagged)
	a.wantFrom(tiered.TierSource, span(0, 20)...)
	b.wantFrom(tiered.TierL2, span(0, 10)...)
	return server, a, b
}

func TestTagsWaitInTheOutbox(t *testing.T) {
	_, a, b := taggedPair(t, l2.Config{})
	b.disconnect()
	wantError(t, b.retag(1, 11), tiered.ErrPending)
	b.wantFrom(tiered.TierSource, 1)
	b.wantFrom(tiered.TierL1, span(0, 10)...)
	b.link.Accept()
	settle(b)
	b.wantFrom(tiered.TierSource, 11)
	b.wantFrom(tiered.TierL2, 12)
	converge(span(0, 20), a)
	if got := b.Group().Stats().Tags; got.Invalidated != 2 || got.Pending != 2 {
		t.Errorf("%+v", got)
	}
}

func TestRedisIsNotTrustedWithATagThatItLacks(t *testing.T) {
	server, _, b := taggedPair(t, l2.Config{})
	must(t, server.Client().Do(ctx, "acl", "setuser", "default", "-xadd").Err())
	wantError(t, b.retag(1, 11), tiered.ErrPending)
	b.wantFrom(tiered.TierSource, 1, 11)
	b.wantFrom(tiered.TierL2, 12)
}

func TestTagsThatOverflowTheOutboxInvalidateEveryTag(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{OutboxSize: 2})
	b.disconnect()
	wantError(t, b.retag(1, 2, 3, 11), tiered.ErrPending)
	b.link.Accept()
	settle(b)
	join(t, a.db, l2.Config{URL: server.URL()}, tagged).wantFrom(tiered.TierSource, 1, 2)
	b.wantCurrent(span(0, 20)...)
	converge(span(0, 20), a)
}

func TestTagsHoldAfterAGap(t *testing.T) {
	_, a, b := taggedPair(t, l2.Config{LogLength: 4})
	b.disconnect()
	must(t, a.retag(1, 11))
	for key := range 10 {
		must(t, a.retag(100+key))
	}
	b.link.Accept()
	b.await("the gap", func(s *tiered.RedisStats) bool { return s.Gaps > 0 && s.Following })
	b.wantFrom(tiered.TierSource, 1, 11)
	b.wantFrom(tiered.TierL2, 2, 12)
	a.wantFrom(tiered.TierL2, 1, 11)
}

func TestEntriesAreSharedAgainAfterAGapThatHadAllTheTags(t *testing.T) {
	_, a, b := taggedPair(t, l2.Config{LogLength: 4})
	b.disconnect()
	must(t, a.retag(1))
	for key := range 10 {
		must(t, a.overwrite(100+key))
	}
	b.link.Accept()
	b.await("the gap", func(s *tiered.RedisStats) bool { return s.Gaps > 0 && s.Following })
	b.wantFrom(tiered.TierSource, 1)
	a.wantFrom(tiered.TierL2, 1)
}

func TestLostTagsAreReplayed(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{})
	hearAll(a, b)
	rdb := server.Backup()
	must(t, a.retag(1, 11))
	b.awaitTags(2)
	server.Restore(rdb)
	wantReplayed(a, b)
	late := join(t, a.db, l2.Config{URL: server.URL()}, tagged)
	late.wantFrom(tiered.TierSource, 1, 11)
	late.wantFrom(tiered.TierL2, 2, 12)
	a.wantCurrent(span(0, 20)...)
	b.wantFrom(tiered.TierL1, span(2, 10)...)
}

func TestLossOfTheRecordOfTagsFailsSafe(t *testing.T) {
	for name, lose := range map[string]func(*redistest.Server, *instance) error{
		"evicted":  func(s *redistest.Server, _ *instance) error { return s.Client().Del(ctx, tagsKey).Err() },
		"replaced": func(s *redistest.Server, _ *instance) error { return s.Client().Set(ctx, tagsKey, "x", 0).Err() },
		"evicted and begun again": func(s *redistest.Server, in *instance) error {
			return errors.Join(s.Client().Del(ctx, tagsKey).Err(), in.retag(100))
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, a, b := taggedPair(t, l2.Config{})
			must(t, a.retag(11))
			observer := join(t, a.db, l2.Config{URL: server.URL()})
			must(t, lose(server, a))
			late := join(t, a.db, l2.Config{URL: server.URL()}, tagged)
			late.wantFrom(tiered.TierSource, 11)
			observer.wantLogged("record of invalidated tags")
			join(t, a.db, l2.Config{URL: server.URL()}, tagged).wantFrom(tiered.TierL2, 11)
			b.wantFrom(tiered.TierL1, span(0, 10)...)
		})
	}
}

func TestALoadThatAnUnheardTagOvertookIsNotShared(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{})
	var overtake sync.Once
	a.db.afterRead = func() (err error) {
		overtake.Do(func() { err = a.retag(50) })
		return err
	}
	must(t, server.Client().Do(ctx, "acl", "setuser", "default", "-xread").Err())
	b.await("the log to be denied", func(s *tiered.RedisStats) bool { return !s.Following })
	if old, err := b.Get(ctx, 50); err != nil || old.Version != 0 {
		t.Fatal(old, err)
	}
	a.wantFrom(tiered.TierSource, 50)

	// An instance that cannot hear asks Redis.
	must(t, a.retag(11))
	b.wantFrom(tiered.TierSource, 11)
}

// copies adds a cache whose loader reads the instance's first one, and that has the same tags.
func (in *instance) copies() *instance {
	cfg := tiered.Config[int, row]{Name: "copies", TTL: ttl, Load: func(ctx context.Context, key int) (row, error) { return in.Get(ctx, key) }}
	tagged(&cfg)
	outer := *in
	var err error
	outer.Cache, err = tiered.New(in.Group(), cfg)
	must(in.t, err)
	return &outer
}

func TestAValueBuiltOnAnEntryWithAnUnheardTagIsNotShared(t *testing.T) {
	for name, outrunTheLog := range map[string]func(b *instance) error{
		"a heartbeat":     func(b *instance) error { return b.Group().LiftLevel(ctx) },
		"its own tag":     func(b *instance) error { return b.retag(100) },
		"a look at Redis": func(b *instance) error { _, err := b.Get(ctx, 11); return err },
	} {
		t.Run(name, func(t *testing.T) {
			server, a, b := taggedPair(t, l2.Config{})
			aCopies, bCopies := a.copies(), b.copies()
			must(t, server.Client().Do(ctx, "acl", "setuser", "default", "-xread").Err())
			b.await("the log to be denied", func(s *tiered.RedisStats) bool { return !s.Following })
			must(t, a.retag(1, 11))
			must(t, outrunTheLog(b))
			_, err := bCopies.Get(ctx, 1)
			must(t, err)
			aCopies.wantCurrent(1)

			must(t, server.Client().Do(ctx, "acl", "setuser", "default", "+xread").Err())
			settle(b)
			must(t, b.waitFor(a.token()))
			bCopies.wantCurrent(1)
		})
	}
}

func TestATokenCoversATag(t *testing.T) {
	_, a, b := taggedPair(t, l2.Config{})
	b.link.Delay(5 * time.Millisecond)
	for range 20 {
		must(t, a.retag(1, 2))
		a.wantFrom(tiered.TierSource, 1)
		must(t, b.waitFor(a.token()))
		b.wantFrom(tiered.TierL2, 1)
		b.wantFrom(tiered.TierSource, 2)
		a.wantFrom(tiered.TierL2, 2)
	}
}

func TestShutdownSendsTheTagsInTheOutbox(t *testing.T) {
	_, a, b := taggedPair(t, l2.Config{})
	a.disconnect()
	wantError(t, a.retag(1, 11), tiered.ErrPending)
	shutdown := inBackground(func() error { return a.Group().Shutdown(ctx) })
	a.link.Accept()
	must(t, <-shutdown)
	b.awaitTags(2)
	b.wantFrom(tiered.TierSource, 1, 11)
}

func TestTagsHoldWhenRedisComesBackEmpty(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{})
	hearAll(a, b)
	b.disconnect()
	must(t, a.retag(1))
	server.Restore(nil)
	b.link.Accept()
	wantReplayed(a, b)
	b.wantFrom(tiered.TierSource, 1)
	b.wantFrom(tiered.TierL1, 2)
	a.wantFrom(tiered.TierL2, 1)
}
