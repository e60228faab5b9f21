package guard

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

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
	source         *Source
	attempt        attempt
	failuresBefore uint64 // in the group's timeline
	period         uint64 // the breaker's, when the load began
	probe          bool
	start          time.Time

	slot chan struct{} // the semaphore in which this load has its place
	// inner is a semaphore of one place, for a load that this one's loader waits for. The two
	// do not run at once, so they need only one slot. It is made on first use, and points
	// to a nil channel if the slot was released before that.
	inner atomic.Pointer[chan struct{}]

	offered  *loan // set if this is not a real permit, but an offer that Lend has returned
	borrowed *loan // set if the slot is borrowed through such an offer
}

// HasSpare reports whether a load of priority [Spare] would get a slot and a turn.
func (s *Source) HasSpare() bool { return s.guard.hasRoom(0.5) }

// hasRoom reports whether no load waits, half of the burst is left, and less than this share of the slots is taken.
func (g *Guard) hasRoom(share float64) bool {
	return g.waiting.Load() == 0 && float64(len(g.slots)) < share*float64(cap(g.slots)) && g.budget.ample()
}

// Acquire gets a slot, a turn and the breaker's consent for a key with this history.
func (s *Source) Acquire(ctx context.Context, req Request) (*Permit, error) {
	past, priority := req.History, req.Priority
	var outer <-chan *Permit
	if req.Callers != nil {
		outer = req.Callers.Offers(false)
	}
	told := req.Callers == nil
	queued := func() <-chan *Permit {
		if !told {
			told, outer = true, req.Callers.Offers(true)
		}
		return outer
	}
	g := s.guard
	deadline := time.Now()
	if priority == Patient {
		deadline = deadline.Add(g.cfg.MaxWait)
	}
	switch {
	case priority == Spare:
		if !s.HasSpare() {
			return nil, degrade.ErrOverloaded
		}
	case s.optional && g.catchUp.on.Load() && !g.byHand.Load():
		if !g.hasRoom(holdShare) {
			g.catchUp.behind.Store(true)
			return nil, degrade.ErrShed
		}
		g.budget.want()
	default:
		s.CountDemand()
	}

	// The turn comes second, or loads that then waited for slots could start in a bunch.
	permit := &Permit{source: s}
	err := permit.takeSlot(ctx, deadline, outer, queued)
	if err != nil {
		if priority != Spare && errors.Is(err, degrade.ErrOverloaded) {
			g.crowded.Store(true)
		}
		return nil, err
	}
	if err = g.takeTurn(ctx, deadline, queued); err == nil {
		err = s.pass(permit, past)
	}
	if err != nil {
		permit.freeSlot()
		return nil, err
	}
	permit.start = time.Now()
	return permit, nil
}

func (g *Guard) takeTurn(ctx context.Context, deadline time.Time, queued func() <-chan *Permit) error {
	turn, ok := g.budget.ask(deadline)
	if ok && turn == nil {
		return nil
	}
	g.throttled.Store(true)
	if !ok {
		return degrade.ErrRateLimited
	}
	queued()
	return g.budget.await(ctx, turn, deadline)
}

// Record tells the breaker and the level how the load went, and returns the history
// to give with the key's next load. Call it exactly once.
func (p *Permit) Record(outcome Outcome) KeyHistory { return p.source.record(p, outcome) }
