package guard

import (
	"context"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

var errNoSpareRoom = fmt.Errorf("%w for loads that take only spare room", degrade.ErrOverloaded)

// enter gets a load a slot and a turn. If share is not 0, the load may only use the room that [gate.hasRoom]
// finds. That is checked under the same lock as its start, or loads that came together would all find the same room.
func (g *gate) enter(ctx context.Context, p *Permit, req Request, share float64) error {
	var offers <-chan *Loan
	if req.Callers != nil {
		offers = req.Callers.Offers(false)
	}
	var offer *Loan
	select {
	case offer = <-offers:
	default:
	}
	now := g.lock()
	if share > 0 && !g.hasRoomLocked(share, now) {
		g.unlock(now)
		return errNoSpareRoom
	}
	t, err := g.arriveLocked(p, req, offer, share == 0, now)
	g.unlock(now)
	if t == nil {
		return err
	}
	return g.await(ctx, t)
}

// arriveLocked starts a load, refuses it, or gives it a ticket. counts says that it is its tenant's demand.
func (g *gate) arriveLocked(p *Permit, req Request, offer *Loan, counts bool, now time.Time) (*ticket, error) {
	p.tenant, p.callers = g.tenants.of(p.source, req.Tenant), req.Callers
	if g.tenants.want(p.tenant, now); counts {
		p.tenant.demand++
	}
	if req.Priority != Spare {
		g.demand++
	}
	l := &p.tenant.line
	if offer != nil && p.borrowLocked(offer) {
		l = &g.borrowers
	}
	if g.hasSlotLocked(l, now) && g.budget.take(now) {
		g.queue.serve(l)
		g.startLocked(p, now)
		return nil, nil
	}
	reason := g.reasonLocked(l, now)
	if req.Priority != Spare {
		g.lackLocked(reason, now)
	}
	if waits := req.Priority == Patient || req.Priority == Renewal && g.queue.length > 0 && l.tickets.Len() == 0; !waits || g.maxWait < 0 {
		g.refuseLocked(p, req.Priority != Spare)
		return nil, reason
	}
	p.waited = true
	t := &ticket{permit: p, callers: req.Callers, arrived: now, expires: now.Add(g.maxWait), done: make(chan struct{})}
	g.queue.push(t, l)
	if offer != nil {
		g.offerLocked(t, offer)
	}
	if g.pruneLocked(l, now); t.line == nil {
		return nil, t.err
	}
	return t, nil
}

// pruneLocked refuses the loads that a line's newest leaves no chance, which may be that one.
func (g *gate) pruneLocked(l *line, now time.Time) {
	last := l.newest
	if g.queue.standing() {
		last = l.oldest
		if t := l.newest(); !g.inTimeLocked(t, 1, now) {
			g.dropLocked(t, now)
		}
	}
	for t := last(); t != nil && !g.inTimeLocked(t, l.tickets.Len(), now); t = last() {
		if g.dropLocked(t, now); !g.queue.standing() || t.arrived.Equal(now) {
			break
		}
	}
	if g.queue.length > g.maxWaiting {
		g.dropLocked(g.queue.longest.oldest(), now)
	}
}

// inTimeLocked reports whether a load could still be of use, if it is at this place in
// its line, or with 0 starts now. It goes by the best case, so that it refuses no load in vain.
func (g *gate) inTimeLocked(t *ticket, place int, now time.Time) bool {
	var delay, takes time.Duration
	if g.queue.standing() || place == 0 {
		takes = t.permit.source.quickest.get()
	}
	if place > 0 {
		delay = max(g.budget.soonest(place, now), time.Duration((place-1)/g.limit.reach())*takes)
	}
	if place > 0 && delay > t.expires.Sub(now) {
		return false
	}
	if t.callers == nil {
		return true
	}
	deadline, awaited := t.callers.Deadline()
	if !awaited || deadline.IsZero() {
		return awaited
	}
	// A query that is slower than its callers' deadline is made for those who come later. One such may wait in each line.
	return deadline.Sub(now) >= delay+takes || deadline.Sub(t.arrived) < takes && t.line.tickets.Len() == 1
}

// dropLocked refuses a queued load.
func (g *gate) dropLocked(t *ticket, now time.Time) {
	if t.err = g.reasonLocked(t.line, now); g.budget.bucket == nil {
		t.err = degrade.ErrOverloaded
	}
	if deserted(t.callers) {
		t.err = ErrAbandoned
	}
	// A burst that the queue cannot take whole is no standing queue, and those that it has taken keep their order.
	if g.queue.remove(t); t.arrived.Before(now) || now.Sub(g.queue.since) >= g.maxWait {
		g.queue.lose()
	}
	g.refuseLocked(t.permit, true)
	close(t.done)
}

func (g *gate) refuseLocked(p *Permit, counts bool) {
	if g.releaseLocked(p); counts {
		p.tenant.recent.refused++
		p.tenant.refused = true
	}
}

// await waits in the queue, and takes the offers of slots that come meanwhile.
func (g *gate) await(ctx context.Context, t *ticket) error {
	var offers <-chan *Loan
	if t.callers != nil {
		offers = t.callers.Offers(true)
	}
	timeout := time.After(time.Until(t.expires))
	for {
		var offer *Loan
		select {
		case <-t.done:
			return t.err
		case offer = <-offers:
		case <-timeout:
		case <-ctx.Done():
		}
		now := g.lock()
		switch {
		case t.line == nil:
		case offer != nil:
			g.offerLocked(t, offer)
		case ctx.Err() != nil:
			g.dropLocked(t, now)
			t.err = ctx.Err()
		default:
			g.dropLocked(t, now)
		}
		g.unlock(now)
	}
}
