package pgfeed_test

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/pgfeed"
	"github.com/tiercache/tiercache/tiered"
)

var advice = regexp.MustCompile(`[Rr]un: ((?:[A-Z][^;]*; ?)+)`)

var rowFilterOrColumnList = regexp.MustCompile(`FOR TABLE users (WHERE )?\(`)

// refused requires Start to find a wrong set-up, and returns the statements that its error says to run.
func (in *instance) refused(cfg pgfeed.Config, cause string) (statements []string) {
	in.t.Helper()
	feed, err := pgfeed.Start(in.t.Context(), in.group, cfg)
	if feed != nil {
		feed.Close()
	}
	if !errors.Is(err, pgfeed.ErrSetup) || !strings.Contains(err.Error(), cause) {
		in.t.Fatalf("got %v, want ErrSetup with %q", err, cause)
	}
	for _, match := range advice.FindAllStringSubmatch(err.Error(), -1) {
		statements = append(statements, strings.SplitAfter(strings.TrimSpace(match[1]), "; ")...)
	}
	return statements
}

func (f *fleet) execAll(statements []string) {
	f.t.Helper()
	for _, statement := range statements {
		f.db.Exec(statement)
	}
}

func TestAWrongSetupSaysWhatToRun(t *testing.T) {
	t.Parallel()
	postgres := pgtest.Start(t)
	f := newFleet(t, postgres, redistest.Start(t), usersTable)
	f.tables = usersAndTeams
	in := f.open()
	for _, c := range []struct{ schema, cause string }{
		{usersTable + full, "there is no publication"},
		{usersTable + full + `CREATE PUBLICATION pub`, "is not published"},
		{usersTable + full + `CREATE PUBLICATION pub FOR TABLE users WITH (publish = 'insert, update, delete')`, "leaves out some kinds"},
		{usersTable + full + `CREATE PUBLICATION pub FOR TABLE users WHERE (id > 1)`, "only some rows"},
		{usersTable + full + `CREATE PUBLICATION pub FOR TABLE users (id, name)`, `column "team" of users is not sent`},
		{usersTable + full + published + `CREATE TABLE child () INHERITS (users); ALTER TABLE child REPLICA IDENTITY FULL`, "table child is not published"},
		{usersTable + full + `ALTER TABLE users SET UNLOGGED; CREATE PUBLICATION pub FOR ALL TABLES`, "is unlogged"},
		{usersTable + published, `old value of column "team"`},
		{usersTable + published + `ALTER TABLE users REPLICA IDENTITY NOTHING`, `old value of column "id"`},
		{`CREATE TABLE users (id int, team int, PRIMARY KEY (id) INCLUDE (team));` + published, `old value of column "team"`},
		{`CREATE TABLE users (id int, team int, PRIMARY KEY (id, team) DEFERRABLE);` + published, `old value of column "id"`},
		{`CREATE TABLE users (id int, team int) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF users DEFAULT;` + full + published, "a row of rest"},
		{`CREATE TABLE users (id int, team int) PARTITION BY LIST (id);
			CREATE PUBLICATION pub FOR TABLE users WITH (publish_via_partition_root)`, "hides a TRUNCATE"},
	} {
		if postgres.Version() < 15 && rowFilterOrColumnList.MatchString(c.schema) {
			continue
		}
		f.db.Exec(`DROP PUBLICATION IF EXISTS pub; DROP TABLE users CASCADE;` + c.schema)
		f.execAll(in.refused(in.config(), c.cause))
		in.startFeed(in.config()).feed.Close()
	}

	f.db.Exec(`DROP PUBLICATION pub; DROP TABLE users;` + usersTable + threeUsers + full + published + `
		ALTER TABLE users ADD twice bigint GENERATED ALWAYS AS (2 * id) STORED; CREATE VIEW names AS SELECT name FROM users;
		CREATE ROLE reader LOGIN PASSWORD 'secret'`)
	f.db.Exec(`SELECT pg_create_physical_replication_slot('physical')`)
	as := func(password string) string {
		u, err := url.Parse(f.db.URL)
		must(t, err)
		u.User = url.UserPassword("reader", password)
		return u.String()
	}
	for cause, edit := range map[string]func(*pgfeed.Config){
		"there is no table user":          func(c *pgfeed.Config) { c.Tables[0].Name = "user" },
		"table a.b.c.d":                   func(c *pgfeed.Config) { c.Tables[0].Name = "a.b.c.d" },
		"names is not a table":            func(c *pgfeed.Config) { c.Tables[0].Name = "names" },
		`has no column "ID"`:              func(c *pgfeed.Config) { c.Tables[0].Columns[0] = "ID" },
		"is generated, so it is not sent": func(c *pgfeed.Config) { c.Tables[0].Columns[0] = "twice" },
		"another database or plugin":      func(c *pgfeed.Config) { c.Slot = "physical" },
		"password authentication failed":  func(c *pgfeed.Config) { c.URL = as("wrong") },
	} {
		cfg := in.config()
		edit(&cfg)
		in.refused(cfg, cause)
	}

	cfg := in.config()
	cfg.URL, cfg.Slot = as("secret"), "of_reader"
	cfg.Tables = append(cfg.Tables, pgfeed.Table{Name: "private.things", Rules: cfg.Tables[0].Rules})
	f.db.Exec(`CREATE SCHEMA private; CREATE TABLE private.things (id int PRIMARY KEY); ALTER PUBLICATION pub ADD TABLE private.things`)
	f.execAll(in.refused(cfg, "may not replicate"))
	in.startFeed(cfg).awaitActive() // with no right but that
	in.warm(1)
	f.db.Exec(`UPDATE users SET name = 'A'`)
	in.await(in.users, 1, "A")
	in.feed.Close()
}

