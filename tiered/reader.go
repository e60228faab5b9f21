package tiered

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/keyfilter"
	"github.com/tiercache/tiercache/internal/local"
	"github.com/tiercache/tiercache/internal/wait"
)

// reader decides what a caller gets: a hit, the outcome of a call, or a stand-in.
type reader[K comparable, V any] struct {
	// plain is set if no switch is on for the cache, if it has a loader, and has no Normalize, Audit, MaxLag
	// or copying of values, and while its hits need not be noted for checks. Get then reads only these three fields for a hit, so they come first.
	l1       local.View[K, V]
	plain    atomic.Bool
	validKey func(K) bool

	disabled    atomic.Bool // static or closed: no tier may answer
	passThrough atomic.Bool // nothing cached may answer a read: see passthrough.go
	tagged      bool        // its values have tags of their own
	normalize   func(K) K
	copy        func(V) V      // nil if callers can share a value
	auditor     *auditor[K, V] // nil without one
	checker     *checker[K, V]
	maxLag      time.Duration
	lag         func() time.Duration
	updating    sync.Mutex // orders the stores to plain

	name         string
	keys         entry.Keys[K]
	filter       *keyfilter.Filter // nil without one
	local        *localCache[K, V]
	loader       *loader[K, V]
	renewer      *renewer[K, V]
	sources      *sources
	life         *lifetime
	counters     *counters
	reads        *wait.Activity // wakes the group's reporter
	warnings     *warnings
	tracer       *tracer
	revalidating func() bool
	softTimeout  time.Duration
	fallback     func(context.Context, K, error) (V, error)
}

func (r *reader[K, V]) setMode(disabled, passThrough bool) {
	// Whichever is being turned on comes first, so that no hit slips through between the two.
	if passThrough {
		r.passThrough.Store(true)
	}
	r.disabled.Store(disabled)
	r.passThrough.Store(passThrough)
	r.updatePlain()
}

// switchedOff reports whether a switch, or the end of the group, keeps L1 from answering.
func (r *reader[K, V]) switchedOff() bool { return r.disabled.Load() || r.passThrough.Load() }

func (r *reader[K, V]) updatePlain() {
	r.updating.Lock()
	defer r.updating.Unlock()
	simple := r.normalize == nil && r.copy == nil && r.auditor == nil && r.maxLag == 0
	r.plain.Store(simple && r.loader.database.hasLoader() && !r.switchedOff() && !r.checker.watching.Load())
}

// hit returns the key's entry if L1 may answer with it. load is the function given to GetOrLoad, or nil.
func (r *reader[K, V]) hit(ctx context.Context, key K, load func(context.Context) (V, error)) *entry.Entry[V] {
	if r.normalize != nil {
		key = r.normalize(key)
	}
	var notes *notes
	if scoped(ctx) {
		s := scopeOf(ctx)
		if notes = r.notesOf(s); s.noStore || inUncachedLoad(ctx) {
			return nil
		}
	}
	if r.switchedOff() || r.validKey != nil && !r.validKey(key) || r.maxLag > 0 && r.pastMaxLag() {
		return nil
	}
	e := r.l1.Get(key)
	if e == nil || e.Value.Tagged() && !r.l1.Confirm(e) {
		return nil
	}
	if notes != nil {
		r.noteHit(notes, key, e)
	}
	if r.auditor != nil {
		r.auditor.sample(key, e)
	}
	if r.checker.watching.Load() {
		r.checker.note(ctx, key, load)
	}
	return e
}

// dueAmong returns those of a batch's hits that are due for an early renewal. Jitter makes keys that were loaded together
// come due one by one, which would cost a query each. So if they can share a query, those that are nearly due count too.
func (r *reader[K, V]) dueAmong(keys []K, results []Result[V]) (due []dueHit[K, V]) {
	now, together := r.l1.Now(), r.loader.database.keysPerQuery(true) > 1
	for i, key := range keys {
		if results[i].Tier != TierL1 {
			continue
		}
		if r.normalize != nil {
			key = r.normalize(key)
		}
		e := r.l1.FreshEntry(key)
		if e == nil {
			continue
		}
		if together {
			e.MarkIfDue(now + time.Duration(float64(now-e.Value.Loaded)*nearlyDue))
		}
		if e.Due() {
			due = append(due, dueHit[K, V]{keys[i], e})
		}
	}
	return due
}

// get is a read in a cache that is not plain. It makes no Result for a hit, whose age would cost a look at the clock.
func (r *reader[K, V]) get(ctx context.Context, key K) (value V, err error) {
	if !r.loader.database.hasLoader() {
		return value, ErrNoLoader
	}
	if e := r.hit(ctx, key, nil); e != nil {
		if e.Due() {
			r.renewer.renewOneEarly(ctx, key, e, nil)
		}
		return r.valueOf(e)
	}
	return r.getMissed(ctx, key)
}

