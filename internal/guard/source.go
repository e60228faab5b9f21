package guard

import (
	"errors"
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
	failing  atomic.Bool // more than a few of its recent loads have failed
	past     series      // guarded by levels.mu

	_ [64]byte // keeps what each load writes off the cache line that each load reads
	// gate.mu guards the tenant of the loads that have none, and the cache's quickest recent load.
	own      tenant
	quickest quickest

	demand  atomic.Int64 // during this tick
	mu      sync.Mutex   // guards the rest
	current sample
	ticks   uint64
	// retracted has, for each bad row found during this tick, the tick of its first failure.
	retracted []uint64
	// excused says that the repeated failures so far have turned out to be those of bad rows or tenants.
	excused bool
	// foundRows counts the bad rows found since a load last succeeded, when timeline.answered became foundAfter.
	foundRows  int
	foundAfter uint64
	// loadTime is how long a load holds its slot, as of measuredAt.
	loadTime   time.Duration
	measuredAt time.Time
	remeasure  bool // the next load may pass, to be timed
	outdated   bool // the next time measured replaces loadTime, and is not averaged with it
	peak       peak
	_          [64]byte
	breaker    breaker
	tenants    tenantBreakers
}

// Source adds a cache. An optional one is the first to lose the database.
func (g *Guard) Source(name string, optional bool) *Source {
	s := &Source{guard: g, name: name, optional: optional, own: tenant{cache: name}}
	s.breaker.init(g.cfg)
	g.levels.mu.Lock()
	defer g.levels.mu.Unlock()
	g.levels.sources = append(g.levels.sources, s)
	g.levels.activity.Note() // its series must have a past before it can raise the level
	defer g.gate.unlock(g.gate.lock())
	g.gate.tenants.caches = append(g.gate.tenants.caches, &s.own)
	return s
}

// Revalidating reports whether the level has this cache answer with stale values at once.
func (s *Source) Revalidating() bool {
	return s.guard.Level() >= degrade.Warning && (s.affected.Load() || s.guard.levels.byHand.Load())
}

// Breaker returns "closed", "open" or "half-open".
func (s *Source) Breaker() string { return s.breaker.loads.State().String() }

// Admit says, without waiting, whether the level and the breakers allow a load. At the severe level
// a nested one passes, since the outer load is a probe and could not succeed without it.
func (s *Source) Admit(req Request) error {
	level := s.guard.Level()
	if level < degrade.Error && s.breaker.closed() && !s.tenants.occupied.Load() {
		return nil
	}
	s.guard.levels.activity.Note()
	s.mu.Lock()
	err := s.admitLocked(req, level)
	s.mu.Unlock()
	if errors.Is(err, degrade.ErrBreakerOpen) && req.Priority != Spare {
		s.guard.gate.note(s, req.Tenant, false)
	}
	return err
}

func (s *Source) admitLocked(req Request, level degrade.Level) error {
	g := s.guard
	a, tenant := g.timeline.attempt(req.History), s.tenants.byID[idOf(req.Tenant)]
	s.breaker.askedAt = time.Now()
	switch {
	case s.shedByHand():
		return degrade.ErrShed
	case tenant != nil && !tenant.admits(a, &s.breaker):
		s.countRefusalLocked(a, tenant)
		return errTenantStopped
	case a.informative && g.levels.tentative.Load(): // the level may rest on bad rows, and only other keys' loads can show that
	case level >= degrade.Error && s.optional:
		if !s.remeasure {
			return degrade.ErrShed
		}
		s.remeasure, s.outdated, s.measuredAt = false, true, time.Now()
	case level == degrade.Severe && !req.Nested && !s.breaker.secondProbeDue(a) && !g.trickle.Allow():
		return degrade.ErrShed
	}
	if !s.breaker.admits(a) {
		s.countRefusalLocked(a, nil)
		return degrade.ErrBreakerOpen
	}
	return nil
}

// countRefusalLocked counts a load that the cache's breaker stops, or else this tenant's, as failed. The level would otherwise
// fall while the breaker is open. It does not while a probe is under way and not overdue, as the database may be back.
func (s *Source) countRefusalLocked(a attempt, tenant *tenantBreaker) {
	by := &s.breaker
	if tenant != nil && s.breaker.closed() {
		if by = &tenant.breaker; tenant.alone {
			return
		}
	}
	if !a.badRow && !a.blameless && !by.awaitsProbe() {
		s.current.failed++
		if !s.breaker.widespread() {
			s.current.repeated++
		}
	}
}

func (s *Source) shedByHand() bool {
	level := s.guard.Level()
	return s.guard.levels.byHand.Load() && (level == degrade.Severe || level == degrade.Error && s.optional)
}

// CountDemand notes a tenant's load that was wanted and shed. Call it only if that
// would have reached the database, and so not for each read of the same key.
func (s *Source) CountDemand(tenant string) {
	s.guard.levels.activity.Note()
	s.demand.Add(1)
	s.guard.gate.note(s, tenant, true)
}

// pass asks the breakers to let the load through. It must be the last step of Acquire: if the
// load is a probe and a later step refused it, the breaker would wait for its result for ever.
func (s *Source) pass(p *Permit, past KeyHistory) error {
	if s.shedByHand() {
		return degrade.ErrShed
	}
	p.attempt, p.failuresBefore = s.guard.timeline.attempt(past), s.guard.timeline.failures.Load()
	if p.cachePass.period = s.breaker.period.Load(); closedIn(p.cachePass.period) && !s.tenants.occupied.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	tenant := s.tenants.byID[p.tenant.id]
	if tenant != nil && !tenant.admits(p.attempt, &s.breaker) {
		s.countRefusalLocked(p.attempt, tenant)
		return errTenantStopped
	}
	var ok bool
	if p.cachePass, ok = s.breaker.pass(p.attempt); !ok {
		s.countRefusalLocked(p.attempt, nil)
		return degrade.ErrBreakerOpen
	}
	if tenant != nil {
		p.tenantPass, _ = tenant.pass(p.attempt)
	}
	return nil
}

// endTickLocked adds what happened since the last call to s.past, which keeps length ticks. estimated says
// that only the estimated cost of shed loads keeps the level raised. The caller holds levels.mu, not s.mu.
func (s *Source) endTickLocked(length int, estimated bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.demand = int(s.demand.Swap(0))
	s.current.work = time.Duration(s.current.demand) * s.loadTime
	if s.excused {
		s.past = s.past.withoutRepeats()
	}
	s.past = s.past.push(s.current, length)
	for _, tick := range s.retracted {
		s.past.retract(s.ticks - tick)
	}
	s.current, s.retracted, s.excused = sample{}, nil, false
	s.ticks++
	s.remeasure = estimated && time.Since(s.measuredAt) > remeasureAfter
	s.tenants.sweep()
	if s.breaker.closeIfIdle() {
		s.guard.logger.Info("The database's breaker closed, since the cache has stopped loading", "cache", s.name)
	}
}

func (s *Source) hasBreakerToExpire() bool { return !s.breaker.closed() || s.tenants.occupied.Load() }

// noteStopped adds the tenants whose breakers are open.
func (s *Source) noteStopped(stopped map[tenantID]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, b := range s.tenants.byID {
		if !b.closed() {
			stopped[id] = true
		}
	}
}