// Once a table without a replica identity is published, PostgreSQL refuses to update it.
func TestOneErrorHasAllTheAdviceInASafeOrder(t *testing.T) {
	t.Parallel()
	f := newFleet(t, pgtest.Start(t), nil, `CREATE TABLE users (id bigint, team bigint, name text, twice bigint GENERATED ALWAYS AS (2 * id) STORED)
		PARTITION BY LIST (id); CREATE TABLE one PARTITION OF users FOR VALUES IN (1); CREATE TABLE rest PARTITION OF users DEFAULT;`+threeUsers)
	in := f.open()
	cfg := in.config()
	cfg.URL += "&pool_max_conns=10" // the URL that the service gives to pgxpool
	for _, statement := range in.refused(cfg, "there is no publication") {
		f.db.Exec(statement)
		f.db.Exec(`UPDATE users SET team = team + 1`)
	}
	in.startFeed(cfg).awaitActive()
}

func TestWrongServerSettingsSayWhatToRun(t *testing.T) {
	t.Parallel()
	postgres := pgtest.Start(t, "wal_level=minimal", "max_wal_senders=0", "max_replication_slots=0", "synchronous_standby_names=*")
	in := newFleet(t, postgres, nil, usersTable+published).open()
	for _, cause := range []string{
		"ALTER SYSTEM SET wal_level = logical;", "ALTER SYSTEM SET max_wal_senders = 10;",
		"ALTER SYSTEM SET max_replication_slots = 1;", "would make the feed a synchronous standby",
	} {
		in.refused(in.config(), cause)
	}
}

func TestBadConfigsAreRefused(t *testing.T) {
	open := func() *instance {
		in := &instance{fleet: &fleet{t: t}}
		var err error
		in.group, err = tiered.NewGroup(tiered.GroupConfig{})
		must(t, err)
		t.Cleanup(func() { _ = in.group.Close() })
		in.users = in.addCache(tiered.Config[int64, string]{Name: "users", Load: in.userName})
		return in
	}
	in, other := open(), open()
	for cause, edit := range map[string]func(*pgfeed.Config){
		"field URL is required":       func(c *pgfeed.Config) { c.URL = "" },
		"field URL is not valid":      func(*pgfeed.Config) {},
		`field Slot is ""`:            func(c *pgfeed.Config) { c.Slot = "" },
		`field Slot is "aaa`:          func(c *pgfeed.Config) { c.Slot = strings.Repeat("a", 51) },
		`field Publication is "a'b"`:  func(c *pgfeed.Config) { c.Publication = "a'b" },
		"field CheckInterval is 5ns":  func(c *pgfeed.Config) { c.CheckInterval = 5 * time.Nanosecond },
		"field Tables is required":    func(c *pgfeed.Config) { c.Tables = nil },
		"Name and Rules are required": func(c *pgfeed.Config) { c.Tables[0].Rules = nil },
		"rule 1 needs a function": func(c *pgfeed.Config) {
			c.Tables[0].Rules = append(c.Tables[0].Rules, pgfeed.Tags(func(pgfeed.Row) []string { return nil }))
		},
		"needs a function and a cache": func(c *pgfeed.Config) { c.Tables[0].Rules[0] = pgfeed.Keys(in.users, nil) },
		"a cache of another group":     func(c *pgfeed.Config) { c.Tables[0] = other.usersByID() },
	} {
		cfg := pgfeed.Config{URL: "postgres://user:hunter2@127.0.0.1:port/db", Slot: "slot", Tables: []pgfeed.Table{in.usersByID()}}
		edit(&cfg)
		_, err := pgfeed.Start(t.Context(), in.group, cfg)
		if text := fmt.Sprintf("%v %+v", err, cfg); !strings.Contains(text, cause) || strings.Contains(text, "hunter2") {
			t.Errorf("got %s, want %q and no password", text, cause)
		}
	}
}
