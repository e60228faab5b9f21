package pgfeed_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/pgfeed"
	"github.com/tiercache/tiercache/tiered"
)

// wholeRow gives all that a reader without special rights sees of a user, so that any migration can show in it.
func (f *fleet) wholeRow(ctx context.Context, id int64) (row string, err error) {
	err = pgx.BeginFunc(ctx, f.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SET LOCAL ROLE pg_monitor`); err != nil {
			return err
		}
		const query = `SELECT coalesce(string_agg(to_jsonb(u)::text, ' ' ORDER BY to_jsonb(u)::text), '') FROM users u WHERE id = $1::bigint`
		return tx.QueryRow(ctx, query, pgx.QueryExecModeExec, id).Scan(&row)
	})
	return row, err
}

// readable lets wholeRow read the tables that are created after it.
const readable = `ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO pg_monitor;`

// openWithRows gives an instance whose cache users has whole rows.
func (f *fleet) openWithRows() *instance {
	in := f.open()
	in.users = in.addCache(tiered.Config[int64, string]{Name: "rows", Load: f.wholeRow})
	return in
}

// A migration that is undone before the feed looks leaves in the cache what was loaded meanwhile.
func TestAMigrationThatWasUndoneLeadsToAClear(t *testing.T) {
	t.Parallel()
	postgres, redis := pgtest.Start(t), redistest.Start(t)
	for name, c := range map[string]struct{ do, undo string }{
		"a column's name":                    {`ALTER TABLE users RENAME name TO title`, `ALTER TABLE users RENAME title TO name`},
		"a column":                           {`ALTER TABLE users ADD age int`, `ALTER TABLE users DROP age`},
		"an enum's value":                    {`ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'`, `ALTER TYPE mood RENAME VALUE 'happy' TO 'glad'`},
		"a field of a field":                 {`ALTER TYPE place RENAME ATTRIBUTE city TO town`, `ALTER TYPE place RENAME ATTRIBUTE town TO city`},
		"row security":                       {`ALTER TABLE users ENABLE ROW LEVEL SECURITY`, `ALTER TABLE users DISABLE ROW LEVEL SECURITY`},
		"row security, behind harmless work": {`ALTER TABLE users ENABLE ROW LEVEL SECURITY`, `ALTER TABLE users DISABLE ROW LEVEL SECURITY; GRANT SELECT ON users TO PUBLIC`},
		"a swap of tables": {`ALTER TABLE users RENAME TO away; ALTER TABLE twin RENAME TO users`,
			`ALTER TABLE users RENAME TO twin; ALTER TABLE away RENAME TO users; ALTER TABLE users SET (fillfactor = 90)`},
		"a swap of schemas": {`ALTER SCHEMA public RENAME TO away; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC; CREATE TABLE users (id int)`,
			`DROP SCHEMA public CASCADE; ALTER SCHEMA away RENAME TO public`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, postgres, redis, readable+usersTable+threeUsers+`CREATE TABLE twin (LIKE users INCLUDING ALL);
				CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN moods AS mood[]; CREATE TYPE place AS (city text, moods moods);
				ALTER TABLE users ADD homes place[] DEFAULT ARRAY[('Oslo', '{glad}')::place];`+published)
			in := f.openWithRows()
			in.startFeed(in.config()).awaitActive()
			in.feed.Close()
			right := textOf(f.wholeRow(t.Context(), 1))
			f.db.Exec(c.do)
			if got := textOf(in.users.Get(t.Context(), 1)); got == right || !plumbing.CacheOf(in.users).Resident("1") {
				t.Fatalf("the cache has no wrong row: %s", got)
			}
			f.db.Exec(c.undo)
			in.startFeed(in.config()).await(in.users, 1, right)
		})
	}
}

