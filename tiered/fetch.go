package tiered

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// Those who wait for another's lease poll at a fiftieth of the time waited so far, within these bounds.
	minPoll, maxPoll = time.Millisecond, 50 * time.Millisecond
	// maxHolders is how many leases a reader sees end without an entry before it loads without
	// one, and stores nothing in Redis. Leases are not granted in order, so it could wait for ever.
	maxHolders = 2
	// writersWait is how long a reader waits for a value while one Set after another takes the lease.
	writersWait = 50 * time.Millisecond
)

// fetch completes the calls for which Redis has an answer, and takes them out of the batch.
//
// It asks in one of two ways. A lookup only reads. A claim also takes the lease of a key that is missing,
// which saves a round trip then, but costs Redis more if the key is there. So fetch claims only
// while recent loads suggest that keys are missing: see redisPace. A contended key is
// looked up, since its claim could begin a round, which the caller would leave behind if it gave up.
func (l *loader[K, V]) fetch(ctx context.Context, b *loadBatch[K, V]) {
	// An earlier fetch, cut short when its caller left, may have got some of the leases or rounds.
	calls := callsWhere(b.calls, func(c *call[K, V]) bool { return !c.State.granted() })
	if b.fetched = true; !l.askable(calls) {
		return
	}
	returned := false
	defer func() {
		if !returned { // the user's codec has ended the goroutine
			l.fail(b, unfinished(b.calls), crash.ErrExited)
		}
	}()
	contended := slices.ContainsFunc(calls, func(c *call[K, V]) bool { return l.local.Contended(c.Key.Key) })
	if !b.kind.redisOnly() && !contended && (b.kind == kindPreloadMissing || l.pace.spendCredit(len(calls))) {
		l.claim(ctx, b, calls, true)
	} else {
		_, span := l.tracer.startInner(b.ctx, "redis.lookup")
		replies := l.remote.Lookup(ctx, &b.attempt, textsOf(calls))
		endCalls(span, calls, firstFailure(replies))
		l.takeReplies(ctx, b, calls, replies)
		for _, c := range unfinished(calls) {
			c.State.last = wire.Miss // even after a failed lookup, the claim that follows tries Redis again
		}
	}
	returned = true
}

// lease asks for the leases of the batch's keys. It reports whether any calls may load, and leaves only those in the batch.
func (l *loader[K, V]) lease(b *loadBatch[K, V]) bool {
	l.claim(l.life, b, callsWhere(b.calls, func(c *call[K, V]) bool { return !c.State.mayLoad() && c.State.last != wire.Busy }), true)
	return l.awaitLeases(b)
}

// awaitLeases waits for other instances' loads until some calls may load: those that got their leases, and those that
// have to do without. The rest go on as a batch of their own, so that nobody waits for a lease while holding one.
func (l *loader[K, V]) awaitLeases(b *loadBatch[K, V]) bool {
	var waiting span
	var err error
	defer func() { waiting.end(0, "", err) }()
	for len(b.calls) > 0 {
		if ours := callsWhere(b.calls, func(c *call[K, V]) bool { return c.State.mayLoad() }); len(ours) > 0 {
			if others := callsWhere(b.calls, func(c *call[K, V]) bool { return !c.State.mayLoad() }); len(others) > 0 {
				l.awaitApart(b.part(others))
			}
			b.calls = ours
			l.hold(b)
			return true
		}
		if waiting.Span == nil {
			_, waiting = l.tracer.startInner(b.ctx, "wait.lease")
		}
		if late := l.pause(b); len(late) > 0 {
			err = errLeaseWait
			l.refuse(b, late, b.kind.priority(), err)
			b.calls = unfinished(b.calls)
		}
		l.claim(l.life, b, b.calls, false)
	}
	return false
}

func (l *loader[K, V]) awaitApart(b *loadBatch[K, V]) {
	if l.begin(b) {
		go func() {
			defer l.end(b)
			if l.awaitLeases(b) {
				l.load(b)
			}
		}()
	}
}

