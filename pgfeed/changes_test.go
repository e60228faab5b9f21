package pgfeed_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/pgfeed"
	"github.com/tiercache/tiercache/tiered"
)

func TestChanges(t *testing.T) {
	parts(t, map[string]func(func(string) *fleet){
		"plain SQL reaches another instance":   plainSQL,
		"a value that is built from others":    derivedValue,
		"old and new rows":                     oldAndNew,
		"unchanged TOAST values":               toast,
		"odd names and NULLs":                  oddNames,
		"tags":                                 tags,
		"tags of no column":                    constantTags,
		"keys that are not stored as they are": oddKeys,
		"a schema that is unpublished":         unpublishedSchema,
		"another table that is locked":         lockedTable,
		"TRUNCATE":                             truncate,
		"partitions":                           partitions,
		"a table that is swapped":              swappedTable,
		"a table that is unpublished":          unpublishedTable,
		"an identity that is narrowed":         narrowedIdentity,
		"a rule that fails":                    failingRule,
		"a large transaction":                  largeTransaction,
		"L1 alone":                             withoutRedis,
	})
}

func plainSQL(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	active, other := f.startActive(), f.open()
	eventually(f.t, func() error { return differs("the filter", other.users.Stats().Filter.State, "ready") })
	other.warm(1, 2, 3, 4, 5)
	must(f.t, differs("loads of what the filter turns away", other.users.Stats().Loads.NotFound, 0))

	f.db.Exec(`BEGIN; UPDATE users SET name = 'undone' WHERE id = 3; ROLLBACK`)
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1; UPDATE users SET id = 5 WHERE id = 2; INSERT INTO users VALUES (4, 1, 'd')`)
	for id, want := range map[int64]string{1: "A", 2: absent, 4: "d", 5: "b"} {
		other.await(other.users, id, want)
	}
	must(f.t, differs("an untouched user is resident", plumbing.CacheOf(other.users).Resident("3"), true))
	f.db.Exec(`DELETE FROM users WHERE id = 3`)
	other.await(other.users, 3, absent)
	stats := active.feed.Stats()
	must(f.t, differs("rows, and clears with the new slot's", [2]uint64{stats.Rows, stats.Clears}, [2]uint64{4, 1}))
}

func derivedValue(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	f.startActive()
	other := f.open()
	cards := other.addCache(tiered.Config[int64, string]{Name: "cards", Load: other.users.Get})
	other.warmIn(cards, 1, 2)
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	other.await(cards, 1, "A")
	f.db.Exec(`TRUNCATE users`)
	other.await(cards, 2, absent)
}

func oldAndNew(newFleet func(string) *fleet) {
	for _, identity := range []string{"FULL", "USING INDEX by_team"} {
		f := newFleet(usersTable + threeUsers + published + `ALTER TABLE users ALTER team SET NOT NULL;
			CREATE UNIQUE INDEX by_team ON users (team, id); ALTER TABLE users REPLICA IDENTITY ` + identity)
		f.tables = usersAndTeams
		in := f.startActive()
		for _, step := range [][3]string{
			{`UPDATE users SET team = 2 WHERE id = 1`, "b", "a c"},
			{`UPDATE users SET name = 'C' WHERE id = 3`, "b", "a C"},
			{`DELETE FROM users WHERE id = 2`, "", "a C"},
		} {
			in.warmIn(in.teams, 1, 2)
			f.db.Exec(step[0])
			in.await(in.teams, 1, step[1])
			in.await(in.teams, 2, step[2])
		}
		must(f.t, differs("clears, which are the new slot's", in.feed.Stats().Clears, 2))
	}
}

func tags(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published + full + `INSERT INTO users VALUES (9, 9, 'z')`)
	f.tables = keysAndTags
	active, other := f.startActive(), f.open()
	other.warmIn(other.rosters, 9)
	for _, step := range [][3]string{
		{`UPDATE users SET team = 2 WHERE id = 1`, "b", "a c"},
		{`INSERT INTO users VALUES (4, 1, 'd')`, "b d", "a c"},
		{`DELETE FROM users WHERE id = 3`, "b d", "a"},
	} {
		other.warmIn(other.rosters, 1, 2)
		f.db.Exec(step[0])
		other.await(other.rosters, 1, step[1])
		other.await(other.rosters, 2, step[2])
	}
	must(f.t, differs("another team's roster is resident", plumbing.CacheOf(other.rosters).Resident("9"), true))
	f.db.Exec(`TRUNCATE users`)
	other.await(other.rosters, 9, "")

	other.warmIn(other.rosters, 1)
	active.feed.Close()
	f.db.Exec(threeUsers)
	f.loseSlot()
	f.start()
	other.await(other.rosters, 1, "A b")
}

func constantTags(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	f.tables = func(in *instance) []pgfeed.Table {
		return []pgfeed.Table{{Name: "users", Rules: []pgfeed.Rule{pgfeed.Tags(func(pgfeed.Row) []string {
			return []string{"", strings.Repeat("x", tiered.MaxTagBytes+1), "team:1"}
		}, in.rosters.Handle())}}}
	}
	in := f.startActive()
	in.warmIn(in.rosters, 1)
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	in.await(in.rosters, 1, "A b")
	f.awaitSlot(f.confirmedUpToNow())
}

// caseless is a key whose text does not lead back to it, unless it is in lower case.
type caseless struct{ name string }

func (c caseless) MarshalText() ([]byte, error) { return []byte(strings.ToLower(c.name)), nil }

func (c *caseless) UnmarshalText(text []byte) error { c.name = string(text); return nil }

func oddKeys(newFleet func(string) *fleet) {
	f := newFleet(usersTable + published + full + `INSERT INTO users VALUES (1, 1, 'Ann'), (2, 1, repeat('x', 10000))`)
	in := f.open()
	teamOf, err := tiered.New(in.group, tiered.Config[caseless, string]{Name: "team-of", TTL: time.Hour,
		Load: func(ctx context.Context, key caseless) (team string, err error) {
			err = f.pool.QueryRow(ctx, `SELECT team::text FROM users WHERE lower(name) = $1`, key.name).Scan(&team)
			return team, err
		}})
	must(f.t, err)
	cfg := in.config()
	cfg.Tables = []pgfeed.Table{{Name: "users", Columns: []string{"name"}, Rules: []pgfeed.Rule{
		pgfeed.Keys(teamOf, func(row pgfeed.Row) []caseless { return []caseless{{row.Text("name")}} }),
	}}}
	in.startFeed(cfg).awaitActive()
	must(f.t, differs("the team", textOf(teamOf.Get(f.t.Context(), caseless{"ann"})), "1"))
	f.db.Exec(`UPDATE users SET team = 2`)
	f.awaitSlot(f.confirmedUpToNow())
	must(f.t, differs("the team", textOf(teamOf.Get(f.t.Context(), caseless{"ann"})), "2"))
}

func unpublishedSchema(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers)
	f.needs(15)
	f.db.Exec(`CREATE PUBLICATION pub FOR TABLES IN SCHEMA public`)
	in := f.startActive()
	f.db.Exec(`ALTER PUBLICATION pub DROP TABLES IN SCHEMA public; UPDATE users SET name = 'A'; ALTER PUBLICATION pub ADD TABLES IN SCHEMA public`)
	in.await(in.users, 1, "A")
}

// From PostgreSQL 16 on, the view pg_publication_tables waits for such a lock.
func lockedTable(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + `CREATE TABLE other (); CREATE PUBLICATION pub FOR ALL TABLES`)
	in := f.startActive()
	defer f.begin(`LOCK other`)()
	time.Sleep(500 * time.Millisecond) // for the feed to look at the definitions
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	in.await(in.users, 1, "A")
}

// record has the rule describe each row that it gets.
func (f *fleet) record(table string, columns []string, describe func(pgfeed.Row) string) (next func(want ...string)) {
	seen := make(chan string, 100)
	f.tables = func(in *instance) []pgfeed.Table {
		return []pgfeed.Table{{Name: table, Columns: columns, Rules: []pgfeed.Rule{pgfeed.Keys(in.users, func(row pgfeed.Row) []int64 {
			seen <- describe(row)
			return nil
		})}}}
	}
	in := f.start()
	in.awaitActive()
	return func(want ...string) {
		f.t.Helper()
		f.awaitSlot(f.confirmedUpToNow())
		var got []string
		for len(seen) > 0 {
			got = append(got, <-seen)
		}
		if unmapped := in.feed.Stats().Unmapped; !slices.Equal(got, want) || unmapped > 0 {
			f.t.Fatalf("the rule got %q and failed %d times, want %q", got, unmapped, want)
		}
	}
}

func toast(newFleet func(string) *fleet) {
	for _, identity := range []string{"FULL", "DEFAULT"} {
		f := newFleet(usersTable + `CREATE TABLE pages (path text, id int, body text, PRIMARY KEY (path, id));
			ALTER TABLE pages ALTER path SET STORAGE EXTERNAL, REPLICA IDENTITY ` + identity + `;
			INSERT INTO pages VALUES (repeat('x', 2500), 1, ''); CREATE PUBLICATION pub FOR ALL TABLES`)
		next := f.record("pages", []string{"id", "path"}, func(row pgfeed.Row) string { return fmt.Sprint(row.Int64("id"), len(row.Text("path"))) })
		f.db.Exec(`UPDATE pages SET body = 'new'; UPDATE pages SET id = 2; DELETE FROM pages`)
		next("1 2500", "1 2500", "2 2500", "2 2500")
	}
}

func oddNames(newFleet func(string) *fleet) {
	const table = `"My Schema"."Odd, 'Namé'"`
	f := newFleet(usersTable + `CREATE SCHEMA "My Schema"; CREATE TABLE ` + table + ` (gone int, "Téxt" text, n int, at timestamptz, ip inet, tags int[]);
		ALTER TABLE ` + table + ` DROP gone, REPLICA IDENTITY FULL; CREATE PUBLICATION pub FOR ALL TABLES`)
	f.db.Exec(`ALTER DATABASE ` + f.db.Name + ` SET client_encoding = 'LATIN1'`)
	next := f.record(table, []string{"Téxt", "n", "at", "ip", "tags"}, func(row pgfeed.Row) string {
		var (
			at   time.Time
			ip   netip.Addr
			tags []int
		)
		row.Scan("at", &at)
		row.Scan("ip", &ip)
		row.Scan("tags", &tags)
		return fmt.Sprintf("%q %v %d %s %v %v", row.Text("Téxt"), row.IsNull("Téxt"), row.Int64("n"), at.UTC().Format(time.DateTime), ip, tags)
	})
	f.db.Exec(`INSERT INTO U&"My Schema".U&"Odd, 'Nam\00e9'"
		VALUES (U&'\00e9', -7, '2026-01-02 03:04:05Z', '::1', '{1,2}'), (NULL, NULL, NULL, NULL, NULL)`)
	next(`"é" false -7 2026-01-02 03:04:05 ::1 [1 2]`, `"\xe9" false -7 2026-01-02 03:04:05 ::1 [1 2]`, `"" true 0 0001-01-01 00:00:00 invalid IP []`)
}

func truncate(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + `CREATE TABLE teams (id bigint PRIMARY KEY); CREATE TABLE other (); CREATE PUBLICATION pub FOR ALL TABLES`)
	f.tables = func(in *instance) []pgfeed.Table {
		return []pgfeed.Table{in.usersByID(), {Name: "teams", Columns: []string{"id"}, Rules: []pgfeed.Rule{pgfeed.Keys(in.teams, column("id"))}}}
	}
	in := f.startActive()
	in.warmIn(in.teams, 1)
	f.db.Exec(`TRUNCATE other, users; INSERT INTO users VALUES (2, 1, 'again')`)
	in.await(in.users, 1, absent)
	in.await(in.users, 2, "again")
	in.wantLogged(`cache=users table=users cause="the table was truncated`)
	f.awaitInspection()
	in.awaitClears(3) // the new slot's two, and one for the message and the new file together
	must(f.t, differs("another table's cache is resident", plumbing.CacheOf(in.teams).Resident("1"), true))
}

