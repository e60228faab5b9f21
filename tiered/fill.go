package tiered

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/wire"
)

// filling is what each tier is to do with a loaded answer.
type filling[V any] struct {
	draft   *entry.Draft[V] // for L1, if the call's readers have theirs already
	value   *wire.Value     // for Redis, if anything
	result  []byte          // for those who wait for the call's round
	outcome wire.FillOutcome
	keep    keeping
}

// keeping is what L1 does with a loaded answer.
type keeping uint8

const (
	keepFresh   keeping = iota // store it
	keepStale                  // store it as expired, to answer only if a later load fails
	keepOld                    // leave the entry that L1 has
	keepNothing                // remove that entry
)

// fill stores in Redis and then in L1, since only Redis can tell whether another instance has written meanwhile.
// Readers get the value whatever Redis says, so they do not wait for a slow one. A warm-up is there for the fill, and does.
func (l *loader[K, V]) fill(b *loadBatch[K, V], calls []*call[K, V], rows *rows[K, V], began entry.Moment, heard uint64) {
	fillings := slices.Grow(make([]filling[V], 0, 1), len(calls))[:len(calls)] // one stays on the stack
	from := entry.Origin{Moment: began, Basis: rows.notes.basis(), Loaded: true}
	// The generation is taken first, and prepare then checks that no source has been written. In the other
	// order, a write could come between the two, and the entry would claim to be newer than it.
	if from.Derived() && slices.ContainsFunc(calls, func(c *call[K, V]) bool { return c.State.granted() }) {
		from.Generation = l.redis.Applied(&b.attempt, from.Caches, heard)
	}
	for i, c := range calls {
		from.Written = c.State.written
		fillings[i] = l.prepare(b, c, rows, &from)
	}
	// Only the fill shows whether a version is outdated, and nothing must be built on one that is.
	if l.pace.slow() && b.kind.sharedRead() && (l.maker.Version == nil || !l.database.sources.has(l.database.name)) {
		for i, c := range calls {
			l.answerFirst(c, &fillings[i])
		}
	}
	l.endLeases(b, calls, fillings)
	now := l.local.Now()
	for i, c := range calls {
		l.complete(b, c, fillings[i], now)
	}
}

// heardBeforeRound returns the highest generation that a derived value of these calls may claim. A round's result is shared even
// if a write overrules it, so it can claim only what had been heard when its load began.
func (l *loader[K, V]) heardBeforeRound(b *loadBatch[K, V], calls []*call[K, V]) uint64 {
	if !slices.ContainsFunc(calls, func(c *call[K, V]) bool { return c.State.lease.Round != "" }) {
		return wire.NoGeneration
	}
	return l.redis.Applied(&b.attempt, nil, wire.NoGeneration)
}

// answerFirst gives a call's readers their answer ahead of the fill. Those who come during the fill get it too, if it is fresh.
func (l *loader[K, V]) answerFirst(c *call[K, V], f *filling[V]) {
	var freshUntil time.Duration
	if !c.State.granted() {
		return // there is no fill to wait for
	}
	if f.keep == keepFresh && f.outcome != wire.Outdated {
		freshUntil = c.State.draft.Expires
	}
	c.State.outdated = l.holdsNewer(c)
	f.draft = new(c.State.draft) // readers may now use the draft, so L1 gets a copy
	l.local.Answer(c, freshUntil)
}

// holdsNewer reports whether L1 has a value, if only a stale one, with a newer version than the call's draft.
func (l *loader[K, V]) holdsNewer(c *call[K, V]) bool {
	held := l.local.StaleEntry(c.Key.Key)
	return held != nil && c.State.draft.Value.Version().Below(held.Value.Version())
}

// renewsFreshEntry reports whether a call is an early renewal or a check whose entry still answers reads. No reader needs
// that call, so a value that could not answer them must not take the entry away. If the key has been
// written, the write removes the entry, as it would without the renewal. A check that has got the row always replaces the entry, which may be wrong.
func (l *loader[K, V]) renewsFreshEntry(b *loadBatch[K, V], c *call[K, V]) bool {
	return (b.kind == kindEarlyRenewal || b.kind == kindCheck && !c.State.hasRow()) && l.local.FreshEntry(c.Key.Key) != nil
}

