package guard

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	reportEvery = 250 * time.Millisecond
	// headroom is how much more than its demand an instance asks for.
	headroom = 1.25
	// recountFor is how long the instances take to reconnect after Redis returns. Until then, their count may be too low.
	recountFor = 5 * time.Second
)

// ShareBudget reports this instance's demand through exchange and keeps to the
// shares that come back, until ctx ends. While there is no rate it reports nothing.
func (g *Guard) ShareBudget(ctx context.Context, exchange func(context.Context, wire.ShareReport) (wire.ShareGrant, error)) {
	var last wire.ShareGrant
	meter := demandMeter{since: time.Now().Add(-reportEvery)}
	for serial := uint64(1); ; serial++ {
		now := time.Now()
		if report, limited := g.gate.report(&meter); limited {
			report.Serial, report.Last = serial, last
			// An error needs no answer: the last grant lapses by itself.
			if grant, err := exchange(ctx, report); err == nil {
				g.gate.adopt(grant, now)
				last = grant
			}
		}
		if !wait.Sleep(ctx, reportEvery-time.Since(now)) {
			return
		}
	}
}

// demandMeter turns counts of loads into a rate that rises at once and falls slowly.
type demandMeter struct {
	since   time.Time
	average float64
}

func (m *demandMeter) read(loads int, now time.Time) float64 {
	demand := float64(loads) / now.Sub(m.since).Seconds()
	m.since, m.average = now, (m.average+demand)/2
	return max(demand, m.average)
}

func (g *gate) report(meter *demandMeter) (r wire.ShareReport, limited bool) {
	now := g.lock()
	defer g.unlock(now)
	b, demand := &g.budget, meter.read(g.demand, now)
	if g.demand = 0; b.rate == 0 {
		return r, false
	}
	r = wire.ShareReport{Held: b.weights.held, Wanted: headroom * demand / b.perSecond(1), Instances: b.instances}
	// Callers that wait in the queue ask no faster than they are served, so the demand measured is too low.
	if g.queue.length > 0 && b.soonest(1, now) > 0 {
		r.Wanted = max(r.Wanted, 2*r.Held)
	}
	return r, true
}

// adopt takes a grant from Redis. A raised share is timed from before the request, and a lowered one from
// after the reply. So however slow Redis is, a borrower stops before the lender takes its share back.
func (g *gate) adopt(grant wire.ShareGrant, askedAt time.Time) {
	now := g.lock()
	defer g.unlock(now)
	until := askedAt.Add(wire.LoanLife)
	if grant.Weight <= grant.Fallback {
		until = now.Add(wire.CutLife)
	}
	if !until.After(now) { // the bucket's clock must not go back
		until = now
	}
	g.budget.weigh(weights{held: grant.Weight, reach: grant.Reach, fallback: grant.Fallback, until: until}, now)
	g.budget.advance(now)
}

// fleetSize decides how many instances to divide the rate by. gate.mu guards it.
type fleetSize struct {
	counted   int       // the last count; 0 if there was none
	uncounted bool      // the fleet cannot be counted now
	recounted time.Time // when counting last became possible again
}

// SetInstances gives the size of the fleet, or 0 when it can no longer be counted.
func (g *Guard) SetInstances(n int) {
	now := g.gate.lock()
	defer g.gate.unlock(now)
	f, b := &g.fleet, &g.gate.budget
	if n == 0 {
		f.uncounted = true
		b.divide(max(f.counted, g.cfg.Instances), false, now)
		return
	}
	if f.uncounted {
		f.uncounted, f.recounted = false, now
	}
	if now.Sub(f.recounted) < recountFor {
		n = max(n, g.cfg.Instances)
	}
	b.divide(n, f.counted == 0 && n > 1, now)
	f.counted = n
}
