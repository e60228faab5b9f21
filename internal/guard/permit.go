package guard

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// spareShare is the share of the slots that [Spare] loads may fill.
const spareShare = 0.5

// Outcome is what a load says about the database.
type Outcome int

const (
	// Succeeded means that the database answered, if only with "no such row".
	Succeeded Outcome = iota
	// Failed counts against the database.
	Failed
	// Inconclusive counts neither way.
	Inconclusive
)

// Permit is the right to make one load.
type Permit struct {
	source  *Source
	tenant  *tenant
	callers Callers
	waited  bool    // in the queue
	reading reading // its serial is 0 if the load has borrowed its slot

	attempt        attempt
	failuresBefore uint64  // in the group's timeline
	cachePass      passage // through the cache's breaker
	tenantPass     passage

	// Its place in a slot's chain, which gate.mu guards.
	holder   *tenant // who is charged with the slot; set for the first of the chain
	lender   *Loan   // set for the others
	borrower *Permit
	bids     []bid
	released bool
}

// HasSpare reports whether a load of priority [Spare] would get a slot and a turn.
func (s *Source) HasSpare() bool { return s.guard.gate.hasRoom(spareShare) }

// Acquire gets a load a slot, a turn and the breakers' consent.
func (s *Source) Acquire(ctx context.Context, req Request) (*Permit, error) {
	g, share := s.guard, 0.0
	g.levels.activity.Note()
	switch {
	case req.Priority == Spare:
		share = spareShare
	case s.optional && g.levels.catchingUp():
		share = holdShare
	default:
		s.demand.Add(1)
	}
	permit := req.Permit
	if permit == nil {
		permit = new(Permit)
	}
	permit.source = s
	switch err := g.gate.enter(ctx, permit, req, share); {
	case errors.Is(err, errNoSpareRoom) && req.Priority != Spare:
		g.levels.catchUp.behind.Store(true)
		return nil, degrade.ErrShed
	case err != nil:
		return nil, err
	}
	if err := s.pass(permit, req.History); err != nil {
		g.gate.cancel(permit)
		return nil, err
	}
	return permit, nil
}

// Started is when the load got its slot and its turn.
func (p *Permit) Started() time.Time { return p.reading.start }

// Release frees the slot. Call it exactly once, when the loader has returned.
// A load that has borrowed the slot keeps it until its own loader returns.
func (p *Permit) Release() {
	g := &p.source.guard.gate
	now := g.lock()
	defer g.unlock(now)
	p.releaseLocked(now)
}

func (p *Permit) releaseLocked(now time.Time) {
	p.source.quickest.add(now.Sub(p.reading.start)) // before the queue is judged by it
	p.source.guard.gate.releaseLocked(p)
}

// Record tells the breakers, the limit and the level how the load went, and returns
// the history to give with the key's next load. Call it exactly once.
func (p *Permit) Record(outcome Outcome) KeyHistory {
	return p.record(outcome, time.Since(p.reading.start), false)
}

// End is Release and Record in one, for a load that has just returned and took so long.
func (p *Permit) End(outcome Outcome, took time.Duration) KeyHistory {
	return p.record(outcome, took, true)
}

func (p *Permit) record(outcome Outcome, took time.Duration, release bool) KeyHistory {
	p.source.guard.levels.activity.Note()
	history, usual := p.source.record(p, outcome, took)
	g := &p.source.guard.gate
	now := g.lockAt(p.reading.start.Add(took))
	defer g.unlock(now)
	if release {
		p.releaseLocked(now)
		g.serveLocked(now)
	}
	// A quick error has not been through the database's queue, but a timeout has.
	g.observeLocked(p, took, outcome, outcome == Succeeded || outcome == Failed && took >= usual, now)
	return history
}
