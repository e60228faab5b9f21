package guard

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

const (
	// redisGrace is how long Redis may be out of use before that raises the level.
	redisGrace = 750 * time.Millisecond
	// Demand must be above a limit in each of overloadSpans spans of spanTicks to raise the level.
	overloadSpans, spanTicks = 3, 2
	// Callers that wait for their turn ask no faster than they are served. So while
	// loads queue, demand above queuedShare of the rate counts as overload.
	queuedShare = 0.9
	// After overload, the level does not fall while demand over the last holdTicks is above holdShare of a limit.
	holdShare, holdTicks = 0.8, 8
)

// verdict is a level and why.
type verdict struct {
	level  degrade.Level
	cause  degrade.Cause
	reason string
}

// evidence is all that the automatic level depends on.
type evidence struct {
	cfg       *degrade.Config
	all, core series
	share     float64 // the most loads a second that this instance could get
	slots     int     // the present limit on loads at once
	redis     RedisState
	redisDown bool // it has been out of use for redisGrace
	behind    bool // an optional cache that is catching up found no room
}

// raises returns the highest level whose condition is met.
func (e evidence) raises() verdict {
	if recent, below := e.core.fallsBelow(e.cfg.SevereBelow, e.cfg.MinSample); below && e.redisDown {
		return verdict{degrade.Severe, degrade.CauseFailures, string(e.redis) + " and " + shortfall("core loads", recent, e.cfg.SevereBelow)}
	}
	if recent, below := e.core.fallsBelow(e.cfg.ErrorBelow, e.cfg.MinSample); below {
		return verdict{degrade.Error, degrade.CauseFailures, shortfall("core loads", recent, e.cfg.ErrorBelow)}
	}
	if reason := e.overload(); reason != "" {
		return verdict{degrade.Error, degrade.CauseOverload, reason}
	}
	if recent, below := e.all.fallsBelow(e.cfg.WarningBelow, e.cfg.MinSample); below {
		return verdict{degrade.Warning, degrade.CauseFailures, shortfall("loads", recent, e.cfg.WarningBelow)}
	}
	if e.redisDown {
		return verdict{degrade.Warning, degrade.CauseRedis, string(e.redis)}
	}
	return verdict{}
}

// confirmsError reports whether Error is called for even without the repeated failures of a few keys.
func (e evidence) confirmsError() bool {
	e.all, e.core = e.all.withoutRepeats(), e.core.withoutRepeats()
	return e.raises().level >= degrade.Error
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
	aboveRate, queued := e.share > 0, true
	for from := 0; from < ticks; from += spanTicks {
		aboveRate = aboveRate && e.demandRate(from, spanTicks) > e.share
		queued = queued && e.all.sum(from, from+spanTicks).throttled > 0
	}
	demand, turns := float64(e.all.sum(0, ticks).demand), e.share*(ticks*tick).Seconds()
	wanted := "demand of " + figure(e.demandRate(0, ticks)) + " loads a second"
	switch {
	case aboveRate && demand > turns+chance(turns):
		return fmt.Sprintf("%s is above this instance's %s", wanted, figure(e.share))
	case queued && demand > queuedShare*turns:
		return fmt.Sprintf("%s has used up this instance's %s", wanted, figure(e.share))
	case e.all.sum(0, ticks).crowded == ticks && e.slots < e.cfg.MaxConcurrent:
		return wanted + " is more than the database can answer"
	case e.all.sum(0, ticks).crowded == ticks:
		return fmt.Sprintf("%s needs more than the %d slots", wanted, e.slots)
	}
	return ""
}

// figure writes a rate as a whole number from 100 on, and below that with three digits, so that a small one is never 0.
func figure(rate float64) string {
	if rate <= 0 {
		return "0"
	}
	scale := math.Pow(10, max(0, 2-math.Floor(math.Log10(rate))))
	return strconv.FormatFloat(math.Round(rate*scale)/scale, 'f', -1, 64)
}

func (e evidence) demandRate(from, ticks int) float64 {
	return float64(e.all.sum(from, from+ticks).demand) / (time.Duration(ticks) * tick).Seconds()
}

// staysLoaded reports whether demand is still near a limit. estimated is set
// if that rests only on how long loads took in the past.
func (e evidence) staysLoaded() (loaded, estimated bool) {
	recent := e.all.sum(0, holdTicks)
	demand := max(e.demandRate(0, holdTicks), e.demandRate(0, len(e.all)))
	if e.share > 0 && demand > holdShare*e.share || recent.crowded > holdTicks/2 {
		return true, false
	}
	estimated = recent.work.Seconds()/(holdTicks*tick).Seconds() > holdShare*float64(e.slots)
	return estimated, estimated
}

// holds returns the highest level that it is too early to leave. Its conditions
// are wider than those of raises, so that the level does not flap at a threshold.
func (e evidence) holds(overloaded bool) degrade.Level {
	switch {
	case e.redisDown && e.core.staysNear(e.cfg.SevereBelow):
		return degrade.Severe
	case overloaded || e.core.staysNear(e.cfg.ErrorBelow):
		return degrade.Error
	case e.behind || e.all.staysNear(e.cfg.WarningBelow):
		return degrade.Warning
	}
	return degrade.Normal
}
