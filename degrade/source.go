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
const remeasureAfter = 10 * time.Second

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
	era     uint64    // counts the breaker's changes, so that late results can be told apart
	since   time.Time // of the last such change
	current sample
	// loadTime is how long a load holds its slot, as of measuredAt.
	loadTime   time.Duration
	measuredAt time.Time
	remeasure  bool // the next load may pass, to be timed
	outdated   bool // its time replaces loadTime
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
		s.remeasure, s.outdated, s.measuredAt = false, true, time.Now()
	case level == Severe && !nested && !g.trickle.Allow():
		return ErrShed
	}
	if s.state == circuitbreaker.HalfOpenState || s.breaker.RemainingDelay() > 0 {
		return s.refuse()
	}
	return nil
}

// refuse counts a load that the breaker stops as failed: it is all that shows of
// the database meanwhile. While a probe is out and not overdue, the database may be well.
func (s *Source) refuse() error {
	if s.state != circuitbreaker.HalfOpenState || time.Since(s.since) > s.guard.cfg.BreakerDelay {
		s.current.failed++
	}
	return ErrBreakerOpen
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
		return 0, s.refuse()
	}
	s.noteState()
	return s.era, nil
}

// record returns the breaker's state before and after.
func (s *Source) record(era uint64, outcome Outcome, took time.Duration) (was, now circuitbreaker.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was = s.state
	switch outcome {
	case Succeeded:
		s.current.succeeded++
		s.measure(took)
	case Failed:
		s.current.failed++
		s.measure(took)
	}
	switch {
	case era != s.era:
	case outcome == Succeeded:
		s.breaker.RecordSuccess()
	case outcome == Failed || s.state == circuitbreaker.HalfOpenState:
		s.breaker.RecordFailure()
	}
	s.noteState()
	return was, s.state
}

func (s *Source) measure(took time.Duration) {
	if s.loadTime == 0 || s.outdated {
		s.loadTime = took
	}
	s.loadTime += (took - s.loadTime) / 4
	s.outdated, s.measuredAt = false, time.Now()
}

func (s *Source) noteState() {
	if state := s.breaker.State(); state != s.state {
		s.state, s.since = state, time.Now()
		s.era++
	}
}

func (s *Source) logBreaker(was, now circuitbreaker.State) {
	switch {
	case was == now:
	case was == circuitbreaker.ClosedState:
		s.guard.logger.Warn("The database's breaker opened", "cache", s.name)
	case now == circuitbreaker.ClosedState:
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
