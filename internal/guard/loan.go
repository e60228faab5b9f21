package guard

import (
	"context"
	"slices"
)

// A loader that waits for another load lends it its slot. So a slot is used by a chain of permits,
// of which only the last is querying. The first has the slot, and each other has it from the one before.

// Loan is the time during which a loader waits for other loads. gate.mu guards it.
type Loan struct {
	lender   *Permit
	ended    bool
	returned chan struct{} // made if Reclaim has to wait, and closed when the slot is the lender's again
}

// bid is a queued load that would take a loan.
type bid struct {
	ticket *ticket
	loan   *Loan
}

// Lend offers the slot to the loads that this one's loader is about to wait for. Send the result to their [Callers.Offers].
func (p *Permit) Lend() *Loan { return &Loan{lender: p} }

// Reclaim ends the offer that [Permit.Lend] made. Call it once, before the lender's loader goes on. If a
// borrower is still running, Reclaim waits until that returns, a slot is free to move it to, or ctx ends.
func (l *Loan) Reclaim(ctx context.Context) {
	g := &l.lender.source.guard.gate
	now := g.lock()
	l.ended, l.lender.bids = true, slices.DeleteFunc(l.lender.bids, func(b bid) bool { return b.loan == l })
	if b := l.lender.borrower; b != nil && b.lender == l {
		l.returned, g.reclaims = make(chan struct{}), append(g.reclaims, l)
	}
	returned := l.returned
	if g.unlock(now); returned != nil {
		select {
		case <-returned:
		case <-ctx.Done():
		}
	}
}

// borrowLocked takes a loan, unless that has ended or its slot is in use.
func (p *Permit) borrowLocked(l *Loan) bool {
	if l.ended || l.lender.released || l.lender.borrower != nil {
		return false
	}
	p.lender, l.lender.borrower = l, p
	return true
}

// offerLocked has a queued load take a loan now, or when its slot is free.
func (g *gate) offerLocked(t *ticket, l *Loan) {
	switch {
	case t.line == nil, t.line == &g.borrowers:
	case t.permit.borrowLocked(l):
		g.queue.remove(t)
		g.queue.push(t, &g.borrowers)
	case !l.ended && !l.lender.released:
		l.lender.bids = append(l.lender.bids, bid{t, l})
	}
}

// moveBorrowersLocked gives slots to borrowers whose lenders want theirs back. Both loads have started, so only MaxConcurrent applies.
func (g *gate) moveBorrowersLocked() {
	for len(g.reclaims) > 0 && g.running < g.limit.most {
		l := g.reclaims[0]
		l.lender.borrower.lender = nil
		g.occupyLocked(l.lender.borrower)
		g.returnLocked(l)
	}
}

// returnLocked gives a lender its slot back, and passes it on to the next load that has bid for it.
func (g *gate) returnLocked(l *Loan) {
	g.endReclaimLocked(l)
	lender := l.lender
	for lender.borrower = nil; lender.borrower == nil && len(lender.bids) > 0; {
		next := lender.bids[0]
		lender.bids = lender.bids[1:]
		g.offerLocked(next.ticket, next.loan)
	}
}

func (g *gate) endReclaimLocked(l *Loan) {
	if l.returned != nil {
		close(l.returned)
		l.returned, g.reclaims = nil, slices.DeleteFunc(g.reclaims, func(other *Loan) bool { return other == l })
	}
}

// releaseLocked takes a permit out of its chain, and frees the slot if it was the only one.
func (g *gate) releaseLocked(p *Permit) {
	switch next := p.borrower; {
	case next != nil:
		g.endReclaimLocked(next.lender)
		if next.lender, next.holder = p.lender, p.holder; p.lender != nil {
			p.lender.lender.borrower = next
		}
	case p.lender != nil:
		g.returnLocked(p.lender)
	case p.holder != nil:
		p.holder.running--
		g.running--
	}
	p.released, p.holder, p.lender, p.borrower, p.bids = true, nil, nil, nil, nil
}
