package guard

import "time"

// record takes a load's result. It returns the key's new history, and how long the cache's loads took before.
func (s *Source) record(p *Permit, outcome Outcome, took time.Duration) (history KeyHistory, usual time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tenant, usual := s.tenants.byID[p.tenant.id], s.loadTime
	wasClosed, tenantWasClosed := s.breaker.closed(), tenant == nil || tenant.closed()
	if outcome != Succeeded {
		if s.breaker.reopen(p.cachePass); tenant != nil {
			tenant.reopen(p.tenantPass)
		}
	}
	switch outcome {
	case Succeeded:
		s.measureLocked(p.reading.start, took)
		s.peak.add(p.reading.start, p.reading.start.Add(took))
		s.recordSuccessLocked(p, tenant)
	case Failed:
		s.measureLocked(p.reading.start, took)
		history, tenant = s.recordFailureLocked(p, tenant)
	default:
		history = p.attempt.KeyHistory
	}
	switch closed := s.breaker.closed(); {
	case wasClosed && !closed:
		s.guard.logger.Warn("The database's breaker opened", "cache", s.name)
	case closed && !wasClosed:
		s.guard.logger.Info("The database's breaker closed", "cache", s.name)
	}
	if tenantWasClosed && tenant != nil && !tenant.closed() {
		s.tenants.opened(tenant, history.last)
		s.guard.warnings.Warn(s.guard.logger, "A tenant's breaker opened", s.name, "tenant", p.tenant.name)
	}
	return history, usual
}

func (s *Source) recordSuccessLocked(p *Permit, tenant *tenantBreaker) {
	s.current.succeeded++
	s.guard.timeline.succeeded(p.failuresBefore)
	if s.breaker.succeeded(p.cachePass); tenant != nil {
		tenant.succeeded(p.tenantPass)
		tenant.probed, tenant.failing, tenant.alone = false, false, tenant.alone && !tenant.closed()
		s.tenants.lone = 0
	}
	if s.tenants.singleOut(p.failuresBefore) {
		s.excuseLocked()
	}
}

// recordFailureLocked returns the key's new history, and its tenant's breaker, which it makes if there is none.
func (s *Source) recordFailureLocked(p *Permit, tenant *tenantBreaker) (KeyHistory, *tenantBreaker) {
	history := p.attempt.KeyHistory
	history.last = s.guard.timeline.failures.Add(1)
	if history.failures++; history.failures == 1 {
		history.first, history.firstTick = history.last, s.ticks
	}
	blame := s.blameLocked(p.attempt, tenant)
	if blame == blameRow {
		if !history.badRow {
			history.badRow = true
			s.foundRows++
			s.retracted = append(s.retracted, history.firstTick)
			s.excuseLocked()
			if s.breaker.retract(history.first); tenant != nil {
				tenant.retract(history.first)
				tenant.alone = false
			}
		}
		return history, tenant
	}

	// One tenant counts as one failure among the loads that the cache's breaker remembers, however many of its keys fail.
	repeats := tenant != nil && s.breaker.closed() && (tenant.alone || s.breaker.keys.remembers(tenant.countedAt))
	if tenant == nil && p.tenant.id != 0 {
		tenant = s.tenants.add(p.tenant.id, s.guard.cfg)
	}
	if !repeats {
		s.breaker.failed(p.cachePass, blame, history.first)
	}
	if tenant != nil {
		tenant.failed(p.tenantPass, blame, history.first)
		if tenant.askedAt, tenant.probed = time.Now(), tenant.probed || p.cachePass.probe; !repeats {
			tenant.countedAt = s.breaker.keys.loads
		}
		if tenant.alone && s.breaker.closed() {
			return history, tenant
		}
		if s.tenants.lone = 0; tenant.failing && len(s.tenants.byID) == 1 && s.breaker.closed() {
			s.tenants.lone, repeats = history.last, true
		}
		tenant.failing = true
	}
	if s.current.failed++; blame == blameUnclear || repeats {
		s.current.repeated++
	}
	return history, tenant
}

// excuseLocked takes back the repeated failures, which were not the database's.
func (s *Source) excuseLocked() { s.current, s.excused = s.current.withoutRepeats(), true }

func (s *Source) blameLocked(a attempt, tenant *tenantBreaker) blame {
	if answered := s.guard.timeline.answered.Load(); answered != s.foundAfter {
		s.foundAfter, s.foundRows = answered, 0
	}
	switch {
	case a.badRow:
		return blameRow
	case a.failures == 0 || s.breaker.widespread() || tenant != nil && tenant.widespread():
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
