package pgfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// linger is how long a change waits for others to share its round trips.
	linger = time.Millisecond
	// maxSilence is how long the server may leave requests for a reply unanswered.
	maxSilence = time.Minute
	// checksPerInspection is how many checks pass between looks at the tables' definitions.
	checksPerInspection = 5
)

var (
	errEnded    = errors.New("the server ended the stream")
	errSlotLost = errors.New("the server no longer counts this instance as the slot's reader")
	errSilent   = fmt.Errorf("the server has sent nothing for %v", maxSilence)
)

// stream reads the slot. One goroutine does all of it, the replies to the server too, so
// that an instance that is stuck falls silent, and the server frees the slot.
type stream struct {
	*session
	replication *pgconn.PgConn
	decoder     *decoder
	definitions []definition // at the last inspection
	// Three WAL positions, each at or behind the one before it. Changes up to reached have been added to the batch,
	// those up to invalidated have been confirmed by Redis, and the slot has been advanced to confirmed.
	reached, invalidated, confirmed pglogrepl.LSN
	barrier                         barrier // the next position to confirm

	checks                                 int
	checkAt, flushAt, confirmAt, lastHeard time.Time // flushAt is zero if nothing waits
}

func (s *session) follow(ctx context.Context, conn *pgconn.PgConn) error {
	starting, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// Version 1 of the protocol sends only committed transactions, each whole and in order.
	err := pglogrepl.StartReplication(starting, conn, s.slot, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", fmt.Sprintf("publication_names '%s'", s.cfg.Publication)},
	})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Conn().Close() })()
	_ = s.readHandover(ctx) // only now that we hold the slot has the last reader stopped writing it
	st := &stream{session: s, replication: conn, lastHeard: time.Now()}
	st.decoder = newDecoder(newBatch(s.cfg.Tables, s.status))
	if err := st.check(ctx); err != nil {
		return err
	}
	s.status.setActive(true)
	defer s.status.setActive(false)
	for err == nil {
		err = st.step(ctx)
	}
	return err
}

func (s *stream) step(ctx context.Context) error {
	now, waiting, unconfirmed := time.Now(), !s.flushAt.IsZero(), s.invalidated > s.confirmed
	switch {
	case waiting && (now.After(s.flushAt) || s.decoder.batch.size >= batchSize):
		return s.flush(ctx)
	case now.After(s.checkAt):
		return s.check(ctx)
	case unconfirmed && now.After(s.confirmAt):
		return s.confirm(ctx)
	}
	deadline := s.checkAt
	if waiting {
		deadline = s.flushAt
	} else if unconfirmed && s.confirmAt.Before(deadline) {
		deadline = s.confirmAt
	}
	if err := s.receive(ctx, deadline); err != nil {
		return err
	}
	if !waiting && (s.decoder.batch.size > 0 || s.reached > s.invalidated) {
		s.flushAt = time.Now().Add(linger)
	}
	return nil
}

// receive handles one message, if one comes in time.
func (s *stream) receive(ctx context.Context, deadline time.Time) error {
	if err := s.replication.Conn().SetReadDeadline(deadline); err != nil {
		return err
	}
	// The read deadline bounds the wait. pgconn would set up a watch on a cancellable context for each message.
	message, err := s.replication.ReceiveMessage(context.Background())
	if pgconn.Timeout(err) {
		return nil
	}
	s.lastHeard = time.Now()
	switch m := message.(type) {
	case *pgproto3.CopyData:
		return s.handle(ctx, m.Data)
	case *pgproto3.ErrorResponse:
		return pgconn.ErrorResponseToPgError(m)
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return errEnded
	}
	return err
}

