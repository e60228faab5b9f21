package pgfeed_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/leaktest"
	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/pgfeed"
	"github.com/tiercache/tiercache/tiered"
)

func TestMain(m *testing.M) {
	logging.Disable()
	leaktest.Main(m)
}

const (
	absent = "<absent>"

	usersTable = `CREATE TABLE users (id bigint PRIMARY KEY, team bigint, name text);`
	threeUsers = `INSERT INTO users VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'c');`
	published  = `CREATE PUBLICATION pub FOR TABLE users;`
	full       = `ALTER TABLE users REPLICA IDENTITY FULL;`
)

// fleet is a database and a Redis, with the instances that are started on them.
type fleet struct {
	t        testing.TB
	postgres *pgtest.Server
	redis    *redistest.Server // nil for L1 alone
	db       *pgtest.Database
	pool     *pgxpool.Pool
	movedTo  *atomic.Pointer[pgconn.Config]
	// tables gives an instance's rules. By default a user's id is a key of the cache users.
	tables func(*instance) []pgfeed.Table
	// direct leaves out the proxies.
	direct bool
}

func newFleet(t testing.TB, postgres *pgtest.Server, redis *redistest.Server, schema string) *fleet {
	return newFleetOn(t, postgres, postgres.NewDatabase(t), redis, schema)
}

func newFleetOn(t testing.TB, postgres *pgtest.Server, db *pgtest.Database, redis *redistest.Server, schema string) *fleet {
	f := &fleet{t: t, postgres: postgres, redis: redis, db: db, movedTo: new(atomic.Pointer[pgconn.Config])}
	f.db.Exec(schema)
	f.tables = func(in *instance) []pgfeed.Table { return []pgfeed.Table{in.usersByID()} }
	cfg, err := pgxpool.ParseConfig(db.URL)
	must(t, err)
	cfg.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		if moved := f.movedTo.Load(); moved != nil {
			conn.Config = *moved
		}
		return nil
	}
	f.pool, err = pgxpool.NewWithConfig(context.Background(), cfg)
	must(t, err)
	t.Cleanup(f.pool.Close)
	return f
}

// moveTo has the loaders, and the instances that start from now on, use a database of the same name on another server.
func (f *fleet) moveTo(postgres *pgtest.Server, db *pgtest.Database) {
	cfg, err := pgconn.ParseConfig(db.URL)
	must(f.t, err)
	f.postgres, f.db = postgres, db
	f.movedTo.Store(cfg)
	f.pool.Reset()
}

// instance reaches Redis, and its feed PostgreSQL, through proxies of its own. No entry of its expires.
type instance struct {
	*fleet
	group *tiered.Group
	// users has a user's name, and teams the names in a team. rosters is teams with a tag for each.
	users, teams, rosters *tiered.Cache[int64, string]
	feed                  *pgfeed.Feed
	toRedis, toPostgres   *faultproxy.Proxy
	log                   logBuffer
}

// open starts an instance without its feed.
func (f *fleet) open() *instance {
	in := &instance{fleet: f, toPostgres: f.proxy(f.postgres.Addr())}
	cfg := tiered.GroupConfig{Logger: slog.New(slog.NewTextHandler(&in.log, nil))}
	if f.redis != nil {
		in.toRedis = f.proxy(f.redis.Addr())
		cfg.Redis = l2.Config{URL: f.via(in.toRedis, f.redis.Addr(), f.redis.URL()), Prefix: f.db.Name, Timeout: 2 * time.Second}
	}
	var err error
	in.group, err = tiered.NewGroup(cfg)
	must(f.t, err)
	f.t.Cleanup(func() {
		_ = in.group.Close()
		if f.t.Failed() {
			f.t.Logf("an instance's log:\n%.6000s", in.log.String())
		}
	})
	in.users = in.addCache(tiered.Config[int64, string]{Name: "users", Load: f.userName, Filter: &tiered.Filter[int64]{Keys: f.userIDs}})
	in.teams = in.addCache(tiered.Config[int64, string]{Name: "teams", Load: f.teamNames})
	in.rosters = in.addCache(tiered.Config[int64, string]{
		Name: "rosters", Load: f.teamNames, Tags: func(team int64, _ string) []string { return []string{fmt.Sprint("team:", team)} },
	})
	return in
}

func (f *fleet) proxy(target string) *faultproxy.Proxy {
	p, err := faultproxy.Start(target)
	must(f.t, err)
	f.t.Cleanup(p.Close)
	return p
}

func (f *fleet) via(p *faultproxy.Proxy, addr, url string) string {
	if f.direct {
		return url
	}
	return strings.Replace(url, addr, p.Addr(), 1)
}

