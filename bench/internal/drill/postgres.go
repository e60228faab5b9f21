package drill

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/testserver"
)

const (
	postgresConns = 64
	// The capacity is measured with a few clients, which keep the server busy without a long queue.
	measureFor, measureClients = 3 * time.Second, 4
)

// postgresSchema makes reading a row cost some milliseconds of CPU. The lock lets one query work at a time, so that the
// server takes one core and leaves the rest to the caches and Redis.
const postgresSchema = `
	CREATE TABLE rows AS SELECT id::bigint, 0::bigint AS version FROM generate_series(0, %d) id;
	ALTER TABLE rows ADD PRIMARY KEY (id);
	CREATE TABLE sales AS SELECT n AS amount FROM generate_series(1, 50000) n;
	ANALYZE;
	CREATE FUNCTION read_rows(ids bigint[]) RETURNS SETOF rows LANGUAGE plpgsql AS $$ BEGIN
		PERFORM pg_advisory_xact_lock(1);
		PERFORM sum(amount) FROM sales;
		RETURN QUERY SELECT * FROM rows WHERE id = ANY(ids);
	END $$`

// postgresDatabase starts a server, opens the connections that the fleet shares, and measures the capacity.
func postgresDatabase(host testserver.TB, _ Settings) *limitedDatabase {
	db := pgtest.Start(host, "wal_level=replica", "jit=off", "max_parallel_workers_per_gather=0").NewDatabase(host)
	db.Exec(fmt.Sprintf(postgresSchema, mostNewKeys-1))
	d := &limitedDatabase{conns: make(chan connection, postgresConns)}
	for range postgresConns {
		conn, err := pgx.Connect(context.Background(), db.URL)
		if err != nil {
			host.Fatalf("connecting to PostgreSQL: %v", err)
		}
		host.Cleanup(func() { _ = conn.PgConn().Conn().Close() }) // unlike conn.Close, this is safe during a query
		read := func(ids []int64) (map[int64]Row, error) { return readRows(conn, ids) }
		if _, err := read([]int64{0}); err != nil { // a connection's first query is slower than the rest
			host.Fatalf("querying PostgreSQL: %v", err)
		}
		d.conns <- read
	}
	var err error
	if d.capacity, err = measureCapacity(d); err != nil {
		host.Fatalf("measuring PostgreSQL's capacity: %v", err)
	}
	return d
}

func readRows(conn *pgx.Conn, ids []int64) (map[int64]Row, error) {
	var id, version int64
	rows := make(map[int64]Row, len(ids))
	result, _ := conn.Query(context.Background(), "SELECT * FROM read_rows($1)", ids) // ForEachRow returns its error
	_, err := pgx.ForEachRow(result, []any{&id, &version}, func() error {
		rows[id] = rowOf(id, version)
		return nil
	})
	return rows, err
}

func measureCapacity(d *limitedDatabase) (perSecond float64, err error) {
	var clients errgroup.Group
	var queries atomic.Int64
	start := time.Now()
	for range measureClients {
		clients.Go(func() (err error) {
			for err == nil && time.Since(start) < measureFor {
				_, err = d.query(context.Background(), []int64{queries.Add(1)})
			}
			return err
		})
	}
	err = clients.Wait()
	return float64(queries.Load()) / time.Since(start).Seconds(), err
}
