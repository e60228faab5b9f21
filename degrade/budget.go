package degrade

import (
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// budget is this instance's share of the fleet's rate.
type budget struct {
	rate  float64
	burst int

	// mu guards the rest. The clock is read under it too, since a limiter that
	// gets its times out of order counts the same interval twice.
	mu        sync.Mutex
	instances int
	limiter   *rate.Limiter // nil without a limit
}

func (b *budget) init(cfg Config) {
	b.rate, b.burst = cfg.Rate, cfg.Burst
	if cfg.Rate > 0 {
		b.limiter = rate.NewLimiter(rate.Limit(cfg.Rate), cfg.Burst)
	}
	b.divide(cfg.Instances, false)
}

// divide takes one of so many equal shares. An instance that joins a fleet
// starts with one turn, because the others may just have spent the whole burst.
func (b *budget) divide(instances int, joining bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	growth := float64(b.instances) / float64(instances)
	b.instances = instances
	if b.limiter == nil {
		return
	}
	now := time.Now()
	b.limiter.SetLimitAt(now, rate.Limit(b.rate/float64(instances)))
	b.limiter.SetBurstAt(now, max(1, b.burst/instances))
	// Booked turns keep their times, which a faster rate must not hand out again.
	booked := max(0, -b.limiter.TokensAt(now))
	for range int(math.Ceil(booked * (growth - 1))) {
		b.limiter.ReserveN(now, 1)
	}
	if spare := int(b.limiter.TokensAt(now)) - 1; joining && spare > 0 {
		b.limiter.AllowN(now, spare)
	}
}

func (b *budget) share() (perSecond float64, instances int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.rate / float64(b.instances), b.instances
}

// reserve books the next turn, unless it comes after deadline.
func (b *budget) reserve(deadline time.Time) (wait time.Duration, ok bool) {
	if b.limiter == nil {
		return 0, true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if short := 1 - b.limiter.TokensAt(now); short > 0 && short/float64(b.limiter.Limit()) > deadline.Sub(now).Seconds() {
		return 0, false
	}
	return b.limiter.ReserveN(now, 1).DelayFrom(now), true
}

// ample reports whether a turn can be taken and leave live traffic half of the burst.
func (b *budget) ample() bool {
	if b.limiter == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limiter.Tokens() >= float64(b.limiter.Burst()/2+1)
}