func (in *instance) addCache(cfg tiered.Config[int64, string]) *tiered.Cache[int64, string] {
	cfg.TTL, cfg.NotFoundTTL, cfg.MaxEntries = time.Hour, time.Hour, 10_000
	cfg.Settle = cmp.Or(cfg.Settle, tiered.Off) // it would hide an invalidation that comes too early
	cache, err := tiered.New(in.group, cfg)
	must(in.t, err)
	return cache
}

func (in *instance) config() pgfeed.Config {
	return pgfeed.Config{
		URL: in.via(in.toPostgres, in.postgres.Addr(), in.db.URL), Slot: in.db.Name, Publication: "pub",
		Tables: in.tables(in), CheckInterval: 40 * time.Millisecond,
	}
}

func (in *instance) startFeed(cfg pgfeed.Config) *instance {
	in.t.Helper()
	var err error
	in.feed, err = pgfeed.Start(in.t.Context(), in.group, cfg)
	must(in.t, err)
	in.t.Cleanup(in.feed.Close)
	return in
}

func (f *fleet) start() *instance {
	in := f.open()
	return in.startFeed(in.config())
}

// startActive returns an instance that reads the slot, and has cached users 1 to 3.
func (f *fleet) startActive() *instance {
	f.t.Helper()
	in := f.start()
	in.awaitActive()
	in.warm(1, 2, 3)
	return in
}

// kill ends an instance as SIGKILL would: nothing more of it reaches a server.
func (in *instance) kill() {
	in.toRedis.Close()
	in.toPostgres.Close()
	in.feed.Close()
	_ = in.group.Close()
}

func column(name string) func(pgfeed.Row) []int64 {
	return func(row pgfeed.Row) []int64 { return []int64{row.Int64(name)} }
}

func (in *instance) usersByID() pgfeed.Table {
	return pgfeed.Table{Name: "users", Columns: []string{"id"}, Rules: []pgfeed.Rule{pgfeed.Keys(in.users, column("id"))}}
}

func usersAndTeams(in *instance) []pgfeed.Table {
	return []pgfeed.Table{{Name: "users", Columns: []string{"id", "team"}, Rules: []pgfeed.Rule{
		pgfeed.Keys(in.users, column("id")), pgfeed.Keys(in.teams, column("team")),
	}}}
}

func keysAndTags(in *instance) []pgfeed.Table {
	tables := usersAndTeams(in)
	tables[0].Rules = append(tables[0].Rules, pgfeed.Tags(func(row pgfeed.Row) []string { return []string{"team:" + row.Text("team")} }, in.rosters.Handle()))
	return tables
}

func (f *fleet) userName(ctx context.Context, id int64) (name string, err error) {
	err = f.pool.QueryRow(ctx, `SELECT name FROM users WHERE id = $1`, id).Scan(&name)
	if errors.Is(err, pgx.ErrNoRows) {
		err = tiered.ErrNotFound
	}
	return name, err
}

func (f *fleet) teamNames(ctx context.Context, team int64) (names string, err error) {
	err = f.pool.QueryRow(ctx, `SELECT coalesce(string_agg(name, ' ' ORDER BY id), '') FROM users WHERE team = $1`, team).Scan(&names)
	return names, err
}

func (f *fleet) userIDs(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		rows, _ := f.pool.Query(ctx, `SELECT id FROM users`)
		ids, err := pgx.CollectRows(rows, pgx.RowTo[int64])
		if err != nil {
			yield(0, err)
		}
		for _, id := range ids {
			if !yield(id, nil) {
				return
			}
		}
	}
}

func textOf(value string, err error) string {
	switch {
	case errors.Is(err, tiered.ErrNotFound):
		return absent
	case err != nil:
		return "error: " + err.Error()
	}
	return value
}

// await waits until the cache answers with want.
func (in *instance) await(cache *tiered.Cache[int64, string], key int64, want string) {
	in.t.Helper()
	eventually(in.t, func() error {
		return differs(fmt.Sprint(cache.Name(), " ", key), textOf(cache.Get(in.t.Context(), key)), want)
	})
}

// warm waits until L1 answers for the users.
func (in *instance) warm(ids ...int64) {
	in.t.Helper()
	in.warmIn(in.users, ids...)
}

func (in *instance) warmIn(cache *tiered.Cache[int64, string], keys ...int64) {
	in.t.Helper()
	for _, key := range keys {
		eventually(in.t, func() error {
			r, _ := cache.Lookup(in.t.Context(), key)
			return differs(fmt.Sprint("the tier of ", key), r.Tier, tiered.TierL1)
		})
	}
}

