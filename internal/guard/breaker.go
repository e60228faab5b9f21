package guard

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"

	"github.com/tiercache/tiercache/degrade"
)

// idleAfter is how long no load may ask a breaker that is due for a probe before it
// closes. Only loads can show that the database is back, and none may ever come.
const idleAfter = time.Minute

// breaker stops a cache's or a tenant's loads while they fail. Until enough distinct keys have failed,
// it stops only those keys. It has no lock of its own: Source.mu guards all but period.
type breaker struct {
	// period counts the times that it has opened and closed, so it is odd while it is open
	// or half-open. The result of a load that began in an earlier period is mostly ignored.
	period atomic.Uint64

	loads circuitbreaker.CircuitBreaker[struct{}] // keeps the state, and lets one probe through when half-open
	// remembered is how many successes it takes to push the last failure out of loads.
	remembered int
	keys       keyCount
	delay      time.Duration

	askedAt, probedAt time.Time
	prober            KeyHistory // of the key that made the last probe
	secondProbeAt     time.Time
}

func (b *breaker) init(cfg degrade.Config) {
	b.keys.limit, b.delay = cfg.BreakerFailures, cfg.BreakerDelay
	b.loads = circuitbreaker.NewBuilder[struct{}]().
		WithFailureThresholdRatio(uint(cfg.BreakerFailures), 2*uint(cfg.BreakerFailures)).
		WithSuccessThreshold(1).
		WithDelay(b.delay).
		Build()
}

func closedIn(period uint64) bool { return period%2 == 0 }

func (b *breaker) closed() bool { return closedIn(b.period.Load()) }

// widespread reports whether enough distinct keys have failed to stop all.
func (b *breaker) widespread() bool { return b.keys.full() }

// spares reports whether a key may load although the breaker is open: only a few keys
// have failed, and this one has not since the database last answered.
func (b *breaker) spares(a attempt) bool { return a.informative && !a.badRow && !b.widespread() }

// secondProbeDue reports whether this key gets a probe of its own, because the last probe went to
// a key that has failed far more often. That may be a bad row, which must not keep the breaker open.
func (b *breaker) secondProbeDue(a attempt) bool {
	return !b.closed() && !a.badRow && !a.blameless && 2*a.failures+1 < b.prober.suspicion() && time.Since(b.secondProbeAt) >= b.delay
}

// admits reports whether pass would let the load through now.
func (b *breaker) admits(a attempt) bool {
	return b.closed() || b.probeDue() || b.spares(a) || b.secondProbeDue(a)
}

func (b *breaker) probeDue() bool { return b.loads.IsOpen() && b.loads.RemainingDelay() == 0 }

// passage is how a load has passed a breaker.
type passage struct {
	period uint64
	probe  bool
}

// pass lets a load through or not. The result of a probe must be recorded.
func (b *breaker) pass(a attempt) (p passage, ok bool) {
	p.period, b.askedAt = b.period.Load(), time.Now()
	switch {
	case b.closed():
	case a.blameless:
		return p, b.admits(a)
	case b.loads.TryAcquirePermit():
		b.probedAt, b.prober, p.probe = time.Now(), a.KeyHistory, true
	case b.spares(a):
	case b.secondProbeDue(a):
		b.secondProbeAt = time.Now()
	default:
		return p, false
	}
	return p, true
}

// awaitsProbe reports whether a probe is out and not overdue.
func (b *breaker) awaitsProbe() bool {
	return b.loads.IsHalfOpen() && time.Since(b.probedAt) <= b.delay
}

func (b *breaker) succeeded(p passage) {
	if p.period != b.period.Load() {
		return
	}
	if !closedIn(p.period) {
		b.close()
	}
	b.keys.advance()
	if b.remembered > 0 {
		b.remembered--
		b.loads.RecordSuccess()
	}
}

// failed counts a failure that is not a bad row's. key identifies the key, by the number of its first failure.
func (b *breaker) failed(p passage, blame blame, key uint64) {
	current := p.period == b.period.Load()
	// Loads that were under way when it opened may still show how many keys fail.
	if blame == blameDatabase && (current || !b.closed()) {
		b.keys.failed(key)
	}
	if !current || !closedIn(p.period) {
		return
	}
	b.loads.RecordFailure()
	b.remembered = 2 * b.keys.limit
	if b.loads.IsOpen() || b.widespread() {
		b.loads.Open()
		b.askedAt, b.prober = time.Now(), KeyHistory{}
		b.period.Add(1)
	}
}

// retract takes back the failure of a key that has turned out to be a bad row.
func (b *breaker) retract(key uint64) {
	b.keys.retract(key)
	if !b.closed() {
		b.close()
	}
}

// reopen takes a load that did not succeed, and ends the probe if it was that.
func (b *breaker) reopen(p passage) {
	if p.probe && p.period == b.period.Load() {
		b.loads.RecordFailure()
	}
}

func (b *breaker) close() {
	b.loads.Close()
	if b.widespread() {
		b.keys.failures = nil
	}
	b.period.Add(1)
}

func (b *breaker) closeIfIdle() bool {
	idle := !b.closed() && time.Since(b.askedAt) > b.delay+idleAfter
	if idle {
		b.keys.failures = nil
		b.close()
	}
	return idle
}

// keyCount holds the failures among the last 2*limit loads, leaving out a key's
// repeats. Unlike failsafe-go's count, it can take one back.
type keyCount struct {
	limit    int
	loads    int
	failures []keyFailure // oldest first
}

type keyFailure struct {
	load int
	key  uint64
}

func (c *keyCount) full() bool { return len(c.failures) >= c.limit }

// remembers reports whether the load with this number is among the last 2*limit.
func (c *keyCount) remembers(load int) bool { return c.loads-load < 2*c.limit }

func (c *keyCount) failed(key uint64) {
	if !c.full() {
		c.advance()
		c.failures = append(c.failures, keyFailure{c.loads, key})
	}
}

func (c *keyCount) advance() {
	if c.loads++; len(c.failures) > 0 && c.loads-c.failures[0].load >= 2*c.limit {
		c.failures = c.failures[1:]
	}
}

func (c *keyCount) retract(key uint64) {
	c.failures = slices.DeleteFunc(c.failures, func(f keyFailure) bool { return f.key == key })
}
