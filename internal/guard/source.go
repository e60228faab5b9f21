package guard

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// remeasureAfter is how long the level may stay raised on an old measurement of how long a
// shed cache's loads take. Then one load is let through and timed. Otherwise a
// database that was slow once would keep the cache shed for ever.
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
	// retracted has, for each bad row found during this tick, the tick of its first failure.
	retracted []uint64
	// foundRows counts the bad rows found since a load last succeeded, when timeline.answered became foundAfter.
	foundRows  int
	foundAfter uint64
	// loadTime is how long a load holds its slot, as of measuredAt.
	loadTime   time.Duration
	measuredAt time.Time
	remeasure  bool // the next load may pass, to be timed
	outdated   bool // the next time measured replaces loadTime, and is not averaged with it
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

// Admit says, without waiting, whether the level and the breaker allow a load of a key with this
// history. A nested load is one that another loader needs. At the severe level it passes,
// since the outer load is a probe and could not succeed without it.
func (s *Source) Admit(req Request) error {
	g, past, nested := s.guard, req.History, req.Nested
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
	case a.informative && g.tentative.Load(): // the level may rest on bad rows, and only other keys' loads can show that
	case level >= degrade.Error && s.optional:
		if !s.remeasure {
			return degrade.ErrShed
		}
		s.remeasure, s.outdated, s.measuredAt = false, true, time.Now()
	case level == degrade.Severe && !nested && !s.breaker.secondProbeDue(a) && !g.trickle.Allow():
		return degrade.ErrShed
	}
	if !s.breaker.admits(a) {
		return s.refuseLocked(a)
	}
	return nil
}

// refuseLocked counts a load that the breaker stops as failed, or the level would fall while the
// breaker is open. It does not while a probe is under way and not overdue, as the database may be back.
func (s *Source) refuseLocked(a attempt) error {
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

// CountDemand notes a load that was wanted. [Source.Acquire] does so itself. Call it for a shed
// load only if that would have reached the database, and so not for each read of the same key.
func (s *Source) CountDemand() {
	s.demand.Add(1)
	s.guard.budget.want()
}

// pass asks the breaker to let the load through. It must be the last step of Acquire: if the
// load is the probe and a later step refused it, the breaker would wait for its result for ever.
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
		return s.refuseLocked(p.attempt)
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
		s.measureLocked(p.start, took)
		s.guard.timeline.succeeded(p.failuresBefore)
		s.breaker.succeeded(p.period)
	case Failed:
		s.measureLocked(p.start, took)
		history = s.recordFailureLocked(p)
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

func (s *Source) recordFailureLocked(p *Permit) KeyHistory {
	history, blame := p.attempt.KeyHistory, s.blameLocked(p.attempt)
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
		s.retracted = append(s.retracted, history.firstTick)
		s.current = s.current.withoutRepeats()
		s.breaker.retract(history.first)
	}
	return history
}

func (s *Source) blameLocked(a attempt) blame {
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
		return blameDatabase // too many bad rows after one success: the database came back, and has failed again
	}
	return blameRow
}

func (s *Source) measureLocked(start time.Time, took time.Duration) {
	if s.loadTime == 0 || s.outdated {
		s.loadTime = took
	}
	s.loadTime += (took - s.loadTime) / 4
	s.outdated, s.measuredAt = false, start.Add(took)
}

// endTickLocked adds what happened since the last call to s.past, which keeps length ticks. estimated says
// that only the estimated cost of shed loads keeps the level raised. The caller holds Guard.mu, not s.mu.
func (s *Source) endTickLocked(length int, estimated bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.demand = int(s.demand.Swap(0))
	s.current.work = time.Duration(s.current.demand) * s.loadTime
	if len(s.retracted) > 0 {
		s.past = s.past.withoutRepeats()
	}
	s.past = s.past.push(s.current, length)
	for _, tick := range s.retracted {
		s.past.retract(s.ticks - tick)
	}
	s.current, s.retracted = sample{}, nil
	s.ticks++
	s.remeasure = estimated && time.Since(s.measuredAt) > remeasureAfter
	if s.breaker.closeIfIdle() {
		s.guard.logger.Info("The database's breaker closed, since the cache has stopped loading", "cache", s.name)
	}
}
