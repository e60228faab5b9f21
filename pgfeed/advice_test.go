package pgfeed_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/internal/pgtest"
)

const (
	keyless     = `CREATE TABLE users (id bigint, team bigint, name text);`
	partitioned = `CREATE TABLE users (id bigint PRIMARY KEY, team bigint, name text) PARTITION BY LIST (id);
		CREATE TABLE rest PARTITION OF users FOR VALUES IN (1, 2, 3);`
	stored = `ALTER TABLE users ADD twice bigint GENERATED ALWAYS AS (2 * id) STORED;`
	logs   = `CREATE TABLE logs (line text);`

	// otherPublications changes when a publication but the feed's is altered, or gains or loses a table.
	otherPublications = `SELECT ARRAY(SELECT p::text FROM pg_publication p WHERE pubname <> 'pub' ORDER BY 1)::text ||
		ARRAY(SELECT t::text FROM pg_publication_tables t WHERE pubname <> 'pub' ORDER BY 1)::text`
	// writeAll fails if PostgreSQL refuses to update or delete from some table, which it does even without rows.
	writeAll = `DO $$ DECLARE t record; BEGIN
		FOR t IN SELECT oid::regclass AS name, attname FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum = 1
			WHERE relkind = 'r' AND oid >= 16384 LOOP
			EXECUTE format('UPDATE %s SET %I = %2$I; DELETE FROM %1$s', t.name, t.attname);
		END LOOP;
	END $$`
)

func TestTheAdviceKeepsEveryTableWritable(t *testing.T) {
	t.Parallel()
	postgres := pgtest.Start(t)
	for name, c := range map[string]struct {
		since  int // the first version of PostgreSQL that has the schema
		schema string
		// obstacle is what the error says in place of statements, and later what the application does afterwards.
		obstacle, later string
	}{
		"its own column list":       {since: 15, schema: usersTable + `CREATE PUBLICATION pub FOR TABLE users (id, team)`},
		"its own list, too short":   {since: 15, schema: usersTable + `CREATE PUBLICATION pub FOR TABLE users (id)`},
		"its own list and filter":   {since: 15, schema: usersTable + `CREATE PUBLICATION pub FOR TABLE users (id, team) WHERE (id > 0)`},
		"its own list, on the root": {since: 15, schema: partitioned + `CREATE PUBLICATION pub FOR TABLE users (id, team) WITH (publish_via_partition_root)`},
		"its own list, on inserts":  {since: 15, schema: usersTable + full + `CREATE PUBLICATION pub FOR TABLE users (id, team) WITH (publish = 'insert')`},
		"another's row filter":      {since: 15, schema: usersTable + `CREATE PUBLICATION other FOR TABLE users WHERE (id > 0)`},
		"another's column list": {since: 15, schema: usersTable + published + `CREATE PUBLICATION other FOR TABLE users (id, team)`,
			obstacle: `publication "other" lists its columns`},
		"another's list, on the root": {since: 15, schema: partitioned + `CREATE PUBLICATION other FOR TABLE users (id) WITH (publish_via_partition_root)`,
			obstacle: `publication "other" lists its columns`},
		"another's list, and no key": {since: 15, schema: keyless + `CREATE PUBLICATION other FOR TABLE users (id) WITH (publish = 'insert')`,
			obstacle: `publication "other" lists its columns`},

		"a child without a key":  {schema: usersTable + `CREATE TABLE child () INHERITS (users); CREATE PUBLICATION pub`},
		"a published child":      {schema: usersTable + `CREATE TABLE child (PRIMARY KEY (id)) INHERITS (users); CREATE PUBLICATION pub FOR TABLE child`},
		"a misspelled column":    {schema: `CREATE TABLE users (id bigint, teem bigint)`, obstacle: "has no column"},
		"a namesake on the path": {schema: `CREATE SCHEMA app; CREATE TABLE app.users (id bigint, team bigint);` + keyless},
		"partitions without a key": {schema: `CREATE TABLE users (id bigint, team bigint) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF users FOR VALUES IN (1)`,
			later: `CREATE TABLE two PARTITION OF users FOR VALUES IN (2)`},
		"no partitions yet":       {schema: `CREATE TABLE users (id bigint, team bigint) PARTITION BY LIST (id)`},
		"a published partition":   {schema: partitioned + `CREATE TABLE four PARTITION OF users FOR VALUES IN (4); CREATE PUBLICATION pub FOR TABLE four`},
		"a filter on a partition": {since: 15, schema: partitioned + `CREATE PUBLICATION pub FOR TABLE users, rest WHERE (id > 0)`},
		"partitions with a key":   {schema: partitioned, later: `CREATE TABLE four PARTITION OF users FOR VALUES IN (4)`},

		"unlogged, without a key": {schema: keyless + `ALTER TABLE users SET UNLOGGED; CREATE PUBLICATION pub FOR ALL TABLES`},
		"unlogged, and another has all tables": {schema: keyless + `ALTER TABLE users SET UNLOGGED; CREATE PUBLICATION other FOR ALL TABLES`,
			obstacle: `would add it to publication "other"`},

		"unlogged, and another has its schema": {since: 15, schema: keyless + `ALTER TABLE users SET UNLOGGED; CREATE PUBLICATION other FOR TABLES IN SCHEMA public`,
			obstacle: `would add it to publication "other"`},

		"inserts only, with another table": {schema: usersTable + full + logs + `CREATE PUBLICATION pub FOR TABLE users, logs WITH (publish = 'insert')`,
			obstacle: "a publication of its own"},
		"inserts only, of all tables": {schema: usersTable + full + logs + `CREATE PUBLICATION pub FOR ALL TABLES WITH (publish = 'insert')`,
			obstacle: "a publication of its own"},
		"inserts only, of a schema": {since: 15, schema: usersTable + full + logs + `CREATE PUBLICATION pub FOR TABLES IN SCHEMA public WITH (publish = 'insert')`,
			obstacle: "a publication of its own"},
		"inserts only, with a filter": {since: 15, schema: usersTable + `CREATE PUBLICATION pub FOR TABLE users WHERE (team > 0) WITH (publish = 'insert')`},

		"a stored column":             {schema: usersTable + stored + published},
		"a stored column in its list": {since: 18, schema: usersTable + stored + `CREATE PUBLICATION pub FOR TABLE users (id, team, twice)`},
		"a stored column in the key": {schema: `CREATE TABLE users (id bigint, team bigint, twice bigint GENERATED ALWAYS AS (2 * id) STORED,
			PRIMARY KEY (id, team, twice)); CREATE PUBLICATION pub`},
		"a stored column that another omits": {since: 18, schema: usersTable + stored + `CREATE PUBLICATION other FOR ALL TABLES`,
			obstacle: `publication "other" leaves out its generated columns`},
		"a virtual column": {since: 18, schema: keyless + `ALTER TABLE users ADD twice bigint GENERATED ALWAYS AS (2 * id) VIRTUAL`,
			obstacle: "it has a virtual column"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, postgres, nil, "")
			f.needs(c.since)
			f.db.Exec(c.schema)
			f.db.Exec(writeAll)
			var before, after string
			f.db.Scan(otherPublications, &before)

			f.tables = usersAndTeams
			in := f.open()
			cfg := in.config()
			cfg.URL += "&search_path=app,public" // not that of whoever runs the statements
			statements := in.refused(cfg, "")
			for _, statement := range statements {
				f.db.Exec(statement)
				f.db.Exec(writeAll)
			}
			f.db.Scan(otherPublications, &after)
			must(t, differs("the other publications", after, before))
			if c.obstacle == "" {
				in.startFeed(cfg)
			} else {
				must(t, differs("statements", len(in.refused(cfg, c.obstacle)), 0))
			}
			f.db.Exec(c.later)
			f.db.Exec(writeAll)
		})
	}
}