func partitions(newFleet func(string) *fleet) {
	f := newFleet(`CREATE TABLE users (id bigint PRIMARY KEY, team bigint, name text) PARTITION BY LIST (id);
		CREATE TABLE one PARTITION OF users FOR VALUES IN (1, 5); CREATE TABLE three PARTITION OF users FOR VALUES IN (3);
		CREATE TABLE two (name text, id bigint PRIMARY KEY, team bigint); ALTER TABLE users ATTACH PARTITION two FOR VALUES IN (2);` +
		threeUsers + published)
	in := f.startActive()
	for _, step := range []struct {
		sql  string
		id   int64
		want string
	}{
		{`UPDATE users SET name = 'B' WHERE id = 2`, 2, "B"},
		{`UPDATE users SET id = 5 WHERE id = 2`, 5, "B"},
		{`TRUNCATE one`, 1, absent},
		{`ALTER TABLE users DETACH PARTITION three`, 3, absent},
		{`ALTER TABLE users ATTACH PARTITION three FOR VALUES IN (3)`, 3, "c"},
		{`ALTER TABLE users DETACH PARTITION three; UPDATE three SET name = 'C'; ALTER TABLE users ATTACH PARTITION three FOR VALUES IN (3)`, 3, "C"},
		{`CREATE TABLE four PARTITION OF users FOR VALUES IN (4); INSERT INTO users VALUES (4, 1, 'd')`, 4, "d"},
		{`UPDATE four SET name = 'D'`, 4, "D"},
	} {
		in.warm(step.id)
		f.db.Exec(step.sql)
		in.await(in.users, step.id, step.want)
	}
}

