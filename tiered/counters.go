package tiered

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/tally"
	"github.com/tiercache/tiercache/internal/wire"
)

// counters are a cache's statistics, but for fresh hits, which L1 counts.
type counters struct {
	// Each load writes to the first three, so they lie together.
	answers     [TierFallback + 1]atomic.Uint64
	found       atomic.Uint64
	loadLatency tally.Latency

	stale, shared, invalidKeys, errors atomic.Uint64

	softTimeouts, unshared, misses, renewedAhead, pastMaxLag atomic.Uint64

	notFound, failed, timedOut, panicked atomic.Uint64

	refusedRate, refusedConcurrency, refusedBreaker atomic.Uint64
	refusedBackoff, refusedBacklog, abandoned       atomic.Uint64
	refusedLevel, refusedStatic, refusedLeaseWait   atomic.Uint64

	sets, deletes, clears, pending    atomic.Uint64
	undecodable, unstorable, outdated atomic.Uint64
	droppedByTag                      atomic.Uint64 // in Redis
}

func (n *counters) countLoad(found bool, err error, took time.Duration) {
	n.loadLatency.Observe(took)
	switch {
	case err == nil && found:
		n.found.Add(1)
	case err == nil:
		n.notFound.Add(1)
	case errors.Is(err, crash.Err):
		n.panicked.Add(1)
	case errors.Is(err, context.DeadlineExceeded):
		n.timedOut.Add(1)
	default:
		n.failed.Add(1)
	}
}

func (n *counters) countRefusal(reason error) {
	switch {
	case errors.Is(reason, guard.ErrAbandoned):
		n.abandoned.Add(1)
	case errors.Is(reason, degrade.ErrRateLimited):
		n.refusedRate.Add(1)
	case errors.Is(reason, degrade.ErrOverloaded):
		n.refusedConcurrency.Add(1)
	case errors.Is(reason, degrade.ErrBreakerOpen):
		n.refusedBreaker.Add(1)
	case errors.Is(reason, degrade.ErrShed):
		n.refusedLevel.Add(1)
	case errors.Is(reason, errLeaseWait):
		n.refusedLeaseWait.Add(1)
	case errors.Is(reason, wire.ErrBacklog):
		n.refusedBacklog.Add(1)
	}
}

func (n *counters) countWrite(kind *atomic.Uint64, err error) {
	switch {
	case err == nil:
		kind.Add(1)
	case errors.Is(err, ErrPending):
		kind.Add(1)
		n.pending.Add(1)
	case errors.Is(err, ErrOutdated):
		n.outdated.Add(1)
	}
}

// Stats returns a snapshot of the cache.
func (c *Cache[K, V]) Stats() CacheStats {
	n, first := &c.counters, c.local.Stats()
	stats := CacheStats{
		Name:        c.cfg.Name,
		Optional:    c.cfg.Optional,
		Static:      c.reader.disabled.Load() && !c.group.life.ended(),
		PassThrough: c.reader.passThrough.Load(),
		Breaker:     c.loader.database.guard.Breaker(),
		BackingOff:  c.loader.failing.Paused(),
		Answers: AnswerStats{
			L1: first.Hits + n.answers[TierL1].Load(), L2: n.answers[TierL2].Load(),
			Source: n.answers[TierSource].Load(), Fallback: n.answers[TierFallback].Load(),
			Stale: n.stale.Load(), Shared: n.shared.Load(), Invalid: n.invalidKeys.Load(), Errors: n.errors.Load(),
			SoftTimeouts: n.softTimeouts.Load(), Unshared: n.unshared.Load(), Misses: n.misses.Load(), PastMaxLag: n.pastMaxLag.Load(),
		},
		Loads: LoadStats{
			Found: n.found.Load(), NotFound: n.notFound.Load(), Failed: n.failed.Load(),
			TimedOut: n.timedOut.Load(), Panicked: n.panicked.Load(), Latency: histogramOf(&n.loadLatency),
		},
		Refusals: RefusalStats{
			Rate: n.refusedRate.Load(), Concurrency: n.refusedConcurrency.Load(), Breaker: n.refusedBreaker.Load(),
			Level: n.refusedLevel.Load(), Static: n.refusedStatic.Load(), LeaseWait: n.refusedLeaseWait.Load(),
			Backoff: n.refusedBackoff.Load(), Backlog: n.refusedBacklog.Load(), Abandoned: n.abandoned.Load(),
		},
		Writes:       WriteStats{Sets: n.sets.Load(), Deletes: n.deletes.Load(), Clears: n.clears.Load(), Pending: n.pending.Load()},
		L1:           c.l1Stats(first),
		Filter:       (*FilterStats)(c.filter.Stats()),
		RenewedAhead: n.renewedAhead.Load(),
		Lag:          c.lag(),
		MaxLag:       c.cfg.MaxLag,
		Checks:       c.reader.checker.stats(),
		Undecodable:  n.undecodable.Load(),
		Unstorable:   n.unstorable.Load(),
		Outdated:     n.outdated.Load(),
		DroppedByTag: DropStats{L1: c.local.Refused(), L2: n.droppedByTag.Load()},
		HasFallback:  c.cfg.Fallback != nil,
		Warnings:     c.warnings.list(),
		Audit:        c.reader.auditor.stats(),
	}
	stats.LastError, stats.LastErrorAt = c.warnings.lastLoadError()
	return stats
}

func histogramOf(l *tally.Latency) (h Histogram) {
	h.Bounds, h.Counts, h.Sum = l.Snapshot()
	return h
}
