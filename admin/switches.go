package admin

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/switches"
	"github.com/tiercache/tiercache/tiered"
)

func (h *handler) setLevel(c *call) error {
	fields, err := c.readFields("level", "for", "reason")
	if err != nil {
		return err
	}
	name, ok := fields["level"]
	if !ok {
		return badRequest(`field "level" is required, as in {"level": "error"}`)
	}
	var level degrade.Level
	if err := level.UnmarshalText([]byte(name)); err != nil {
		return badRequest(`field "level": %v`, err)
	}
	return h.set(c, "The level is set to "+level.String(), fields, func(ctx context.Context, sw tiered.Switch) error {
		return h.group.SetLevel(ctx, level, sw)
	})
}

func (h *handler) liftLevel(c *call) error {
	return h.apply(c, "The level is automatic", h.group.LiftLevel)
}

func (h *handler) setRate(c *call) error {
	fields, err := c.readFields("rate", "for", "reason")
	if err != nil {
		return err
	}
	text, ok := fields["rate"]
	if !ok {
		return badRequest(`field "rate" is required, as in {"rate": 500}`)
	}
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil || rate <= 0 || rate > switches.MaxRate {
		return badRequest(`field "rate" must be a number of loads a second above 0 and at most %d, not %.40s`, switches.MaxRate, text)
	}
	return h.set(c, "The fleet's rate is "+text+" loads a second", fields, func(ctx context.Context, sw tiered.Switch) error {
		return h.group.SetRate(ctx, rate, sw)
	})
}

func (h *handler) liftRate(c *call) error {
	return h.apply(c, "The rate is as configured", h.group.LiftRate)
}

func (h *handler) setBypassRedis(c *call) error {
	fields, err := c.readFields("for", "reason")
	if err != nil {
		return err
	}
	return h.set(c, "Redis is bypassed", fields, h.group.SetBypassRedis)
}

func (h *handler) liftBypassRedis(c *call) error {
	return h.apply(c, "Redis is no longer bypassed", h.group.LiftBypassRedis)
}

func (h *handler) setStatic(c *call) error {
	fields, err := c.readFields("for", "reason")
	if err != nil {
		return err
	}
	return h.set(c, staticLabel(c.name)+" is on", fields, func(ctx context.Context, sw tiered.Switch) error {
		return h.group.SetStatic(ctx, c.name, sw)
	})
}

func (h *handler) liftStatic(c *call) error {
	what := staticLabel(c.name) + " is off"
	if c.name != "" && h.hasStaticSwitch("") {
		what += ", but the one for all caches is still on"
	}
	return h.apply(c, what, func(ctx context.Context) error { return h.group.LiftStatic(ctx, c.name) })
}

func staticLabel(cache string) string {
	if cache == "" {
		return "The static switch for all caches"
	}
	return "The static switch for " + cache
}

func (h *handler) hasStaticSwitch(cache string) bool {
	return slices.ContainsFunc(h.group.Stats().Switches, func(sw tiered.SwitchStatus) bool {
		return sw.Name == "static" && sw.Cache == cache
	})
}

func (h *handler) set(c *call, what string, fields map[string]string, flip func(context.Context, tiered.Switch) error) error {
	sw := tiered.Switch{Reason: fields["reason"]}
	if text, ok := fields["for"]; ok {
		var err error
		if sw.For, err = time.ParseDuration(text); err != nil || sw.For <= 0 {
			return badRequest(`field "for" must be a positive duration such as "10m" or "1h30m", not %.40q; leave it out for no expiry`, text)
		}
		what += " for " + sw.For.String()
	}
	return h.changed(c, what, sw.Reason, flip(c.r.Context(), sw))
}

// apply makes a change that has no settings.
func (h *handler) apply(c *call, what string, change func(context.Context) error, details ...slog.Attr) error {
	reason, err := c.readReason()
	if err != nil {
		return err
	}
	return h.changed(c, what, reason, change(c.r.Context()), details...)
}
