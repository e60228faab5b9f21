package degrade

import (
	"fmt"
	"time"
)

const (
	// redisGrace lets Redis's breaker open for a moment without an alert.
	redisGrace = 750 * time.Millisecond
	// Demand must be above a limit in each of overloadSpans spans of spanTicks to raise the level.
	overloadSpans, spanTicks = 3, 2
	// It holds the level while it is above holdShare of a limit over holdTicks.
	holdShare, holdTicks = 0.8, 8
)

// verdict is a level and why.
type verdict struct {
	level  Level
	reason string
}

// evidence is all that the automatic level depends on.
type evidence struct {
	cfg       *Config
	all, core series
	share     float64
	redisDown bool
}

// raises returns the highest level whose condition is met.
func (e evidence) raises() verdict {
	if recent, below := e.core.fallsBelow(e.cfg.SevereBelow, e.cfg.MinSample); below && e.redisDown {
		return verdict{Severe, "Redis is down and " + shortfall("core loads", recent, e.cfg.SevereBelow)}
	}
	if recent, below := e.core.fallsBelow(e.cfg.ErrorBelow, e.cfg.MinSample); below {
		return verdict{Error, shortfall("core loads", recent, e.cfg.ErrorBelow)}
	}
	if reason := e.overload(); reason != "" {
		return verdict{Error, reason}
	}
	if recent, below := e.all.fallsBelow(e.cfg.WarningBelow, e.cfg.MinSample); below {
		return verdict{Warning, shortfall("loads", recent, e.cfg.WarningBelow)}
	}
	if e.redisDown {
		return verdict{Warning, "Redis is down or bypassed"}
	}
	return verdict{}
}

func shortfall(what string, recent sample, threshold float64) string {
	return fmt.Sprintf("%d of the last %d %s succeeded (%.1f%%, below %.4g%%)",
		recent.succeeded, recent.loads(), what, 100*recent.success(), 100*threshold)
}

// overload says which limit demand has stayed above, if any.
func (e evidence) overload() string {
	if e.all.sum(0, len(e.all)).demand < e.cfg.MinSample {
		return ""
	}
	const ticks = overloadSpans * spanTicks
	aboveRate := e.share > 0
	for from := 0; from < ticks; from += spanTicks {
		aboveRate = aboveRate && e.demandRate(from, spanTicks) > e.share
	}
	switch {
	case aboveRate:
		return fmt.Sprintf("demand of %.0f loads a second is above this instance's %.4g", e.demandRate(0, ticks), e.share)
	case e.all.sum(0, ticks).crowded == ticks:
		return fmt.Sprintf("demand of %.0f loads a second needs more than the %d slots", e.demandRate(0, ticks), e.cfg.MaxConcurrent)
	}
	return ""
}

func (e evidence) demandRate(from, ticks int) float64 {
	return float64(e.all.sum(from, from+ticks).demand) / (time.Duration(ticks) * tick).Seconds()
}

// staysLoaded reports whether demand is still near a limit. estimated is set
// if that rests only on how long loads took in the past.
func (e evidence) staysLoaded() (loaded, estimated bool) {
	recent := e.all.sum(0, holdTicks)
	if e.share > 0 && e.demandRate(0, holdTicks) > holdShare*e.share || recent.crowded > holdTicks/2 {
		return true, false
	}
	estimated = recent.work.Seconds()/(holdTicks*tick).Seconds() > holdShare*float64(e.cfg.MaxConcurrent)
	return estimated, estimated
}

// holds returns the highest level that it is too early to leave. Its conditions
// are wider than those of raises, so that the level does not flap at a threshold.
func (e evidence) holds(overloaded bool) Level {
	switch {
	case e.redisDown && e.core.staysNear(e.cfg.SevereBelow):
		return Severe
	case overloaded || e.core.staysNear(e.cfg.ErrorBelow):
		return Error
	case e.all.staysNear(e.cfg.WarningBelow):
		return Warning
	}
	return Normal
}