func TestTheAdviceLeavesAPublicationThatOthersMayRead(t *testing.T) {
	t.Parallel()
	f := newFleet(t, pgtest.Start(t), nil, usersTable+`CREATE PUBLICATION pub FOR TABLE users WITH (publish = 'insert')`)
	f.db.Exec(`SELECT pg_create_logical_replication_slot('analytics', 'pgoutput')`)
	in := f.open()
	cfg := in.config()
	must(t, differs("statements", len(in.refused(cfg, "slot analytics may read it")), 0))

	cfg.Publication = ""
	f.db.Exec(`CREATE PUBLICATION ` + cfg.Slot + ` FOR TABLE users WITH (publish = 'insert')`)
	must(t, differs("statements before the feed has a slot", len(in.refused(cfg, "slot analytics may read it")), 0))
	f.db.Exec(`DROP PUBLICATION ` + cfg.Slot)

	f.execAll(in.refused(cfg, "there is no publication"))
	f.db.Exec(`SELECT pg_create_logical_replication_slot('` + cfg.Slot + `', 'pgoutput')`)
	f.db.Exec(`ALTER PUBLICATION ` + cfg.Slot + ` DROP TABLE users`)
	f.execAll(in.refused(cfg, "is not published"))
	in.startFeed(cfg)
}

// While ALTER TABLE waits for its lock, every query on the table waits behind it. And psql goes on after a statement has failed.
func TestTheAdviceGivesUpOnABusyTableAndChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, pgtest.Start(t), nil, keyless)
	in := f.open()
	statements := in.refused(in.config(), "there is no publication")
	defer f.begin(`SELECT FROM users`)()

	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	conn, err := pgx.Connect(ctx, f.db.URL)
	must(t, err)
	defer conn.Close(ctx)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); ctx.Err() != nil || err == nil && strings.HasPrefix(statement, "ALTER TABLE") {
			t.Fatalf("%s gave %v, want the server to give up", statement, err)
		}
	}
	f.db.Exec(writeAll)
}
