package tiered

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/wait"
)

// sparePoll is how often a preload looks whether live traffic has left it room.
const sparePoll = 5 * time.Millisecond

// preloader starts calls as a reader does, but only when live traffic leaves room for them.
type preloader[K comparable, V any] struct {
	keys   entry.Keys[K]
	screen func(key *entry.Key[K], noStore bool) (lossy bool, err error)
	*loader[K, V]
}

func (p preloader[K, V]) run(ctx context.Context, texts []string, reload bool) []plumbing.Preloaded {
	req := request[K, V]{kind: kindPreload, batch: true}
	if reload {
		req.notBefore = time.Now().Truncate(time.Microsecond)
	}
	outcomes := make([]plumbing.Preloaded, len(texts))
	waiters := make([]waiter[K, V], 0, len(texts))
	order := p.remote.ByShard(texts)
	for i := range texts {
		if order != nil {
			i = order[i]
		}
		w, outcome := waiter[K, V]{place: i}, &outcomes[i]
		if w.key.Key, outcome.Err = p.keys.Parse(texts[i]); outcome.Err == nil && p.needs(&w.key, reload, outcome) {
			waiters = append(waiters, w)
		}
	}
	for window := range slices.Chunk(waiters, readWindow) {
		p.local.WidenWindow()
		if !reload && p.maker.Shared {
			req.kind = kindPreloadMissing
			window = p.lookUp(ctx, p.loadWhileCold(ctx, window, req, outcomes), req, outcomes)
		}
		if !p.database.hasLoader() {
			for _, w := range window {
				outcomes[w.place].Err = ErrNoLoader
			}
			continue
		}
		for chunk := range slices.Chunk(window, p.database.keysPerQuery(true)) {
			p.loadChunk(ctx, chunk, req, outcomes)
		}
	}
	return outcomes
}

// lookUp takes what Redis has, and returns the other waiters.
func (p preloader[K, V]) lookUp(ctx context.Context, waiters []waiter[K, V], req request[K, V], outcomes []plumbing.Preloaded) []waiter[K, V] {
	if len(waiters) == 0 {
		return nil
	}
	req.kind = kindPreloadLookup
	missing := p.round(ctx, waiters, req, outcomes)
	p.pace.cold.Store(len(missing) == len(waiters))
	return missing
}

// loadWhileCold saves the lookup while Redis has none of the keys, and returns the waiters that are left. A claim finds an
// entry as a lookup does, but is not tried again if Redis fails. It stops when the guard has no room, which keys that Redis has do not need.
func (p preloader[K, V]) loadWhileCold(ctx context.Context, waiters []waiter[K, V], req request[K, V], outcomes []plumbing.Preloaded) []waiter[K, V] {
	for len(waiters) > 0 && p.pace.cold.Load() && p.database.hasLoader() && p.database.guard.HasSpare() && !p.settling() {
		chunk := waiters[:min(len(waiters), p.database.keysPerQuery(true))]
		if again := p.round(ctx, chunk, req, outcomes); len(again) > 0 {
			return slices.Concat(again, waiters[len(chunk):])
		}
		if slices.ContainsFunc(chunk, func(w waiter[K, V]) bool { return outcomes[w.place].From != plumbing.FromDatabase }) {
			p.pace.cold.Store(false)
		}
		waiters = waiters[len(chunk):]
	}
	return waiters
}

// loadChunk loads the keys of one query. Calls begin only once there is room, so that live readers do not find themselves waiting in one.
func (p preloader[K, V]) loadChunk(ctx context.Context, chunk []waiter[K, V], req request[K, V], outcomes []plumbing.Preloaded) {
	for p.settling() && ctx.Err() == nil && wait.Sleep(p.life, sparePoll) {
	}
	for len(chunk) > 0 {
		for !p.database.guard.HasSpare() && ctx.Err() == nil && wait.Sleep(p.life, sparePoll) {
		}
		chunk = p.round(ctx, chunk, req, outcomes)
	}
}

// settling reports whether a Clear is so recent that what is loaded now would expire within Settle.
func (p preloader[K, V]) settling() bool {
	return p.maker.Settling(p.database.marks.lastOfAll(), time.Now())
}

// needs reports whether a key has to go beyond L1, and sets its outcome if not.
func (p preloader[K, V]) needs(key *entry.Key[K], reload bool, outcome *plumbing.Preloaded) bool {
	lossy, err := p.screen(key, false)
	if outcome.Err = err; lossy {
		outcome.Err = entry.ErrLossyKey
	}
	if outcome.Err != nil {
		return false
	}
	// A fresh entry in L1 is enough only without Redis, which might otherwise lack the key.
	if reload || p.remote.Readable() {
		return true
	}
	if e := p.local.FreshEntry(key.Key); e != nil {
		*outcome = preloaded(e, TierL1)
		return false
	}
	return true
}

// round gives each waiter one call, and returns those that have to be tried again.
func (p preloader[K, V]) round(ctx context.Context, waiters []waiter[K, V], req request[K, V], outcomes []plumbing.Preloaded) (again []waiter[K, V]) {
	if err := ctx.Err(); err != nil || p.life.ended() {
		for _, w := range waiters {
			outcomes[w.place].Err = cmp.Or(err, ErrClosed)
		}
		return nil
	}
	p.startCalls(ctx, waiters, req)
	for _, w := range waiters {
		s := &w.call.State
		select {
		case <-w.call.Done:
		case <-ctx.Done():
			outcomes[w.place].Err = ctx.Err()
			continue
		}
		if filled := w.call.Filled; filled != nil { // it is a reader's call, which has answered ahead of its fill
			<-filled
		}
		stoodIn := s.err == nil && s.stale != nil
		// A call that another reader began may be older than notBefore. It is new enough
		// only if it loaded, and this preload has seen the key's previous call end.
		maybeTooOld := !req.notBefore.IsZero() && (!w.rejoined || s.tier != TierSource)
		switch {
		case s.retryable, !w.leads && (stoodIn || maybeTooOld):
			w.rejoined = true
			again = append(again, w)
		case stoodIn:
			outcomes[w.place].Err = unavailable(s.stale)
		case s.outdated:
			outcomes[w.place].Err = unavailable(ErrOutdated)
		case s.err != nil:
			outcomes[w.place].Err = s.err
		default:
			outcomes[w.place] = preloaded(&s.draft.Entry, s.tier)
		}
	}
	return again
}

var origins = [...]plumbing.Origin{TierL1: plumbing.FromL1, TierL2: plumbing.FromRedis, TierSource: plumbing.FromDatabase}

func preloaded[V any](e *entry.Entry[V], tier Tier) plumbing.Preloaded {
	if !e.Value.Found {
		return plumbing.Preloaded{From: origins[tier], Err: ErrNotFound}
	}
	return plumbing.Preloaded{From: origins[tier]}
}