func swappedTable(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + `CREATE PUBLICATION pub FOR ALL TABLES`)
	in := f.startActive()
	f.db.Exec(`CREATE TABLE next (LIKE users INCLUDING ALL); INSERT INTO next VALUES (1, 1, 'copied')`)
	f.awaitSlot(f.confirmedUpToNow())
	f.db.Exec(`DROP TABLE users; ALTER TABLE next RENAME TO users`)
	in.await(in.users, 1, "copied")
	in.warm(1)
	f.db.Exec(`UPDATE users SET name = 'changed'`)
	in.await(in.users, 1, "changed")
}

func unpublishedTable(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	in := f.startActive()
	f.db.Exec(`ALTER PUBLICATION pub DROP TABLE users`)
	in.awaitFault(`Run: ALTER PUBLICATION "pub" ADD TABLE ONLY public.users;`)
	in.warm(1)
	f.db.Exec(`UPDATE users SET name = 'unheard'`)
	f.db.Exec(`ALTER PUBLICATION pub ADD TABLE users`)
	in.await(in.users, 1, "unheard")
	in.awaitFault("")

	in.warm(1)
	f.db.Exec(`ALTER PUBLICATION pub DROP TABLE users; UPDATE users SET name = 'between looks'; ALTER PUBLICATION pub ADD TABLE users`)
	in.await(in.users, 1, "between looks")
}

