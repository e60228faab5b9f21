package pgtest

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5"
)

// Standby is a server that follows a primary by streaming replication, and answers reads.
type Standby struct {
	*Server
	primary *Server
}

// StartStandby copies the server, and returns when the copy accepts connections. The settings are as for [Start].
func (s *Server) StartStandby(settings ...string) *Standby {
	s.t.Helper()
	standby := &Server{t: s.t, bin: s.bin, password: s.password, settings: settings}
	must(s.t, "make the standby's directory", standby.makeDir())
	// The slot has the primary keep what the standby has yet to get.
	must(s.t, "copy the primary", standby.run("pg_basebackup", "--dbname="+s.database(s.t, "postgres").URL, "--write-recovery-conf",
		"--checkpoint=fast", "--no-sync", "--no-manifest", "--create-slot", fmt.Sprint("--slot=standby", s.standbysStarted.Add(1))))
	standby.start()
	return &Standby{standby, s}
}

// CopyOf returns the standby's copy of one of the primary's databases.
func (s *Standby) CopyOf(d *Database) *Database { return s.database(d.t, d.Name) }

// CatchUp waits until the standby has replayed all that the primary has written so far.
func (s *Standby) CatchUp() {
	s.t.Helper()
	var position string
	s.primary.database(s.t, "postgres").Scan("SELECT pg_current_wal_flush_lsn()::text", &position)
	must(s.t, "catch up", s.database(s.t, "postgres").with(func(ctx context.Context, conn *pgx.Conn) error {
		for ; ; time.Sleep(2 * time.Millisecond) {
			var reached bool
			if err := conn.QueryRow(ctx, "SELECT pg_last_wal_replay_lsn() >= $1::pg_lsn", position).Scan(&reached); err != nil || reached {
				return err
			}
		}
	}))
}

// Promote makes the standby a primary.
func (s *Standby) Promote() {
	s.t.Helper()
	s.database(s.t, "postgres").Exec("SELECT pg_promote()")
}

// CopySlot gives the standby a copy of one of the primary's logical slots, as Patroni does. It restarts the standby.
func (s *Standby) CopySlot(name string) {
	s.t.Helper()
	s.primary.database(s.t, "postgres").Exec("CHECKPOINT")
	s.CatchUp()
	s.Stop()
	slots := filepath.Join("data", "pg_replslot")
	must(s.t, "copy the slot", copyFiles(filepath.Join(s.primary.dir, slots, name), filepath.Join(s.dir, slots, name)))
	s.Restart()
}

// PauseReplay keeps the standby from replaying while a function runs. It may be called on any goroutine.
// Both statements use one connection, so that no login makes the pause longer than it was meant to be.
func (s *Standby) PauseReplay(meanwhile func()) error {
	return s.database(s.t, "postgres").with(func(ctx context.Context, conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, "SELECT pg_wal_replay_pause()"); err != nil {
			return err
		}
		meanwhile()
		_, err := conn.Exec(ctx, "SELECT pg_wal_replay_resume()")
		return err
	})
}
