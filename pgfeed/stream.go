package pgfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/tiered"
)

const (
	// linger is how long a change waits for others to share its round trips.
	linger = time.Millisecond
	// fingerprintPoll is how often the stream asks whether the fingerprints have been taken.
	fingerprintPoll = 2 * time.Millisecond
)

var errEnded = errors.New("the server ended the stream")

// stream reads the slot. One goroutine does all of it but for taking fingerprints. It also replies
// to the server, so that an instance that is stuck falls silent, and the server frees the slot.
type stream struct {
	*session
	replication *pgconn.PgConn
	decoder     *decoder
	speller     speller
	batch       *batch
	// Three WAL positions, each at or behind the one before it. Changes up to reached have been decoded,
	// those up to invalidated have been confirmed by Redis, and the slot has been advanced to confirmed.
	reached, invalidated, confirmed pglogrepl.LSN
	barrier                         barrier // the next position to confirm
	expected                        commit  // one that the last reader got, and that has yet to come again
	meter                           lagMeter

	catalog        *session        // for fingerprints
	fingerprinting *fingerprinting // the one under way, or nil
	tables         []inspectedTable
	writers        []writer
	writersSince   time.Time
	setupFault     error

	checks                      int
	checkAt, flushAt, lastHeard time.Time // flushAt is zero if nothing waits
	lastChanged                 time.Time // when the last commit came that changed a followed table
}

// follow takes the slot, and reads it until something fails.
func (s *session) follow(ctx context.Context, conn *pgconn.PgConn) error {
	server, err := s.identify(ctx, conn)
	if err != nil {
		return err
	}
	catalog, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer catalog.close()
	refused := s.startReplication(ctx, conn)
	if isContention(refused) {
		return refused
	}
	// Only now that we hold the slot has the last reader stopped writing the handover.
	if err := s.readHandover(ctx); err != nil {
		return err
	}
	// The attempt is counted before it is made, since it may end with this process. The first check reports a failure to write.
	s.handover.Attempts++
	_ = s.writeHandover(ctx)
	if refused != nil {
		return refused
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Conn().SetDeadline(time.Now()) })()
	slot, err := s.readSlot(ctx)
	if err != nil {
		return err
	}
	st := &stream{session: s, replication: conn, catalog: catalog, speller: newSpeller(s, conn), batch: newBatch(s.cfg.Tables, s.status), lastHeard: time.Now()}
	st.decoder = newDecoder(s.cfg.Tables, st.speller.resolve)
	st.resume(server, slot)
	err = st.run(ctx)
	st.leave(ctx, err)
	return err
}

func (s *session) startReplication(ctx context.Context, conn *pgconn.PgConn) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// Version 1 of the protocol sends only committed transactions, each whole and in order.
	return pglogrepl.StartReplication(ctx, conn, s.slot, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", fmt.Sprintf("publication_names '%s'", s.cfg.Publication)},
	})
}

func (s *stream) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		if s.fingerprinting != nil {
			<-s.fingerprinting.done
		}
	}()
	// No change is read until the first inspection has found which relations are followed.
	if err := s.beginCheck(ctx); err != nil {
		return err
	}
	if err := s.endCheck(ctx); err != nil {
		return err
	}
	s.status.setActive(true)
	defer s.status.setActive(false)
	for ctx.Err() == nil {
		if err := s.step(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// leave tells the fleet that this instance has stopped reading. The attempt counts against the
// slot unless the reason is known to have nothing to do with what the stream holds.
func (s *stream) leave(ctx context.Context, reason error) {
	closing := ctx.Err() != nil || errors.Is(reason, tiered.ErrClosed)
	if !closing {
		s.status.setFault(reason)
	}
	if !s.reachesRedis() {
		return
	}
	// Errors need no answer: the next reader writes both again.
	ctx = context.WithoutCancel(ctx)
	if closing || errors.Is(reason, tiered.ErrPending) || errors.Is(reason, errSettings) {
		s.handover.Attempts = max(s.handover.Attempts-1, 0)
		_ = s.writeHandover(ctx)
	}
	if s.checks > 0 { // or it knows nothing of the tables
		_ = s.shareProgress(ctx, "")
	}
}

func (s *stream) step(ctx context.Context) error {
	now, waiting := time.Now(), !s.flushAt.IsZero()
	switch {
	case s.fingerprinting == nil && now.After(s.checkAt):
		return s.beginCheck(ctx)
	case s.fingerprinting != nil && wait.Closed(s.fingerprinting.done):
		return s.endCheck(ctx)
	case waiting && (!now.Before(s.flushAt) || s.decoder.size >= batchSize):
		return s.flush(ctx)
	}
	deadline := s.checkAt
	if waiting {
		deadline = s.flushAt
	} else if s.fingerprinting != nil {
		deadline = now.Add(fingerprintPoll)
	}
	if err := s.receive(ctx, deadline); err != nil {
		return err
	}
	if s.flushAt.IsZero() && (s.decoder.size > 0 || s.reached > s.invalidated) {
		s.flushAt = time.Now().Add(linger)
	}
	return nil
}

// receive handles one message, if one comes in time.
func (s *stream) receive(ctx context.Context, deadline time.Time) error {
	if err := s.replication.Conn().SetReadDeadline(deadline); err != nil || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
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
			s.reach(keepalive.ServerWALEnd, commit{})
		}
		if keepalive.ReplyRequested {
			return s.flush(ctx)
		}
	case pglogrepl.XLogDataByteID:
		wal, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		end, err := s.decoder.add(ctx, wal.WALData)
		if end.commit != (commit{}) {
			s.endTransaction(end)
		}
		return err
	}
	return nil
}

func (s *stream) endTransaction(end transactionEnd) {
	s.reach(end.End, end.commit)
	if !end.followed {
		return
	}
	if s.expected == (commit{}) {
		s.handover.LastCommit = end.commit
	}
	now := time.Now()
	if now.Sub(s.lastChanged) > 2*linger { // after such a lull, no others are likely to follow soon
		s.flushAt = now
	}
	s.lastChanged = now
	if end.truncated { // the fingerprint shows of which tables, and whether their caches have been cleared since
		s.checkSoon()
	}
}

// flush invalidates for all that has been decoded.
func (s *stream) flush(ctx context.Context) error {
	changes, xids := s.decoder.take()
	if err := s.awaitVisible(ctx, xids); err != nil {
		return err
	}
	if err := s.speller.spell(ctx, changes); err != nil {
		return err
	}
	if err := s.batch.invalidate(ctx, changes); err != nil {
		return err
	}
	s.invalidated, s.flushAt = s.reached, time.Time{}
	if s.invalidated > s.handover.Position {
		s.handover.Position, s.handover.Attempts = s.invalidated, 0
	}
	if s.passSamples() {
		_ = s.shareProgress(ctx, s.group.Instance()) // the next check reports a failure
	}
	return s.report(false)
}

func (s *stream) passSamples() (passed bool) {
	if passed = s.meter.pass(s.invalidated); passed {
		s.handover.Attempts = 0
	}
	return passed
}