// prepare sets a call's answer, and returns what to do with it unless Redis says otherwise.
func (l *loader[K, V]) prepare(b *loadBatch[K, V], c *call[K, V], rows *rows[K, V], from *entry.Origin) (f filling[V]) {
	s, d, newest := &c.State, &c.State.draft, l.local.NewestVersion(c.Key.Key)
	s.tier, s.stale = TierSource, rows.standIn
	var version entry.Version
	var err error
	switch value, found := rows.get(c.Key.Key); {
	case !found:
		f.value, s.unconfirmed = l.maker.NotFound(d, c.Key, newest, from), rows.unasked
	case b.kind.storesNothing():
		if !b.kind.alone() { // its readers copy from it when they wake, and the loader's side may have changed it by then
			value = l.copyToShare(value)
		}
		l.maker.Unstored(d, c.Key.Key, value, from)
	default:
		if f.value, err = l.maker.Found(d, c.Key, value, from); err == nil || entry.StaysLocal(err) {
			version = d.Value.Version()
			break
		}
		// The value cannot be stored. Its readers get it all the same, and a warning says why each read loads.
		l.maker.Unstored(d, c.Key.Key, value, from)
		f.keep = keepNothing
	}
	if b.kind.storesNothing() {
		return filling[V]{keep: keepOld}
	}
	l.warnings.checkValue(c.Key.Text, d.Size, err)
	rows.notes.forgiveOwnWrites(d.Value.Tags())
	spansGap := from.Derived() && rows.notes.spansGap()
	if f.value != nil && s.stale == nil && !s.unconfirmed && !spansGap {
		f.result = f.value.Body
	}
	if spansGap || version.Below(newest) {
		d.Doubt()
	}
	switch {
	case version.Below(newest):
		f.value, f.outcome = nil, wire.Outdated
	case s.unconfirmed, errors.Is(s.stale, errBuiltOnFallback), s.stale != nil && !d.Value.Found,
		f.keep == keepNothing && l.renewsFreshEntry(b, c):
		f.value, f.keep = nil, keepOld
		// A value built on a stale one, or while a gap was found, is not fresh. Nor is one loaded without a lease, as a write could have
		// come between. The exception is an unversioned value that Redis cannot hold: every instance has to load
		// that for itself, so it stays fresh and relies on the log for its invalidation.
	case s.stale != nil, spansGap, s.last == wire.Busy && (!entry.StaysLocal(err) || l.maker.Version != nil):
		f.value, f.keep = nil, max(f.keep, keepStale)
	case c.Invalidated():
		f.value = nil
	case !l.local.Holds(&d.Entry):
		f.value = nil
		l.local.NoteOverruled(c.Key.Key)
	case from.Derived() && from.Generation == 0:
		f.value = nil // Redis could not tell whether it still holds
	case f.value == nil && (len(s.seen) > 0 || l.maker.Shared && version != noVersion):
		// There is nothing to store in Redis, but an older entry there must go, and only Redis knows whether the version is outdated.
		f.value = l.maker.Erasure(version)
	}
	return f
}

// copyToShare returns the value itself if the user's Clone panics. It is apart from prepare,
// where the closure would put the value of every miss on the heap.
func (l *loader[K, V]) copyToShare(value V) V {
	_ = crash.Contain(func() error { value = l.maker.Keep(value); return nil })
	return value
}

// erasures returns fillings that remove from Redis the entries of calls with an excused error, or nil if there are none.
func (l *loader[K, V]) erasures(calls []*call[K, V]) (fillings []filling[V]) {
	for i, c := range calls {
		if c.State.excused.Load() && len(c.State.seen) > 0 {
			if fillings == nil {
				fillings = make([]filling[V], len(calls))
			}
			fillings[i].value = l.maker.Erasure(noVersion)
		}
	}
	return fillings
}

