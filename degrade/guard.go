// Package degrade guards a database with a rate limit, a concurrency limit and
// breakers, and sets the level of degradation from how its loads fare.
//
// Programs need [Config], [Level], [Change], [Stats] and the errors. The rest
// is how package tiered drives the guard.
package degrade

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/logqueue"
)

// Why a load was refused. Package tiered wraps them in its ErrUnavailable.
var (
	// ErrRateLimited means that the rate limit had no turn to give in time.
	ErrRateLimited = errors.New("the database's rate limit is used up")
	// ErrOverloaded means that no slot came free in time.
	ErrOverloaded = errors.New("the database's concurrency limit is reached")
	// ErrBreakerOpen means that the cache's recent loads have failed.
	ErrBreakerOpen = errors.New("the database's breaker is open")
	// ErrShed means that the level does not allow this cache to load.
	ErrShed = errors.New("loads are shed at this level")
)

const (
	// probesPerSecond is the trickle that tells a severe group when its database is back.
	probesPerSecond = 4
	// recountFor is how long the fleet takes to find Redis again. Until then a count may be short.
	recountFor = 5 * time.Second
)

// Guard is one group's protection of its database.
type Guard struct {
	cfg       Config
	logger    *slog.Logger // writes through lines, so it may be called under a lock
	lines     logqueue.Queue
	slots     chan struct{} // holds one value for each running load
	waiting   atomic.Int64  // loads waiting for a slot
	crowded   atomic.Bool   // a load found no slot during this tick
	throttled atomic.Bool   // or no turn
	budget    budget
	catchUp   catchUp
	trickle   *rate.Limiter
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
	overloaded bool // demand has raised the level, which has not fallen since
	estimated  bool // and only the estimated cost of shed loads is holding it
	manual     *verdict
	redisDown  time.Time // since when; zero while Redis is in use or there is none
	counted    int       // the last count of the fleet; 0 if there was none
	uncounted  bool      // the fleet cannot be counted now
	recounted  time.Time // when it could be again
	history    []Change
	closed     bool

	alerts  chan Change
	stop    context.CancelFunc
	running sync.WaitGroup
}

// NewGuard starts a guard. Close it when done.
func NewGuard(cfg Config, logger *slog.Logger) (*Guard, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	g := &Guard{
		cfg:     cfg,
		slots:   make(chan struct{}, cfg.MaxConcurrent),
		trickle: rate.NewLimiter(probesPerSecond, 1),
		alerts:  make(chan Change, historyLength),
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
func (g *Guard) Level() Level { return Level(g.level.Load()) }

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

// Stats is a snapshot of a guard.
type Stats struct {
	Level  Level  `json:"level"`
	Reason string `json:"reason"`
	// Manual is set if Level was set by hand. Automatic is what it would be otherwise.
	Manual    bool  `json:"manual"`
	Automatic Level `json:"automatic"`
	// History holds the last 64 changes, oldest first.
	History []Change `json:"history"`

	// Rate is the fleet's loads a second, and Share this instance's at present; 0 is no limit.
	Rate  float64 `json:"rate"`
	Share float64 `json:"share"`
	// ConfiguredRate is what Rate is while the rate switch is off.
	ConfiguredRate float64 `json:"configured_rate"`
	// Instances is what Rate is divided by for an equal share.
	Instances     int `json:"instances"`
	MaxConcurrent int `json:"max_concurrent"`
	Running       int `json:"running"`
	Waiting       int `json:"waiting"`
}

// Stats returns the guard's state.
func (g *Guard) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	current := g.inForce()
	share := g.budget.share()
	return Stats{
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
		Running:        len(g.slots),
		Waiting:        int(g.waiting.Load()),
	}
}
