package tiered

import (
	"cmp"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/wire"
)

// filling is what each tier is to do with a loaded answer.
type filling struct {
	value   *wire.Value // for Redis, if anything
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
func (l *loader[K, V]) fill(b *loadBatch[K, V], calls []*call[K, V], rows *rows[K, V], began entry.Moment) {
	fillings := make([]filling, len(calls))
	for i, c := range calls {
		fillings[i] = l.prepare(b, c, rows, began)
	}
	l.endLeases(b, calls, fillings)
	now := l.local.Now()
	for i, c := range calls {
		l.complete(c, fillings[i], now)
	}
	l.local.Settle()
}

// prepare sets a call's answer, and returns what to do with it unless Redis says otherwise.
func (l *loader[K, V]) prepare(b *loadBatch[K, V], c *call[K, V], rows *rows[K, V], began entry.Moment) (f filling) {
	s, d, newest := &c.State, &c.State.draft, l.local.NewestVersion(c.Key.Key)
	s.tier, s.stale = TierSource, rows.standIn
	var version entry.Version
	var err error
	switch value, found := rows.get(c.Key.Key); {
	case !found:
		f.value, s.unconfirmed = l.maker.NotFound(d, c.Key, newest, began), rows.unasked
	case b.kind.alone():
		l.maker.Unstored(d, value, began)
	default:
		if f.value, err = l.maker.Found(d, c.Key, value, began); err == nil || entry.StaysLocal(err) {
			version = d.Value.Version()
			break
		}
		// The value cannot be stored. Its readers get it all the same, and a warning says why each read loads.
		l.maker.Unstored(d, value, began)
		f.keep = keepNothing
	}
	if b.kind.alone() {
		return filling{keep: keepOld}
	}
	l.warnings.checkValue(c.Key.Text, d.Size, err)
	switch {
	case version.Below(newest):
		f.value, f.outcome = nil, wire.Outdated
	case s.unconfirmed, errors.Is(s.stale, errBuiltOnFallback), s.stale != nil && !d.Value.Found:
		f.value, f.keep = nil, keepOld
		// A value built on a stale one is not fresh. Nor is one loaded without a lease, as a write could have
		// come between. The exception is an unversioned value that Redis cannot hold: every instance has to load
		// that for itself, so it stays fresh and relies on the log for its invalidation.
	case s.stale != nil, s.holders > maxHolders && (!entry.StaysLocal(err) || l.maker.Version != nil):
		f.value, f.keep = nil, max(f.keep, keepStale)
	case c.Invalidated(), !l.local.Holds(&d.Entry):
		f.value = nil
	case f.value == nil && (len(s.seen) > 0 || l.maker.Shared && version != noVersion):
		// There is nothing to store in Redis, but an older entry there must go, and only Redis knows whether the version is outdated.
		f.value = l.maker.Erasure(version)
	}
	return f
}

// erasures returns fillings that remove from Redis the entries of calls with an excused error, or nil if there are none.
func (l *loader[K, V]) erasures(calls []*call[K, V]) (fillings []filling) {
	for i, c := range calls {
		if c.State.excused.Load() && len(c.State.seen) > 0 {
			if fillings == nil {
				fillings = make([]filling, len(calls))
			}
			fillings[i].value = l.maker.Erasure(noVersion)
		}
	}
	return fillings
}

// endLeases gives Redis the fillings' values and notes what became of them. Without fillings it only gives the leases up.
func (l *loader[K, V]) endLeases(b *loadBatch[K, V], calls []*call[K, V], fillings []filling) {
	var fills []wire.Fill
	for i, c := range calls {
		if c.State.lease.ID != "" {
			fill := wire.Fill{Grant: c.State.lease}
			if fillings != nil && fillings[i].value != nil {
				fill.Value = fillings[i].value
				fill.Generation = cmp.Or(fill.Value.Generation, fill.Generation)
			}
			fills = append(fills, fill)
		}
	}
	if len(fills) == 0 {
		return
	}
	_, span := l.tracer.startInner(b.ctx, "redis.fill")
	began := time.Now()
	outcomes := l.remote.Commit(&b.attempt, fills)
	endCalls(span, calls, nil)
	if fillings != nil && outcomes[0] == wire.Stored {
		l.earnClaimCredit(time.Since(began))
	}
	for i, c := range calls {
		if c.State.lease.ID != "" {
			if fillings != nil && fillings[i].value != nil {
				fillings[i].outcome = outcomes[0]
			}
			c.State.lease, outcomes = wire.Grant{}, outcomes[1:]
		}
	}
}

// complete ends a call that has loaded, now that Redis has had its say.
func (l *loader[K, V]) complete(c *call[K, V], f filling, now time.Duration) {
	d, versioned := &c.State.draft, l.maker.Version != nil
	if f.keep == keepFresh && d.Value.Found && now >= d.Expires {
		l.warnings.add(warnExpiredOnArrival, c.Key.Text, nil)
	}
	switch {
	case f.outcome == wire.Outdated:
		l.counters.outdated.Add(1)
		l.warnings.add(warnOutdatedLoad, c.Key.Text, nil)
		// The database is behind what was written. A stale value that is newer is the better answer.
		if held := l.local.StaleEntry(c.Key.Key); held != nil && d.Value.Version().Below(held.Value.Version()) {
			c.State.err = unavailable(ErrOutdated)
		}
		f.keep = keepOld
	case f.outcome == wire.Refused:
		l.warnings.add(warnRedisFull, c.Key.Text, nil)
	case f.outcome == wire.Lost, f.outcome == wire.Unknown && versioned:
		// A write may have ended the lease, so the value is not fresh. If so, the log will remove
		// it. If Redis only lost the lease, the key keeps a stale value for an outage.
		f.keep = max(f.keep, keepStale)
	}
	if f.keep == keepStale {
		d.Expires, d.Exact = min(d.Expires, now), true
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
