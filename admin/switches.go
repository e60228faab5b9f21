package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/switches"
	"github.com/tiercache/tiercache/internal/units"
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

// cacheSwitchActions are those of a kind of switch that is set for all caches, or for the one that the route names.
func cacheSwitchActions(
	kind string, set func(*tiered.Group, context.Context, string, tiered.Switch) error, lift func(*tiered.Group, context.Context, string) error,
) map[string]action {
	return map[string]action{
		http.MethodPut: {run: func(h *handler, c *call) error {
			fields, err := c.readFields("for", "reason")
			if err != nil {
				return err
			}
			return h.set(c, switches.Label(switches.For(kind, c.name))+" is on", fields, func(ctx context.Context, sw tiered.Switch) error {
				return set(h.group, ctx, c.name, sw)
			})
		}},
		http.MethodDelete: {lifts: kind, run: func(h *handler, c *call) error {
			what := switches.Label(switches.For(kind, c.name)) + " is off"
			if still := h.cachesSwitched(kind, c.name); still != "" {
				what += ", but the one for " + still + " is still on"
			}
			return h.apply(c, what, func(ctx context.Context) error { return lift(h.group, ctx, c.name) })
		}},
	}
}

// cachesSwitched names what a switch of this kind is still on for, if lifting that of the given cache would not be enough.
func (h *handler) cachesSwitched(kind, lifted string) string {
	var names []string
	for _, sw := range h.group.Stats().Switches {
		if sw.Name == kind && (sw.Cache == "") != (lifted == "") {
			names = append(names, cmp.Or(sw.Cache, "all caches"))
		}
	}
	return strings.Join(names, " and ")
}

func (h *handler) hasSwitch(kind, cache string) bool {
	return slices.ContainsFunc(h.group.Stats().Switches, func(sw tiered.SwitchStatus) bool { return sw.Name == kind && sw.Cache == cache })
}

func (h *handler) set(c *call, what string, fields map[string]string, flip func(context.Context, tiered.Switch) error) error {
	sw := tiered.Switch{Reason: fields["reason"]}
	if text, ok := fields["for"]; ok {
		var err error
		if sw.For, err = time.ParseDuration(text); err != nil || sw.For <= 0 {
			return badRequest(`field "for" must be a positive duration such as "10m" or "1h30m", not %.40q; leave it out for no expiry`, text)
		}
		what += " for " + units.Duration(sw.For)
	}
	return h.changed(c, what, sw.Reason, flip(c.because(sw.Reason), sw))
}
