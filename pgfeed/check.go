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

// look is the taking of the tables' fingerprints. With a thousand partitions that takes
// long enough to delay invalidations, so it has a goroutine and a connection of its own.
type look struct {
	// began is a time at which the server's log went no further than serverPosition.
	began          time.Time
	serverPosition pglogrepl.LSN

	done         chan struct{} // closed once the rest is set
	fingerprints []fingerprint
	err          error
}

func (s *stream) checkSoon() { s.checkAt = time.Time{} }

func (s *stream) beginCheck(ctx context.Context) error {
	l := &look{began: time.Now(), done: make(chan struct{}), fingerprints: make([]fingerprint, len(s.tables))}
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
	l.serverPosition, s.look, s.checkAt = slot.serverPosition, l, l.began.Add(s.cfg.CheckInterval)
	go func() {
		defer close(l.done)
		for i := 0; i < len(l.fingerprints) && l.err == nil; i++ {
			l.fingerprints[i], l.err = s.catalog.readFingerprint(ctx, s.cfg.Tables[i])
		}
	}()
	return nil
}

func (s *stream) endCheck(ctx context.Context) error {
	l := s.look
	<-l.done
	if s.look = nil; l.err != nil {
		return l.err
	}
	if err := s.inspect(ctx, l.fingerprints); err != nil {
		return err
	}
	// The inspection has covered the migrations up to this sample, and the stream will cover the rest.
	s.meter.sample(l.began, l.serverPosition)
	s.passSamples()
	s.handover.Written = max(s.handover.Written, l.serverPosition)
	written := s.writeHandover(ctx)
	if written == nil && s.invalidated > s.confirmed {
		if err := s.confirm(ctx); err != nil {
			return err
		}
	}
	s.status.setFault(errors.Join(s.setupFault, s.writersFault(), cmp.Or(written, s.shareProgress(ctx, s.group.Instance()))))
	// However slow the checks are, the stream is read between them.
	if s.checks++; !s.checkAt.IsZero() && time.Until(s.checkAt) < s.cfg.CheckInterval/2 {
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
