package tiered

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/backoff"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/wire"
)

// loader runs calls: it takes each through Redis, the lease, the guard and the database, and fills the tiers.
type loader[K comparable, V any] struct {
	local    *localCache[K, V]
	remote   wire.Remote
	redis    wire.Tier
	database *database[K, V]
	maker    *entry.Maker[K, V]
	life     *lifetime
	counters *counters
	warnings *warnings
	tracer   *tracer
	shed     *shedKeys
	// The keys whose loads fail. Those that must not make a reader back off have a table of their own: loads
	// that are not shared, since their callers may be at fault, and early renewals and checks, which no reader has asked for.
	failing, failingAlone *backoff.Table[string]
	// revalidating reports whether reads take a stale entry at once, and renew it in the background.
	revalidating   func() bool
	hasSoftTimeout bool
	watching       *atomic.Bool // the checker's

	leaseLife time.Duration

	_       [64]byte // keeps what each miss writes off the cache lines that each miss reads
	batches atomic.Int64
	pace    redisPace
	_       [64]byte
}

// loadBatch is calls that go through the steps together.
type loadBatch[K comparable, V any] struct {
	request[K, V]
	ctx     context.Context
	calls   []*call[K, V] // those that it still has to complete, and perhaps some that it has
	one     [1]*call[K, V]
	attempt wire.Attempt
	inbox   chan *guard.Loan
	spare   *query[K, V] // allocated with the batch, for its first query

	fetched      bool
	waitingSince time.Time // for another instance's lease
	stopHolding  func()
	abandoned    bool // its loader did not return in time, and another goroutine has finished it
}

// fetchThenLoad and admitThenLoad list the steps of a miss. Each step completes the calls that it can answer or has to refuse.
func (l *loader[K, V]) fetchThenLoad(b *loadBatch[K, V]) {
	// Redis is all that most misses need, so it is asked on the caller's goroutine.
	if b.skipsRedis() {
		b.doWithoutRedis()
	} else if b.kind != kindHurriedRead {
		l.fetch(b.ctx, b)
	}
	if b.kind.redisOnly() {
		l.refuse(b, b.calls, b.kind.priority(), degrade.ErrOverloaded)
		return
	}
	if l.life.draining.Load() && b.outer == nil {
		l.refuse(b, b.calls, b.kind.priority(), ErrClosed)
		return
	}
	// The rest runs on other goroutines, so that it goes on for other readers if this one leaves.
	for b := range l.queries(b) {
		if l.begin(b) {
			go func() {
				growStack(false)
				l.admitThenLoad(b)
			}()
		}
	}
}

func (l *loader[K, V]) admitThenLoad(b *loadBatch[K, V]) {
	defer l.end(b)
	if !b.fetched { // the caller did not wait for Redis
		l.fetch(l.life, b)
	}
	if l.admit(b) && // each key's back-off, the level and the breaker
		l.lease(b) { // the fleet's leases
		l.load(b) // a slot and a turn, the database, then Redis and L1
	}
}

// doWithoutRedis lets the calls load as they would if Redis were down: without a lease, and for L1 alone.
func (b *loadBatch[K, V]) doWithoutRedis() {
	b.fetched = true
	for _, c := range b.calls {
		c.State.last = wire.Unavailable
	}
}

// admit completes the calls whose keys are backing off, and reports whether the level and the breaker let the others load.
func (l *loader[K, V]) admit(b *loadBatch[K, V]) bool {
	var past guard.KeyHistory
	b.calls, past = backoff.Screen(l.failing, b.calls, textOf, func(calls []*call[K, V], err error) {
		if !b.kind.unasked() {
			l.counters.refusedBackoff.Add(1)
		}
		l.fail(b, calls, err)
	})
	if len(b.calls) == 0 {
		return false
	}
	err := l.database.admit(b, past)
	if err != nil {
		l.refuse(b, b.calls, b.kind.priority(), err)
	}
	return err == nil
}

// load completes the calls with one query. If that fails, it may split them to find the key at fault.
func (l *loader[K, V]) load(b *loadBatch[K, V]) { l.loadSome(b, b.calls, l.database.timeout) }

// loadSome is load for a part of the batch, and begins no second query once the given time is up.
func (l *loader[K, V]) loadSome(b *loadBatch[K, V], calls []*call[K, V], within time.Duration) {
	var refusal error
	priority := l.priorityOf(b, calls)
	query := func(calls []*call[K, V], past guard.KeyHistory) backoff.Result {
		q := b.newQuery(calls)
		if refusal = l.acquire(q, past, priority); refusal != nil {
			return backoff.Result{Err: refusal, Outcome: guard.Inconclusive}
		}
		for _, c := range calls {
			l.local.BeginQuery(c)
		}
		began, heard := l.local.MomentAt(q.permit.Started()), l.heardBeforeRound(b, calls)
		rows, result := l.database.run(q)
		if result.Err == nil {
			l.fill(b, calls, rows, began, heard)
		} else if result.Outcome == guard.Succeeded {
			l.answerWithError(b, calls, result.Err, began.Wall.Add(within))
			result.Err = nil // the calls are complete
		}
		return result
	}
	limits := backoff.Limits{Within: within, Retried: b.kind.priority() == guard.Spare}
	backoff.Load(l.failingOf(b), calls, textOf, limits, query, func(calls []*call[K, V], err error) {
		if refusal != nil && errors.Is(err, refusal) {
			l.refuse(b, calls, priority, err)
		} else {
			l.fail(b, calls, err)
		}
	})
}

