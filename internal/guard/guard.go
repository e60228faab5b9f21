// Package guard protects a group's database from its caches' loads, and sets the
// level of degradation from how they fare. Package degrade has its public types.
//
// Each cache has a [Source]. A load first asks [Source.Admit] whether the level and the
// breakers of its cache and its tenant allow it (source.go, breaker.go, tenantbreakers.go).
// [Source.Acquire] then takes it through the gate (gate.go), and [Permit.Record] takes its result (results.go).
//
// The gate starts a load when it can give it two things. A slot is a place among the loads that run at once; their
// number follows the database's latency (limit.go, onset.go, probe.go, latency.go), and a loader can lend its own (loan.go). A turn is one
// unit of the rate (budget.go), which the instances of a fleet divide by their demand (shares.go). Loads that lack
// either wait in one queue, in which tenants take turns (queue.go, tenants.go), until they start or have no chance (waiting.go).
//
// Four times a second, unless it is idle, the guard adds up the results (series.go, crowding.go), decides which
// level they call for (judge.go), and moves to it (levels.go). A key that fails while
// others load is a bad row, and counts against neither breaker nor level (history.go).
//
// The loads by which an instance checks its entries while it cannot hear writes have a pace of their own (checks.go).
package guard

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/logqueue"
	"github.com/tiercache/tiercache/internal/wait"
)

// probesPerSecond is how many loads pass at the severe level, to find out when the database is back.
const probesPerSecond = 4

// Guard is one group's protection of its database.
type Guard struct {
	cfg      degrade.Config
	logger   *slog.Logger // writes through lines, so it may be called under a lock
	lines    logqueue.Queue
	warnings logqueue.Throttle

	_        [64]byte // each load writes to the gate, and only reads the rest
	gate     gate
	_        [64]byte
	fleet    fleetSize
	levels   levels
	trickle  *rate.Limiter // lets the probes through at the severe level
	timeline timeline
	checks   checkPace

	stop    context.CancelFunc
	running sync.WaitGroup
}

// New starts a guard. Close it when done.
func New(cfg degrade.Config, logger *slog.Logger) (*Guard, error) {
	cfg = withDefaults(cfg)
	if err := validate(cfg); err != nil {
		return nil, err
	}
	g := &Guard{cfg: cfg, trickle: rate.NewLimiter(probesPerSecond, 1)}
	g.logger = g.lines.Logger(logger)
	g.gate.init(cfg)
	g.levels = levels{cfg: &g.cfg, logger: g.logger, gate: &g.gate, alerts: make(chan degrade.Change, historyLength), activity: wait.NewActivity()}
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	g.running.Go(func() { g.levels.watch(ctx) })
	g.running.Go(g.levels.alert)
	return g, nil
}

// Close stops the guard, once OnChange has had every change. It gives the logger a second for its last lines.
func (g *Guard) Close() {
	g.stop()
	g.running.Wait()
	g.lines.Close()
}

// Level returns the level in force.
func (g *Guard) Level() degrade.Level { return g.levels.level() }

// SetManual overrides the automatic level, or with nil returns to it.
func (g *Guard) SetManual(level *degrade.Level, reason string) { g.levels.setManual(level, reason) }

// RedisState says whether Redis is in use, or why not. Its text goes into the level's reason.
type RedisState string

// The states of Redis.
const (
	RedisInUse    RedisState = ""
	RedisDown     RedisState = "Redis is down"
	RedisBypassed RedisState = "Redis is bypassed"
)

// SetRedis says whether Redis is in use.
func (g *Guard) SetRedis(state RedisState) {
	l := &g.levels
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.redis = state; state == RedisInUse {
		l.redisDown = time.Time{}
	} else if l.redisDown.IsZero() {
		l.redisDown = time.Now()
		l.activity.Note()
	}
}

// SetRate replaces the configured Rate, and Burst in proportion. 0 returns to them. Loads that are waiting go on at the new rate.
func (g *Guard) SetRate(rate float64) {
	burst := float64(g.cfg.Burst)
	switch {
	case rate == 0:
		rate = g.cfg.Rate
	case g.cfg.Rate > 0:
		burst = burst * rate / g.cfg.Rate
	case burst == 0:
		burst = rate
	}
	now := g.gate.lock()
	defer g.gate.unlock(now)
	g.gate.budget.setRate(rate, int(min(math.Round(burst), math.MaxInt32)), now)
}

// Stats returns the guard's state.
func (g *Guard) Stats() degrade.Stats {
	l := &g.levels
	l.mu.Lock()
	defer l.mu.Unlock()
	current := l.inForceLocked()
	automatic, recovering := l.automaticLocked()
	stats := degrade.Stats{
		Level: current.level, Reason: current.reason, Manual: l.manual != nil,
		Automatic: automatic.level, AutomaticReason: automatic.reason, Cause: automatic.cause, Recovering: recovering,
		History: slices.Clone(l.history), ConfiguredRate: g.cfg.Rate, MaxConcurrent: g.cfg.MaxConcurrent,
	}
	stopped := map[tenantID]bool{}
	for _, s := range l.sources {
		s.noteStopped(stopped)
	}
	g.gate.describe(&stats, stopped)
	return stats
}
