package tiered

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/highwater"
)

// audience is those who wait for a call.
type audience struct {
	waiting atomic.Int32
	// until is the latest of their deadlines, as a time since the group began. It is Forever if one has had none.
	until atomic.Int64
}

func (a *audience) join(until time.Duration) {
	highwater.Raise(&a.until, int64(until))
	a.waiting.Add(1)
}

// leave is for a caller whose context has ended. One that takes a stale value still wants the load.
func (a *audience) leave() { a.waiting.Add(-1) }

// patienceOf returns a context's deadline as an audience keeps it.
func patienceOf(ctx context.Context, life *lifetime) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return deadline.Sub(life.began)
	}
	return Forever
}

// callers tells the guard of those who wait for one query.
type callers[K comparable, V any] struct {
	loader  *loader[K, V]
	batch   *loadBatch[K, V]
	calls   []*call[K, V]
	waiting span // for the guard
}

func (w *callers[K, V]) Deadline() (last time.Time, awaited bool) {
	var until time.Duration
	for _, c := range w.calls {
		if a := &c.State.audience; a.waiting.Load() > 0 {
			until, awaited = max(until, time.Duration(a.until.Load())), true
		}
	}
	if until == Forever {
		return time.Time{}, true
	}
	return w.loader.life.began.Add(until), awaited
}

func (w *callers[K, V]) Offers(queued bool) <-chan *guard.Loan {
	b := w.batch
	if queued {
		_, w.waiting = w.loader.tracer.startInner(b.ctx, "wait.budget")
		for _, c := range w.calls {
			signal(c.State.queued)
		}
	} else if !slices.ContainsFunc(b.calls, func(c *call[K, V]) bool { return c.State.lender.Load() != nil }) {
		return b.inbox
	}
	return b.collectOffers(unfinished(b.calls))
}

// collectOffers returns the channel on which the batch is offered slots. They come
// from other loaders that wait for its calls, and do not need their slots meanwhile.
func (b *loadBatch[K, V]) collectOffers(calls []*call[K, V]) <-chan *guard.Loan {
	if b.inbox == nil {
		b.inbox = make(chan *guard.Loan, 1)
	}
	for _, c := range calls {
		c.State.inbox.Store(&b.inbox)
		c.State.lend()
	}
	return b.inbox
}
