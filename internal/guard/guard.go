// Package guard protects a group's database from its caches' loads, and sets the
// level of degradation from how they fare. Package degrade has its public types.
//
// Each cache has a [Source]. A load first asks [Source.Admit] whether the level
// and the cache's breaker allow it (source.go, breaker.go). [Source.Acquire] then
// gets it a slot, which is a place among the MaxConcurrent loads (slots.go), and a
// turn, which is one unit of the rate (budget.go). The instances of a fleet divide
// the rate by their demand (shares.go). Last, [Permit.Record] takes the result.
//
// Four times a second the guard adds up the results (series.go), decides which
// level they call for (judge.go), and moves to it (watch.go). A key that fails while
// others load is a bad row, and counts against neither breaker nor level (history.go).
package guard

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/logqueue"
)

const (
	// probesPerSecond is how many loads pass at the severe level, to find out when the database is back.
	probesPerSecond = 4
	// recountFor is how long the instances take to reconnect after Redis returns. Until then, their count may be too low.
	recountFor = 5 * time.Second
)

// Guard is one group's protection of its database.
type Guard struct {
	cfg       degrade.Config
	logger    *slog.Logger // writes through lines, so it may be called under a lock
	lines     logqueue.Queue
	slots     chan struct{} // holds one value for each running load
	waiting   atomic.Int64  // loads waiting for a slot
	crowded   atomic.Bool   // a load found no slot during this tick
	throttled atomic.Bool   // a load had to wait for a turn, or got none, during this tick
	budget    budget
	catchUp   catchUp
	trickle   *rate.Limiter // lets a few loads through at the severe level, to show whether the database is back
	timeline  timeline

	level  atomic.Int32
	byHand atomic.Bool
	// tentative says that the automatic level rests on a few keys, which may be bad rows.
	tentative atomic.Bool

	mu         sync.Mutex // guards the rest
	sources    []*Source
	crowding   series
	auto       verdict
	outgrownAt time.Time // when loads last lacked turns that a larger share would bring
	calmSince  time.Time
	confirmed  bool // more than a few keys have called for Error, and the level has not fallen below it since
	overloaded bool // too much demand has raised the level to Error, and it has not fallen since
	estimated  bool // only an estimate of how long the shed loads would take keeps the level there
	manual     *verdict
	redisDown  time.Time // since when; zero while Redis is in use or there is none
	counted    int       // the last count of the fleet; 0 if there was none
	uncounted  bool      // the fleet cannot be counted now
	recounted  time.Time // when counting last became possible again
	history    []degrade.Change
	closed     bool

	alerts  chan degrade.Change
	stop    context.CancelFunc
	running sync.WaitGroup
}

// New starts a guard. Close it when done.
func New(cfg degrade.Config, logger *slog.Logger) (*Guard, error) {
	cfg = withDefaults(cfg)
	if err := validate(cfg); err != nil {
		return nil, err
	}
	g := &Guard{
		cfg:     cfg,
		slots:   make(chan struct{}, cfg.MaxConcurrent),
		trickle: rate.NewLimiter(probesPerSecond, 1),
		alerts:  make(chan degrade.Change, historyLength),
	}
	g.logger = g.lines.Logger(logger)
	g.budget.init(cfg)
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	g.running.Go(func() { g.watch(ctx) })
	g.running.Go(g.alert)
	return g, nil
}

// Close stops the guard, once OnChange has had every change. It gives the logger a second for its last lines.
func (g *Guard) Close() {
	g.stop()
	g.running.Wait()
	g.lines.Close()
}

// Level returns the level in force.
func (g *Guard) Level() degrade.Level { return degrade.Level(g.level.Load()) }

// SetRedis says whether Redis is in use.
func (g *Guard) SetRedis(up bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if up {
		g.redisDown = time.Time{}
	} else if g.redisDown.IsZero() {
		g.redisDown = time.Now()
	}
}

// SetInstances gives the size of the fleet, or 0 when it can no longer be counted.
func (g *Guard) SetInstances(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if n == 0 {
		g.uncounted = true
		g.budget.divide(max(g.counted, g.cfg.Instances), false)
		return
	}
	if g.uncounted {
		g.uncounted, g.recounted = false, time.Now()
	}
	if time.Since(g.recounted) < recountFor {
		n = max(n, g.cfg.Instances)
	}
	g.budget.divide(n, g.counted == 0 && n > 1)
	g.counted = n
}

// SetRate replaces the configured Rate, and Burst in proportion. 0 returns to them.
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
	g.budget.limit(rate, int(min(math.Round(burst), math.MaxInt32)))
}

// Stats returns the guard's state.
func (g *Guard) Stats() degrade.Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	current := g.inForceLocked()
	share := g.budget.share()
	return degrade.Stats{
		Level:          current.level,
		Reason:         current.reason,
		Manual:         g.manual != nil,
		Automatic:      g.auto.level,
		History:        slices.Clone(g.history),
		Rate:           share.fleet,
		ConfiguredRate: g.cfg.Rate,
		Share:          share.held,
		Instances:      share.instances,
		MaxConcurrent:  g.cfg.MaxConcurrent,
		Limit:          g.cfg.MaxConcurrent,
		Running:        len(g.slots),
		Waiting:        int(g.waiting.Load()),
	}
}
