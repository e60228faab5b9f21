package tiered

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/inuse"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wait"
)

var warnUnchecked = &warningKind{"unchecked", "serves values that it cannot check while writes go unheard, since it has no loader to call",
	"Give it Load, or set MaxLag."}

// callerPatience is how long a call of GetOrLoad waits for the check that is made with its function.
const callerPatience = 100 * time.Millisecond

// CheckStats counts the checks of a cache's entries, key by key. A check loads an entry
// that is in use again, because writes have gone unheard for 10 s: see [Result.Lag].
type CheckStats struct {
	// Same and Changed count by what the database had.
	Same    uint64 `json:"same"`
	Changed uint64 `json:"changed"`
	// Failed counts the checks that gave no row to compare with. Their entries stay.
	Failed uint64 `json:"failed"`
	// NoLoader counts the checks that were due, and that the cache had no loader for.
	NoLoader uint64 `json:"no_loader"`
	// Waiting is how many keys are due, and wait for the database to have room.
	Waiting int `json:"waiting"`
}

// checker finds those of a cache's entries that are due for a check, and checks them when checks.go says so.
type checker[K comparable, V any] struct {
	// watching is set while hits have to be noted.
	watching atomic.Bool
	used     *inuse.Table[K, firstHit[V]]
	reader   *reader[K, V]
	checking atomic.Bool // as of the last plan
	// shareChanges gets the keys for which checks have found another row.
	shareChanges func(...entry.Key[K])
	// borrowing is set while a check runs with a caller's function.
	borrowing atomic.Bool

	same, changed, failed, noLoader atomic.Uint64
	waiting                         atomic.Int64
}

// firstHit is what a check needs of the read that has asked for it.
type firstHit[V any] struct {
	text     string
	ctx      context.Context                  // for its values
	load     func(context.Context) (V, error) // nil if the cache has a loader, or if it may not be kept
	byCaller bool                             // it may not be kept, so a later caller has to lend its own
}

// note counts a cached answer. load is the function given to GetOrLoad, or nil.
func (c *checker[K, V]) note(ctx context.Context, key K, load func(context.Context) (V, error)) {
	// What a check's loader reads is as hot as the value that is built from it. Counted once, it would never get its turn.
	hits := uint64(1)
	if scoped(ctx) {
		if outer := loadOf(ctx); outer != nil {
			hits = max(outer.checkedHits, 1)
		}
	}
	if !c.used.Hit(key, hits) {
		return
	}
	r := c.reader
	owned, _, err := r.keys.Of(key)
	if err != nil {
		return
	}
	first := firstHit[V]{text: owned.Text}
	switch {
	case r.loader.database.hasLoader():
		first.ctx = ctx
	case load != nil && r.renewer.anyLoader:
		first.ctx, first.load = ctx, load
	default:
		first.byCaller = load != nil
	}
	c.used.Add(owned.Key, hits, first)
}

// checkWith is for a hit of GetOrLoad whose function may hold on to its request, and so must not be relied on once the call has
// returned. If the entry is due and it is the database's turn, the caller waits briefly for a check. It reports whether that has changed the entry.
func (c *checker[K, V]) checkWith(ctx context.Context, given K, e *entry.Entry[V], load func(context.Context) (V, error)) (changed bool) {
	r, l := c.reader, c.reader.loader
	if l.database.hasLoader() || r.renewer.anyLoader || r.l1.Now()-e.Value.Loaded < checkAfter || !c.borrowing.CompareAndSwap(false, true) {
		return false
	}
	key, ok := c.takeTurn(given)
	if !ok {
		c.borrowing.Store(false)
		return false
	}
	waiters := []waiter[K, V]{{key: key}}
	w := &waiters[0]
	l.startCalls(context.WithoutCancel(ctx), waiters, request[K, V]{kind: kindCheck, loadOne: load, checkedHits: 1})
	brief, stop := context.WithTimeout(ctx, callerPatience)
	defer stop()
	if !w.leads || wait.Until(brief, w.call.Done) {
		c.borrowing.Store(false)
		if changed = c.count(w); changed {
			c.shareChanges(key)
		}
		return changed
	}
	w.call.State.withdrawn.Store(true)
	w.call.Discard()
	if running := w.call.State.load.Load(); running != nil {
		running.cancel()
	}
	c.failed.Add(1)
	go func() {
		<-w.call.Done // the pause before the next check is known only then
		c.borrowing.Store(false)
	}()
	return false
}

// takeTurn reports whether the key is to be checked now. Most hits come during a pause, so it gives the key its text only after that test.
func (c *checker[K, V]) takeTurn(given K) (key entry.Key[K], ok bool) {
	if c.reader.loader.database.guard.CheckDelay() > 0 || !c.mayCheck() {
		return key, false
	}
	key.Key = given
	_, err := c.reader.screen(&key, true)
	return key, err == nil && c.used.Rest(key.Key, checkAfter)
}

