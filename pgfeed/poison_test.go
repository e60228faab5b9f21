package pgfeed_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/pgfeed"
)

const replaced = "The slot can no longer be read"

func TestNothingInTheStreamStopsTheFeed(t *testing.T) {
	t.Parallel()
	postgres, redis := pgtest.Start(t), redistest.Start(t)
	const oddByte = `INSERT INTO users VALUES (9, 1, chr(129))` // which has no form in UTF-8
	for name, c := range map[string]struct {
		url, poison string
		// columns are those that the rule reads beside id, and misbehave is what it does on user 9.
		columns   []string
		misbehave func()
		// want is in the log if the feed has to clear.
		want string
	}{
		"an odd byte":                     {poison: oddByte},
		"an odd byte in a key":            {poison: oddByte, columns: []string{"name"}, want: "cannot read a key back"},
		"an odd byte, for a UTF-8 client": {poison: oddByte, url: "&client_encoding=UTF8", want: replaced},
		"a row without columns":           {poison: `CREATE TABLE bare AS SELECT FROM users`},
		"a message":                       {poison: `SELECT pg_logical_emit_message(true, 'app', 'hello')`},
		"a change from another node":      {poison: `SELECT pg_replication_origin_create('node'), pg_replication_origin_session_setup('node'); INSERT INTO users VALUES (9, 1, 'z')`},
		"a rule that ends its goroutine":  {poison: `INSERT INTO users VALUES (9, 1, 'z')`, misbehave: runtime.Goexit, want: replaced},
	} {
		t.Run(name, func(t *testing.T) {
			db := postgres.NewDatabase(t, "TEMPLATE template0 ENCODING WIN1252")
			f := newFleetOn(t, postgres, db, redis, usersTable+threeUsers+full+`CREATE PUBLICATION pub FOR ALL TABLES`)
			in := f.open()
			cfg := in.config()
			cfg.URL += c.url
			cfg.Tables[0].Columns = append(cfg.Tables[0].Columns, c.columns...)
			cfg.Tables[0].Rules[0] = pgfeed.Keys(in.users, func(row pgfeed.Row) []int64 {
				if row.Int64("id") == 9 && c.misbehave != nil {
					c.misbehave()
				}
				return column("id")(row)
			})
			in.startFeed(cfg).awaitActive()
			in.warm(1, 2)
			f.db.Exec(c.poison + `; UPDATE users SET name = 'B' WHERE id = 2`)
			in.await(in.users, 2, "B")
			in.cacheNewName("A")
			in.awaitFault("")
			in.awaitLag(in.users, false)
			if in.wantLogged(c.want); c.want == "" {
				in.awaitClears(1)
			}
		})
	}
}

// A row can be too much for a process, and take one instance after another down with it.
func TestAttemptsAreCountedAcrossTheFleet(t *testing.T) {
	f := newLoneFleet(t)
	bystander := f.startActive()
	bystander.feed.Close()
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	reached := make(chan struct{})
	f.tables = func(in *instance) []pgfeed.Table {
		table := in.usersByID()
		table.Rules[0] = pgfeed.Keys(in.users, func(pgfeed.Row) []int64 {
			in.toRedis.Close()
			in.toPostgres.Close()
			reached <- struct{}{}
			runtime.Goexit()
			return nil
		})
		return []pgfeed.Table{table}
	}
	for range 3 {
		in := f.start()
		select {
		case <-reached:
		case <-time.After(30 * time.Second):
			t.Fatal("the rule has not got the row")
		}
		in.kill()
	}
	f.start().wantLogged(replaced)
	bystander.await(bystander.users, 1, "A")
}

func TestTheApplicationsTimeoutsDoNotCutAReplay(t *testing.T) {
	f := newLoneFleet(t)
	f.direct = true // a proxy would take the whole transaction off the server
	in := f.startActive()
	in.feed.Close()
	f.db.Exec(`INSERT INTO users SELECT n, 1, repeat('x', 1000) FROM generate_series(10, 20000) n; UPDATE users SET name = 'A' WHERE id = 1`)
	cfg := in.config()
	cfg.URL += "&statement_timeout=500ms&lock_timeout=1ms&idle_in_transaction_session_timeout=500ms"
	if f.postgres.Version() >= 17 {
		cfg.URL += "&transaction_timeout=500ms&idle_session_timeout=500ms"
	}
	cfg.CheckInterval = time.Second
	cfg.Tables[0].Rules[0] = pgfeed.Keys(in.users, func(row pgfeed.Row) []int64 {
		if row.Int64("id") == 10 { // the server waits meanwhile, in the middle of the transaction
			time.Sleep(time.Second)
		}
		return column("id")(row)
	})
	in.startFeed(cfg).await(in.users, 1, "A")
	must(t, differs("the feed has had a fault", strings.Contains(in.log.String(), "has a fault"), false))
}
