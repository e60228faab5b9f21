package warmup

import (
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/units"
	"github.com/tiercache/tiercache/tiered"
)

// watchEvery is how often the runner looks for a loss in Redis, and at a run that waits.
const watchEvery = 500 * time.Millisecond

// supervise starts the runs that are scheduled or follow a loss in Redis, and shuts the
// runner down at the end. losses is Redis's count of losses when the runner began.
func (r *Runner) supervise(losses uint64) {
	defer func() {
		r.shut()
		r.runs.Wait()
		close(r.reports)
		close(r.ended)
	}()
	deadline := time.After(r.cfg.ReadyAfter)
	for {
		select {
		case <-r.life.Done():
			return
		case <-plumbing.GroupOf(r.cache.Group()).Done:
			return
		case <-deadline:
			r.giveUpWaiting()
		case <-time.After(r.untilNextLook()):
		}
		losses = r.rewarm(losses)
		r.runIfDue()
	}
}

func (r *Runner) untilNextLook() time.Duration {
	if due := time.Until(r.nextDue()); due > 0 {
		return min(due, watchEvery)
	}
	return watchEvery
}

func (r *Runner) nextDue() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nextAt
}

func (r *Runner) giveUpWaiting() {
	r.mu.Lock()
	late := r.becomeReadyLocked()
	r.mu.Unlock()
	if late {
		r.logger.Warn("Ready before the warm-up has succeeded", "after", units.Duration(r.cfg.ReadyAfter))
	}
}

// rewarm starts a run if Redis has lost its data more often than handled. It returns the new value of handled.
func (r *Runner) rewarm(handled uint64) uint64 {
	if r.cfg.RewarmKeys == tiered.Off {
		return handled
	}
	redis := r.redis()
	if redis.Losses == handled || !redis.Up || redis.Bypassed || !r.mayLoad() {
		return handled
	}
	if _, err := r.begin(r.life, "redis-loss", Request{Source: localHot(r.cfg.RewarmKeys)}); err != nil {
		return handled
	}
	return redis.Losses
}

// mayLoad reports whether the level and the switches let this cache load. It does
// not wait for the normal level, since Redis's outage has just raised the level.
func (r *Runner) mayLoad() bool {
	cache, level := r.cache.Stats(), r.cache.Group().Level()
	return !cache.Static && (level < degrade.Error || level == degrade.Error && !cache.Optional)
}

// redis is zero for L1 alone.
func (r *Runner) redis() tiered.RedisStats {
	if stats := r.cache.Group().Stats().Redis; stats != nil {
		return *stats
	}
	return tiered.RedisStats{}
}

func (r *Runner) runIfDue() {
	if due := r.nextDue(); due.IsZero() || time.Now().Before(due) || r.cache.Group().Level() >= degrade.Warning {
		return
	}
	if _, err := r.begin(r.life, "schedule", Request{Reload: r.cfg.Reload}); err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.nextAt = time.Now().Add(r.cfg.Every)
	}
}
