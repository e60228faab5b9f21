package pgfeed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tiercache/tiercache/internal/plumbing"
)

const applicationName = "pgfeed"

// PostgreSQL's error codes.
const (
	codeUnsupported = "0A000"
	codeNoPrivilege = "42501"
	codeUndefined   = "42704"
	codeDuplicate   = "42710"
	codeInUse       = "55006"
)

// session is a feed's ordinary connection, which every instance keeps.
type session struct {
	*Feed
	sql  *pgx.Conn
	slot string
	// private is set in a group without Redis. Instances then cannot pass invalidations to each other, so each reads a
	// temporary slot of its own.
	private bool

	// lastReader is the PID that was last seen reading the slot, and readerSince when it was first seen. A failure to
	// read the handover from Redis restarts that time.
	lastReader  uint32
	readerSince time.Time
}

func parseURL(url string) (*pgx.ConnConfig, error) {
	conn, err := pgx.ParseConfig(url)
	if err != nil {
		// pgx quotes the URL, and cannot always find the password in a broken one.
		return nil, errors.New("pgfeed.Config: field URL is not valid; it looks like postgres://user:password@host:5432/database")
	}
	params := conn.RuntimeParams
	// The URL may be shared with a pgxpool, whose pool_ parameters the server would refuse.
	maps.DeleteFunc(params, func(name, _ string) bool { return name == "replication" || strings.HasPrefix(name, "pool_") })
	params["application_name"], params["client_encoding"], params["DateStyle"] = applicationName, "UTF8", "ISO"
	// The server frees the slot of an instance that has been silent for this long.
	params["wal_sender_timeout"] = cmp.Or(params["wal_sender_timeout"], "20s")
	return conn, nil
}

func (f *Feed) connect(ctx context.Context) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, f.conn)
	if err != nil {
		return nil, refusal(err)
	}
	s := &session{Feed: f, sql: conn, slot: f.cfg.Slot, private: plumbing.GroupOf(f.group).Redis.Client == nil}
	if s.private {
		s.slot += "_" + strings.ToLower(rand.Text()[:12])
	}
	return s, nil
}

func (s *session) close() { closeConn(s.sql.PgConn()) }

func (s *session) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	cfg := s.conn.Config.Copy()
	cfg.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, cfg)
	if codeOf(err) == codeNoPrivilege {
		role := quote(cfg.User)
		return nil, setupError("role %s may not replicate. Run: ALTER ROLE %[1]s REPLICATION; (on Amazon RDS: GRANT rds_replication TO %[1]s;)", role)
	}
	return conn, refusal(err)
}

func closeConn(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx)
}

// refusal turns a connection error into an [ErrSetup] if the server has turned down the role, the database or a
// parameter. Other errors, as from a server that is down, are returned as they are.
func refusal(err error) error {
	if code := codeOf(err); code != "" && slices.Contains([]string{"22", "28", "3D", "42"}, code[:2]) {
		return setupError("check field URL and pg_hba.conf: %v", err)
	}
	return err
}

// scan reads one row.
func (s *session) scan(ctx context.Context, query string, args []any, into ...any) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return s.sql.QueryRow(ctx, query, args...).Scan(into...)
}

// collect reads all rows.
func collect[T any](ctx context.Context, s *session, read pgx.RowToFunc[T], query string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, _ := s.sql.Query(ctx, query, args...)
	return pgx.CollectRows(rows, read)
}

func codeOf(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// isContention reports whether another instance was quicker to take or to create the slot.
func isContention(err error) bool { return codeOf(err) == codeInUse || codeOf(err) == codeDuplicate }

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }
