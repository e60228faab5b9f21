package tiered

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/switches"
	"github.com/tiercache/tiercache/internal/units"
)

// MaxReasonBytes is the longest that a switch's reason may be.
const MaxReasonBytes = 1024

// Switch says why a manual switch is set, and for how long.
//
// A switch takes effect in this process at once, and reaches every instance
// through Redis, those that start later too. If Redis cannot be reached, the
// method returns [ErrPending] and the switch spreads when Redis returns.
type Switch struct {
	Reason string
	// For is when the switch lifts itself. The default is never.
	For time.Duration
}

// SwitchStatus is a switch that is on.
type SwitchStatus struct {
	// Name is "level", "rate", "bypass-redis" or "static".
	Name string `json:"name"`
	// Cache is set if a static switch is for one cache.
	Cache string `json:"cache,omitempty"`
	// Level is set for the level switch.
	Level *degrade.Level `json:"level,omitempty"`
	// Rate is set for the rate switch.
	Rate   float64   `json:"rate,omitempty"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Until is zero if the switch stays until it is lifted.
	Until time.Time `json:"until,omitzero"`
	// Shared is set once Redis has the switch.
	Shared bool `json:"shared"`
}

// SetLevel overrides the automatic level.
func (g *Group) SetLevel(ctx context.Context, level degrade.Level, sw Switch) error {
	if level < degrade.Normal || level > degrade.Severe {
		return fmt.Errorf("tiered: there is no %v", level)
	}
	return g.set(ctx, switches.Level, switches.Value{Level: &level}, sw)
}

// LiftLevel returns to the automatic level.
func (g *Group) LiftLevel(ctx context.Context) error { return g.flip(ctx, switches.Level, "") }

// SetRate replaces [degrade.Config.Rate], the loads a second of the whole fleet, whether or
// not one is configured. Burst changes in proportion.
func (g *Group) SetRate(ctx context.Context, rate float64, sw Switch) error {
	if valid := rate > 0 && rate <= switches.MaxRate; !valid {
		return fmt.Errorf("tiered: the rate is %v; it must be above 0 and at most %d", rate, switches.MaxRate)
	}
	return g.set(ctx, switches.Rate, switches.Value{Rate: rate}, sw)
}

// LiftRate returns to the configured Rate.
func (g *Group) LiftRate(ctx context.Context) error { return g.flip(ctx, switches.Rate, "") }

// SetBypassRedis makes reads and fills act as if Redis were down, to rehearse
// an outage. Writes, the log and switches go on.
func (g *Group) SetBypassRedis(ctx context.Context, sw Switch) error {
	return g.set(ctx, switches.Bypass, switches.Value{}, sw)
}

// LiftBypassRedis undoes [Group.SetBypassRedis].
func (g *Group) LiftBypassRedis(ctx context.Context) error { return g.flip(ctx, switches.Bypass, "") }

// SetStatic is for when the data itself is wrong: only Fallback answers, or
// else [ErrUnavailable]. It applies to the named cache, or with "" to all. Writes go on.
func (g *Group) SetStatic(ctx context.Context, cache string, sw Switch) error {
	if cache != "" && g.cacheNamed(cache) == nil {
		return fmt.Errorf("tiered: the group has no cache %.120q", cache)
	}
	return g.set(ctx, switches.StaticFor(cache), switches.Value{}, sw)
}

// LiftStatic undoes [Group.SetStatic] for the same name.
func (g *Group) LiftStatic(ctx context.Context, cache string) error {
	// A switch that another instance set can be lifted even where its cache is unknown.
	if _, known := g.switches.All()[switches.StaticFor(cache)]; !known && cache != "" && g.cacheNamed(cache) == nil {
		return fmt.Errorf("tiered: the group has no cache %.120q", cache)
	}
	return g.flip(ctx, switches.StaticFor(cache), "")
}

func (g *Group) set(ctx context.Context, name string, value switches.Value, sw Switch) error {
	if len(sw.Reason) > MaxReasonBytes {
		return fmt.Errorf("tiered.Switch: field Reason has %d bytes; the limit is %d", len(sw.Reason), MaxReasonBytes)
	}
	if sw.For < 0 {
		return errors.New("tiered.Switch: field For must not be negative")
	}
	if err := units.CheckWait("For", sw.For); err != nil {
		return fmt.Errorf("tiered.Switch: %w", err)
	}
	encoded, err := switches.Encode(value, sw.Reason, sw.For)
	if err != nil {
		return err
	}
	return g.flip(ctx, name, encoded)
}

func (g *Group) flip(ctx context.Context, name, setting string) error {
	if !g.life.enter() {
		return ErrClosed
	}
	defer g.life.leave()
	g.switches.Flip(name, setting)
	g.switches.Apply()
	return pending(g.redis.ShareSwitches(ctx))
}

// obey puts the switches that are on into effect. It also disables the caches of a closed group.
func (g *Group) applySwitches(on map[string]switches.Status) {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, bypass := on[switches.Bypass]
	g.switches.Bypass.Store(bypass)
	g.reportRedisLocked()
	g.guard.SetManual(on[switches.Level].Level, on[switches.Level].Reason)
	g.guard.SetRate(on[switches.Rate].Rate)
	_, allStatic := on[switches.Static]
	for _, c := range g.allCaches() {
		_, static := on[switches.StaticFor(c.Name())]
		c.disable(static || allStatic || g.life.ended())
	}
}
