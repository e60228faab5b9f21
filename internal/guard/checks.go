package guard

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

const (
	// checkShare says that the whole fleet's checks get a tenth of the database's time.
	checkShare = 10
	// strainedShare is what they get while the database is overloaded or failing.
	strainedShare = 4 * checkShare
	// A check that has failed is followed by a pause within these bounds. Without the upper
	// one, a single timeout would stop a large fleet's checks for an hour.
	leastFailurePause, mostFailurePause = time.Second, time.Minute
	// A cache's peak is forgotten after peakLife, since its queries and the database change.
	peakLife = time.Hour
)

// checkPace spaces out the checks: the loads by which an instance that cannot hear writes verifies
// what it serves. All instances do that at once when Redis is down, and cannot agree on anything
// then. So each makes one check at a time, and then pauses in proportion to its cost and the fleet's size.
type checkPace struct {
	mu   sync.Mutex // guards next
	next time.Time
}

// CheckDelay returns how long it is until this instance may begin a check.
func (g *Guard) CheckDelay() time.Duration {
	g.checks.mu.Lock()
	defer g.checks.mu.Unlock()
	return max(time.Until(g.checks.next), 0)
}

// CheckDelay is [Guard.CheckDelay].
func (s *Source) CheckDelay() time.Duration { return s.guard.CheckDelay() }

// StaggerChecks delays the next check by a random part of a pause, so that the fleet's first checks do not come together.
// It does nothing during a pause, or the delays of many caches would add up.
func (s *Source) StaggerChecks() {
	if s.guard.CheckDelay() > 0 {
		return
	}
	s.mu.Lock()
	took := s.loadTime
	s.mu.Unlock()
	s.guard.checks.postpone(time.Now(), time.Duration(rand.Float64()*float64(s.checkInterval(1, took))))
}

// MayCheck reports whether the database is well enough for a check of this cache, and has room for it.
func (s *Source) MayCheck() bool {
	return s.guard.Level() < degrade.Error && s.breaker.closed() && s.HasSpare()
}

// CountCheck charges a query that began at the given time, and was a check or was needed for one.
func (s *Source) CountCheck(keys int, began time.Time, outcome Outcome) {
	took := time.Since(began)
	interval := s.checkInterval(keys, took)
	if outcome == Failed {
		interval = took + min(max(interval, leastFailurePause), mostFailurePause)
	}
	s.guard.checks.postpone(began, interval)
}

func (p *checkPace) postpone(from time.Time, by time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next.Before(from) {
		p.next = from
	}
	p.next = p.next.Add(by)
}

// checkInterval returns how long after the start of a query the next check may start.
//
// It needs an upper bound on the time for which the query has kept the whole database busy, and has two. Any database can
// run one query at a time, so the query's duration is one. And a query for n keys costs no more than n loads, of which
// the database bears Rate a second, or without a Rate as many as it has been seen to answer.
func (s *Source) checkInterval(keys int, took time.Duration) time.Duration {
	g := &s.guard.gate
	now := g.lock()
	fleet, strained := g.budget.share(), g.limit.lowered() || s.failing.Load()
	g.unlock(now)

	busy, share := took.Seconds(), float64(checkShare)
	if strained {
		share = strainedShare
	}
	if fleet.fleet > 0 {
		busy = max(min(busy, float64(keys)/fleet.fleet), 1/fleet.fleet)
	} else if borne := s.borne(strained, now); borne > 0 {
		busy = min(busy, float64(keys)/borne)
	}
	return time.Duration(min(busy*share*float64(fleet.instances), (24*time.Hour).Seconds()) * float64(time.Second))
}

// borne returns the cache's peak in loads a second. What a database bore before it was strained no longer counts.
func (s *Source) borne(strained bool, now time.Time) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if strained || now.Sub(s.peak.at) > peakLife {
		s.peak.most = 0
	}
	return float64(s.peak.most)
}

// peak is the most loads of a cache that have begun and succeeded within one second.
type peak struct {
	most int
	at   time.Time

	count int
	since time.Time
}

// add takes a load that has succeeded. One that began before the present second does
// not count, since the answers to a backlog can arrive faster than the database has worked.
func (p *peak) add(start, end time.Time) {
	if end.Sub(p.since) >= time.Second {
		p.count, p.since = 0, end
	}
	if start.Before(p.since) {
		return
	}
	if p.count++; p.count >= p.most || end.Sub(p.at) > peakLife {
		p.most, p.at = p.count, end
	}
}