func (s *stream) handle(ctx context.Context, data []byte) error {
	switch data[0] {
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil {
			return err
		}
		// This moves the slot past the WAL of other tables and databases.
		if !s.decoder.inTransaction {
			s.reached = max(s.reached, keepalive.ServerWALEnd)
		}
		if keepalive.ReplyRequested {
			return s.flush(ctx)
		}
	case pglogrepl.XLogDataByteID:
		wal, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		message, err := pglogrepl.Parse(wal.WALData)
		if err != nil {
			return err
		}
		switch m := message.(type) {
		case *pglogrepl.RelationMessage:
			return s.describe(ctx, m)
		case *pglogrepl.CommitMessage:
			s.reached = max(s.reached, m.TransactionEndLSN)
		}
		s.decoder.add(message)
	}
	return nil
}

// flush sends the batch to Redis.
func (s *stream) flush(ctx context.Context) error {
	if err := s.awaitVisible(ctx, s.decoder.takeTransactions()); err != nil {
		return err
	}
	if err := s.decoder.batch.send(ctx); err != nil {
		return err
	}
	s.invalidated, s.flushAt = s.reached, time.Time{}
	s.handover.Position = s.invalidated
	return s.report(false)
}

// check runs once a CheckInterval. It makes sure that this instance still has the slot and that the server still
// answers, and now and then inspects the tables.
func (s *stream) check(ctx context.Context) error {
	switch slot, err := s.readSlot(ctx); {
	case err != nil:
		return err
	case slot.readerPID != s.replication.PID():
		return cmp.Or(s.lastError(ctx), errSlotLost)
	case time.Since(s.lastHeard) > maxSilence:
		return errSilent
	}
	if s.checks%checksPerInspection == 0 {
		if err := s.inspect(ctx); err != nil {
			return err
		}
	}
	s.checks, s.checkAt = s.checks+1, time.Now().Add(s.cfg.CheckInterval)
	return s.report(true)
}

// lastError reads the messages that the server sent before it released the slot, and returns the error among them that
// says why, if there is one.
func (s *stream) lastError(ctx context.Context) (err error) {
	for deadline := time.Now().Add(s.cfg.CheckInterval); err == nil && time.Now().Before(deadline); {
		err = s.receive(ctx, deadline)
	}
	return err
}

// inspect clears the caches of the tables whose rows may have changed without a message:
// a table that was swapped, rewritten or unpublished, a partition that came or went.
func (s *stream) inspect(ctx context.Context) error {
	definitions, err := s.readDefinitions(ctx)
	if err != nil {
		return err
	}
	now := newHandover(s.replication.PID(), s.cfg.Tables, definitions)
	s.handover.addClears(s.decoder.batch, now)
	if err := s.flush(ctx); err != nil {
		return err
	}
	now.Position = s.invalidated
	s.handover, s.definitions = now, definitions
	s.decoder.redefine(definitions)
	written := s.writeHandover(ctx)
	if err := cmp.Or(s.checkPublication(ctx), s.forgetDropped(ctx, s.decoder)); err != nil {
		return err
	}
	// These faults are reported but do not stop the stream: the caches still need its changes, and a slot that is not
	// read keeps WAL on the disk.
	s.status.setFault(errors.Join(s.checkWALLimit(ctx), s.checkStandbyNames(ctx), s.diagnose(ctx, definitions), written))
	return nil
}

// forgetDropped makes the decoder forget the unfollowed tables that no longer exist. Otherwise its memory would grow
// without end under a publication FOR ALL TABLES, if jobs keep creating and dropping tables.
func (s *session) forgetDropped(ctx context.Context, d *decoder) error {
	const query = `SELECT id FROM unnest($1::oid[]) id WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = id)`
	dropped, err := collect(ctx, s, pgx.RowTo[uint32], query, d.ignored())
	d.forget(dropped)
	return err
}

// describe handles the message that comes before a relation's first change, and again when its columns change.
func (s *stream) describe(ctx context.Context, m *pglogrepl.RelationMessage) error {
	_, seen := s.decoder.descriptions[m.RelationID]
	if s.decoder.describe(m, s.definitions) || seen {
		return nil
	}
	// The relation is unknown, and may be a new partition of a followed table. Read the definitions again, once the
	// transaction that may have created it is visible.
	if err := s.awaitVisible(ctx, []uint32{s.decoder.xid}); err != nil {
		return err
	}
	return s.inspect(ctx)
}
