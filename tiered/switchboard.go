package tiered

import (
	"encoding/json"
	"log/slog"
	"strings"
	"time"
)

// applySwitches is the one place where switches take effect, whether they were
// flipped here or elsewhere, or have expired. It also bars the caches of a closed group.
func (g *Group) applySwitches() {
	g.mu.Lock()
	defer g.mu.Unlock()
	on := g.switchesOn()
	for name, sw := range on {
		if was, ok := g.switches[name]; !ok || !was.Since.Equal(sw.Since) {
			until := slog.Time("until", sw.Until)
			if sw.Until.IsZero() {
				until = slog.String("until", "lifted")
			}
			g.logger.Warn("A switch is on", "switch", name, "reason", sw.Reason, until)
		}
	}
	for name := range g.switches {
		if _, ok := on[name]; !ok {
			g.logger.Info("A switch is off", "switch", name)
		}
	}
	g.switches = on

	_, bypass := on[bypassSwitch]
	g.board.Bypass.Store(bypass)
	g.reportRedis()
	g.guard.SetManual(on[levelSwitch].Level, on[levelSwitch].Reason)
	_, allStatic := on[staticSwitch]
	for _, c := range g.members() {
		_, static := on[staticName(c.Name())]
		c.bar(static || allStatic || g.isClosed())
	}
	g.awaitExpiry()
}

func (g *Group) switchesOn() map[string]SwitchStatus {
	on := map[string]SwitchStatus{}
	for name, sw := range g.board.All() {
		var s setting
		if json.Unmarshal([]byte(sw.Setting), &s) != nil || !s.Until.IsZero() && !time.Now().Before(s.Until) {
			continue
		}
		kind, cache, _ := strings.Cut(name, ":")
		on[name] = SwitchStatus{Name: kind, Cache: cache, Level: s.Level, Reason: s.Reason, Since: s.Since, Until: s.Until, Shared: sw.Shared}
	}
	return on
}

func (g *Group) awaitExpiry() {
	if g.nextExpiry != nil {
		g.nextExpiry.Stop()
	}
	var next time.Time
	for _, sw := range g.switches {
		if !sw.Until.IsZero() && (next.IsZero() || sw.Until.Before(next)) {
			next = sw.Until
		}
	}
	if !next.IsZero() && !g.isClosed() {
		g.nextExpiry = time.AfterFunc(time.Until(next), g.applySwitches)
	}
}