func (l *loader[K, V]) failingOf(b *loadBatch[K, V]) *backoff.Table[string] {
	if b.kind.alone() || b.kind.unasked() {
		return l.failingAlone
	}
	return l.failing
}

// answerWithError completes calls whose query has ended with an error that IsFailure excuses. The error
// of a batch does not say which key it is for, so each half is loaded again until one key is left.
// Meanwhile none of the keys may be answered with a stale value or the fallback.
func (l *loader[K, V]) answerWithError(b *loadBatch[K, V], calls []*call[K, V], err error, deadline time.Time) {
	for _, c := range calls {
		c.State.excused.Store(true)
	}
	if len(calls) == 1 {
		l.fail(b, calls, excusedError{err})
		return
	}
	for half := range slices.Chunk(calls, (len(calls)+1)/2) {
		if left := time.Until(deadline); left > 0 {
			l.loadSome(b, half, left)
		} else {
			l.fail(b, half, unavailable(errUnattributed))
		}
	}
}

// abandon finishes a batch whose loader has not returned in time, or has ended its goroutine.
func (l *loader[K, V]) abandon(q *query[K, V], cause error) {
	result := l.database.record(q, cause, guard.Failed, false)
	backoff.Remember(l.failingOf(q.batch), q.calls, textOf, result)
	l.finish(q.batch, result.Err)
}

// priorityOf does not let a load queue if each of its keys has a stale value to answer with.
func (l *loader[K, V]) priorityOf(b *loadBatch[K, V], calls []*call[K, V]) guard.Priority {
	for _, c := range calls {
		if e, _ := staleEntry(l.local, c.Key.Key, c); e == nil || b.kind.storesNothing() || b.uncached() || c.State.excused.Load() {
			return b.kind.priority()
		}
	}
	return min(b.kind.priority(), guard.Immediate)
}

// acquire gets a query its permit.
func (l *loader[K, V]) acquire(q *query[K, V], past guard.KeyHistory, priority guard.Priority) (err error) {
	ctx, b := context.Context(l.life), q.batch
	if b.kind.alone() {
		ctx = b.ctx
	}
	req, err := l.database.request(b, q.calls, past)
	if err != nil {
		return err
	}
	q.loader = l
	defer func() { endCalls(q.waiting, q.calls, err) }()
	req.Priority, req.Callers, req.Permit = priority, &q.callers, &q.permit
	_, err = l.database.guard.Acquire(ctx, req)
	return err
}

// refuse completes calls that may not load.
func (l *loader[K, V]) refuse(b *loadBatch[K, V], calls []*call[K, V], priority guard.Priority, reason error) {
	if len(calls) == 0 {
		return
	}
	if l.life.ended() {
		l.fail(b, calls, ErrClosed)
		return
	}
	if b.kind.priority() != guard.Spare {
		l.counters.countRefusal(reason)
		if errors.Is(reason, degrade.ErrShed) {
			defer l.countShed(b, calls, l.shed.add(textsOf(calls))) // once the readers have their answers
		}
	}
	for _, c := range calls {
		c.State.retryable, c.State.priority = guard.LacksRoom(reason) && priority < guard.Patient || errors.Is(reason, guard.ErrAbandoned), priority
	}
	l.fail(b, calls, unavailable(reason))
}

// fail gives up the calls' leases and completes them with an error. A call with
// an excused error also loses its key's stale entry, in L1 and in Redis.
func (l *loader[K, V]) fail(b *loadBatch[K, V], calls []*call[K, V], err error) {
	if len(calls) == 0 {
		return
	}
	for _, c := range calls {
		// A batch's excused error may have been another key's, which is no reason to give up a fresh entry.
		if l.renewsFreshEntry(b, c) && !errors.As(err, new(excusedError)) {
			c.State.excused.Store(false)
		}
	}
	l.pace.unfilled()
	l.endLeases(b, calls, l.erasures(calls))
	for _, c := range calls {
		if c.State.err, c.State.timedOut = err, b.attempt.TimedOut; c.State.excused.Load() {
			changed := l.mayMissWrites(b) && l.local.Peek(c.Key.Key) != nil
			c.State.changed = changed
			if l.local.CompleteEmpty(c); changed {
				l.endDerived(c)
			}
		} else {
			l.local.Complete(c, nil)
		}
	}
}