// getMissed is apart from Get so that a hit need not make room for a Result.
//
//go:noinline
func (r *reader[K, V]) getMissed(ctx context.Context, key K) (V, error) {
	result := r.miss(ctx, key, request[K, V]{})
	return result.Value, result.Err
}

func (r *reader[K, V]) miss(ctx context.Context, key K, req request[K, V]) Result[V] {
	waiters := []waiter[K, V]{{key: entry.Key[K]{Key: key}}}
	r.serve(ctx, waiters, req)
	return waiters[0].result
}

// serve answers the keys that L1 has missed, a single one or a batch.
func (r *reader[K, V]) serve(ctx context.Context, waiters []waiter[K, V], req request[K, V]) {
	r.reads.Note()
	ctx, span := r.tracer.start(ctx, "read")
	defer endRead(span, waiters)
	defer r.reportLag(ctx, waiters, r.lag(), req.loadOne)
	if req.outer = loadOf(ctx); req.outer != nil {
		req.checkedHits = req.outer.checkedHits
	}
	if permit := req.outer.permitIn(r.life); permit != nil {
		req.loan = permit.Lend()
		defer req.loan.Reclaim(r.life) // the calling loader needs its slot back before it goes on
	}
	noStore := isNoStore(ctx)
	r.applyPassThrough(waiters, &req)
	r.applyMaxLag(waiters, &req)
	r.serveShared(ctx, unanswered(waiters, func(i int) bool { return r.answerEarly(ctx, &waiters[i], req.outer, noStore) }), req)
	if req.kind = kindUnsharedRead; noStore {
		req.kind = kindNoStoreRead
	}
	r.serveAlone(ctx, unanswered(waiters, func(i int) bool { return !waiters[i].alone }), req)
	r.renewer.renewStale(ctx, waiters, req)
	r.noteMisses(ctx, waiters)
}

// serveShared has each waiter join its key's call, or start it.
func (r *reader[K, V]) serveShared(ctx context.Context, open []waiter[K, V], req request[K, V]) {
	var soft <-chan struct{}
	if r.softTimeout > 0 {
		timer, stop := context.WithDeadline(context.Background(), cmp.Or(req.began, time.Now()).Add(r.softTimeout))
		defer stop()
		soft = timer.Done()
		if !req.skipsRedis() && slices.ContainsFunc(open, func(w waiter[K, V]) bool { return r.trusted(r.l1.StaleEntry(w.key.Key)) }) {
			req.kind = kindHurriedRead
		}
	}
	began := r.l1.Sequence()
	for len(open) > 0 {
		r.loader.startCalls(ctx, open, req)
		var waiting span
		if r.tracer.Tracer != nil && slices.ContainsFunc(open, func(w waiter[K, V]) bool { return w.call != nil && !w.leads }) {
			_, waiting = r.tracer.startInner(ctx, "wait.shared")
		}
		open = unanswered(open, func(i int) bool {
			w := &open[i]
			switch {
			case !r.await(ctx, w, req.outer, soft):
				return true
			case !r.mayUse(w, began):
				return false
			case r.tooOld(w, &req), w.missedTheLoad(&req):
				return w.passOver()
			}
			return r.conclude(ctx, w)
		})
		r.applyMaxLag(open, &req)
		waiting.end(0, "", ctx.Err())
		if slices.ContainsFunc(open, func(w waiter[K, V]) bool { return w.call != nil && w.call.State.unconfirmed }) {
			req.batch = false
		}
	}
}

// present is the miss of a read that never loads. Its result is zero if Redis has no fresh entry either.
func (r *reader[K, V]) present(ctx context.Context, key K) Result[V] {
	waiters := []waiter[K, V]{{key: entry.Key[K]{Key: key}}}
	result := &waiters[0].result
	r.reads.Note()
	ctx, span := r.tracer.start(ctx, "read")
	defer endRead(span, waiters)
	skipsTiers, uncached := isNoStore(ctx) || r.passThrough.Load(), !r.uncachedSince(loadOf(ctx)).IsZero()
	lossy, err := r.screen(&waiters[0].key, skipsTiers || uncached)
	if err == nil && uncached && !skipsTiers {
		r.counters.pastMaxLag.Add(1)
		r.counters.errors.Add(1)
		err = unavailable(errPastMaxLag)
	}
	if w := &waiters[0]; err == nil && !lossy && ctx.Err() == nil && !skipsTiers && !r.answerFromFill(w) {
		r.loader.startCalls(ctx, waiters, request[K, V]{kind: kindIfPresent})
		if w.fresh != nil {
			r.answer(w, w.fresh, TierL1, nil)
		} else if s := &w.call.State; s.err == nil {
			r.answer(w, &s.draft.Entry, s.tier, nil)
		}
	}
	r.reportLag(ctx, waiters, 0, nil)
	waiters[0].lossy = lossy
	if r.noteMisses(ctx, waiters); result.Tier == 0 {
		if result.Err = cmp.Or(err, ctx.Err()); result.Err == nil {
			r.counters.misses.Add(1)
		}
	}
	return *result
}

