package degrade

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
)

// remeasureAfter is how long a level may rest on the last known duration of a
// shed cache's loads. Then one is let through, or a database that was slow
// once would keep the cache shed for ever.
const remeasureAfter = 15 * time.Second

// Source is one cache's way to the database.
type Source struct {
	guard    *Guard
	name     string
	optional bool
	affected atomic.Bool
	past     series // guarded by guard.mu

	mu      sync.Mutex // guards the rest
	breaker circuitbreaker.CircuitBreaker[struct{}]
	state   circuitbreaker.State
	era     uint64 // counts the breaker's changes, so that late results can be told apart
	current sample
	// loadTime is how long a successful load takes, as of measuredAt.
	loadTime   time.Duration
	measuredAt time.Time
	remeasure  bool
}

// Source adds a cache. An optional one is the first to lose the database.
func (g *Guard) Source(name string, optional bool) *Source {
	failures := uint(g.cfg.BreakerFailures)
	s := &Source{
		guard:    g,
		name:     name,
		optional: optional,
		breaker: circuitbreaker.NewBuilder[struct{}]().
			WithFailureThresholdRatio(failures, 2*failures).
			WithSuccessThreshold(1).
			WithDelay(g.cfg.BreakerDelay).
			Build(),
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sources = append(g.sources, s)
	return s
}

// Revalidating reports whether the level has this cache answer with stale values at once.
func (s *Source) Revalidating() bool {
	return s.guard.Level() >= Warning && (s.affected.Load() || s.guard.byHand.Load())
}

// Breaker returns "closed", "open" or "half-open".
func (s *Source) Breaker() string { return s.breaker.State().String() }

// Admit says, without waiting, whether the level and the breaker allow a load.
// One that is nested in another is part of that one's probe, if it is one.
func (s *Source) Admit(nested bool) error {
	g := s.guard
	s.mu.Lock()
	defer s.mu.Unlock()
	switch level := g.Level(); {
	case s.shedByHand():
		return ErrShed
	case level >= Error && s.optional:
		if !s.remeasure {
			return ErrShed
		}
		s.remeasure, s.measuredAt = false, time.Now()
		s.loadTime = 0
	case level == Severe && !nested && !g.trickle.Allow():
		return ErrShed
	}
	if s.state == circuitbreaker.HalfOpenState || s.breaker.RemainingDelay() > 0 {
		s.current.failed++ // the database's doing, and all that shows of it while the breaker is open
		return ErrBreakerOpen
	}
	return nil
}

func (s *Source) shedByHand() bool {
	level := s.guard.Level()
	return s.guard.byHand.Load() && (level == Severe || level == Error && s.optional)
}

// CountDemand notes a load that was wanted. [Source.Acquire] does so itself; call
// it for a shed load that would have been made, which a key's repeated reads would not.
func (s *Source) CountDemand() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.demand++
	s.current.work += s.loadTime
}

// pass takes the breaker's permit, which must come last: one that is never recorded is lost.
func (s *Source) pass() (era uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shedByHand() {
		return 0, ErrShed
	}
	if !s.breaker.TryAcquirePermit() {
		s.current.failed++
		return 0, ErrBreakerOpen
	}
	s.noteState()
	return s.era, nil
}

func (s *Source) record(era uint64, outcome Outcome, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch outcome {
	case Succeeded:
		s.current.succeeded++
		if s.loadTime == 0 {
			s.loadTime = took
		}
		s.loadTime += (took - s.loadTime) / 4
		s.measuredAt = time.Now()
	case Failed:
		s.current.failed++
	}
	switch {
	case era != s.era:
	case outcome == Succeeded:
		s.breaker.RecordSuccess()
	case outcome == Failed || s.state == circuitbreaker.HalfOpenState:
		s.breaker.RecordFailure()
	}
	s.noteState()
}

func (s *Source) noteState() {
	was, state := s.state, s.breaker.State()
	if state == was {
		return
	}
	s.state = state
	s.era++
	if was == circuitbreaker.ClosedState {
		s.guard.logger.Warn("The database's breaker opened", "cache", s.name)
	} else if state == circuitbreaker.ClosedState {
		s.guard.logger.Info("The database's breaker closed", "cache", s.name)
	}
}

// endTick returns what happened since the last call. estimated says that only
// the estimated cost of shed loads is holding the level.
func (s *Source) endTick(estimated bool) sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	ended := s.current
	s.current = sample{}
	s.remeasure = estimated && time.Since(s.measuredAt) > remeasureAfter
	return ended
}
