package degrade

import (
	"context"
	"errors"
	"time"
)

// Priority says how a load competes for the budget.
type Priority int

const (
	// Spare loads take only what live traffic leaves over, and are not demand.
	Spare Priority = iota
	// Immediate loads run now or not at all.
	Immediate
	// Patient loads wait for up to MaxWait.
	Patient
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
	source *Source
	era    uint64
	start  time.Time
	slot   chan struct{} // the semaphore in which this load has its place
	// inner is the place for a load that this one's loader causes. The outer
	// loader is waiting meanwhile, so the two need only one slot.
	inner chan struct{}
}

// HasSpare reports whether a load of priority [Spare] would get a slot and a turn.
func (s *Source) HasSpare() bool { return s.guard.hasRoom(0.5) }

// hasRoom reports whether nobody waits, turns are ample, and less than this share of the slots is taken.
func (g *Guard) hasRoom(share float64) bool {
	return g.waiting.Load() == 0 && float64(len(g.slots)) < share*float64(cap(g.slots)) && g.budget.ample()
}

// Acquire gets a slot, a turn and the breaker's consent. If a load under way
// needs this one, its permit arrives on outer, and its slot can be borrowed.
// queued is called before any waiting.
func (s *Source) Acquire(ctx context.Context, priority Priority, outer <-chan *Permit, queued func()) (*Permit, error) {
	g := s.guard
	deadline := time.Now()
	if priority == Patient {
		deadline = deadline.Add(g.cfg.MaxWait)
	}
	switch {
	case priority == Spare:
		if !s.HasSpare() {
			return nil, ErrOverloaded
		}
	case s.optional && g.catchUp.on.Load() && !g.byHand.Load():
		if !g.hasRoom(holdShare) {
			g.catchUp.behind.Store(true)
			return nil, ErrShed
		}
	default:
		s.CountDemand()
	}

	// The turn comes second, or loads that then waited for slots could start in a bunch.
	slot, err := g.takeSlot(ctx, deadline, outer, queued)
	if err != nil {
		if priority != Spare && errors.Is(err, ErrOverloaded) {
			g.crowded.Store(true)
		}
		return nil, err
	}
	permit := &Permit{source: s, slot: slot, inner: make(chan struct{}, 1)}
	if err = g.takeTurn(ctx, deadline, queued); err == nil {
		permit.era, err = s.pass()
	}
	if err != nil {
		<-slot
		return nil, err
	}
	permit.start = time.Now()
	return permit, nil
}

func (g *Guard) takeSlot(ctx context.Context, deadline time.Time, outer <-chan *Permit, queued func()) (chan struct{}, error) {
	var borrowed chan struct{}
	select {
	case permit := <-outer:
		borrowed, outer = permit.inner, nil
	default:
	}
	for _, slot := range [...]chan struct{}{borrowed, g.slots} {
		select {
		case slot <- struct{}{}:
			return slot, nil
		default:
		}
	}

	defer g.waiting.Add(-1)
	if g.waiting.Add(1) > int64(g.cfg.MaxWaiting) || time.Until(deadline) <= 0 {
		return nil, ErrOverloaded
	}
	queued()
	timeout := time.After(time.Until(deadline))
	for {
		select {
		case g.slots <- struct{}{}:
			return g.slots, nil
		case borrowed <- struct{}{}:
			return borrowed, nil
		case permit := <-outer:
			borrowed, outer = permit.inner, nil
		case <-timeout:
			return nil, ErrOverloaded
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (g *Guard) takeTurn(ctx context.Context, deadline time.Time, queued func()) error {
	wait, ok := g.budget.reserve(deadline)
	if ok && wait <= 0 {
		return nil
	}
	g.throttled.Store(true)
	if !ok {
		return ErrRateLimited
	}
	queued()
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Record tells the breaker and the level how the load went. Call it exactly once.
func (p *Permit) Record(outcome Outcome) {
	p.source.logBreaker(p.source.record(p.era, outcome, time.Since(p.start)))
}

// Release frees the slot. Call it exactly once, when the loader has returned.
// A load that has borrowed the slot keeps it until its own loader returns.
func (p *Permit) Release() {
	select {
	case p.inner <- struct{}{}:
		<-p.slot
	default:
		go func() {
			p.inner <- struct{}{}
			<-p.slot
		}()
	}
}
