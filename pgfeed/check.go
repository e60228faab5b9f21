package pgfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
)

// A check runs once a CheckInterval. It makes sure that this instance still has the slot and that the server still
// answers, inspects the tables, and tells Redis and the server how far the feed has got.

// maxSilence is how long the server may leave requests for a reply unanswered.
const maxSilence = time.Minute

var (
	errSlotLost = errors.New("the server no longer counts this instance as the slot's reader")
	errSilent   = fmt.Errorf("the server has sent nothing for %v", maxSilence)
)

// fingerprinting is the part of a check that reads the catalog. With a thousand partitions that takes
// long enough to delay invalidations, so it has a goroutine and a connection of its own.
type fingerprinting struct {
	// began is a time at which the server's log went no further than serverPosition.
	began          time.Time
	serverPosition pglogrepl.LSN

	done         chan struct{} // closed once the rest is set
	fingerprints []fingerprint
	statsReset   int64
	err          error
}

func (s *stream) checkSoon() { s.checkAt = time.Time{} }

func (s *stream) beginCheck(ctx context.Context) error {
	f := &fingerprinting{began: time.Now(), done: make(chan struct{}), fingerprints: make([]fingerprint, len(s.tables))}
	slot, err := s.readSlot(ctx)
	switch {
	case err != nil:
		return err
	case slot.holderPID != s.replication.PID():
		return cmp.Or(s.lastError(ctx), errSlotLost)
	case time.Since(s.lastHeard) > maxSilence:
		return errSilent
	}
	// A TRUNCATE that has been read shows in a fingerprint only once it is visible, which the flush waits for.
	if err := cmp.Or(s.promptFlush(ctx, slot), s.flush(ctx)); err != nil {
		return err
	}
	f.serverPosition, s.fingerprinting, s.checkAt = slot.serverPosition, f, f.began.Add(s.cfg.CheckInterval)
	f.statsReset = s.handover.Server.StatsReset
	rereadReset := s.checks%checksPerDiagnosis == 0
	go func() {
		defer close(f.done)
		// No connection outlasts a crash, so a reset that this one sees was made by hand, and the next reader must not take it for one.
		if rereadReset {
			if f.statsReset, f.err = s.catalog.readStatsReset(ctx); f.err != nil {
				return
			}
		}
		for i, table := range s.cfg.Tables {
			var err error
			// A refusal leaves the zero fingerprint, and the table's definition has the fault.
			if f.fingerprints[i], err = s.catalog.readFingerprint(ctx, table); err != nil && !isRefusal(err) {
				f.err = err
				return
			}
		}
	}()
	return nil
}

func (s *stream) endCheck(ctx context.Context) error {
	f := s.fingerprinting
	<-f.done
	s.fingerprinting = nil
	if f.err != nil {
		return f.err
	}
	if err := s.inspect(ctx, f.fingerprints); err != nil {
		return err
	}
	// The inspection has covered the migrations up to this sample, and the stream will cover the rest.
	s.meter.sample(f.began, f.serverPosition)
	s.passSamples()
	s.handover.Written, s.handover.Server.StatsReset = max(s.handover.Written, f.serverPosition), f.statsReset
	written := s.writeHandover(ctx)
	if written != nil && !s.reachesRedis() {
		return written // so that an instance that reaches Redis can take over
	}
	if written == nil && s.invalidated > s.confirmed {
		if err := s.confirm(ctx); err != nil {
			return err
		}
	}
	shared := s.shareProgress(ctx, s.group.Instance())
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.status.setFault(errors.Join(s.setupFault, s.writersFault(), cmp.Or(written, shared)))
	s.checks++
	// However slow the checks are, the stream is read between them.
	if !s.checkAt.IsZero() && time.Until(s.checkAt) < s.cfg.CheckInterval/2 {
		s.checkAt = time.Now().Add(s.cfg.CheckInterval / 2)
	}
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
