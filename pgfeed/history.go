package pgfeed

import (
	"context"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

// A slot can outlive the history that it was read in. After a crash, a failover or a restore it goes on without
// a word, while the caches hold rows that the database no longer has. Each reader therefore compares the
// server with what the handover says of it, and goes on without a clear only if nothing has changed.

// server tells one unbroken run of a PostgreSQL cluster from another. A clean restart changes nothing of it.
type server struct {
	System   string `json:"system"`
	Timeline int32  `json:"timeline"`
	// StatsReset is when the archiver's statistics were last reset, in Unix microseconds. Crash recovery resets them,
	// even when only one process has crashed and the server's start time stays the same.
	StatsReset int64 `json:"stats_reset"`
}

// commit identifies a transaction in one history of the log.
type commit struct {
	End  pglogrepl.LSN `json:"end"`
	Time int64         `json:"time"` // in Unix microseconds
}

func (s *session) identify(ctx context.Context, conn *pgconn.PgConn) (server, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	if err != nil {
		return server{}, err
	}
	statsReset, err := s.readStatsReset(ctx)
	return server{system.SystemID, system.Timeline, statsReset}, err
}

func (s *session) readStatsReset(ctx context.Context) (micros int64, err error) {
	err = s.scan(ctx, `SELECT coalesce(extract(epoch FROM stats_reset) * 1e6, 0)::bigint FROM pg_stat_archiver`, nil, &micros)
	return micros, err
}

// discontinuity returns why the slot cannot be taken to go on from the handover, or "".
func (h handover) discontinuity(now server, slot slotState) (cause string) {
	switch {
	case h.Server == server{}:
		return causeNoHandover
	case h.Server.System != now.System:
		return causeOtherServer
	case h.Server.Timeline != now.Timeline:
		return causeFailover
	case h.Server.StatsReset != now.StatsReset:
		return causeCrash
	case slot.serverPosition < h.Written:
		return causeWentBack
	case slot.confirmed > h.Position:
		return causeSkipped
	}
	return ""
}

// resume compares the server and the slot with the handover, as the stream begins.
func (s *stream) resume(now server, slot slotState) {
	s.reached, s.invalidated, s.confirmed = slot.confirmed, slot.confirmed, slot.confirmed
	s.tables = s.handover.inspectedTables(s.cfg.Tables)
	if cause := s.handover.discontinuity(now, slot); cause != "" {
		s.startOver(cause)
	} else if s.handover.LastCommit.End > slot.confirmed {
		// A copy of a server that was shut down cleanly shows none of those signs, once it has written as much as the original had.
		// But its slot is from before the last commit that was read, and it will not send that commit.
		s.expected = s.handover.LastCommit
	}
	s.handover.Server, s.handover.Reader = now, s.replication.PID()
}

// reach notes that the stream has come to a position, with the commit that ends there, if any.
func (s *stream) reach(position pglogrepl.LSN, at commit) {
	s.reached = max(s.reached, position)
	if s.expected.End != 0 && s.reached >= s.expected.End {
		if at != s.expected {
			s.startOver(causeWentBack)
		}
		s.expected = commit{}
	}
}

// startOver forgets all that the feed knew, so that the next inspection clears every cache.
func (s *stream) startOver(cause string) {
	s.handover.forget(cause)
	s.handover.Position = s.invalidated
	for i := range s.tables {
		s.tables[i].cleared, s.tables[i].inStep = nil, false
	}
	s.meter.waiting = nil
	s.checkSoon()
}
