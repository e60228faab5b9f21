package guard

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/units"
	"github.com/tiercache/tiercache/internal/wait"
)

const (
	historyLength = 64
	// forgetAfter is how long the ticks take to wear away the tenants' counts and turns.
	forgetAfter = 4 * tallyTicks * tick
)

// levels sets a group's level, from how its loads fare or by hand.
type levels struct {
	cfg      *degrade.Config
	logger   *slog.Logger
	gate     *gate
	alerts   chan degrade.Change
	activity *wait.Activity // anything that a tick would count

	current atomic.Int32
	byHand  atomic.Bool
	// tentative says that the automatic level rests on a few keys or tenants, which may be at fault themselves.
	tentative atomic.Bool
	catchUp   catchUp

	mu        sync.Mutex // guards the rest
	sources   []*Source
	crowding  crowding
	redis     RedisState
	redisDown time.Time // since when; zero while Redis is in use or there is none
	auto      automatic
	manual    *verdict
	history   []degrade.Change
	closed    bool
}

// automatic is the level that the evidence calls for, and what is remembered of how it came to be.
type automatic struct {
	verdict
	calmSince  time.Time
	recovering bool // nothing calls for the level any more, or holds it
	confirmed  bool // more than a few keys have called for Error, and the level has not fallen below it since
	overloaded bool // too much demand has raised the level to Error, and it has not fallen since
	estimated  bool // only an estimate of how long the shed loads would take keeps the level there
}

func (l *levels) level() degrade.Level { return degrade.Level(l.current.Load()) }

func (l *levels) catchingUp() bool { return l.catchUp.on.Load() && !l.byHand.Load() }

// watch sets the automatic level once a tick, and sleeps while that could change nothing.
func (l *levels) watch(ctx context.Context) {
	defer l.close()
	for began := time.Now(); wait.Until(ctx, l.activity.Began()); {
		// The ticks keep their phase, so that the first after a sleep is no longer than any other.
		for quiet := time.Duration(0); quiet < l.cfg.Window+forgetAfter || !l.atRest(); quiet += tick {
			if !wait.Sleep(ctx, tick-time.Since(began)%tick) {
				return
			}
			if l.activity.Take() {
				quiet = 0
			}
			l.transition(l.judgeLocked)
		}
	}
}

// atRest reports whether there is nothing that time alone would change.
func (l *levels) atRest() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.auto.level == degrade.Normal && l.redisDown.IsZero() && l.crowding.past.sum(0, len(l.crowding.past)) == sample{} &&
		!slices.ContainsFunc(l.sources, (*Source).hasBreakerToExpire)
}

func (l *levels) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.alerts)
	l.closed = true
}

// judgeLocked sets the automatic level. It rises at once, and falls one step after each Calm without a reason to stay.
func (l *levels) judgeLocked() {
	e := l.gatherLocked()
	raised := e.raises()
	loaded, estimated := e.staysLoaded()
	l.auto.overloaded = e.overload() != "" || l.auto.overloaded && l.auto.level >= degrade.Error
	l.auto.estimated = l.auto.overloaded && estimated
	held := e.holds(l.auto.overloaded && loaded)

	l.auto.recovering = max(raised.level, held) < l.auto.level

	switch current := l.auto.level; {
	case raised.level >= current:
		l.auto.verdict, l.auto.calmSince = raised, time.Now()
	case held >= current:
		if l.auto.cause == degrade.CauseRedis { // it is back, and only the database holds the level
			l.auto.verdict = verdict{current, degrade.CauseFailures, "some loads are failing"}
		}
		l.auto.calmSince = time.Now()
	case time.Since(l.auto.calmSince) >= l.cfg.Calm:
		l.auto.verdict = verdict{current - 1, l.auto.cause, fmt.Sprintf("calm for %s after %v", units.Duration(l.cfg.Calm), current)}
		l.auto.recovering = max(raised.level, held) < l.auto.level
		if raised.level == l.auto.level {
			if l.auto.cause = raised.cause; raised.reason != "" {
				l.auto.reason += ", but " + raised.reason
			}
		}
		l.auto.calmSince = time.Now()
		if current == degrade.Error && l.auto.confirmed {
			l.catchUp.begin()
		}
	}
	l.auto.confirmed = l.auto.level >= degrade.Error && (l.auto.confirmed || e.confirmsError())
	l.tentative.Store(l.auto.level >= degrade.Error && !l.auto.confirmed)
	l.catchUp.update(l.auto.level, e.behind, l.cfg.Calm)

	everyone := e.redisDown || l.auto.overloaded
	for _, s := range l.sources {
		s.failing.Store(s.past.staysNear(l.cfg.WarningBelow))
		s.affected.Store(l.auto.level > degrade.Normal && (everyone || s.affected.Load() || s.failing.Load()))
	}
}