// endLeases gives Redis the fillings' values and notes what became of them. Without fillings it only gives the leases up.
func (l *loader[K, V]) endLeases(b *loadBatch[K, V], calls []*call[K, V], fillings []filling[V]) {
	var fills []wire.Fill
	for i, c := range calls {
		if c.State.granted() {
			fill := wire.Fill{Grant: c.State.lease}
			if fill.Round != "" {
				fill.Asked = l.local.Tick(c.Key.Key) // those who have come during this round can take the next one's result
			}
			if fillings != nil {
				fill.Result = fillings[i].result
			}
			if fillings != nil && fillings[i].value != nil {
				fill.Value = fillings[i].value
				fill.Generation = cmp.Or(fill.Value.Generation, fill.Generation)
			}
			fills = append(slices.Grow(fills, len(calls)-i), fill)
		}
	}
	if len(fills) == 0 {
		return
	}
	if fillings == nil && l.pace.slow() {
		l.remote.Commit(&wire.Attempt{TimedOut: true}, fills) // which sends them, and does not wait
		return
	}
	_, span := l.tracer.startInner(b.ctx, "redis.fill")
	began := time.Now()
	outcomes := l.remote.Commit(&b.attempt, fills)
	endCalls(span, calls, nil)
	took := time.Since(began)
	if b.kind.sharedRead() { // a warm-up's fills wait for one another, and so do not show how long a reader's would take
		l.pace.timeFill(len(fills), took)
	}
	if fillings != nil && outcomes[0] == wire.Stored {
		l.pace.earnCredit(took)
	}
	for i, c := range calls {
		if c.State.granted() {
			if fillings != nil && fillings[i].value != nil {
				fillings[i].outcome = outcomes[0]
			}
			c.State.lease, outcomes = wire.Grant{}, outcomes[1:]
		}
	}
}

// complete ends a call that has loaded, now that Redis has had its say.
func (l *loader[K, V]) complete(b *loadBatch[K, V], c *call[K, V], f filling[V], now time.Duration) {
	d, versioned := cmp.Or(f.draft, &c.State.draft), l.maker.Version != nil
	if f.keep == keepFresh && d.Value.Found && now >= d.Expires && !d.Value.Settling() {
		l.warnings.add(warnExpiredOnArrival, c.Key.Text, nil)
	}
	switch {
	case f.outcome == wire.Outdated:
		l.counters.outdated.Add(1)
		l.warnings.add(warnOutdatedLoad, c.Key.Text, nil)
		if c.Filled == nil { // else the readers have their answer
			c.State.outdated = l.holdsNewer(c)
			d.Doubt()
		}
		f.keep = keepOld
	case f.outcome == wire.Refused:
		l.warnings.add(warnRedisFull, c.Key.Text, nil)
	case f.outcome == wire.Lost, f.outcome == wire.Unknown && versioned:
		// A write may have ended the lease, so the value is not fresh. If so, the log will remove
		// it. If Redis only lost the lease, the key keeps a stale value for an outage.
		f.keep = max(f.keep, keepStale)
	}
	if d.Value.Found && (f.keep == keepStale || !l.local.Holds(&d.Entry)) && l.renewsFreshEntry(b, c) {
		f.keep = keepOld
	}
	if f.keep == keepStale {
		d.Expires, d.Exact = min(d.Expires, now), true
	}
	if f.keep != keepOld && l.unheardChange(b, c, d) {
		if c.Filled == nil { // else the readers have the outcome
			c.State.changed = true
		}
		defer l.endDerived(c)
	}
	switch {
	case f.keep == keepOld:
		l.local.Complete(c, nil)
	case f.keep == keepNothing, now >= d.StaleUntil, f.keep == keepStale && (!d.Value.Found || l.maker.StaleFor == 0):
		l.local.CompleteEmpty(c)
	case f.keep == keepStale && versioned:
		// Redis has not compared this version, so it may be outdated. It may replace
		// a stale value, which is no newer, but must not appear where L1 has none.
		l.local.CompleteInPlace(c, d)
	default:
		l.local.Complete(c, d)
	}
}
