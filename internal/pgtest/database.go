package pgtest

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/internal/testserver"
)

// Database is one of a server's databases, reached as the superuser.
type Database struct {
	// Name is unique on the server.
	Name string
	URL  string

	t testserver.TB
}

// NewDatabase creates an empty database, with the options of CREATE DATABASE. An error in any of its methods fails t.
func (s *Server) NewDatabase(t testserver.TB, options ...string) *Database {
	t.Helper()
	d := s.database(t, fmt.Sprint("db", s.databasesCreated.Add(1)))
	s.database(t, "postgres").Exec("CREATE DATABASE " + d.Name + " " + strings.Join(options, " "))
	return d
}

func (s *Server) database(t testserver.TB, name string) *Database {
	return &Database{t: t, Name: name, URL: fmt.Sprintf("postgres://postgres:%s@%s/%s?sslmode=disable", s.password, s.addr, name)}
}

// Exec runs SQL on a connection of its own. Several statements are one transaction.
func (d *Database) Exec(sql string) {
	d.t.Helper()
	must(d.t, sql, d.with(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	}))
}

// Scan reads the first row of a query.
func (d *Database) Scan(sql string, into ...any) {
	d.t.Helper()
	must(d.t, sql, d.with(func(ctx context.Context, conn *pgx.Conn) error { return conn.QueryRow(ctx, sql).Scan(into...) }))
}

func (d *Database) with(use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), testserver.Timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, d.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(ctx, conn)
}
