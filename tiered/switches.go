package tiered

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// MaxReasonBytes is the longest that a switch's reason may be.
const MaxReasonBytes = 1024

const (
	levelSwitch  = "level"
	bypassSwitch = "bypass-redis"
	staticSwitch = "static"
)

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
	// Name is "level", "bypass-redis" or "static".
	Name string `json:"name"`
	// Cache is set if a static switch is for one cache.
	Cache string `json:"cache,omitempty"`
	// Level is set for the level switch.
	Level  *degrade.Level `json:"level,omitempty"`
	Reason string         `json:"reason"`
	Since  time.Time      `json:"since"`
	// Until is zero if the switch stays until it is lifted.
	Until time.Time `json:"until,omitzero"`
	// Shared is set once Redis has the switch.
	Shared bool `json:"shared"`
}

// setting is a switch as Redis stores it. A lifted switch has an empty one.
type setting struct {
	Level  *degrade.Level `json:"level,omitempty"`
	Reason string         `json:"reason"`
	Since  time.Time      `json:"since"`
	Until  time.Time      `json:"until,omitzero"`
}

// SetLevel overrides the automatic level.
func (g *Group) SetLevel(ctx context.Context, level degrade.Level, sw Switch) error {
	if level < degrade.Normal || level > degrade.Severe {
		return fmt.Errorf("tiered: there is no %v", level)
	}
	return g.set(ctx, levelSwitch, &level, sw)
}

// LiftLevel returns to the automatic level.
func (g *Group) LiftLevel(ctx context.Context) error { return g.flip(ctx, levelSwitch, "") }

// SetBypassRedis makes reads and fills act as if Redis were down, to rehearse
// an outage. Writes, the log and switches go on.
func (g *Group) SetBypassRedis(ctx context.Context, sw Switch) error {
	return g.set(ctx, bypassSwitch, nil, sw)
}

// LiftBypassRedis undoes [Group.SetBypassRedis].
func (g *Group) LiftBypassRedis(ctx context.Context) error { return g.flip(ctx, bypassSwitch, "") }

// SetStatic is for when the data itself is wrong: only Fallback answers, or
// else [ErrUnavailable]. It applies to the named cache, or with "" to all. Writes go on.
func (g *Group) SetStatic(ctx context.Context, cache string, sw Switch) error {
	if cache != "" && g.member(cache) == nil {
		return fmt.Errorf("tiered: the group has no cache %.120q", cache)
	}
	return g.set(ctx, staticName(cache), nil, sw)
}

// LiftStatic undoes [Group.SetStatic] for the same name.
func (g *Group) LiftStatic(ctx context.Context, cache string) error {
	// A switch that another instance set can be lifted even where its cache is unknown.
	if _, known := g.board.All()[staticName(cache)]; !known && cache != "" && g.member(cache) == nil {
		return fmt.Errorf("tiered: the group has no cache %.120q", cache)
	}
	return g.flip(ctx, staticName(cache), "")
}

func staticName(cache string) string {
	if cache == "" {
		return staticSwitch
	}
	return staticSwitch + ":" + cache
}

func (g *Group) set(ctx context.Context, name string, level *degrade.Level, sw Switch) error {
	if len(sw.Reason) > MaxReasonBytes {
		return fmt.Errorf("tiered.Switch: field Reason has %d bytes; the limit is %d", len(sw.Reason), MaxReasonBytes)
	}
	if sw.For < 0 {
		return errors.New("tiered.Switch: field For must not be negative")
	}
	s := setting{Level: level, Reason: sw.Reason, Since: time.Now().UTC()}
	if sw.For > 0 {
		s.Until = s.Since.Add(sw.For)
	}
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return g.flip(ctx, name, string(encoded))
}

func (g *Group) flip(ctx context.Context, name, setting string) error {
	if !g.enter() {
		return ErrClosed
	}
	defer g.work.Done()
	g.board.Flip(name, setting)
	g.applySwitches()
	if g.store == nil {
		return nil
	}
	return pending(g.store.ShareSwitches(ctx))
}
