package pgfeed

import (
	"context"
	"encoding/binary"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgproto3"
)

// The slot moves when the feed reports a flush position. If synchronous_standby_names matches the
// feed, the server takes the same report for a standby's, and ends the wait of every commit up to
// there. The setting can change while a report is on its way, so looking at it first is not enough.
// The feed therefore confirms only positions before which no commit waits, and at all other times
// it reports no flush position, without which the server does not count a client as a standby.

// barrier pairs a WAL position with the next transaction ID at the time when the feed had reached it. Once all
// transactions below nextXID have ended, no commit before the position can be waiting for a standby, so the position is
// safe to confirm.
type barrier struct {
	position pglogrepl.LSN
	nextXID  int64
}

// The third column is the next transaction ID to be assigned. A snapshot's xmax only follows the last transaction that
// has ended, so age adds those that have begun since. pg_current_xact_id would use up an ID.
const barrierQuery = `
SELECT current_setting('synchronous_standby_names'), pg_snapshot_xmin(s)::text::bigint,
	pg_snapshot_xmax(s)::text::bigint + age(pg_snapshot_xmax(s)::xid)
FROM pg_current_snapshot() s`

// confirm advances the slot as far as is safe. Nothing else reports a flush position.
func (s *stream) confirm(ctx context.Context) error {
	var (
		standbys  string
		oldestXID int64
	)
	now := barrier{position: s.invalidated}
	if err := s.scan(ctx, barrierQuery, nil, &standbys, &oldestXID, &now.nextXID); err != nil {
		return err
	}
	switch {
	case matchesFeed(standbys):
		// The server would count the feed as a synchronous standby for as long as it has a flush position, and could
		// ignore a real standby's reply meanwhile. So none is sent.
		return nil
	case standbys == "" || oldestXID >= now.nextXID:
		s.confirmed = now.position
	case oldestXID >= s.barrier.nextXID:
		s.confirmed = max(s.confirmed, s.barrier.position)
	default:
		return nil
	}
	s.barrier = now
	// The first message advances the slot, and the second withdraws the flush position again.
	return s.send(statusUpdate(s.confirmed, s.confirmed, false), statusUpdate(s.invalidated, 0, false))
}

// report tells the server that the feed is alive and how far it has invalidated, without advancing the slot. A server
// that is shutting down waits until the feed has reported all that it was sent.
func (s *stream) report(wantReply bool) error {
	return s.send(statusUpdate(s.invalidated, 0, wantReply))
}

// send writes the messages together.
func (s *stream) send(messages ...*pgproto3.CopyData) error {
	if err := s.replication.Conn().SetWriteDeadline(time.Now().Add(queryTimeout)); err != nil {
		return err
	}
	for _, message := range messages {
		s.replication.Frontend().Send(message)
	}
	return s.replication.Frontend().Flush()
}

// statusUpdate encodes a standby status update. pglogrepl's own replaces a flush position of 0 with the write position.
func statusUpdate(written, flushed pglogrepl.LSN, wantReply bool) *pgproto3.CopyData {
	clock := time.Since(time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)).Microseconds()
	applied := flushed
	data := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for _, field := range []uint64{uint64(written), uint64(flushed), uint64(applied), uint64(clock)} {
		data = binary.BigEndian.AppendUint64(data, field)
	}
	if wantReply {
		return &pgproto3.CopyData{Data: append(data, 1)}
	}
	return &pgproto3.CopyData{Data: append(data, 0)}
}

var standbyName = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,()"]+`)

// matchesFeed reports whether a value of synchronous_standby_names covers the feed's connection.
func matchesFeed(standbys string) bool {
	return slices.ContainsFunc(standbyName.FindAllString(standbys, -1), func(name string) bool {
		name = strings.TrimSuffix(strings.TrimPrefix(name, `"`), `"`)
		return name == "*" || strings.EqualFold(name, applicationName)
	})
}
