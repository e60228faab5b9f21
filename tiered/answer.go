package tiered

import (
	"context"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wait"
)

// await waits for a waiter's call, and reports false if the waiter has its answer already, or must load alone because waiting would
// deadlock. Otherwise the call is done, or is nil: it was overruled and has taken too long. soft is closed at SoftTimeout.
func (r *reader[K, V]) await(ctx context.Context, w *waiter[K, V], outer *loadContext, soft <-chan struct{}) bool {
	if w.fresh != nil {
		r.answer(w, w.fresh, TierL1, nil)
		return false
	}
	s := &w.call.State
	if outer != nil && !wait.Closed(w.call.Done) {
		defer outer.endWait(&s.load)
		if w.alone = !outer.beginWait(&s.load); w.alone {
			return false
		}
	}
	queued, staleFetched := s.queued, s.staleFetched
	if w.leads {
		queued = nil
	}
	left := ctx.Done()
	if left == nil && w.seat.Lapsed == nil && queued == nil && soft == nil {
		<-w.call.Done // much cheaper than a select
	}
	for !wait.Closed(w.call.Done) {
		select {
		case <-w.call.Done:
		case <-left:
			s.audience.leave()
			r.standIn(ctx, w, nil, ctx.Err())
			return false
		case <-w.seat.Lapsed:
			s.audience.leave()
			w.call = nil
			return true
		case <-queued:
			// The load has to wait for the database's budget, and a reader with a stale value need not.
			if e, _, _ := r.staleAnswer(w, nil); e != nil {
				r.answerHeld(w, e, TierL1, errQueued)
				return false
			}
			queued = nil
		case <-soft:
			if e, _, _ := r.staleAnswer(w, nil); r.trusted(e) && !wait.Closed(w.call.Done) {
				r.counters.softTimeouts.Add(1)
				r.answerHeld(w, e, TierL1, errSoftTimeout)
				return false
			}
			soft, staleFetched = staleFetched, nil // look once more if Redis gives L1 a stale value
		}
	}
	return true
}

// mayUse reports whether a waiter's call has ended with an outcome that no write before the read has made too old.
func (r *reader[K, V]) mayUse(w *waiter[K, V], began tags.Sequence) bool {
	return w.call != nil && !w.call.State.withdrawn.Load() && w.call.Answers(&w.seat) && !r.overtaken(w.call, began)
}

// conclude answers a waiter whose call is done. It reports false if the read has to be tried again.
func (r *reader[K, V]) conclude(ctx context.Context, w *waiter[K, V]) bool {
	s := &w.call.State
	if s.err == nil {
		if s.unconfirmed && r.loader.database.load != nil {
			return false // LoadMany left it unclear whether the row exists, so ask Load
		}
		if s.outdated && r.preferNewer(ctx, w) {
			return true
		}
		r.answer(w, &s.draft.Entry, s.tier, s.stale)
		w.renew = s.stale != nil && s.tier == TierL2
		return true
	}
	if e, _, _ := r.staleAnswer(w, w.call); s.retryable && (s.priority == guard.Spare || e == nil) {
		return false // the call would not queue for the database, and this caller will
	}
	r.standIn(ctx, w, w.call, s.err)
	return true
}

// preferNewer answers a waiter whose call has found an older version than L1 had. It reports false if a write
// has since removed that entry. What the call found is then the only value, and is new enough for this waiter.
func (r *reader[K, V]) preferNewer(ctx context.Context, w *waiter[K, V]) bool {
	switch e, tier, barred := r.staleAnswer(w, nil); {
	case barred, r.disabled.Load(), w.uncached && !w.call.Invalidated():
		r.standIn(ctx, w, w.call, unavailable(ErrOutdated))
	case e != nil:
		r.answerHeld(w, e, tier, unavailable(ErrOutdated))
	default:
		return false
	}
	return true
}

