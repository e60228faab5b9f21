package pgfeed

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/plumbing"
)

const (
	maxLagSamples = 4096
	// transitTime is what a healthy feed's progress takes, beyond two checks, to be known on every instance:
	// PostgreSQL flushes its log within 600 ms, a report waits up to 550 ms for an idle instance's
	// heartbeat, and then for one read of the log.
	transitTime = 1500 * time.Millisecond
	// repeatAfter is how old the last report gets before the instances that stand by repeat it.
	repeatAfter = 10 * time.Second
)

// lagMeter measures the feed's progress as a time, by noting when the server reached each sampled WAL position and waiting
// for the feed to pass it. It needs no message from the stream and no other machine's clock.
type lagMeter struct {
	caughtUp time.Time   // every commit before this time has been invalidated
	waiting  []lagSample // the samples that the feed has not passed, oldest first
}

type lagSample struct {
	at       time.Time
	position pglogrepl.LSN
}

// sample notes where the server was. If the list is full, the new sample replaces the newest.
func (m *lagMeter) sample(at time.Time, server pglogrepl.LSN) {
	m.waiting = append(m.waiting[:min(len(m.waiting), maxLagSamples-1)], lagSample{at, server})
}

// pass notes how far the feed has invalidated, and reports whether that is past a sample.
func (m *lagMeter) pass(invalidated pglogrepl.LSN) (passed bool) {
	for len(m.waiting) > 0 && m.waiting[0].position <= invalidated {
		m.caughtUp, m.waiting, passed = m.waiting[0].at, m.waiting[1:], true
	}
	return passed
}

// promptFlush keeps a quiet server from looking like lag. The stream has only the records that are flushed whole, and an open
// transaction's or a reader's may not be for 15 s. A commit, even an empty one, has the server flush all before it.
func (s *stream) promptFlush(ctx context.Context, slot slotState) error {
	if len(s.meter.waiting) == 0 || s.meter.waiting[0].position < slot.flushed || slot.serverPosition <= slot.flushed {
		return nil
	}
	return s.scan(ctx, `SELECT pg_current_xact_id()::text`, nil, nil)
}

// shareProgress tells the fleet how far each cache has been kept in step. reader is "" as this instance stops reading.
func (s *stream) shareProgress(ctx context.Context, reader string) error {
	last := plumbing.GroupOf(s.group).Feeds.Report(s.cfg.Slot)
	report := feedlag.Report{Made: time.Now(), Reader: reader, Fault: s.status.fault(), Caches: map[string]feedlag.Heard{}}
	for _, r := range s.routes {
		heard := last.Caches[r.name()]
		if !s.tables[r.table].inStep {
			heard.Grace = 0
		} else if !s.meter.caughtUp.IsZero() {
			heard = feedlag.Heard{At: s.meter.caughtUp, Grace: 2*s.cfg.CheckInterval + transitTime}
		}
		report.Caches[r.name()] = heard
	}
	return s.share(ctx, report, 0)
}

// repeatReport keeps a report in Redis while no instance reads the slot, so that those which do not run the feed learn of the lag and its cause.
func (f *Feed) repeatReport(ctx context.Context) {
	report := plumbing.GroupOf(f.group).Feeds.Report(f.cfg.Slot)
	if report.Reader == "" || time.Since(report.Made) > repeatAfter {
		report.Made, report.Reader, report.Fault = time.Now(), "", f.status.fault()
		_ = f.share(ctx, report, repeatAfter) // the next check tries again
	}
}

func (f *Feed) share(ctx context.Context, report feedlag.Report, spare time.Duration) error {
	ctx, cancel := f.redisContext(ctx)
	defer cancel()
	if err := plumbing.GroupOf(f.group).Feeds.Share(ctx, f.cfg.Slot, report, spare); err != nil {
		return fmt.Errorf("cannot use Redis: the feed's report: %w", err)
	}
	return nil
}