// pause sleeps until it is time to ask Redis again, unless there are calls that may wait no longer. It returns those.
func (l *loader[K, V]) pause(b *loadBatch[K, V]) (late []*call[K, V]) {
	now := time.Now()
	if b.waitingSince.IsZero() {
		b.waitingSince = now
	}
	sleep := min(max(now.Sub(b.waitingSince)/50, minPoll), maxPoll)
	for _, c := range b.calls {
		// LoadTimeout counts from when the load that will answer the call may have begun. The round that is under
		// way when a call first asks for one is too old for it, and holds up the next for at most OverruledWait.
		begun := b.waitingSince
		if !c.Restarted.IsZero() {
			begun = c.Restarted.Add(wire.OverruledWait)
		}
		if waited := now.Sub(begun); waited >= l.database.timeout {
			late = append(late, c)
		} else {
			sleep = min(sleep, l.database.timeout-max(waited, 0))
		}
	}
	if len(late) == 0 && !wait.Sleep(l.life, sleep) {
		return b.calls
	}
	return late
}

func (c *claim) mayLoad() bool {
	return c.last == wire.Lease || c.last == wire.Unavailable || c.lease.Round != "" || c.gaveUp
}

func (c *claim) granted() bool { return c.lease.ID != "" || c.lease.Round != "" }

// noteHolder counts the leases that a call waits for. A Set brings a value in a round trip, so Sets count apart from loads.
func (c *claim) noteHolder(reply *wire.Reply) {
	if reply.Holder == "" || reply.Holder == c.holder {
		return
	}
	if c.holder = reply.Holder; reply.Writing {
		c.writers++
	} else {
		c.holders++
	}
}

// waitedEnough reports whether a call has waited for so many leases that it will load without one.
func (c *claim) waitedEnough(waitingSince time.Time) bool {
	return c.holders > maxHolders || c.writers > maxHolders && time.Since(waitingSince) >= writersWait
}

// claim asks for leases. Only the first claim has a span: those that poll would be hundreds.
func (l *loader[K, V]) claim(ctx context.Context, b *loadBatch[K, V], calls []*call[K, V], first bool) {
	if !l.askable(calls) {
		return
	}
	claims := make([]wire.Claim, len(calls))
	for i, c := range calls {
		s := &c.State
		s.impatient = s.waitedEnough(b.waitingSince)
		claims[i] = wire.Claim{Key: c.Key.Text, Seen: s.seen, Impatient: s.impatient, ExpectAbsent: first && b.kind == kindPreloadMissing && s.seen == nil}
		if !s.noRounds && l.local.Contended(c.Key.Key) {
			s.fetched = nil // after the restart, nothing would show that a write has replaced it
			claims[i].Asked, claims[i].Wanted = l.local.Restart(c)
			s.asks = append(s.asks, ask{claims[i].Asked, l.redis.Known()})
		}
	}
	var span span
	if first {
		_, span = l.tracer.startInner(b.ctx, "redis.claim")
	}
	replies := l.remote.Claim(ctx, &b.attempt, claims, l.leaseLife)
	endCalls(span, calls, firstFailure(replies))
	l.takeReplies(ctx, b, calls, replies)
}

// hold keeps renewing a batch's leases until the batch is finished.
func (l *loader[K, V]) hold(b *loadBatch[K, V]) {
	var leases []wire.Grant
	for i, c := range b.calls {
		if c.State.lease.ID != "" {
			leases = append(slices.Grow(leases, len(b.calls)-i), c.State.lease)
		}
	}
	b.stopHolding = l.remote.Hold(leases, l.leaseLife)
}

// askable reports whether there are calls and Redis is in use. If it is not, the calls may load without a lease.
func (l *loader[K, V]) askable(calls []*call[K, V]) bool {
	if l.remote.Readable() {
		return len(calls) > 0
	}
	for _, c := range calls {
		c.State.last = wire.Unavailable
	}
	return false
}

