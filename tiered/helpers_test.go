package tiered_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/leaktest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

type (
	cache  = tiered.Cache[string, string]
	config = tiered.Config[string, string]
)

var errDatabase = errors.New("the database is down")

func TestMain(m *testing.M) { leaktest.Main(m) }

// database is a table of strings whose loads can be counted, failed and held.
type database struct {
	loads, batches atomic.Int64

	mu   sync.Mutex
	rows map[string]string
	err  error
	hold *hold
}

// hold stops one load after it has read its rows.
type hold struct{ reached, released chan struct{} }

func (h *hold) release() { close(h.released) }

func newDatabase(pairs ...string) *database {
	db := &database{rows: map[string]string{}}
	for pair := range slices.Chunk(pairs, 2) {
		db.rows[pair[0]] = pair[1]
	}
	return db
}

func (db *database) put(key, value string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rows[key] = value
}

func (db *database) fail(err error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.err = err
}

func (db *database) holdNext() *hold {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.hold = &hold{make(chan struct{}), make(chan struct{})}
	return db.hold
}

func (db *database) keys() []string {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Sorted(maps.Keys(db.rows))
}

func (db *database) query(ctx context.Context, keys ...string) (map[string]string, error) {
	db.mu.Lock()
	rows, err, h := map[string]string{}, db.err, db.hold
	for _, key := range keys {
		if value, ok := db.rows[key]; ok {
			rows[key] = value
		}
	}
	db.hold = nil
	db.mu.Unlock()
	if h != nil {
		close(h.reached)
		select {
		case <-h.released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return rows, err
}

func (db *database) load(ctx context.Context, key string) (string, error) {
	db.loads.Add(1)
	rows, err := db.query(ctx, key)
	if _, ok := rows[key]; !ok && err == nil {
		err = tiered.ErrNotFound
	}
	return rows[key], err
}

func (db *database) loadMany(ctx context.Context, keys []string) (map[string]string, error) {
	db.batches.Add(1)
	return db.query(ctx, keys...)
}

// config is a cache of the table with a TTL of exactly one minute. Settling would hide a lost write, so it is off.
func (db *database) config(changes ...func(*config)) config {
	cfg := config{Name: "rows", Load: db.load, TTL: time.Minute, Jitter: tiered.Off, Settle: tiered.Off, MaxBytes: 4 << 20}
	for _, change := range changes {
		change(&cfg)
	}
	return cfg
}

func staleForAnHour(c *config) { c.StaleFor = time.Hour }

func revalidate(c *config) { c.StaleFor, c.Revalidate = time.Hour, true }

func newGroup(t *testing.T, cfg tiered.GroupConfig) *tiered.Group {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	g, err := tiered.NewGroup(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = g.Close() })
	return g
}

func newCache[K comparable, V any](t *testing.T, g *tiered.Group, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	t.Helper()
	c, err := tiered.New(g, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// alone is a cache without Redis.
func alone[K comparable, V any](t *testing.T, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	t.Helper()
	return guarded(t, degrade.Config{}, cfg)
}

func guarded[K comparable, V any](t *testing.T, guard degrade.Config, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	t.Helper()
	return newCache(t, newGroup(t, tiered.GroupConfig{Degrade: guard}), cfg)
}

// patient is a Redis Timeout that a busy machine does not use up.
const patient = 3 * time.Second

// instance is a cache in a group of its own that is following the log.
func instance[K comparable, V any](t *testing.T, addr string, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	t.Helper()
	return instanceWith(t, l2.Config{Prefix: "tiercache", URL: "redis://" + addr, Timeout: patient}, cfg)
}

func instanceWith[K comparable, V any](t *testing.T, redis l2.Config, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	t.Helper()
	c := newCache(t, newGroup(t, tiered.GroupConfig{Redis: redis}), cfg)
	awaitRedis(t, c.Group(), true)
	return c
}

func awaitRedis(t *testing.T, g *tiered.Group, up bool) {
	t.Helper()
	eventually(t, "Redis's state to change", func() bool {
		s := g.Stats().Redis
		return s.Up == up && s.Following == up && (!up || s.Outbox == 0)
	})
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

func wantMention(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got error %v, want one that mentions %q", err, words)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func lookup[K comparable, V any](t *testing.T, c *tiered.Cache[K, V], key K) tiered.Result[V] {
	t.Helper()
	r, _ := c.Lookup(t.Context(), key)
	return r
}

// expect reads a key and requires a fresh value from the given tier.
func expect[K, V comparable](t *testing.T, c *tiered.Cache[K, V], key K, value V, tier tiered.Tier) {
	t.Helper()
	if r := lookup(t, c, key); r.Err != nil || r.Value != value || r.Tier != tier || r.Stale {
		t.Fatalf("key %v: got %+v, want a fresh %v from %v", key, r, value, tier)
	}
}

func expectStale(t *testing.T, c *cache, key, value string) {
	t.Helper()
	if r := lookup(t, c, key); r.Err != nil || r.Value != value || !r.Stale {
		t.Fatalf("key %v: got %+v, want a stale %v", key, r, value)
	}
}

// inBackground starts a read and returns where its result will arrive.
func inBackground[K comparable, V any](ctx context.Context, c *tiered.Cache[K, V], key K) <-chan tiered.Result[V] {
	result := make(chan tiered.Result[V], 1)
	go func() {
		r, _ := c.Lookup(ctx, key)
		result <- r
	}()
	return result
}

// hear runs a write and waits until the listener has read it from the log.
func hear(t *testing.T, listener *tiered.Group, write func() error) {
	t.Helper()
	before := listener.Stats().Redis.Received
	must(t, write())
	eventually(t, "the write to arrive", func() bool { return listener.Stats().Redis.Received > before })
}
