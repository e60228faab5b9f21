package guard

import (
	"context"
	"sync"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/wait"
)

// loan is the time during which a loader waits for another load, which may have its slot meanwhile.
type loan struct {
	mu       sync.Mutex // guards the rest, and the borrower's slot
	ended    chan struct{}
	borrower *Permit
	returned chan struct{} // closed when the borrower gives the slot up
}

// Lend offers the slot to the loads that this one's loader is about to wait for. Send
// the result to their [Source.Acquire], and call its Reclaim and nothing else.
func (p *Permit) Lend() *Permit {
	offer := &Permit{source: p.source, offered: &loan{ended: make(chan struct{})}}
	offer.inner.Store(new(p.innerPlace()))
	return offer
}

func (p *Permit) innerPlace() chan struct{} {
	if p.inner.Load() == nil {
		p.inner.CompareAndSwap(nil, new(make(chan struct{}, 1)))
	}
	return *p.inner.Load()
}

// Reclaim ends the offer that [Permit.Lend] made. Call it once, before the lender's loader goes on. If a
// borrower is still running, Reclaim waits until that returns, a slot is free to move it to, or ctx ends.
func (p *Permit) Reclaim(ctx context.Context) {
	l, slots := p.offered, p.source.guard.slots
	l.mu.Lock()
	close(l.ended)
	borrower, returned := l.borrower, l.returned
	l.mu.Unlock()
	if borrower == nil {
		return
	}
	select {
	case <-returned:
	case <-ctx.Done():
	case slots <- struct{}{}:
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.borrower == nil {
			<-slots
			return
		}
		borrower.slot = slots
		<-p.innerPlace()
	}
}

// borrow makes p the borrower of the lender's slot, in which p has just taken the
// inner place. If the offer has ended, it gives the place back and reports false.
func (p *Permit) borrow(lender *Permit) bool {
	if l := lender.offered; l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		if wait.Closed(l.ended) {
			<-lender.innerPlace()
			return false
		}
		p.borrowed, l.borrower, l.returned = l, p, make(chan struct{})
	}
	p.slot = lender.innerPlace()
	return true
}

// tryOffer borrows a slot if one is on offer now. If not it returns the lender to wait for, if any.
func (p *Permit) tryOffer(outer <-chan *Permit) (lender *Permit, ok bool) {
	select {
	case lender = <-outer:
	default:
		return nil, false
	}
	select {
	case lender.innerPlace() <- struct{}{}:
		return nil, p.borrow(lender)
	default:
		return lender, false
	}
}

func (p *Permit) takeSlot(ctx context.Context, deadline time.Time, outer <-chan *Permit, queued func() <-chan *Permit) error {
	g := p.source.guard
	lender, ok := p.tryOffer(outer)
	if ok {
		return nil
	}
	select {
	case g.slots <- struct{}{}:
		p.slot = g.slots
		return nil
	default:
	}

	defer g.waiting.Add(-1)
	if g.waiting.Add(1) > int64(g.cfg.MaxWaiting) || time.Until(deadline) <= 0 {
		return degrade.ErrOverloaded
	}
	outer = queued()
	timeout := time.After(time.Until(deadline))
	for {
		var lent, withdrawn chan struct{}
		offers := outer
		if lender != nil {
			if lent, offers = lender.innerPlace(), nil; lender.offered != nil {
				withdrawn = lender.offered.ended
			}
		}
		select {
		case g.slots <- struct{}{}:
			p.slot = g.slots
			return nil
		case lent <- struct{}{}:
			if p.borrow(lender) {
				return nil
			}
			lender = nil
		case <-withdrawn:
			lender = nil
		case lender = <-offers:
		case <-timeout:
			return degrade.ErrOverloaded
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// noPlace is the inner place of a released permit. It is nil, so no borrower can take it.
var noPlace chan struct{}

// Release frees the slot. Call it exactly once, when the loader has returned.
// A load that has borrowed the slot keeps it until its own loader returns.
func (p *Permit) Release() {
	if p.inner.CompareAndSwap(nil, &noPlace) {
		p.freeSlot()
		return
	}
	select {
	case p.innerPlace() <- struct{}{}:
		p.freeSlot()
	default:
		go func() {
			p.innerPlace() <- struct{}{}
			p.freeSlot()
		}()
	}
}

func (p *Permit) freeSlot() {
	if l := p.borrowed; l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.borrower = nil
		close(l.returned)
	}
	<-p.slot
}