func narrowedIdentity(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published + full)
	f.tables = usersAndTeams
	in := f.startActive()
	f.db.Exec(`ALTER TABLE users REPLICA IDENTITY DEFAULT`)
	in.awaitFault("Run: BEGIN; SET LOCAL statement_timeout = '1s'; ALTER TABLE public.users REPLICA IDENTITY FULL; COMMIT;")
	in.warmIn(in.teams, 1)
	in.warm(3)
	f.db.Exec(`UPDATE users SET team = 2 WHERE id = 1`)
	in.await(in.teams, 1, "b")
	in.wantLogged("not part of the replica identity")
	must(f.t, differs("the other rule's cache is resident", plumbing.CacheOf(in.users).Resident("3"), true))
}

func failingRule(newFleet func(string) *fleet) {
	for cause, misread := range map[string]func(pgfeed.Row){
		"panic: no such user":           func(pgfeed.Row) { panic("no such user") },
		"not among the table's Columns": func(row pgfeed.Row) { row.Text("team") },
		"not an integer":                func(row pgfeed.Row) { row.Int64("name") },
	} {
		f := newFleet(usersTable + threeUsers + published + full)
		f.tables = func(in *instance) []pgfeed.Table {
			return []pgfeed.Table{{Name: "users", Columns: []string{"id", "name"}, Rules: []pgfeed.Rule{pgfeed.Keys(in.users, func(row pgfeed.Row) []int64 {
				if row.Int64("id") == 2 {
					misread(row)
					return nil
				}
				return []int64{row.Int64("id")}
			})}}}
		}
		in := f.startActive()
		f.db.Exec(`UPDATE users SET name = upper(name)`)
		for id, want := range map[int64]string{1: "A", 2: "B", 3: "C"} {
			in.await(in.users, id, want)
		}
		in.wantLogged(cause)
		must(f.t, differs("unmapped rows", in.feed.Stats().Unmapped, 1))
	}
}

func largeTransaction(newFleet func(string) *fleet) {
	const rows = 10_000
	f := newFleet(usersTable + published)
	var mostHeld atomic.Uint64
	f.tables = func(in *instance) []pgfeed.Table {
		return []pgfeed.Table{{Name: "users", Columns: []string{"id"}, Rules: []pgfeed.Rule{pgfeed.Keys(in.users, func(row pgfeed.Row) []int64 {
			if id := uint64(row.Int64("id")); id%100 == 0 {
				mostHeld.Store(max(mostHeld.Load(), id-min(id, in.group.Stats().Redis.Sent)))
			}
			return column("id")(row)
		})}}}
	}
	in := f.startActive()
	f.db.Exec(fmt.Sprintf(`INSERT INTO users SELECT n, 1, 'new' FROM generate_series(1, %d) n`, rows))
	f.awaitSlot(f.confirmedUpToNow())
	in.await(in.users, 1, "new")
	in.await(in.users, rows, "new")
	if stats := in.feed.Stats(); stats.Rows < rows || stats.Clears != 1 || mostHeld.Load() > 500 {
		f.t.Errorf("held up to %d keys, with %+v", mostHeld.Load(), stats)
	}
}

func withoutRedis(newFleet func(string) *fleet) {
	f := newFleet(usersTable + threeUsers + published)
	f.redis = nil
	a, b := f.startActive(), f.startActive()
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	a.await(a.users, 1, "A")
	b.await(b.users, 1, "A")

	b.toPostgres.Refuse()
	b.toPostgres.Cut()
	f.db.Exec(`UPDATE users SET name = 'B' WHERE id = 2`)
	b.toPostgres.Accept()
	b.await(b.users, 2, "B")

	a.feed.Close()
	must(f.t, b.group.Close())
	eventually(f.t, func() error {
		var slots int
		f.db.Scan(`SELECT count(*) FROM pg_replication_slots WHERE database = current_database()`, &slots)
		return differs("slots left", slots, 0)
	})
}