// staleAnswer returns the stale entry that may answer a waiter, if there is one. done is
// the waiter's call if that has failed, since it may have found such an entry in Redis.
//
// barred is set if the key's call has met an error that IsFailure excuses. Such an error is the
// database's answer, so neither a stale value nor the fallback may replace it. L1 keeps the entry
// until the call ends, since in a batch the error may yet turn out to be another key's.
func (r *reader[K, V]) staleAnswer(w *waiter[K, V], done *call[K, V]) (e *entry.Entry[V], tier Tier, barred bool) {
	// The call is found before the entry is read. Otherwise a barred call could end in between, unseen.
	c := w.call
	if c == nil {
		c = r.local.CallOf(w.key.Key)
	}
	e, tier = staleEntry(r.local, w.key.Key, done)
	if c != nil && c.State.excused.Load() {
		return nil, 0, true
	} else if w.uncached || r.pastMaxLag() {
		return nil, 0, false
	}
	return e, tier, false
}

// standIn is where every failed read ends: with a stale value, the fallback or the error.
// done is the call that has failed, or nil if the caller has left first.
func (r *reader[K, V]) standIn(ctx context.Context, w *waiter[K, V], done *call[K, V], cause error) {
	e, tier, barred := r.staleAnswer(w, done)
	cancelled := done == nil && errors.Is(ctx.Err(), context.Canceled)
	switch {
	case barred, cancelled, errors.Is(cause, ErrClosed), isNoStore(ctx), w.uncached && inUncachedLoad(ctx):
		r.fail(w, cause)
	case e != nil && !r.disabled.Load():
		r.answerHeld(w, e, tier, cause)
	default:
		r.fallBack(ctx, w, cause)
	}
}

func (r *reader[K, V]) fallBack(ctx context.Context, w *waiter[K, V], cause error) {
	if r.fallback == nil {
		r.fail(w, cause)
		return
	}
	value, err := r.fallback(ctx, w.key.Key, cause)
	switch {
	case err == nil:
		r.counters.answers[TierFallback].Add(1)
		w.result = Result[V]{Value: r.ownCopy(value), Tier: TierFallback, Cause: cause}
	case errors.Is(err, cause):
		r.fail(w, err)
	case errors.Is(err, ErrNotFound):
		r.fail(w, cause) // the fallback has no value, but the row may exist
	default:
		r.fail(w, fmt.Errorf("%w; and the fallback: %w", cause, err))
	}
}

// answerHeld answers with an entry that was stale when the read began, and may have been renewed since.
func (r *reader[K, V]) answerHeld(w *waiter[K, V], e *entry.Entry[V], tier Tier, cause error) {
	if r.l1.IsFresh(e) {
		cause = nil
	}
	r.answer(w, e, tier, cause)
}

// answer takes a nil cause for a fresh entry.
func (r *reader[K, V]) answer(w *waiter[K, V], e *entry.Entry[V], tier Tier, cause error) {
	r.counters.answers[tier].Add(1)
	w.result, w.entry = r.resultOf(e, tier), e
	if cause != nil {
		r.counters.stale.Add(1)
		w.result.Stale, w.result.Cause = true, cause
	} else if tier == TierL2 && r.auditor != nil {
		r.auditor.sample(w.key.Key, r.l1.FreshEntry(w.key.Key))
	}
}

func (r *reader[K, V]) fail(w *waiter[K, V], err error) {
	r.counters.errors.Add(1)
	w.result = Result[V]{Err: err}
}

func (r *reader[K, V]) valueOf(e *entry.Entry[V]) (V, error) {
	if !e.Value.Found {
		return e.Value.Row, ErrNotFound
	}
	return r.ownCopy(e.Value.Row), nil
}

func (r *reader[K, V]) ownCopy(value V) V {
	if r.copy == nil {
		return value
	}
	return r.copy(value)
}

func (r *reader[K, V]) resultOf(e *entry.Entry[V], tier Tier) Result[V] {
	value, err := r.valueOf(e)
	return Result[V]{Value: value, Tier: tier, Age: r.l1.Now() - e.Value.Loaded, Err: err}
}
