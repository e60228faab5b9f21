package tiered

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
)

// maxPassedOver is how many calls a read past MaxLag waits out, because they were too old for it, before it loads alone.
const maxPassedOver = 2

var errPastMaxLag = errors.New("writes may have gone unheard for longer than MaxLag")

// lag is for how long writes to the cache may have gone unheard. Everything that acts on lag or reports it asks here.
func (c *Cache[K, V]) lag() time.Duration { return max(c.group.redis.Lag(), c.feedLag()) }

func (r *reader[K, V]) pastMaxLag() bool { return r.maxLag > 0 && r.lag() > r.maxLag }

// uncachedSince returns the zero time if a read may have a cached answer. Otherwise the read needs
// a query that began no earlier than the time returned, and whose loader was given nothing cached either.
func (r *reader[K, V]) uncachedSince(outer *loadContext) (since time.Time) {
	if r.pastMaxLag() {
		since = time.Now().Add(-r.maxLag)
	}
	if outer != nil && outer.uncached && outer.began.After(since) {
		since = outer.began
	}
	return since
}

// applyMaxLag marks a request and its open waiters once nothing cached may answer them.
func (r *reader[K, V]) applyMaxLag(open []waiter[K, V], req *request[K, V]) {
	if len(open) == 0 || req.uncached() {
		return
	}
	if req.uncachedSince = r.uncachedSince(req.outer); req.uncached() {
		for i := range open {
			if !open[i].uncached {
				open[i].uncached = true
				r.counters.pastMaxLag.Add(1)
			}
		}
	}
}

// inUncachedLoad reports whether ctx is that of a loader which must be given nothing cached.
func inUncachedLoad(ctx context.Context) bool {
	load := loadOf(ctx)
	return load != nil && load.uncached
}

// tooOld reports whether MaxLag keeps a waiter from taking the answer of its call, which is done.
func (r *reader[K, V]) tooOld(w *waiter[K, V], req *request[K, V]) bool {
	s := &w.call.State
	if s.err != nil {
		return false
	} else if !req.uncached() {
		return r.pastMaxLag() // the limit was passed during the wait
	}
	load := s.load.Load()
	return load == nil || !load.uncached || load.began.Before(req.uncachedSince)
}

// passOver notes a call that was too old for a waiter, and reports whether the waiter is now to load alone.
func (w *waiter[K, V]) passOver() bool {
	w.passedOver++
	w.alone = w.passedOver >= maxPassedOver
	return w.alone
}

// reportLag ends the reads that L1 has missed. before is the lag when they began, which the answers may be from.
func (r *reader[K, V]) reportLag(ctx context.Context, waiters []waiter[K, V], before time.Duration, load func(context.Context) (V, error)) {
	lag, watching := max(before, r.lag()), r.checker.watching.Load()
	for i := range waiters {
		w := &waiters[i]
		if w.result.Lag = lag; watching && w.entry != nil && w.result.Tier != TierSource {
			r.checker.note(ctx, w.key.Key, load)
		}
	}
}

// unheardChange reports whether a call has found another row than L1 holds, while writes may go unheard. No write will then
// end what was built from the old row. It compares before the call is complete, and may run the value's Equal method.
func (l *loader[K, V]) unheardChange(b *loadBatch[K, V], c *call[K, V], d *entry.Draft[V]) bool {
	if !l.mayMissWrites(b) || !c.State.hasRow() {
		return false
	}
	held := l.local.Peek(c.Key.Key)
	if held == nil || !held.Value.Found && held.Expires == 0 { // a tombstone says nothing of the row
		return false
	}
	return held.Value.Found != d.Value.Found || d.Value.Found && !l.maker.Same(held.Value.Row, d.Value.Row)
}

func (l *loader[K, V]) mayMissWrites(b *loadBatch[K, V]) bool {
	return b.skipsRedis() || l.watching.Load()
}

// endDerived ends what was built from a key. Call it once L1 no longer has the old row, or that could be built on again.
func (l *loader[K, V]) endDerived(c *call[K, V]) {
	l.database.sources.written(l.database.name, c.Key.Text)
}