func (in *instance) awaitActive() {
	in.t.Helper()
	eventually(in.t, func() error {
		return differs(fmt.Sprintf("active, in %+v", in.feed.Stats()), in.feed.Stats().Active, true)
	})
}

// awaitFault waits for a fault with this text, or for none if it is empty.
func (in *instance) awaitFault(part string) {
	in.t.Helper()
	eventually(in.t, func() error {
		if fault := in.feed.Stats().Fault; !strings.Contains(fault, part) || part == "" && fault != "" {
			return fmt.Errorf("the fault is %q, want %q", fault, part)
		}
		return nil
	})
}

// awaitClears waits until the feed has cleared so many caches, and requires that it has cleared no more.
func (in *instance) awaitClears(want uint64) {
	in.t.Helper()
	eventually(in.t, func() error { return differs("enough clears", in.feed.Stats().Clears >= want, true) })
	must(in.t, differs("clears", in.feed.Stats().Clears, want))
}

// awaitInspection waits until the active instance has looked at the tables' definitions again.
func (f *fleet) awaitInspection() {
	f.t.Helper()
	for range 2 { // the first may have begun earlier
		must(f.t, f.redis.Client().Del(f.t.Context(), f.handoverKey()).Err())
		eventually(f.t, func() error { return f.redis.Client().Get(f.t.Context(), f.handoverKey()).Err() })
	}
}

// begin leaves a transaction open. Its commit may be called more than once.
func (f *fleet) begin(sql string) (commit func()) {
	tx, err := f.pool.Begin(f.t.Context())
	must(f.t, err)
	_, err = tx.Exec(f.t.Context(), sql)
	must(f.t, err)
	return sync.OnceFunc(func() { must(f.t, tx.Commit(f.t.Context())) })
}

func (f *fleet) handoverKey() string { return f.db.Name + ":#feed1:" + f.db.Name }

// awaitSlot waits until a condition on the fleet's slot holds.
func (f *fleet) awaitSlot(condition string) {
	f.t.Helper()
	eventually(f.t, func() error { return differs(condition, f.slotHas(condition), true) })
}

func (f *fleet) slotHas(condition string) (holds bool) {
	query := `SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = current_database() AND ` + condition + `)`
	return f.pool.QueryRow(f.t.Context(), query).Scan(&holds) == nil && holds
}

// confirmedUpToNow is the condition that the slot is past all commits so far.
func (f *fleet) confirmedUpToNow() string {
	var position string
	f.db.Scan(`SELECT pg_current_wal_flush_lsn()::text`, &position)
	return "confirmed_flush_lsn >= '" + position + "'"
}

func (in *instance) wantLogged(parts ...string) {
	in.t.Helper()
	eventually(in.t, func() error {
		if i := slices.IndexFunc(parts, func(part string) bool { return !strings.Contains(in.log.String(), part) }); i >= 0 {
			return fmt.Errorf("the log lacks %q", parts[i])
		}
		return nil
	})
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func differs[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, check func() error) {
	t.Helper()
	err := check()
	for deadline := time.Now().Add(30 * time.Second); err != nil && time.Now().Before(deadline); err = check() {
		time.Sleep(10 * time.Millisecond)
	}
	must(t, err)
}

// parts runs tests that share servers, each with a database of its own.
func parts(t *testing.T, tests map[string]func(newFleet func(schema string) *fleet)) {
	t.Parallel()
	postgres, redis := pgtest.Start(t), redistest.Start(t)
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			test(func(schema string) *fleet { return newFleet(t, postgres, redis, schema) })
		})
	}
}

// needs skips a test on a server before the given major version.
func (f *fleet) needs(version int) {
	f.t.Helper()
	if f.postgres.Version() < version {
		f.t.Skip("needs PostgreSQL", version)
	}
}

// set changes one of the server's settings, and waits until new connections have it.
func (f *fleet) set(name, value string) {
	f.t.Helper()
	f.db.Exec(fmt.Sprintf(`ALTER SYSTEM SET %s = '%s'`, name, value))
	f.db.Exec(`SELECT pg_reload_conf()`)
	f.awaitTrue(fmt.Sprintf(`current_setting('%s') = '%s'`, name, value))
}

func (f *fleet) isTrue(condition string) (holds bool) {
	f.t.Helper()
	f.db.Scan(`SELECT `+condition, &holds)
	return holds
}

func (f *fleet) awaitTrue(condition string) {
	f.t.Helper()
	eventually(f.t, func() error { return differs(condition, f.isTrue(condition), true) })
}
