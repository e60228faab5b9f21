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
	// backlogFor is how long the loads that queued for a larger share may take to clear once it has come.
	backlogFor = 3 * time.Second
)

// ShareBudget reports this instance's demand through exchange and keeps to the
// shares that come back, until ctx ends. While there is no rate it reports nothing.
func (g *Guard) ShareBudget(ctx context.Context, exchange func(context.Context, wire.ShareReport) (wire.ShareGrant, error)) {
	var last wire.ShareGrant
	var average float64
	reportedAt := time.Now().Add(-reportEvery)
	for serial := uint64(1); ; serial++ {
		now := time.Now()
		demand := float64(g.budget.wanted.Swap(0)) / now.Sub(reportedAt).Seconds()
		average += (demand - average) / 2
		reportedAt = now

		if report, limited := g.budget.report(max(demand, average)); limited {
			report.Serial, report.Last = serial, last
			// An error needs no answer: the last grant lapses by itself.
			if grant, err := exchange(ctx, report); err == nil {
				g.budget.adopt(grant, now)
				last = grant
			}
		}
		if !wait.Sleep(ctx, reportEvery-time.Since(now)) {
			return
		}
	}
}

func (b *budget) report(demand float64) (r wire.ShareReport, limited bool) {
	b.update(func() {
		if limited = b.rate > 0; !limited {
			return
		}
		r = wire.ShareReport{Held: b.weights.held, Wanted: headroom * demand / b.perSecondLocked(1), Instances: b.instances}
		// Callers that wait in the queue ask no faster than they are served, so the demand measured is too low.
		if len(b.queue) > 0 {
			r.Wanted = max(r.Wanted, 2*r.Held)
		}
	})
	return r, limited
}

// adopt takes a grant from Redis. A raised share is timed from before the request, and a lowered one from
// after the reply. So however slow Redis is, a borrower stops before the lender takes its share back.
func (b *budget) adopt(grant wire.ShareGrant, askedAt time.Time) {
	until := askedAt.Add(wire.LoanLife)
	if grant.Weight <= grant.Fallback {
		until = time.Now().Add(wire.CutLife)
	}
	b.update(func() {
		b.weights = weights{held: grant.Weight, reach: grant.Reach, fallback: grant.Fallback, until: until}
	})
}