// gatherLocked ends the tick, and returns what has happened within the window.
func (l *levels) gatherLocked() evidence {
	length := int(l.cfg.Window / tick)
	p := l.gate.endTick()
	l.crowding.add(p, length)
	e := evidence{cfg: l.cfg, all: slices.Clone(l.crowding.past), share: p.share.reach, slots: p.slots, behind: l.catchUp.behind.Swap(false)}
	e.redis, e.redisDown = l.redis, !l.redisDown.IsZero() && time.Since(l.redisDown) >= redisGrace
	for _, s := range l.sources {
		s.endTickLocked(length, l.auto.estimated)
		e.all = e.all.plus(s.past)
		if !s.optional {
			e.core = e.core.plus(s.past)
		}
	}
	return e
}

func (l *levels) setManual(level *degrade.Level, reason string) {
	var manual *verdict
	if level != nil {
		manual = &verdict{level: *level, reason: cmp.Or(reason, "set by hand")}
	}
	l.transition(func() { l.manual = manual })
}

func (l *levels) inForceLocked() verdict {
	if l.manual != nil {
		return *l.manual
	}
	automatic, _ := l.automaticLocked()
	return automatic
}

// automaticLocked returns the automatic level, and whether its cause has gone. It does not wait for a tick to say that
// Redis is back, since the fleet would get that instance's word, through Redis, that Redis is down.
func (l *levels) automaticLocked() (_ verdict, recovering bool) {
	if l.auto.cause == degrade.CauseRedis && l.redisDown.IsZero() {
		return verdict{l.auto.level, degrade.CauseRedis, "Redis is in use again"}, true
	}
	return verdict{l.auto.level, l.auto.cause, cmp.Or(l.auto.reason, "all is well")}, l.auto.recovering
}

// transition is the one way in which the level in force changes. It runs update under l.mu.
func (l *levels) transition(update func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	update()
	change, changed := l.publishLocked()
	if !changed {
		return
	}
	severity := slog.LevelInfo
	if change.To > change.From {
		severity = slog.LevelWarn
	}
	l.logger.Log(context.Background(), severity, "The level changed",
		"from", change.From, "to", change.To, "reason", change.Reason, "manual", change.Manual)
}

func (l *levels) publishLocked() (change degrade.Change, changed bool) {
	now, manual := l.inForceLocked(), l.manual != nil
	change = degrade.Change{At: time.Now(), From: l.level(), To: now.level, Reason: now.reason, Manual: manual}
	wasManual := l.byHand.Swap(manual)
	if change.From == change.To && manual == wasManual || l.closed {
		return change, false
	}
	if wasManual && !manual {
		change.Reason = "back to automatic: " + change.Reason
	}
	l.current.Store(int32(change.To))
	l.history = append(l.history[max(0, len(l.history)+1-historyLength):], change)
	select {
	case l.alerts <- change:
	default:
	}
	return change, true
}

// alert calls OnChange away from every lock, so that it may be slow or call the group.
func (l *levels) alert() {
	for change := range l.alerts {
		if l.cfg.OnChange != nil {
			l.callOnChange(change)
		}
	}
}

func (l *levels) callOnChange(change degrade.Change) {
	defer func() {
		if r := recover(); r != nil {
			l.logger.Error("OnChange panicked", "panic", r)
		}
	}()
	l.cfg.OnChange(change)
}
