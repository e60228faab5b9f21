package pgfeed

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tiercache/tiercache/internal/plumbing"
)

// PostgreSQL's error codes.
const (
	codeUnsupported = "0A000"
	codeNoPrivilege = "42501"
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
	// settings are those of the database and the role, as settingsQuery first gave them.
	settings string
	// printsAsStream is set if the session's own settings print each value as streamSettings do.
	printsAsStream bool

	// lastHolder is the PID that was last seen holding the slot, and holderSince when it was first seen. A failure to
	// read the handover from Redis restarts that time.
	lastHolder  uint32
	holderSince time.Time
}

// A session inherits the settings of the database and the role. These replace the ones that could cut off a long
// replay, make a query wait, or make the catalog's queries slow. A name that the server's version lacks is passed over.
const commonSettings = `('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),
	('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0'),
	('default_transaction_isolation', 'read committed'), ('synchronous_commit', 'local'),
	('jit', 'off'), ('plan_cache_mode', 'force_generic_plan'), ('array_nulls', 'on')`

// streamSettings make the stream's text such that the server reads the same value back.
const streamSettings = `('DateStyle', 'ISO'), ('extra_float_digits', '3')`

func applySettings(ctx context.Context, conn *pgconn.PgConn, settings ...string) error {
	err := conn.Exec(ctx, `SELECT set_config(name, value, false) FROM (VALUES `+strings.Join(settings, ", ")+`) s (name, value)
		WHERE current_setting(name, true) IS NOT NULL`).Close()
	if err != nil {
		closeConn(conn)
	}
	return err
}

func (f *Feed) connect(ctx context.Context) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	cfg := f.conn.Copy()
	cfg.RuntimeParams["client_encoding"] = "UTF8" // that of the names in Config
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return nil, refusal(err)
	}
	if err := applySettings(ctx, conn.PgConn(), commonSettings); err != nil {
		return nil, err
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
	} else if err != nil {
		return nil, refusal(err)
	}
	return conn, applySettings(ctx, conn, commonSettings, streamSettings)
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