func TestRoutineWorkClearsNothing(t *testing.T) {
	t.Parallel()
	for name, schema := range map[string]string{
		"a table": usersTable + `ALTER TABLE users ADD mood mood;` + published,
		"partitions, and all tables published": `CREATE TABLE users (id bigint PRIMARY KEY, team bigint, name text, mood mood) PARTITION BY LIST (id);
			CREATE TABLE rest PARTITION OF users DEFAULT; CREATE PUBLICATION pub FOR ALL TABLES;`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, pgtest.Start(t), redistest.Start(t), `CREATE TYPE mood AS ENUM ('glad');`+schema+threeUsers)
			in, bystander := f.startActive(), f.open()
			bystander.warm(3)
			unharmed := func(work string) {
				t.Helper()
				f.awaitSlot(f.confirmedUpToNow())
				f.awaitInspection()
				if !plumbing.CacheOf(bystander.users).Resident("3") {
					t.Fatalf("%s has cleared the cache", work)
				}
			}
			rows := "users"
			if f.isTrue(`to_regclass('rest') IS NOT NULL`) {
				rows = "rest"
			}
			for _, work := range []string{
				`UPDATE users SET team = 7 WHERE id = 1`,
				`VACUUM`, `VACUUM (FREEZE, ANALYZE) users`, `ANALYZE`, `VACUUM FULL pg_class, pg_attribute, pg_type, pg_depend, pg_enum, pg_inherits`,
				`CREATE INDEX by_team ON users (team)`, `CREATE UNIQUE INDEX CONCURRENTLY ON ` + rows + ` (id, name)`,
				`REINDEX TABLE ` + rows, `REINDEX TABLE CONCURRENTLY ` + rows, `DROP INDEX by_team`, `CREATE STATISTICS pairs ON team, name FROM users`,
				`COMMENT ON TABLE users IS 'a'; COMMENT ON COLUMN users.name IS 'b'; COMMENT ON TYPE mood IS 'c'; COMMENT ON PUBLICATION pub IS 'd'`,
				`GRANT SELECT ON users TO pg_monitor`, `ALTER TABLE ` + rows + ` SET (autovacuum_vacuum_scale_factor = 0.01)`, `ALTER TABLE users ADD CHECK (id > 0)`,
				`CREATE TRIGGER quiet BEFORE UPDATE ON ` + rows + ` FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()`,
				`CREATE VIEW names AS SELECT name FROM users`, `CREATE PUBLICATION analytics FOR TABLE users`,
				`CREATE TABLE orders (id int PRIMARY KEY, who bigint REFERENCES users, mood mood); INSERT INTO orders VALUES (1, 3)`,
				`ALTER TABLE orders ADD total int DEFAULT 5; UPDATE orders SET total = 6`,
				`DO $$ BEGIN IF NOT (SELECT puballtables FROM pg_publication WHERE pubname = 'pub') THEN ALTER PUBLICATION pub ADD TABLE orders; END IF; END $$`,
				`TRUNCATE orders`, `DROP TABLE orders`, `VACUUM ANALYZE users`,
				`CREATE TABLE copy AS SELECT * FROM users; CREATE TABLE bare AS SELECT FROM users; DROP TABLE copy`,
				`ALTER ROLE postgres SET statement_timeout = '1min'`, `CREATE DATABASE another`, `ALTER DATABASE another SET TimeZone = 'Asia/Tokyo'`, `CHECKPOINT`,
			} {
				f.db.Exec(work)
				unharmed(work)
			}

			f.db.Exec(`SELECT pg_stat_reset_shared('archiver')`)
			for range 25 { // the feed reads that now and then, and before PostgreSQL 15 it can be half a second old
				f.awaitInspection()
			}
			f.postgres.Stop()
			f.postgres.Restart()
			f.pool.Reset()
			unharmed("a clean restart")
			next := f.start()
			in.feed.Close()
			next.awaitActive()
			unharmed("a rolling deploy")
			f.db.Exec(`UPDATE users SET team = 8 WHERE id = 1`)
			next.feed.Close()
			must(t, next.group.Close())
			f.postgres.Stop()
			f.postgres.Restart()
			f.pool.Reset()
			f.start()
			unharmed("a restart with the service stopped")
		})
	}
}

