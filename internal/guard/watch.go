package guard

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

const historyLength = 64

// watch sets the automatic level, once a tick.
func (g *Guard) watch(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			g.transition(g.judgeLocked)
		case <-ctx.Done():
			g.mu.Lock()
			defer g.mu.Unlock()
			close(g.alerts)
			g.closed = true
			return
		}
	}
}

// judgeLocked sets the automatic level. It rises at once, and falls one step after each Calm without a reason to stay.
func (g *Guard) judgeLocked() {
	e := g.gatherLocked()
	raised := e.raises()
	loaded, estimated := e.staysLoaded()
	g.overloaded = e.overload() != "" || g.overloaded && g.auto.level >= degrade.Error
	g.estimated = g.overloaded && estimated
	held := e.holds(g.overloaded && loaded)

	switch current := g.auto.level; {
	case raised.level >= current:
		g.auto, g.calmSince = raised, time.Now()
	case held >= current:
		g.calmSince = time.Now()
	case time.Since(g.calmSince) >= g.cfg.Calm:
		g.auto = verdict{current - 1, fmt.Sprintf("calm for %v after %v", g.cfg.Calm, current)}
		if raised.level == g.auto.level && raised.reason != "" {
			g.auto.reason += ", but " + raised.reason
		}
		g.calmSince = time.Now()
		if current == degrade.Error && g.confirmed {
			g.catchUp.begin()
		}
	}
	g.confirmed = g.auto.level >= degrade.Error && (g.confirmed || e.confirmsError())
	g.tentative.Store(g.auto.level >= degrade.Error && !g.confirmed)
	g.catchUp.update(g.auto.level, e.behind, g.cfg.Calm)

	everyone := e.redisDown || g.overloaded
	for _, s := range g.sources {
		s.affected.Store(g.auto.level > degrade.Normal && (everyone || s.affected.Load() || s.past.staysNear(g.cfg.WarningBelow)))
	}
}

// gatherLocked ends the tick, and returns what has happened within the window.
func (g *Guard) gatherLocked() evidence {
	length := int(g.cfg.Window / tick)
	share := g.budget.share()
	crowded, throttled := g.crowded.Swap(false) || g.waiting.Load() > 0, g.throttled.Swap(false)
	if throttled && share.canGrow() {
		g.outgrownAt = time.Now()
	}
	// When demand jumps, loads wait for turns and hold slots until this instance's share has grown. That is no overload.
	if throttled && time.Since(g.outgrownAt) < backlogFor {
		crowded, throttled = false, false
	}
	var crowding sample
	if crowded {
		crowding.crowded = 1
	}
	if throttled {
		crowding.throttled = 1
	}
	g.crowding = g.crowding.push(crowding, length)

	e := evidence{cfg: &g.cfg, all: slices.Clone(g.crowding), share: share.reach, behind: g.catchUp.behind.Swap(false)}
	e.redisDown = !g.redisDown.IsZero() && time.Since(g.redisDown) >= redisGrace
	for _, s := range g.sources {
		s.endTickLocked(length, g.estimated)
		e.all = e.all.plus(s.past)
		if !s.optional {
			e.core = e.core.plus(s.past)
		}
	}
	return e
}

// SetManual overrides the automatic level, or with nil returns to it.
func (g *Guard) SetManual(level *degrade.Level, reason string) {
	var manual *verdict
	if level != nil {
		manual = &verdict{*level, cmp.Or(reason, "set by hand")}
	}
	g.transition(func() { g.manual = manual })
}

func (g *Guard) inForceLocked() verdict {
	if g.manual != nil {
		return *g.manual
	}
	return verdict{g.auto.level, cmp.Or(g.auto.reason, "all is well")}
}

// transition is the one way in which the level in force changes. It runs update under g.mu.
func (g *Guard) transition(update func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	update()
	change, changed := g.publishLocked()
	if !changed {
		return
	}
	severity := slog.LevelInfo
	if change.To > change.From {
		severity = slog.LevelWarn
	}
	g.logger.Log(context.Background(), severity, "The level changed",
		"from", change.From, "to", change.To, "reason", change.Reason, "manual", change.Manual)
}

func (g *Guard) publishLocked() (change degrade.Change, changed bool) {
	now, manual := g.inForceLocked(), g.manual != nil
	change = degrade.Change{At: time.Now(), From: g.Level(), To: now.level, Reason: now.reason, Manual: manual}
	wasManual := g.byHand.Swap(manual)
	if change.From == change.To && manual == wasManual || g.closed {
		return change, false
	}
	if wasManual && !manual {
		change.Reason = "back to automatic: " + change.Reason
	}
	g.level.Store(int32(change.To))
	g.history = append(g.history[max(0, len(g.history)+1-historyLength):], change)
	select {
	case g.alerts <- change:
	default:
	}
	return change, true
}

// alert calls OnChange away from every lock, so that it may be slow or call the group.
func (g *Guard) alert() {
	for change := range g.alerts {
		if g.cfg.OnChange != nil {
			g.callOnChange(change)
		}
	}
}

func (g *Guard) callOnChange(change degrade.Change) {
	defer func() {
		if r := recover(); r != nil {
			g.logger.Error("OnChange panicked", "panic", r)
		}
	}()
	g.cfg.OnChange(change)
}
