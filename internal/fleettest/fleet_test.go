package fleettest

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	// patience bounds every wait, and is far below the TTL: expiry never makes a test pass.
	patience = 20 * time.Second
	ttl      = time.Hour
	// defaultTimeout is for tests of Redis's Timeout. The others get one that a busy machine can keep.
	defaultTimeout, roomyTimeout = 100 * time.Millisecond, time.Second

	prefix     = "tiercache"
	logKey     = "tiercache:#{tiercache}:log"
	stateKey   = "tiercache:#{tiercache}:state"
	membersKey = "tiercache:#{tiercache}:members"
)

var (
	ctx = context.Background()
	// clientLog is what go-redis has logged.
	clientLog logBuffer
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them run at once than there are cores. The flag still overrides this.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	redis.SetLogger(&clientLog)
	os.Exit(m.Run())
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) Printf(_ context.Context, format string, args ...any) {
	fmt.Fprintf(b, format+"\n", args...)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// instance is one member of a fleet, with one cache.
type instance struct {
	*tiered.Cache[int, row]
	t    testing.TB
	db   *database
	log  *logBuffer
	link *faultproxy.Proxy // nil if it talks to Redis directly
}

type option func(*tiered.Config[int, row])

func versioned(cfg *tiered.Config[int, row]) { cfg.Version = func(r row) int64 { return r.Version } }

// start does not wait for Redis.
func start(t testing.TB, db *database, cfg l2.Config, options ...option) *instance {
	t.Helper()
	return startGroup(t, db, tiered.GroupConfig{Redis: cfg}, options...)
}

func startGroup(t testing.TB, db *database, cfg tiered.GroupConfig, options ...option) *instance {
	t.Helper()
	in := &instance{t: t, db: db, log: new(logBuffer)}
	cfg.Redis.Timeout, cfg.Logger = cmp.Or(cfg.Redis.Timeout, roomyTimeout), slog.New(slog.NewTextHandler(in.log, nil))
	if cfg.Redis.Prefix = cmp.Or(cfg.Redis.Prefix, prefix); cfg.Redis.URL == "" && cfg.Redis.Client == nil {
		cfg.Redis = l2.Config{}
	}
	group, err := tiered.NewGroup(cfg)
	must(t, err)
	t.Cleanup(func() { _ = group.Close() })
	cache := tiered.Config[int, row]{
		Name: "rows", Load: db.load, LoadMany: db.loadMany, TTL: ttl, NotFoundTTL: ttl, StaleFor: ttl,
		IsFailure: func(err error) bool { return !errors.Is(err, errInjected) },
		Settle:    tiered.Off, // it would heal a lost write, as expiry would
	}
	for _, apply := range options {
		apply(&cache)
	}
	in.Cache, err = tiered.New(group, cache)
	must(t, err)
	return in
}

// join starts an instance and waits until it follows the log.
func join(t testing.TB, db *database, cfg l2.Config, options ...option) *instance {
	t.Helper()
	in := start(t, db, cfg, options...)
	settle(in)
	return in
}

// joinByProxy is join over a link of the instance's own.
func joinByProxy(t testing.TB, db *database, server *redistest.Server, cfg l2.Config, options ...option) *instance {
	t.Helper()
	link := proxyTo(t, server)
	cfg.URL = "redis://" + link.Addr()
	in := join(t, db, cfg, options...)
	in.link = link
	return in
}

func proxyTo(t testing.TB, server *redistest.Server) *faultproxy.Proxy {
	t.Helper()
	link, err := faultproxy.Start(server.Addr())
	must(t, err)
	t.Cleanup(link.Close)
	return link
}

func (in *instance) redis() *tiered.RedisStats { return in.Group().Stats().Redis }

func (in *instance) await(what string, holds func(*tiered.RedisStats) bool) {
	in.t.Helper()
	eventually(in.t, func() error {
		if stats := in.redis(); !holds(stats) {
			return fmt.Errorf("waiting for %s: %+v\n%s", what, *stats, in.log)
		}
		return nil
	})
}

func (in *instance) awaitDown() {
	in.t.Helper()
	in.await("Redis to be given up", func(s *tiered.RedisStats) bool { return !s.Up })
}

func (in *instance) disconnect() {
	in.t.Helper()
	in.link.Refuse()
	in.link.Cut()
	in.awaitDown()
}

func (in *instance) wantLogged(text string) {
	in.t.Helper()
	eventually(in.t, func() error {
		if !strings.Contains(in.log.String(), text) {
			return fmt.Errorf("the log lacks %q:\n%s", text, in.log)
		}
		return nil
	})
}

// overwrite changes rows in the database and deletes their keys.
func (in *instance) overwrite(keys ...int) error {
	for _, key := range keys {
		in.db.commit(key, true)
	}
	return in.Delete(ctx, keys...)
}

// disagreement says how the instance's answers differ from the database, if they do.
func (in *instance) disagreement(keys ...int) error {
	for i, got := range in.LookupMany(ctx, keys) {
		want, err := in.db.current(keys[i])
		if got.Value != want || !errors.Is(got.Err, err) || got.Stale {
			return fmt.Errorf("key %d: got %+v, but the database has %+v (absent: %t)", keys[i], got, want, err != nil)
		}
	}
	return nil
}

func (in *instance) wantCurrent(keys ...int) {
	in.t.Helper()
	must(in.t, in.disagreement(keys...))
}

func (in *instance) wantFrom(tier tiered.Tier, keys ...int) {
	in.t.Helper()
	for i, got := range in.LookupMany(ctx, keys) {
		if want, _ := in.db.current(keys[i]); got.Err != nil || got.Value != want || got.Tier != tier {
			in.t.Fatalf("key %d: got %+v, want %+v from %v\n%s", keys[i], got, want, tier, in.log)
		}
	}
}

// settle waits until each instance uses Redis, follows the log and has nothing left to send.
func settle(fleet ...*instance) {
	for _, in := range fleet {
		in.t.Helper()
		in.await("calm", func(s *tiered.RedisStats) bool { return s.Up && s.Following && s.Outbox == 0 })
	}
}

// converge waits until each instance agrees with the database.
func converge(keys []int, fleet ...*instance) {
	for _, in := range fleet {
		in.t.Helper()
		eventually(in.t, func() error { return in.disagreement(keys...) })
	}
}

func eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

// span returns the keys from first up to, but without, end.
func span(first, end int) (keys []int) {
	for key := first; key < end; key++ {
		keys = append(keys, key)
	}
	return keys
}

func entryKey(key int) string { return fmt.Sprint("tiercache:@rows:", key) }

// useEveryOperation has a write in each way, and b follow. It uses keys 0 to 49.
func useEveryOperation(t *testing.T, a, b *instance) {
	t.Helper()
	db, keys := a.db, span(0, 50)
	a.wantFrom(tiered.TierSource, keys...)
	b.wantFrom(tiered.TierL2, keys...)
	b.wantFrom(tiered.TierL1, keys...)
	for _, write := range []func() error{
		func() error { return a.overwrite(keys...) },
		func() error { return a.Set(ctx, 1, db.commit(1, true)) },
		func() error { return a.DeleteVersion(ctx, 2, db.commit(2, false).Version) },
		func() error {
			_, err := a.Update(ctx, 3, func(context.Context) (row, error) { return db.commit(3, true), nil })
			return err
		},
		func() error { db.commit(4, true); return a.Clear(ctx) },
	} {
		must(t, write())
		a.wantCurrent(keys...)
		converge(keys, b)
	}

	must(t, a.Group().SetStatic(ctx, "rows", tiered.Switch{Reason: "test"}))
	eventually(t, func() error {
		if _, err := b.Get(ctx, 0); !errors.Is(err, tiered.ErrUnavailable) {
			return errors.New("the switch has not reached the other instance")
		}
		return nil
	})
	must(t, a.Group().LiftStatic(ctx, "rows"))
	converge(keys, b)
	if journal, err := b.Group().Journal(ctx); err != nil || len(journal) == 0 || journal[0].Action != "lift" {
		t.Fatalf("the journal: %+v, %v", journal, err)
	}
	if v, err := b.Handle().Verify(ctx, "1"); err != nil || v.Finding != tiered.FoundSame || v.WritesErr != nil || len(v.Writes) < 3 {
		t.Fatalf("the verdict: %+v, %v", v, err)
	}
	for _, in := range []*instance{a, b} {
		if s := in.redis(); s.Refusals+s.Losses+s.Gaps != 0 {
			t.Fatalf("on a healthy Redis: %+v", *s)
		}
	}
}
