package guard

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// remeasureAfter is how long a level may rest on the last known duration of a
// shed cache's loads. Then one is let through, or a database that was slow
// once would keep the cache shed for ever.
const remeasureAfter = 10 * time.Second

// Source is one cache's way to the database.
type Source struct {
	guard    *Guard
	name     string
	optional bool
	affected atomic.Bool
	demand   atomic.Int64 // during this tick
	past     series       // guarded by guard.mu

	mu      sync.Mutex // guards the rest
	breaker breaker
	current sample
	ticks   uint64
	// excused has, for each bad row found during this tick, the tick of its first failure.
	excused []uint64
	// foundRows is how many bad rows were found while the timeline's last answer was foundAfter.
	foundRows  int
	foundAfter uint64
	// loadTime is how long a load holds its slot, as of measuredAt.
	loadTime   time.Duration
	measuredAt time.Time
	remeasure  bool // the next load may pass, to be timed
	outdated   bool // its time replaces loadTime
}

// Source adds a cache. An optional one is the first to lose the database.
func (g *Guard) Source(name string, optional bool) *Source {
	s := &Source{guard: g, name: name, optional: optional}
	s.breaker.init(g.cfg)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sources = append(g.sources, s)
	return s
}

// Revalidating reports whether the level has this cache answer with stale values at once.
func (s *Source) Revalidating() bool {
	return s.guard.Level() >= degrade.Warning && (s.affected.Load() || s.guard.byHand.Load())
}

// Breaker returns "closed", "open" or "half-open".
func (s *Source) Breaker() string { return s.breaker.loads.State().String() }

// Admit says, without waiting, whether the level and the breaker allow a load of a key with
// this history. One that is nested in another is part of that one's probe, if it is one.
func (s *Source) Admit(past KeyHistory, nested bool) error {
	g := s.guard
	level := g.Level()
	if level < degrade.Error && s.breaker.closed() {
		return nil
	}
	a := g.timeline.attempt(past)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.breaker.askedAt = time.Now()
	switch {
	case s.shedByHand():
		return degrade.ErrShed
	case a.informative && g.tentative.Load(): // only such loads can show that the level is wrong
	case level >= degrade.Error && s.optional:
		if !s.remeasure {
			return degrade.ErrShed
		}
		s.remeasure, s.outdated, s.measuredAt = false, true, time.Now()
	case level == degrade.Severe && !nested && !s.breaker.secondProbeDue(a) && !g.trickle.Allow():
		return degrade.ErrShed
	}
	if !s.breaker.admits(a) {
		return s.refuse(a)
	}
	return nil
}

// refuse counts a load that the breaker stops as failed: it is all that shows of
// the database meanwhile. While a probe is out and not overdue, the database may be well.
func (s *Source) refuse(a attempt) error {
	if !a.badRow && !a.blameless && !s.breaker.awaitsProbe() {
		s.current.failed++
		if !s.breaker.widespread() {
			s.current.repeated++
		}
	}
	return degrade.ErrBreakerOpen
}

func (s *Source) shedByHand() bool {
	level := s.guard.Level()
	return s.guard.byHand.Load() && (level == degrade.Severe || level == degrade.Error && s.optional)
}

// CountDemand notes a load that was wanted. [Source.Acquire] does so itself; call
// it for a shed load that would have been made, which a key's repeated reads would not.
func (s *Source) CountDemand() {
	s.demand.Add(1)
	s.guard.budget.want()
}

// pass gets the breaker's consent, which must come last: a probe that is never recorded is lost.
func (s *Source) pass(p *Permit, past KeyHistory) error {
	if s.shedByHand() {
		return degrade.ErrShed
	}
	p.attempt, p.failuresBefore = s.guard.timeline.attempt(past), s.guard.timeline.failures.Load()
	if p.period = s.breaker.period.Load(); closedIn(p.period) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var ok bool
	if ok, p.probe = s.breaker.pass(p.attempt); !ok {
		return s.refuse(p.attempt)
	}
	p.period, s.breaker.askedAt = s.breaker.period.Load(), time.Now()
	return nil
}

func (s *Source) record(p *Permit, outcome Outcome) (history KeyHistory) {
	took := time.Since(p.start)
	s.mu.Lock()
	defer s.mu.Unlock()
	wasClosed := s.breaker.closed()
	if p.probe && outcome != Succeeded {
		s.breaker.reopen(p.period)
	}
	switch outcome {
	case Succeeded:
		s.current.succeeded++
		s.measure(p.start, took)
		s.guard.timeline.succeeded(p.failuresBefore)
		s.breaker.succeeded(p.period)
	case Failed:
		s.measure(p.start, took)
		history = s.recordFailure(p)
	default:
		history = p.attempt.KeyHistory
	}
	switch closed := s.breaker.closed(); {
	case wasClosed && !closed:
		s.guard.logger.Warn("The database's breaker opened", "cache", s.name)
	case closed && !wasClosed:
		s.guard.logger.Info("The database's breaker closed", "cache", s.name)
	}
	return history
}

func (s *Source) recordFailure(p *Permit) KeyHistory {
	history, blame := p.attempt.KeyHistory, s.blame(p.attempt)
	history.last = s.guard.timeline.failures.Add(1)
	if history.failures++; history.failures == 1 {
		history.first, history.firstTick = history.last, s.ticks
	}
	if blame != blameRow {
		s.breaker.failed(p.period, blame, history.first)
	}
	switch {
	case blame == blameDatabase:
		s.current.failed++
	case blame == blameUnclear:
		s.current.failed++
		s.current.repeated++
	case !history.badRow:
		history.badRow = true
		s.foundRows++
		s.excused = append(s.excused, history.firstTick)
		s.current = s.current.withoutRepeats()
		s.breaker.excuse(history.first)
	}
	return history
}

func (s *Source) blame(a attempt) blame {
	if answered := s.guard.timeline.answered.Load(); answered != s.foundAfter {
		s.foundAfter, s.foundRows = answered, 0
	}
	switch {
	case a.badRow:
		return blameRow
	case a.failures == 0 || s.breaker.widespread():
		return blameDatabase
	case !a.informative:
		return blameUnclear
	case s.foundRows >= s.guard.cfg.BreakerFailures:
		return blameDatabase // so many after one success: it came back, and has gone again
	}
	return blameRow
}

func (s *Source) measure(start time.Time, took time.Duration) {
	if s.loadTime == 0 || s.outdated {
		s.loadTime = took
	}
	s.loadTime += (took - s.loadTime) / 4
	s.outdated, s.measuredAt = false, start.Add(took)
}

// endTick adds what happened since the last call to s.past, which keeps so many ticks, and needs
// guard.mu. estimated says that only the estimated cost of shed loads is holding the level.
func (s *Source) endTick(length int, estimated bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.demand = int(s.demand.Swap(0))
	s.current.work = time.Duration(s.current.demand) * s.loadTime
	if len(s.excused) > 0 {
		s.past = s.past.withoutRepeats()
	}
	s.past = s.past.push(s.current, length)
	for _, tick := range s.excused {
		s.past.excuse(s.ticks - tick)
	}
	s.current, s.excused = sample{}, nil
	s.ticks++
	s.remeasure = estimated && time.Since(s.measuredAt) > remeasureAfter
	if s.breaker.closeIfIdle() {
		s.guard.logger.Info("The database's breaker closed, since the cache has stopped loading", "cache", s.name)
	}
}