// answerFromFill answers with a value that other readers have been given, and that a slow fill has yet to bring to either tier.
// It reports false if there is none that a Get would take as fresh.
func (r *reader[K, V]) answerFromFill(w *waiter[K, V]) bool {
	began := r.l1.Sequence()
	c := r.local.Answered(w.key.Key)
	if c == nil || r.overtaken(c, began) || c.State.outdated {
		return false
	}
	r.counters.shared.Add(1)
	r.answer(w, &c.State.draft.Entry, c.State.tier, nil)
	return true
}

// serveAlone loads for waiters that cannot share a call.
func (r *reader[K, V]) serveAlone(ctx context.Context, open []waiter[K, V], req request[K, V]) {
	// cycleTo can find a cycle only among loads of single keys. So a loader's reads load one key at a time, unless
	// they are alone only because of NoStore, and no load of this cache has led to them.
	req.batch = req.batch && (req.outer == nil || req.kind == kindNoStoreRead && !req.outer.descendsFrom(r.life, r.name))
	if len(open) > 0 {
		r.counters.unshared.Add(uint64(len(open)))
	}
	for len(open) > 0 {
		r.applyMaxLag(open, &req)
		r.loader.loadAlone(ctx, open, req)
		open = unanswered(open, func(i int) bool {
			if w := &open[i]; w.call.State.err != nil && ctx.Err() != nil {
				r.standIn(ctx, w, nil, ctx.Err())
				return true
			}
			return r.conclude(ctx, &open[i])
		})
		req.batch = false
	}
}

// unanswered moves the waiters for which answer reports false to the front, and returns them.
func unanswered[K comparable, V any](waiters []waiter[K, V], answer func(i int) bool) []waiter[K, V] {
	open := 0
	for i := range waiters {
		if !answer(i) {
			if open != i {
				waiters[open], waiters[i] = waiters[i], waiters[open]
			}
			open++
		}
	}
	return waiters[:open]
}

// answerEarly settles a read that needs neither Redis nor the database, and marks one that has to load alone.
func (r *reader[K, V]) answerEarly(ctx context.Context, w *waiter[K, V], outer *loadContext, noStore bool) bool {
	lossy, err := r.screen(&w.key, noStore || w.uncached)
	if w.lossy = lossy; err == nil && !noStore && r.revalidating() {
		if e, _, _ := r.staleAnswer(w, nil); r.trusted(e) {
			r.answerHeld(w, e, TierL1, errRenewing)
			w.renew = w.result.Stale
			return true
		}
	}
	if err == nil && outer != nil {
		err = outer.cycleTo(r.life, r.name, w.key.Text)
	}
	switch {
	case errors.Is(err, errStatic):
		r.counters.refusedStatic.Add(1)
		r.standIn(ctx, w, nil, err)
	case errors.Is(err, ErrNotFound):
		w.result = Result[V]{Tier: TierL1, Err: err}
	case err != nil:
		r.fail(w, err)
	case ctx.Err() != nil:
		r.standIn(ctx, w, nil, ctx.Err())
	default:
		w.alone = lossy || noStore
		return w.alone
	}
	return true
}

// trusted reports whether a stale entry may answer before a load has failed.
// A suspect one may not, since its key may have been written, and neither may one that may be from before a write.
func (r *reader[K, V]) trusted(e *entry.Entry[V]) bool {
	return e != nil && !r.l1.IsSuspect(e) && !e.Value.Settling()
}

// screen normalizes a key and gives it its text. It returns an error if the read must go to no tier.
// A key is lossy if its text would parse to another key. It gets a text that is only for this process.
func (r *reader[K, V]) screen(key *entry.Key[K], unfiltered bool) (lossy bool, err error) {
	if r.life.ended() {
		return false, ErrClosed
	}
	if key.Key, err = r.keys.Normal(key.Key); err != nil {
		return false, err
	}
	if r.validKey != nil && !r.validKey(key.Key) {
		r.counters.invalidKeys.Add(1)
		return false, ErrNotFound
	}
	canonical, hasText, err := r.keys.Of(key.Key)
	switch lossy = errors.Is(err, entry.ErrLossyKey); {
	case lossy:
		r.warnings.add(warnLossyKey, canonical.Text, nil)
		key.Text = r.keys.Fingerprint(key.Key)
	case err != nil:
		return false, err
	default:
		*key = canonical
	}
	if r.disabled.Load() {
		if r.life.ended() {
			return false, ErrClosed
		}
		return false, unavailable(errStatic)
	}
	// The filter does not know the rows that a transaction has yet to commit, nor those whose writes have gone unheard.
	if r.filter != nil && !unfiltered && hasText && r.l1.StaleEntry(key.Key) == nil && r.filter.Rejects(canonical.Text) {
		return false, ErrNotFound
	}
	return lossy, nil
}
