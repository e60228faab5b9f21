package tiered

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// Those who wait for another's lease poll at a fiftieth of the time waited so far, within these bounds.
	minPoll, maxPoll = time.Millisecond, 50 * time.Millisecond
	// maxHolders is how many leases a reader sees end without an entry before it loads without
	// one, and stores nothing in Redis. Leases are not granted in order, so it could wait for ever.
	maxHolders = 2
	// claimCost is how much longer Redis takes to find an entry by a claim than by a lookup, roughly.
	claimCost = 20 * time.Microsecond
)

// fetch completes the calls for which Redis has an answer, and takes them out of the batch.
//
// It asks in one of two ways. A lookup only reads. A claim also takes the lease of a key that is missing,
// which saves a round trip then, but costs Redis more if the key is there. So fetch claims only
// while recent loads suggest that keys are missing: see earnClaimCredit.
func (l *loader[K, V]) fetch(ctx context.Context, b *loadBatch[K, V]) {
	// An earlier fetch, cut short when its caller left, may have got some of the leases.
	calls := callsWhere(b.calls, func(c *call[K, V]) bool { return c.State.last != wire.Lease })
	if b.fetched = true; !l.askable(calls) {
		return
	}
	returned := false
	defer func() {
		if !returned { // the user's codec has ended the goroutine
			l.fail(b, unfinished(b.calls), crash.ErrExited)
		}
	}()
	if keys := int64(len(calls)); !b.kind.redisOnly() && (b.kind == kindPreloadMissing || l.claimCredit.Load() >= keys) {
		l.claimCredit.Add(-keys)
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

// earnClaimCredit is called after a load has been stored in Redis. It allows fetch
// as many claims as together cost the one round trip that a claim would have saved.
func (l *loader[K, V]) earnClaimCredit(roundTrip time.Duration) {
	l.claimCredit.Store(min(max(int64(roundTrip/claimCost), 1), readWindow))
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
		if err = l.pause(b); err != nil {
			l.refuse(b, b.calls, b.kind.priority(), err)
			return false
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

func (l *loader[K, V]) pause(b *loadBatch[K, V]) error {
	if b.waitingSince.IsZero() {
		b.waitingSince = time.Now()
	}
	waited := time.Since(b.waitingSince)
	if patience := l.database.timeout - waited; patience > 0 && wait.Sleep(l.life, min(max(waited/50, minPoll), maxPoll, patience)) {
		return nil
	}
	return errLeaseWait
}

func (c *claim) mayLoad() bool {
	return c.last == wire.Lease || c.last == wire.Unavailable || c.holders > maxHolders
}

// claim asks for leases. Only the first claim has a span: those that poll would be hundreds.
func (l *loader[K, V]) claim(ctx context.Context, b *loadBatch[K, V], calls []*call[K, V], first bool) {
	if !l.askable(calls) {
		return
	}
	claims := make([]wire.Claim, len(calls))
	for i, c := range calls {
		claims[i] = wire.Claim{Key: c.Key.Text, Seen: c.State.seen, ExpectAbsent: first && b.kind == kindPreloadMissing && c.State.seen == nil}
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
	for _, c := range b.calls {
		if c.State.lease.ID != "" {
			leases = append(leases, c.State.lease)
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
		switch s.last = reply.Outcome; reply.Outcome {
		case wire.Hit:
			if s.seen = reply.Seen; !l.decode(b, c, reply, now) {
				break
			}
			if set := s.draft.Value.Tags(); set != nil {
				toCheck, tagged = append(toCheck, c), append(tagged, wire.Tagged{Tags: set.Hashes(), Generation: reply.Entry.Generation})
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
			if reply.Holder != s.holder {
				s.holder, s.holders = reply.Holder, s.holders+1
			}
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
	b.calls = unfinished(b.calls)
	l.local.Settle()
}

// decode decodes a reply's entry into the call's draft. It reports false if the entry is too old for the request, or cannot be decoded.
func (l *loader[K, V]) decode(b *loadBatch[K, V], c *call[K, V], reply *wire.Reply, now entry.Moment) bool {
	if reply.Entry.Loaded.Before(b.notBefore) {
		return false
	}
	if l.maker.Decode(&c.State.draft, c.Key, reply.Entry, now) != nil {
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
	case now.Local < d.Expires || b.kind.sharedRead() && l.revalidating():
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
