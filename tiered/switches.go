package tiered

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/internal/switches"
	"github.com/tiercache/tiercache/internal/units"
)

// MaxReasonBytes is the longest that a switch's reason may be.
const MaxReasonBytes = journal.MaxTextBytes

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
	// Name is "level", "rate", "bypass-redis", "static" or "pass-through".
	Name string `json:"name"`
	// Cache is set if a static or pass-through switch is for one cache.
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
func (g *Group) LiftLevel(ctx context.Context) error { return g.lift(ctx, switches.Level) }

// SetRate replaces [degrade.Config.Rate], the loads a second of the whole fleet, whether or
// not one is configured. Burst changes in proportion.
func (g *Group) SetRate(ctx context.Context, rate float64, sw Switch) error {
	if valid := rate > 0 && rate <= switches.MaxRate; !valid {
		return fmt.Errorf("tiered: the rate is %v; it must be above 0 and at most %d", rate, switches.MaxRate)
	}
	return g.set(ctx, switches.Rate, switches.Value{Rate: rate}, sw)
}

// LiftRate returns to the configured Rate.
func (g *Group) LiftRate(ctx context.Context) error { return g.lift(ctx, switches.Rate) }

// SetBypassRedis makes reads and fills act as if Redis were down, to rehearse
// an outage. Writes, the log and switches go on.
func (g *Group) SetBypassRedis(ctx context.Context, sw Switch) error {
	return g.set(ctx, switches.Bypass, switches.Value{}, sw)
}

// LiftBypassRedis undoes [Group.SetBypassRedis].
func (g *Group) LiftBypassRedis(ctx context.Context) error { return g.lift(ctx, switches.Bypass) }

// SetStatic is for when the data itself is wrong: only Fallback answers, or
// else [ErrUnavailable]. It applies to the named cache, or with "" to all. Writes go on.
func (g *Group) SetStatic(ctx context.Context, cache string, sw Switch) error {
	return g.setFor(ctx, switches.Static, cache, sw)
}

// LiftStatic undoes [Group.SetStatic] for the same name.
func (g *Group) LiftStatic(ctx context.Context, cache string) error {
	return g.liftFor(ctx, switches.Static, cache)
}

// SetPassThrough takes the named cache, or with "" every cache, out of the path of reads. Use it to
// adopt the cache before you trust it, or to rule it out in an incident. The database must be able to bear all reads.
//
// Each read then gets the result of a query that began after the read did, within the database's budget. The reads of a key that
// arrive during one query wait for it to end and share the next, so a read can take as long as two queries. If the first fails, so do they.
// A read asks neither tier nor the filter, stores nothing, and gets no stale value. ValidKey and Fallback still apply, and
// [Cache.GetIfPresent] finds nothing. Writes still invalidate, and [Cache.Set] and [Cache.Update] do no more than that.
//
// The entries stay, and a warm-up can add to them, so clear the cache before you lift the switch if they may be wrong.
// Other caches go on caching what their loaders read from this one. A static switch overrules this one.
func (g *Group) SetPassThrough(ctx context.Context, cache string, sw Switch) error {
	return g.setFor(ctx, switches.PassThrough, cache, sw)
}

// LiftPassThrough undoes [Group.SetPassThrough] for the same name.
func (g *Group) LiftPassThrough(ctx context.Context, cache string) error {
	return g.liftFor(ctx, switches.PassThrough, cache)
}

func (g *Group) setFor(ctx context.Context, kind, cache string, sw Switch) error {
	if err := g.checkCacheName(cache); err != nil {
		return err
	}
	return g.set(ctx, switches.For(kind, cache), switches.Value{}, sw)
}

func (g *Group) liftFor(ctx context.Context, kind, cache string) error {
	name := switches.For(kind, cache)
	// A switch that another instance set can be lifted even where its cache is unknown.
	if _, known := g.switches.All()[name]; !known {
		if err := g.checkCacheName(cache); err != nil {
			return err
		}
	}
	return g.lift(ctx, name)
}

func (g *Group) checkCacheName(cache string) error {
	if cache != "" && g.cacheNamed(cache) == nil {
		return fmt.Errorf("tiered: the group has no cache %.120q", cache)
	}
	return nil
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
	now, noted := time.Now(), journal.Entry{Action: journal.Set, Message: switches.Label(name) + " is set", Reason: sw.Reason}
	if value.Level != nil {
		noted.Message += " to " + value.Level.String()
	} else if value.Rate > 0 {
		noted.Message += " to " + strconv.FormatFloat(value.Rate, 'f', -1, 64) + " loads a second"
	}
	if sw.For > 0 {
		noted.Until = now.Add(sw.For)
		noted.Message += " for " + units.Duration(sw.For)
	}
	encoded, err := switches.Encode(name, value, sw.Reason, now, noted.Until)
	if err != nil {
		return err
	}
	return g.flip(ctx, name, encoded, noted)
}

func (g *Group) lift(ctx context.Context, name string) error {
	return g.flip(ctx, name, "", journal.Entry{Action: journal.Lift, Message: switches.Label(name) + " is lifted"})
}

func (g *Group) flip(ctx context.Context, name, setting string, noted journal.Entry) error {
	if !g.life.enter() {
		return ErrClosed
	}
	defer g.life.leave()
	noted.Subject, noted.Cache = switches.Split(name)
	noted.At = g.switches.Flip(name, setting)
	g.switches.Apply()
	if err := g.redis.ShareSwitches(ctx); err != nil {
		g.journal.Note(ctx, noted, func() bool { return g.switches.Shared(name) })
		return pending(err)
	}
	g.journal.Note(ctx, noted, nil)
	g.journal.Send(ctx)
	return nil
}

// applySwitches puts the switches that are on into effect. It also disables the caches of a closed group.
func (g *Group) applySwitches(on map[string]switches.Status) {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, bypass := on[switches.Bypass]
	g.switches.Bypass.Store(bypass)
	g.reportRedisLocked()
	g.guard.SetManual(on[switches.Level].Level, on[switches.Level].Reason)
	g.guard.SetRate(on[switches.Rate].Rate)
	isOn := func(kind, cache string) bool {
		_, forAll := on[kind]
		_, forCache := on[switches.For(kind, cache)]
		return forAll || forCache
	}
	for _, c := range g.allCaches() {
		c.setMode(isOn(switches.Static, c.Name()) || g.life.ended(), isOn(switches.PassThrough, c.Name()))
	}
}