func (c *checker[K, V]) mayCheck() bool {
	return !c.reader.switchedOff() && !c.reader.life.draining.Load() && c.reader.loader.database.guard.MayCheck()
}

// plan starts or stops the counting of hits as the lag requires, and returns the checks that are due.
func (c *checker[K, V]) plan(sought *soughtSources) (planned []plannedCheck) {
	r, database := c.reader, c.reader.loader.database
	lag, wasChecking := r.lag(), c.checking.Load()
	if watch := lag >= watchAfter; c.watching.Swap(watch) != watch {
		r.updatePlain()
		c.used.Clear()
	}
	// Past MaxLag no entry is served, so none needs a check.
	if c.checking.Store(lag >= checkAfter && !r.pastMaxLag()); !c.checking.Load() {
		c.waiting.Store(0)
		return nil
	} else if !wasChecking {
		database.guard.StaggerChecks()
	}
	due := c.due(sought)
	c.waiting.Store(int64(len(due)))
	for uses := range slices.Chunk(due, database.keysPerQuery(true)) {
		var hits uint64
		for _, use := range uses {
			hits += use.Hits
		}
		planned = append(planned, plannedCheck{hits, func() { c.check(uses) }})
	}
	return planned
}

// due returns the keys in use whose entries are old enough for a check, hottest first. The younger ones keep their place.
func (c *checker[K, V]) due(sought *soughtSources) []inuse.Use[K, firstHit[V]] {
	r, now := c.reader, c.reader.l1.Now()
	return slices.DeleteFunc(c.used.Waiting(), func(use inuse.Use[K, firstHit[V]]) bool {
		switch e := r.l1.Peek(use.Key); {
		case e == nil, now >= e.Expires, r.l1.IsSuspect(e):
			c.used.Forget(use.Key) // its next read loads it
		case now-e.Value.Loaded < checkAfter, use.Note.byCaller:
		case use.Note.ctx != nil:
			return false
		case c.used.Rest(use.Key, checkAfter):
			c.noLoader.Add(1)
			r.warnings.add(warnUnchecked, use.Note.text, nil)
			if basis := entry.BasisOf(e, r.l1.Moment); basis.Derived() {
				sought.add(basis.Caches, basis.Tags, use.Hits)
			}
		}
		return true
	})
}

// find searches L1 for the sought keys, and counts the hits on what was built from them as theirs.
func (c *checker[K, V]) find(sought *soughtSources) {
	r := c.reader
	if !c.checking.Load() || !r.loader.database.hasLoader() || !slices.Contains(sought.caches, r.name) {
		return
	}
	ofAnyKey := sought.hits[r.sources.use(r.name).anyKey]
	for key := range r.local.Keys() {
		known, _, _ := r.keys.Of(key) // L1 holds no key without a text
		if hits := ofAnyKey + sought.hits[tags.OfKey(r.name, known.Text)]; hits > 0 && c.used.Hit(key, hits) {
			c.used.Add(key, hits, firstHit[V]{text: known.Text, ctx: context.Background()})
		}
	}
}

// check loads the keys in one query, if the database has room, and returns when that has ended.
func (c *checker[K, V]) check(uses []inuse.Use[K, firstHit[V]]) {
	l, hottest := c.reader.loader, uses[0]
	if !c.mayCheck() {
		return
	}
	var waiters []waiter[K, V]
	for _, use := range uses {
		if l.local.CallOf(use.Key) == nil && c.used.Rest(use.Key, checkAfter) {
			waiters = append(waiters, waiter[K, V]{key: entry.Key[K]{Key: use.Key, Text: use.Note.text}})
		}
	}
	c.waiting.Add(-int64(len(waiters)))
	req := request[K, V]{kind: kindCheck, batch: len(waiters) > 1, loadOne: hottest.Note.load, checkedHits: hottest.Hits}
	l.startCalls(context.WithoutCancel(hottest.Note.ctx), waiters, req)
	var changed []entry.Key[K]
	for i := range waiters {
		if w := &waiters[i]; w.leads && wait.Until(l.life, w.call.Done) && c.count(w) {
			changed = append(changed, w.key)
		}
	}
	c.shareChanges(changed...)
}

// count takes a waiter whose check is done, or that has found another call under way.
func (c *checker[K, V]) count(w *waiter[K, V]) (changed bool) {
	switch s := &w.call.State; {
	case !w.leads:
	case s.changed:
		c.changed.Add(1)
		return true
	case s.err == nil && s.hasRow() && !s.outdated:
		c.same.Add(1)
	default:
		c.failed.Add(1)
	}
	return false
}

func (c *checker[K, V]) stats() CheckStats {
	return CheckStats{Same: c.same.Load(), Changed: c.changed.Load(), Failed: c.failed.Load(), NoLoader: c.noLoader.Load(), Waiting: int(c.waiting.Load())}
}
