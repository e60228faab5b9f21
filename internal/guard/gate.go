package guard

import (
	"errors"
	"sync"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// reserveShare says that the last eighth of the slots is for tenants that hold less than
// an eighth. One whose queries hang would otherwise take them all before its breaker opens.
const reserveShare = 8

// gate lets a load start when there is both a slot and a turn for it, and keeps the queue of those that wait.
type gate struct {
	maxWait    time.Duration
	maxWaiting int

	mu      sync.Mutex // guards the rest, and the fields of permits and sources that say so
	limit   limit
	budget  budget
	queue   queue
	tenants tenants
	// borrowers is the line of the loads that have borrowed a slot, and lack only a turn.
	borrowers line
	reclaims  []*Loan // whose borrowers are to move to slots of their own

	now       time.Time // of the last call of lock
	running   int
	startedAt time.Time   // of the last load that took a slot
	timer     *time.Timer // serves the queue when only time is lacking
	pressure  pressure    // during this tick
	demand    int         // since it was last reported to the fleet
}

func (g *gate) init(cfg degrade.Config) {
	g.maxWait, g.maxWaiting = cfg.MaxWait, cfg.MaxWaiting
	g.limit, g.budget = limit{most: cfg.MaxConcurrent, present: float64(cfg.MaxConcurrent)}, newBudget(cfg)
}

// lock locks the gate, brings it up to date, and returns the time. Call unlock with that.
func (g *gate) lock() time.Time { return g.lockAt(time.Now()) }

// lockAt is lock for a caller that has just read the clock. The gate's time never goes back, or the bucket would gain turns twice.
func (g *gate) lockAt(now time.Time) time.Time {
	g.mu.Lock()
	if now.Before(g.now) {
		now = g.now
	}
	g.now = now
	g.budget.advance(now)
	g.limit.advance(g.running, now)
	g.serveLocked(now)
	return now
}

// unlock first starts whatever the caller's changes have made room for.
func (g *gate) unlock(now time.Time) {
	g.serveLocked(now)
	g.mu.Unlock()
}

// serveLocked starts the queued loads for which there is room, and sets the timer if time will make more.
func (g *gate) serveLocked(now time.Time) {
	g.moveBorrowersLocked()
	lackTurns := 0
	for g.queue.length > 0 && lackTurns == 0 {
		t := g.queue.first(func(l *line) bool { return g.hasSlotLocked(l, now) })
		if t == nil && g.borrowers.tickets.Len() > 0 {
			t = g.queue.caches.firstOf(&g.borrowers)
		}
		switch {
		case t == nil:
			g.lackLocked(degrade.ErrOverloaded, now)
			if g.limit.phase != open {
				g.wakeLocked(leastStall)
			}
			g.budget.holdFor(0, now)
			return
		case !g.inTimeLocked(t, 0, now):
			g.dropLocked(t, now)
		case g.budget.take(now):
			g.queue.serve(t.line)
			g.queue.remove(t)
			g.startLocked(t.permit, now)
			close(t.done)
		default:
			g.lackLocked(degrade.ErrRateLimited, now)
			g.wakeLocked(g.budget.next(now))
			lackTurns = max(1, min(g.queue.length, g.limit.slots()-g.running))
		}
	}
	g.budget.holdFor(lackTurns, now)
}

func (g *gate) wakeLocked(after time.Duration) {
	if g.timer == nil {
		g.timer = time.AfterFunc(after, func() { g.unlock(g.lock()) })
	} else {
		g.timer.Reset(after)
	}
}

func (g *gate) hasSlotLocked(l *line, now time.Time) bool {
	slots := g.limit.slots()
	switch reserve := slots / reserveShare; {
	case l == &g.borrowers, g.running < slots-reserve:
		return true
	case g.running < slots && (l.running < reserve || !g.tenants.hasCompany(l, now)):
		return true
	}
	return g.limit.lowered() && g.running < g.limit.most && now.Sub(g.startedAt) >= g.limit.stall()
}

// lackLocked notes what a load lacks, given as the error that it would be refused with.
func (g *gate) lackLocked(what error, now time.Time) {
	if errors.Is(what, degrade.ErrRateLimited) {
		g.pressure.throttled = true
		return
	}
	g.limit.press(now)
	g.pressure.crowded = g.pressure.crowded || !g.limit.experimenting()
}

func (g *gate) reasonLocked(l *line, now time.Time) error {
	if g.hasSlotLocked(l, now) {
		return degrade.ErrRateLimited
	}
	return degrade.ErrOverloaded
}

func (g *gate) startLocked(p *Permit, now time.Time) {
	if p.reading.start = now; p.lender == nil && p.holder == nil {
		g.occupyLocked(p)
		g.startedAt, p.reading.serial, p.reading.among = now, g.limit.start(), g.running
	}
}

func (g *gate) occupyLocked(p *Permit) {
	p.holder = p.tenant
	p.holder.running++
	g.running++
}

// hasRoom reports whether no load waits, half of the burst is left, and less than this share of the slots is taken.
func (g *gate) hasRoom(share float64) bool {
	now := g.lock()
	defer g.unlock(now)
	return g.hasRoomLocked(share, now)
}

func (g *gate) hasRoomLocked(share float64, now time.Time) bool {
	if float64(g.running) >= share*float64(g.limit.slots()) {
		g.limit.press(now)
		return false
	}
	return g.queue.length == 0 && g.budget.ample(now)
}

// observeLocked takes the result of a load that has started. timely says that its latency tells of the database's queue.
func (g *gate) observeLocked(p *Permit, took time.Duration, outcome Outcome, timely bool, now time.Time) {
	r := p.reading
	if r.took = took; deserted(p.callers) {
		if r.late = !p.waited; p.waited {
			g.queue.lose()
		}
	}
	if outcome == Failed {
		p.tenant.recent.failed++
	}
	switch {
	case r.serial == 0:
	case timely:
		full := g.running >= g.limit.slots()-g.limit.slots()/reserveShare
		g.limit.observe(r, state{g.running, g.queue.length, g.queue.standing() && full}, now)
	default:
		g.limit.skip()
	}
}

// note counts a load that has not come to the gate: it was shed, which is demand, or a breaker refused it.
func (g *gate) note(s *Source, name string, shed bool) {
	now := g.lock()
	defer g.unlock(now)
	t := g.tenants.of(s, name)
	if t.recent.wanted++; shed {
		t.demand++
		g.demand++
	} else {
		t.recent.refused++
	}
}

// endTick returns what loads have lacked since the last call.
func (g *gate) endTick() pressure {
	now := g.lock()
	defer g.unlock(now)
	p := g.pressure
	p.loudDemand, p.slots, p.share = g.tenants.endTick(), g.limit.slots(), g.budget.share()
	g.pressure, g.borrowers.served, g.queue.namedServed = pressure{}, g.borrowers.served/2, g.queue.namedServed/2
	g.queue.reorder()
	return p
}

// describe fills in what the gate knows.
func (g *gate) describe(stats *degrade.Stats, stopped map[tenantID]bool) {
	now := g.lock()
	defer g.unlock(now)
	share := g.budget.share()
	stats.Rate, stats.Share, stats.Instances = share.fleet, share.held, share.instances
	stats.Limit, stats.Running, stats.Waiting = g.limit.most, g.running, g.queue.length
	if g.limit.lowered() {
		stats.Limit = g.limit.slots()
	}
	stats.Tenants, stats.TenantBreakers = g.tenants.worst(stopped), len(stopped)
}

// cancel takes back the start of a load that a breaker or the level has then refused.
func (g *gate) cancel(p *Permit) {
	now := g.lock()
	defer g.unlock(now)
	if g.releaseLocked(p); p.reading.serial != 0 {
		g.limit.skip()
	}
	p.tenant.recent.refused++
}