// takeReplies acts on what Redis said of each call.
func (l *loader[K, V]) takeReplies(ctx context.Context, b *loadBatch[K, V], calls []*call[K, V], replies []wire.Reply) {
	now, left := l.local.Moment(), ctx.Err()
	var backlogged []*call[K, V]
	var toCheck []*call[K, V]
	var tagged []wire.Tagged
	for i, c := range calls {
		reply, s := &replies[i], &c.State
		if reply.Settles > 0 {
			s.written = now.Wall.Add(min(reply.Settles-l.maker.Settle, 0))
		}
		switch s.last = reply.Outcome; reply.Outcome {
		case wire.Hit:
			if s.seen = reply.Seen; !l.decode(b, c, reply.Entry, now) {
				break
			}
			if s.draft.Value.Tagged() {
				toCheck, tagged = append(toCheck, c), append(tagged, taggedOf(&s.draft, reply.Entry))
			} else {
				l.takeEntry(b, c, now)
			}
		case wire.Miss:
			if s.seen = reply.Seen; reply.Corrupt {
				l.counters.undecodable.Add(1)
			}
		case wire.Lease:
			s.lease = reply.Grant
		case wire.Busy:
			s.lease, s.gaveUp = reply.Grant, s.impatient && reply.Holder != ""
			s.noteHolder(reply)
		case wire.Unavailable:
			if left != nil && errors.Is(reply.Err, left) { // not Redis's fault, and others may have joined
				s.last, b.fetched = wire.Miss, false
			} else if errors.Is(reply.Err, wire.ErrBacklog) { // traffic that is too much for Redis would flood the database
				backlogged = append(backlogged, c)
			}
		}
	}
	l.refuse(b, backlogged, b.kind.priority(), wire.ErrBacklog)
	if len(toCheck) > 0 {
		l.takeTagged(ctx, b, toCheck, tagged)
	}
	for i, c := range calls {
		if result := replies[i].Result; result != nil && !wait.Closed(c.Done) {
			l.takeResult(b, c, result, now)
		}
	}
	b.calls = unfinished(b.calls)
}

// takeResult completes a call with what a round has loaded. If that is of no use, as when it is of another
// release's schema, the next round's would be no better, and the call goes on without them.
func (l *loader[K, V]) takeResult(b *loadBatch[K, V], c *call[K, V], result *wire.RoundResult, now entry.Moment) {
	s := &c.State
	if !l.decode(b, c, &result.Entry, now) || now.Local >= s.draft.Expires || !s.hasHeardEnough(result) {
		s.noRounds = true
		return
	}
	if result.Entry.Sources.Derived() {
		s.draft.Doubt() // nothing here has checked its sources against later writes
	}
	s.tier, s.outdated = TierL2, l.holdsNewer(c)
	l.local.CompleteBorrowed(c, result.Asked)
}

// hasHeardEnough reports whether a round's result, if it was built from cached values, was built
// by an instance that had heard all the writes which this one knew of when it asked.
func (c *claim) hasHeardEnough(result *wire.RoundResult) bool {
	if !result.Entry.Sources.Derived() {
		return true
	}
	i := slices.IndexFunc(c.asks, func(a ask) bool { return a.at >= result.Asked })
	return i >= 0 && result.Entry.Sources.Generation >= c.asks[i].known
}

// decode decodes an entry from Redis into the call's draft. It reports false if the entry is too old for the request, or cannot be decoded.
func (l *loader[K, V]) decode(b *loadBatch[K, V], c *call[K, V], found *entryformat.Entry, now entry.Moment) bool {
	if found.Loaded.Before(b.notBefore) {
		return false
	}
	if l.maker.Decode(&c.State.draft, c.Key, found, now) != nil {
		l.counters.undecodable.Add(1)
		return false
	}
	return true
}

// takeEntry completes a call with the entry decoded from Redis. If that is too
// stale to answer with, the call goes on, and keeps it in case the load fails.
func (l *loader[K, V]) takeEntry(b *loadBatch[K, V], c *call[K, V], now entry.Moment) {
	s, d := &c.State, &c.State.draft
	switch {
	case now.Local >= d.StaleUntil:
	case now.Local < d.Expires || b.kind.sharedRead() && l.revalidating() && !d.Value.Settling():
		if s.tier = TierL2; now.Local >= d.Expires {
			s.stale = errRenewing
		}
		l.warnings.checkSize(c.Key.Text, d.Size)
		l.local.Complete(c, d)
	case l.local.KeepStale(c, d):
		s.fetched = new(d.Entry)
		signal(s.staleFetched)
	}
}
