package warmup_test

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/leaktest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

type (
	cache  = tiered.Cache[int, string]
	config = tiered.Config[int, string]
)

var errDatabase = errors.New("the database is down")

func TestMain(m *testing.M) { leaktest.Main(m) }

// database has a row for each key that is not negative.
type database struct {
	queries, rows, version atomic.Int64
	// during runs in each query, numbered from 1, after it has read its rows.
	during func(ctx context.Context, query int64, keys []int) error
}

func row(key int, version int64) string {
	return strconv.Itoa(key) + "v" + strconv.FormatInt(version, 10)
}

func (db *database) loadMany(ctx context.Context, keys []int) (map[int]string, error) {
	query, rows := db.queries.Add(1), make(map[int]string, len(keys))
	for _, key := range keys {
		if key >= 0 {
			rows[key] = row(key, db.version.Load())
		}
	}
	db.rows.Add(int64(len(rows)))
	if db.during != nil {
		return rows, db.during(ctx, query, keys)
	}
	return rows, nil
}

func (db *database) load(ctx context.Context, key int) (string, error) {
	rows, err := db.loadMany(ctx, []int{key})
	if key < 0 && err == nil {
		err = tiered.ErrNotFound
	}
	return rows[key], err
}

func taking(d time.Duration) func(context.Context, int64, []int) error {
	return func(ctx context.Context, _ int64, _ []int) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (db *database) cache(t testing.TB, group tiered.GroupConfig, changes ...func(*config)) *cache {
	t.Helper()
	cfg := config{Name: "rows", Load: db.load, LoadMany: db.loadMany, TTL: time.Hour, MaxEntries: 50_000}
	for _, change := range changes {
		change(&cfg)
	}
	return newCache(t, group, cfg)
}

func newCache[K comparable, V any](t testing.TB, group tiered.GroupConfig, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	t.Helper()
	if group.Logger == nil {
		group.Logger = slog.New(slog.DiscardHandler)
	}
	g, err := tiered.NewGroup(group)
	must(t, err)
	t.Cleanup(func() { _ = g.Close() })
	c, err := tiered.New(g, cfg)
	must(t, err)
	if group.Redis.URL != "" {
		eventually(t, "Redis", func() bool { s := g.Stats().Redis; return s.Up && s.Following })
	}
	return c
}

var alone tiered.GroupConfig

func guarded(guard degrade.Config) tiered.GroupConfig { return tiered.GroupConfig{Degrade: guard} }

// on has a Redis Timeout that a busy machine does not use up.
func on(server *redistest.Server) tiered.GroupConfig {
	return tiered.GroupConfig{Redis: l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: 5 * time.Second}}
}

func holding(entries int64) func(*config) { return func(c *config) { c.MaxEntries = entries } }

func oneByOne(c *config) { c.LoadMany = nil }

func newRunner[K comparable, V any](t testing.TB, c *tiered.Cache[K, V], cfg warmup.Config) *warmup.Runner {
	t.Helper()
	r, err := warmup.New(c.Handle(), cfg)
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

// warm makes one run, which must succeed.
func warm[K comparable, V any](t testing.TB, c *tiered.Cache[K, V], source warmup.Source) warmup.Progress {
	t.Helper()
	p, err := newRunner(t, c, warmup.Config{}).Run(t.Context(), warmup.Request{Source: source})
	must(t, err)
	return p
}

// first lists the keys from 0 to n-1.
func first(c *cache, n int) warmup.Source {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return warmup.Slice(c, keys)
}

// streamed yields the keys from 0 to n-1, and then what after returns, if that is an error.
func streamed(c *cache, n int, after func() error) warmup.Source {
	return warmup.Seq(c, func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for key := range n {
				if !yield(key, nil) {
					return
				}
			}
			if after != nil {
				if err := after(); err != nil {
					yield(0, err)
				}
			}
		}
	})
}

// counts is the part of a Progress that tests compare whole.
type counts struct {
	State                                                                                             warmup.State
	Total, Loaded, FromRedis, Cached, Absent, Failed, Invalid, Unrelated, Repeated, Skipped, Resident int
}

func wantCounts(t testing.TB, p warmup.Progress, want counts) {
	t.Helper()
	got := counts{p.State, p.Total, p.Loaded, p.FromRedis, p.Cached, p.Absent, p.Failed, p.Invalid, p.Unrelated, p.Repeated, p.Skipped, p.Resident}
	if got != want {
		t.Fatalf("got  %+v (%s)\nwant %+v", got, p.Error, want)
	}
	equal(t, "Done", p.Done, p.Loaded+p.FromRedis+p.Cached+p.Absent+p.Failed+p.Invalid+p.Unrelated+p.Repeated)
	equal(t, "Found", p.Found, p.Loaded+p.FromRedis+p.Cached)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantErr(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

func wantText(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q lacks %q", text, part)
	}
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
