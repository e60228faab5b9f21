package degrade

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"
)

const historyLength = 64

// watch sets the automatic level, once a tick.
func (g *Guard) watch(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for estimated := false; ; {
		select {
		case <-ticker.C:
			estimated = g.judge(estimated)
		case <-ctx.Done():
			g.mu.Lock()
			defer g.mu.Unlock()
			close(g.alerts)
			g.closed = true
			return
		}
	}
}

func (g *Guard) judge(wasEstimated bool) (estimated bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.gather(wasEstimated)
	raised := e.raises()
	loaded, estimated := e.staysLoaded()
	g.overloaded = e.overload() != "" || g.overloaded && g.auto.level >= Error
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
		if current == Error {
			g.catchUp.begin()
		}
	}
	g.catchUp.update(g.auto.level, e.behind, g.cfg.Calm)

	everyone := e.redisDown || g.overloaded
	for _, s := range g.sources {
		s.affected.Store(g.auto.level > Normal && (everyone || s.affected.Load() || s.past.staysNear(g.cfg.WarningBelow)))
	}
	g.publish()
	return estimated && g.overloaded
}

// gather ends the tick.
func (g *Guard) gather(estimated bool) evidence {
	length := int(g.cfg.Window / tick)
	var crowding sample
	if g.crowded.Swap(false) || g.waiting.Load() > 0 {
		crowding.crowded = 1
	}
	if g.throttled.Swap(false) {
		crowding.throttled = 1
	}
	g.crowding = g.crowding.push(crowding, length)

	e := evidence{cfg: &g.cfg, all: slices.Clone(g.crowding), behind: g.catchUp.behind.Swap(false)}
	e.redisDown = !g.redisDown.IsZero() && time.Since(g.redisDown) >= redisGrace
	e.share, _ = g.budget.share()
	for _, s := range g.sources {
		s.past = s.past.push(s.endTick(estimated), length)
		e.all = e.all.plus(s.past)
		if !s.optional {
			e.core = e.core.plus(s.past)
		}
	}
	return e
}

// SetManual overrides the automatic level, or with nil returns to it.
func (g *Guard) SetManual(level *Level, reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.manual = nil
	if level != nil {
		g.manual = &verdict{*level, cmp.Or(reason, "set by hand")}
	}
	g.publish()
}

func (g *Guard) inForce() verdict {
	if g.manual != nil {
		return *g.manual
	}
	return verdict{g.auto.level, cmp.Or(g.auto.reason, "all is well")}
}

// publish is the one place where the level in force changes.
func (g *Guard) publish() {
	now, manual := g.inForce(), g.manual != nil
	change := Change{At: time.Now(), From: g.Level(), To: now.level, Reason: now.reason, Manual: manual}
	wasManual := g.byHand.Swap(manual)
	if change.From == change.To && manual == wasManual || g.closed {
		return
	}
	if wasManual && !manual {
		change.Reason = "back to automatic: " + change.Reason
	}
	g.level.Store(int32(change.To))
	g.history = append(g.history[max(0, len(g.history)+1-historyLength):], change)

	severity := slog.LevelInfo
	if change.To > change.From {
		severity = slog.LevelWarn
	}
	g.logger.Log(context.Background(), severity, "The level changed",
		"from", change.From, "to", change.To, "reason", change.Reason, "manual", manual)
	select {
	case g.alerts <- change:
	default:
	}
}

// alert calls OnChange away from every lock, so that it may be slow or call the group.
func (g *Guard) alert() {
	for change := range g.alerts {
		if g.cfg.OnChange != nil {
			g.callOnChange(change)
		}
	}
}

func (g *Guard) callOnChange(change Change) {
	defer func() {
		if r := recover(); r != nil {
			g.logger.Error("OnChange panicked", "panic", r)
		}
	}()
	g.cfg.OnChange(change)
}
