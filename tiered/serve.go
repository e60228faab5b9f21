package tiered

import (
	"context"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/degrade"
)

// read is one caller's wait for one key that L1 has missed.
type read[K comparable, V any] struct {
	ref[K]
	result *Result[V]
	flight *flight[K, V] // the last that it has joined
	leads  bool
	renew  bool // the answer was stale, and is to be renewed in the background
}

// serve answers reads, a single one or a batch: each joins its key's flight, or starts it.
func (c *Cache[K, V]) serve(ctx context.Context, reads []read[K, V], batch bool) {
	open := 0
	for i := range reads {
		if !c.answerEarly(ctx, &reads[i]) {
			reads[open], reads[i] = reads[i], reads[open]
			open++
		}
	}
	for open > 0 {
		c.fly(ctx, reads[:open], request{priority: degrade.Patient, batch: batch, outer: c.outerPermit(ctx)})
		waiting := open
		open = 0
		for i := range waiting {
			if !c.await(ctx, &reads[i]) {
				reads[open], reads[i] = reads[i], reads[open]
				open++
			}
		}
	}
	c.refresh(ctx, reads, batch)
}

// answerEarly settles a read that needs neither Redis nor the database.
func (c *Cache[K, V]) answerEarly(ctx context.Context, r *read[K, V]) bool {
	switch err := c.screen(&r.ref); {
	case errors.Is(err, errStatic):
		c.counters.refusedStatic.Add(1)
		c.fallBack(ctx, r, err)
	case errors.Is(err, ErrNotFound):
		*r.result = Result[V]{Tier: TierL1, Err: err}
	case err != nil:
		c.fail(r, err)
	default:
		// A suspect entry has to be checked first, even when a stale one need not be.
		if e := c.standIn(r.key); e != nil && c.revalidating() && e.Epoch == c.l1.Epoch() {
			c.answer(r, e, TierL1, c.l1.Now() >= e.Expires)
			r.renew = r.result.Stale
		} else if ctx.Err() != nil {
			c.standInFor(ctx, r, nil, ctx.Err())
		} else {
			return false
		}
	}
	return true
}

// screen completes a ref, and returns why its key goes to no tier, if so.
func (c *Cache[K, V]) screen(r *ref[K]) (err error) {
	if c.group.isClosed() {
		return ErrClosed
	}
	if !c.mayExist(r.key) {
		c.counters.invalidKeys.Add(1)
		return ErrNotFound
	}
	if *r, err = c.refOf(r.key); err != nil {
		return err
	}
	if c.barred.Load() {
		if c.group.isClosed() {
			return ErrClosed
		}
		return unavailable(errStatic)
	}
	if c.filter != nil && c.standIn(r.key) == nil && c.filter.rejects(r.text) {
		return ErrNotFound
	}
	return nil
}

// await waits for a read's flight. It reports false if that gave up sooner than
// this caller would have, and the read has to be tried again.
func (c *Cache[K, V]) await(ctx context.Context, r *read[K, V]) bool {
	f := r.flight
	for queued := f.queued; !f.hasLanded(); {
		if r.leads {
			queued = nil
		}
		select {
		case <-f.done:
		case <-ctx.Done():
			c.standInFor(ctx, r, nil, ctx.Err())
			return true
		case <-queued:
			// Whoever holds a stale value does not queue for the guard behind those who have none.
			if e := c.standIn(r.key); e != nil {
				c.answer(r, e, TierL1, true)
				return true
			}
			queued = nil
		}
	}
	switch {
	case f.err == nil:
		c.answer(r, f.entry, f.tier, f.stale)
		r.renew = f.stale
	case f.yielded && (f.priority == degrade.Spare || f.usableStandIn() == nil && c.standIn(r.key) == nil):
		return false
	default:
		c.standInFor(ctx, r, f, f.err)
	}
	return true
}

// standInFor is where every failed read ends: with a stale value, the fallback or the error.
func (c *Cache[K, V]) standInFor(ctx context.Context, r *read[K, V], f *flight[K, V], cause error) {
	if errors.Is(cause, ErrClosed) || errors.Is(ctx.Err(), context.Canceled) && f == nil {
		c.fail(r, cause)
		return
	}
	e, tier := c.standIn(r.key), TierL1
	if f != nil {
		if fetched := f.usableStandIn(); fetched != nil {
			e, tier = fetched, TierL2
		}
	}
	if e == nil || c.barred.Load() {
		c.fallBack(ctx, r, cause)
		return
	}
	c.answer(r, e, tier, c.l1.Now() >= e.Expires || e.Epoch != c.l1.Epoch())
}

func (c *Cache[K, V]) fallBack(ctx context.Context, r *read[K, V], cause error) {
	if c.cfg.Fallback == nil {
		c.fail(r, cause)
		return
	}
	value, err := c.cfg.Fallback(ctx, r.key, cause)
	switch {
	case err == nil:
		c.counters.answers[TierFallback].Add(1)
		*r.result = Result[V]{Value: value, Tier: TierFallback}
	case errors.Is(err, cause):
		c.fail(r, err)
	case errors.Is(err, ErrNotFound):
		c.fail(r, cause) // the fallback has no value, but the row may exist
	default:
		c.fail(r, fmt.Errorf("%w; and the fallback: %w", cause, err))
	}
}

func (c *Cache[K, V]) answer(r *read[K, V], e *entry[V], tier Tier, stale bool) {
	c.counters.answers[tier].Add(1)
	if stale {
		c.counters.stale.Add(1)
	}
	*r.result = c.resultOf(e, tier, stale)
}

func (c *Cache[K, V]) fail(r *read[K, V], err error) {
	c.counters.errors.Add(1)
	*r.result = Result[V]{Err: err}
}

// refresh renews, in the background, the entries that reads were answered with while stale.
func (c *Cache[K, V]) refresh(ctx context.Context, reads []read[K, V], batch bool) {
	var due []read[K, V]
	for i := range reads {
		if reads[i].renew && !c.inFlight(reads[i].key) {
			due = append(due, read[K, V]{ref: reads[i].ref})
		}
	}
	if len(due) == 0 {
		return
	}
	select {
	case c.refreshes <- struct{}{}:
	default:
		return
	}
	j := c.board(context.WithoutCancel(ctx), due, request{priority: degrade.Immediate, batch: batch, background: true})
	renew := func() {
		defer func() { <-c.refreshes }()
		c.launch(&j)
		for i := range due {
			if due[i].leads {
				<-due[i].flight.done
			}
		}
	}
	if !c.group.spawn(renew) {
		c.abort(&j, ErrClosed)
		<-c.refreshes
	}
}