func TestAWriteFromBeforeItsTableWasPublishedIsCovered(t *testing.T) {
	t.Parallel()
	postgres, redis := pgtest.Start(t, "max_prepared_transactions=1"), redistest.Start(t)
	for _, prepared := range []bool{false, true} {
		t.Run(fmt.Sprint("prepared: ", prepared), func(t *testing.T) {
			f := newFleet(t, postgres, redis, usersTable+threeUsers+`CREATE TABLE teams (id bigint PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE teams`)
			teams := func(in *instance) pgfeed.Table {
				return pgfeed.Table{Name: "teams", Columns: []string{"id"}, Rules: []pgfeed.Rule{pgfeed.Keys(in.teams, column("id"))}}
			}
			f.tables = func(in *instance) []pgfeed.Table { return []pgfeed.Table{teams(in)} }
			f.startActive().feed.Close()

			const write = `UPDATE users SET name = 'A' WHERE id = 1`
			commit, advice := func() { f.db.Exec(`COMMIT PREPARED 'job'`) }, "pg_prepared_xacts"
			if prepared {
				f.db.Exec(`BEGIN;` + write + `; PREPARE TRANSACTION 'job'`)
			} else {
				commit, advice = f.begin(write), "pg_terminate_backend"
				defer commit()
			}
			defer f.begin(`INSERT INTO teams VALUES (1)`)() // which has always been published, and holds nothing up
			f.db.Exec(`ALTER PUBLICATION pub ADD TABLE users`)
			f.tables = func(in *instance) []pgfeed.Table { return []pgfeed.Table{teams(in), in.usersByID()} }
			first := f.startActive()
			first.awaitFault(advice)
			first.awaitLag(first.users, true)
			first.awaitLag(first.teams, false)

			next := f.start() // the clear that is owed outlasts the reader
			f.awaitInspection()
			time.Sleep(200 * time.Millisecond) // for a wrong fault to show
			must(t, differs("the fault of the instance that stands by", next.feed.Stats().Fault, ""))
			first.kill()
			next.awaitActive()
			next.warm(1)
			commit()
			next.await(next.users, 1, "A")
			next.awaitLag(next.users, false)
			next.awaitFault("")
			next.cacheNewName("later")
		})
	}
}

// PostgreSQL 19 keeps the exceptions of a publication FOR ALL TABLES where it keeps the tables of another. This makes such a catalog by hand.
func TestATableThatIsExceptedFromAllTablesIsAFault(t *testing.T) {
	t.Parallel()
	f := newFleet(t, pgtest.Start(t), nil, usersTable+published+`UPDATE pg_publication SET puballtables = true`)
	in := f.open()
	must(t, differs("statements", len(in.refused(in.config(), "is for all tables, with exceptions")), 0))
}

func TestATableThatIsMissingHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	f := newFleet(t, pgtest.Start(t), redistest.Start(t), usersTable+threeUsers+`CREATE TABLE teams (id bigint PRIMARY KEY); CREATE PUBLICATION pub FOR ALL TABLES`)
	f.tables = func(in *instance) []pgfeed.Table {
		return []pgfeed.Table{{Name: "teams", Columns: []string{"id"}, Rules: []pgfeed.Rule{pgfeed.Keys(in.teams, column("id"))}}, in.usersByID()}
	}
	in := f.startActive()
	f.db.Exec(`DROP TABLE teams`)
	in.awaitFault("there is no table teams")
	in.awaitLag(in.teams, true)
	in.cacheNewName("A")
	time.Sleep(2 * time.Second) // for a lag to show
	in.awaitLag(in.users, false)
	f.db.Exec(`CREATE TABLE teams (id bigint PRIMARY KEY)`)
	in.awaitLag(in.teams, false)
}

func TestACatalogThatTheRoleCannotReadIsAFault(t *testing.T) {
	f := newLoneFleet(t)
	f.db.Exec(`CREATE ROLE reader LOGIN REPLICATION PASSWORD 'secret'`)
	in := f.open()
	cfg := in.config()
	cfg.URL += "&user=reader&password=secret"
	in.startFeed(cfg).awaitActive()
	in.awaitLag(in.users, false)
	f.db.Exec(`REVOKE SELECT ON pg_enum FROM PUBLIC`)
	in.awaitFault("pg_enum")
	in.awaitLag(in.users, true)
	in.refused(cfg, "pg_enum")
	f.db.Exec(`GRANT SELECT ON pg_enum TO PUBLIC`)
	in.awaitLag(in.users, false)
	f.db.Exec(`REVOKE SELECT ON pg_roles FROM PUBLIC`)
	in.refused(cfg, "pg_roles")
}
