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
	var waiters []waiter[K, V]
	for i, text := range texts {
		w, outcome := waiter[K, V]{place: i}, &outcomes[i]
		if w.key.Key, outcome.Err = p.keys.Parse(text); outcome.Err == nil && p.needs(&w.key, reload, outcome) {
			waiters = append(waiters, w)
		}
	}
	for window := range slices.Chunk(waiters, readWindow) {
		p.local.WidenWindow()
		if !reload && p.maker.Shared {
			req.kind = kindPreloadLookup
			window = p.round(ctx, window, req, outcomes)
			req.kind = kindPreloadMissing
		}
		if !p.database.hasLoader() {
			for _, w := range window {
				outcomes[w.place].Err = ErrNoLoader
			}
			continue
		}
		// Calls begin only once there is room, so that live readers do not find themselves waiting in one.
		for chunk := range slices.Chunk(window, p.database.keysPerQuery(true)) {
			p.awaitSettled(ctx)
			for len(chunk) > 0 {
				p.awaitSpare(ctx)
				chunk = p.round(ctx, chunk, req, outcomes)
			}
		}
	}
	return outcomes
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
	if e := p.local.FreshEntry(key.Key); e != nil && !reload && !p.remote.Readable() {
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

// awaitSettled waits out a recent Clear. What is loaded before that has settled would expire within Settle.
func (p preloader[K, V]) awaitSettled(ctx context.Context) {
	for written := p.database.marks.lastOfAll(); p.maker.Settling(written, time.Now()) && ctx.Err() == nil && wait.Sleep(p.life, sparePoll); {
	}
}

func (p preloader[K, V]) awaitSpare(ctx context.Context) {
	for !p.database.guard.HasSpare() && ctx.Err() == nil && wait.Sleep(p.life, sparePoll) {
	}
}
