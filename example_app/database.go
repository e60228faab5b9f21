package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"
)

// connections is above the group's MaxConcurrent, to leave room for writes and key listings beside the loads.
const connections = 24

// schema creates the table and, if it is empty, adds products 1 to 10,000. Every tenth is featured.
var schema = []string{
	`CREATE TABLE IF NOT EXISTS catalog_products (
		id BIGINT PRIMARY KEY, name TEXT NOT NULL, price_cents BIGINT NOT NULL, featured BOOLEAN NOT NULL DEFAULT FALSE)`,
	`CREATE INDEX IF NOT EXISTS catalog_products_by_price ON catalog_products (price_cents, id)`,
	`WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)
		INSERT INTO catalog_products SELECT n, 'Product ' || n, 100 + n * 7919 % 20000, n % 10 = 0 FROM numbers
		WHERE NOT EXISTS (SELECT 1 FROM catalog_products)`,
}

// feedSlot names the feed's replication slot and its publication.
const feedSlot = "catalog"

// publish has PostgreSQL send the table's changes with the old price, which is no part of the primary key.
// That can make updates fail if the table has been given children, generated columns or another publication.
// Such a table is left alone, and the feed's error says what is safe to do. The timeout keeps the table's
// queries from queueing behind ALTER TABLE while that waits for its lock.
const publish = `DO $$ BEGIN
	IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = '` + feedSlot + `') AND EXISTS (
		SELECT FROM pg_class c WHERE oid = 'catalog_products'::regclass AND relkind = 'r' AND NOT relhassubclass AND NOT relispartition
			AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '')
			AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid)
	) THEN
		SET LOCAL lock_timeout = '1s';
		ALTER TABLE catalog_products REPLICA IDENTITY FULL;
		CREATE PUBLICATION ` + feedSlot + ` FOR TABLE catalog_products;
	END IF;
END $$`

// openDatabase connects to PostgreSQL or, without a DSN, makes an SQLite file that closeDB removes.
func openDatabase(ctx context.Context, dsn string, published bool) (db *sql.DB, closeDB func(), err error) {
	setup := schema
	if dsn == "" {
		db, closeDB, err = openSQLite()
	} else {
		db, closeDB, err = openPostgres(dsn)
		// Instances that start together take turns.
		setup = append([]string{`SELECT pg_advisory_xact_lock(hashtext('catalog_products'))`}, schema...)
		if published {
			setup = append(setup, publish)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	if err := transact(ctx, db, setup); err != nil {
		closeDB()
		return nil, nil, fmt.Errorf("setting up the database: %w", err)
	}
	return db, closeDB, nil
}

func openPostgres(dsn string) (*sql.DB, func(), error) {
	cfg, err := pgx.ParseConfig(dsn)
	if err != nil {
		// pgx quotes the DSN, and cannot always find the password in a broken one.
		return nil, nil, errors.New("-db is not a valid PostgreSQL DSN, such as postgres://user:password@127.0.0.1:5432/shop?sslmode=disable")
	}
	db := stdlib.OpenDB(*cfg)
	return db, func() { _ = db.Close() }, nil
}

func openSQLite() (*sql.DB, func(), error) {
	dir, err := os.MkdirTemp("", "tiercache-example-")
	if err != nil {
		return nil, nil, err
	}
	path := url.URL{Path: filepath.ToSlash(filepath.Join(dir, "catalog.db"))}
	db, err := sql.Open("sqlite", "file:"+path.EscapedPath()+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)")
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	return db, func() {
		_ = db.Close()
		_ = os.RemoveAll(dir)
	}, nil
}

func transact(ctx context.Context, db *sql.DB, statements []string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, statement := range statements {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return tx.Commit()
}
