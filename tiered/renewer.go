package tiered

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
)

const (
	// maxRenewals bounds a cache's renewals under way. A read that finds no room starts none, and a later read tries again.
	// Early renewals leave half of the room to those of stale entries.
	maxRenewals, maxEarlyRenewals = 256, 128

	// An early renewal that has left its entry in place is tried again after a share of the time until that expires.
	// Lack of room passes quickly and costs the database nothing, so it has the shorter pause.
	pauseAfterRefusal, pauseAfterFailure = 1.0 / 8, 1.0 / 2
	minRenewalPause                      = 50 * time.Millisecond

	// An entry is nearly due if it will be due within this share of its age. That spans the default Jitter.
	nearlyDue = 1.0 / 8
)

// renewer replaces entries in the background: stale ones that a read was answered with, and fresh ones that a hit found due.
// Only reads start renewals, so an idle key is left alone.
type renewer[K comparable, V any] struct {
	loader *loader[K, V]
	screen func(key *entry.Key[K], unfiltered bool) (lossy bool, err error)
	// healthy reports whether the level is normal and the cache's breaker closed.
	healthy func() bool
	// anyLoader is set if a function given to GetOrLoad may renew early too.
	anyLoader bool
	running   atomic.Int64
}

// dueHit is a hit on an entry that is due for an early renewal.
type dueHit[K comparable, V any] struct {
	key   K
	entry *entry.Entry[V]
}

// renewStale renews the entries that waiters were answered with while stale.
func (r *renewer[K, V]) renewStale(ctx context.Context, answered []waiter[K, V], req request[K, V]) {
	var due []waiter[K, V]
	for i := range answered {
		if w := &answered[i]; w.renew && r.loader.local.CallOf(w.key.Key) == nil {
			due = append(due, waiter[K, V]{key: w.key})
		}
	}
	if len(due) > 0 {
		r.start(ctx, due, request[K, V]{kind: kindRenewal, loadOne: req.loadOne, batch: req.batch}, maxRenewals, func() {})
	}
}

// renewOneEarly is renewEarly for a read of one key. load is the function given to GetOrLoad, or nil.
func (r *renewer[K, V]) renewOneEarly(ctx context.Context, key K, e *entry.Entry[V], load func(context.Context) (V, error)) {
	if load == nil || r.anyLoader {
		r.renewEarly(ctx, []dueHit[K, V]{{key, e}}, request[K, V]{loadOne: load})
	}
}

// renewEarly renews the entries that no other hit is renewing. Each query's keys
// are a renewal of their own, so that a large batch stops where the room ends.
func (r *renewer[K, V]) renewEarly(ctx context.Context, hits []dueHit[K, V], req request[K, V]) {
	l := r.loader
	req.kind = kindEarlyRenewal
	hits = slices.DeleteFunc(hits, func(h dueHit[K, V]) bool { return !h.entry.TakeRenewal() })
	for size := l.database.keysPerQuery(req.batch); len(hits) > 0; hits = hits[min(size, len(hits)):] {
		if l.life.draining.Load() || !r.healthy() || !l.database.guard.HasSpare() || !r.startEarly(ctx, hits[:min(size, len(hits))], req) {
			break
		}
	}
	for _, h := range hits {
		r.postpone(h.entry, pauseAfterRefusal)
	}
}

// startEarly reports false if there is no room for the renewal.
func (r *renewer[K, V]) startEarly(ctx context.Context, hits []dueHit[K, V], req request[K, V]) bool {
	l := r.loader
	var due []waiter[K, V]
	var entries []*entry.Entry[V]
	for _, h := range hits {
		key := entry.Key[K]{Key: h.key}
		if lossy, err := r.screen(&key, false); lossy || err != nil {
			continue // a miss would not load it either, as when the filter has come to reject it
		}
		if l.local.CallOf(key.Key) != nil {
			r.postpone(h.entry, pauseAfterRefusal)
			continue
		}
		due, entries = append(due, waiter[K, V]{key: key}), append(entries, h.entry)
	}
	if len(due) == 0 {
		return true
	}
	req.notBefore = r.after(entries)
	return r.start(ctx, due, req, maxEarlyRenewals, func() {
		for i, e := range entries {
			r.conclude(&due[i], e)
		}
	})
}

// after returns a time just after the entries' loads began. An entry in Redis that was loaded since
// is another instance's renewal, and is taken. Any other is most likely a copy of the one that is due.
func (r *renewer[K, V]) after(entries []*entry.Entry[V]) time.Time {
	loaded := entries[0].Value.Loaded
	for _, e := range entries {
		loaded = max(loaded, e.Value.Loaded)
	}
	now := r.loader.local.Moment()
	return now.Wall.Add(loaded - now.Local + time.Millisecond) // the margin is for rounding between the two clocks
}

// conclude counts an early renewal that has replaced the entry old, and has any other tried again.
func (r *renewer[K, V]) conclude(w *waiter[K, V], old *entry.Entry[V]) {
	switch held := r.loader.local.FreshEntry(w.key.Key); {
	case !w.leads, w.call.State.retryable:
		r.postpone(old, pauseAfterRefusal)
	case held == old:
		r.postpone(old, pauseAfterFailure)
	case held != nil && !w.call.Invalidated():
		r.loader.counters.renewedAhead.Add(1)
	}
}

func (r *renewer[K, V]) postpone(e *entry.Entry[V], share float64) {
	now := r.loader.local.Now()
	e.RenewAt(now + max(time.Duration(float64(e.Expires-now)*share), minRenewalPause))
}

// start gives the waiters calls and runs those on another goroutine, which calls ended once they are done.
// It reports false, and does nothing, if limit renewals are under way or the group is closed.
//
// The loader gets the values of ctx. The request has no outer load and no loan, even if the
// caller is a loader, since that does not wait for the renewal.
func (r *renewer[K, V]) start(ctx context.Context, due []waiter[K, V], req request[K, V], limit int64, ended func()) bool {
	l := r.loader
	if r.running.Add(1) > limit || !l.life.enter() {
		r.running.Add(-1)
		return false
	}
	b := l.joinCalls(context.WithoutCancel(ctx), due, req)
	go func() {
		defer l.life.leave()
		defer r.running.Add(-1)
		if b != nil {
			l.fetchThenLoad(b)
		}
		for i := range due {
			if due[i].leads {
				<-due[i].call.Done
			}
		}
		ended()
	}()
	return true
}
