package tiered

import (
	"context"
	"iter"
	"runtime"
	"slices"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/wait"
)

// maxBatches bounds a cache's goroutines, which outlive callers that leave.
const maxBatches = 16_384

// startCalls gives each waiter a call, and starts those that are new.
func (l *loader[K, V]) startCalls(ctx context.Context, waiters []waiter[K, V], req request[K, V]) {
	if b := l.joinCalls(ctx, waiters, req); b != nil {
		l.fetchThenLoad(b)
	}
}

// joinCalls gives each waiter a call, and returns the batch of those that are new, if any.
func (l *loader[K, V]) joinCalls(ctx context.Context, waiters []waiter[K, V], req request[K, V]) (b *loadBatch[K, V]) {
	until := patienceOf(ctx, l.life)
	for i := range waiters {
		w := &waiters[i]
		previous, first := w.call, !w.seat.Joined()
		switch {
		case req.kind.alone():
			w.call, w.leads = l.local.Detach(w.key), true
		case req.kind == kindIfPresent:
			w.call, w.fresh = l.local.Look(w.key)
			w.leads = w.call != nil
		case req.kind.sharedRead():
			w.call, w.leads, w.fresh = l.local.Join(w.key, &w.seat, req.skipsRedis(), l.initCall)
		default:
			w.call, w.leads, w.fresh = l.local.Join(w.key, nil, req.kind.replacesFresh(), l.initCall)
		}
		if w.call == nil {
			continue
		}
		w.call.State.audience.join(until)
		if req.loan != nil {
			w.call.State.lender.Store(req.loan)
			w.call.State.lend()
		}
		if w.late = !w.leads && first && w.call.State.load.Load() != nil; !w.leads {
			l.counters.shared.Add(1)
			continue
		}
		if b == nil {
			b = l.newBatch()
			b.ctx, b.request = ctx, req
			b.calls = slices.Grow(b.one[:0], len(waiters)-i)
		}
		b.calls, w.call.Preloads = append(b.calls, w.call), req.kind.preloads()
		if previous != nil && req.kind.sharedRead() && wait.Closed(previous.Done) {
			b.attempt.TimedOut = b.attempt.TimedOut || previous.State.timedOut // all of a read's tries share one Redis Timeout
		}
	}
	return b
}

// newBatch allocates a query with the batch if there is no Redis, since it will then nearly always need one.
func (l *loader[K, V]) newBatch() *loadBatch[K, V] {
	if l.maker.Shared {
		return new(loadBatch[K, V])
	}
	both := new(struct {
		batch loadBatch[K, V]
		query query[K, V]
	})
	both.batch.spare = &both.query
	return &both.batch
}

func (b *loadBatch[K, V]) newQuery(calls []*call[K, V]) *query[K, V] {
	q := b.spare
	if b.spare = nil; q == nil {
		q = new(query[K, V])
	}
	q.batch, q.calls = b, calls
	return q
}

// loadAlone gives each waiter a call of its own, and completes those before it returns.
func (l *loader[K, V]) loadAlone(ctx context.Context, waiters []waiter[K, V], req request[K, V]) {
	l.batches.Add(1)
	defer l.batches.Add(-1)
	// Shutdown waits for loads and for calls of Write, so it lets those read.
	late := l.life.draining.Load() && req.outer == nil && scopeOf(ctx).write == nil
	for b := range l.queries(l.joinCalls(ctx, waiters, req)) {
		if late {
			l.refuse(b, b.calls, b.kind.priority(), ErrClosed)
		} else {
			l.runAlone(b)
		}
	}
}

func (l *loader[K, V]) runAlone(b *loadBatch[K, V]) {
	if err := l.database.admit(b, guard.KeyHistory{}); err != nil {
		l.refuse(b, b.calls, b.kind.priority(), err)
		return
	}
	if load := &b.calls[0].State.load; b.outer != nil {
		b.outer.beginWait(load) // this load has not begun, so it cannot be part of a cycle
		defer b.outer.endWait(load)
	}
	l.load(b)
}

// queries splits a batch into parts that one query each can load.
func (l *loader[K, V]) queries(whole *loadBatch[K, V]) iter.Seq[*loadBatch[K, V]] {
	return func(yield func(*loadBatch[K, V]) bool) {
		size := l.database.keysPerQuery(whole.batch)
		if n := len(whole.calls); 0 < n && n <= size {
			yield(whole)
			return
		}
		for calls := range slices.Chunk(whole.calls, size) {
			if !yield(whole.part(calls)) {
				return
			}
		}
	}
}

func (b *loadBatch[K, V]) part(calls []*call[K, V]) *loadBatch[K, V] {
	return &loadBatch[K, V]{request: b.request, ctx: b.ctx, calls: calls, attempt: b.attempt, fetched: b.fetched, waitingSince: b.waitingSince}
}

// begin reports whether a batch may have a goroutine, which must defer end. If not, its calls are refused.
func (l *loader[K, V]) begin(b *loadBatch[K, V]) bool {
	if l.batches.Add(1) > maxBatches || !l.life.enter() {
		l.batches.Add(-1)
		l.refuse(b, b.calls, b.kind.priority(), degrade.ErrOverloaded)
		return false
	}
	return true
}

func (l *loader[K, V]) end(b *loadBatch[K, V]) {
	if !b.abandoned {
		l.finish(b, crash.ErrExited)
	}
}

// growStack gives a new goroutine the stack that a load needs, while it has few frames to move. Growing it
// in the depth of the load costs a quarter of a miss. The frame need only exist. touch is always false, which
// the compiler cannot know, so it reserves the frame and no time goes into clearing it.
//
//go:noinline
func growStack(touch bool) {
	if touch {
		var room [4 << 10]byte
		runtime.KeepAlive(&room)
	}
}

// finish ends a batch that ran in the background, and leaves nobody waiting: calls that it has not completed fail.
func (l *loader[K, V]) finish(b *loadBatch[K, V], err error) {
	if b.stopHolding != nil {
		b.stopHolding()
	}
	l.fail(b, unfinished(b.calls), err)
	l.batches.Add(-1)
	l.life.leave()
}
