package guard

import (
	"math/bits"
	"time"
)

const (
	// Routine probes come after 2 s and then every probeEvery, or more rarely for slow queries, up to rarestProbe.
	probeEvery, rarestProbe = 4 * time.Second, 32 * time.Second
	// leastProbe is how long a routine probe lasts, so that those of a fleet overlap although its clocks differ a little.
	leastProbe = 200 * time.Millisecond
)

// probe is the state of that phase.
type probe struct {
	before time.Duration // the latency before the last cut
	again  bool          // that was not the first
	steady time.Duration // the floor of the last round since then; 0 if there was none
	// A routine probe lasts until a time, and then resumes the limit from before its last cut.
	until  time.Time
	resume float64
	// foot is the latency before the climb that began the probe, if one did.
	foot time.Duration
}

func (p *probe) routine() bool { return !p.until.IsZero() }

func (l *limit) beginProbe(to float64, p probe, now time.Time) {
	p.before, p.resume = l.latest, l.present
	l.probe, l.pressedAt = p, now
	l.set(probing, to, now)
}

// descend ends a round of a probe.
func (l *limit) descend(found latency, now time.Time) {
	p := &l.probe
	helped := found.floor+found.mean+l.spread.usual+noise < p.before
	if helped && l.slots() > 1 {
		l.beginProbe(l.present/4, probe{until: p.until, foot: p.foot, again: true}, now)
		return
	}
	// Until two rounds agree, other instances may still be filling or draining the database's queue.
	if p.steady == 0 || (found.floor-p.steady).Abs() > found.mean/4+l.spread.usual+noise || now.Before(p.until) {
		p.steady = max(found.floor, 1)
		return
	}
	if p.foot > 0 && p.foot < found.floor { // only a probe that the fleet makes together can show that queries have become slower
		found = latency{p.foot, p.foot}
	}
	found = l.atMost(found)
	next := p.resume
	if !p.routine() {
		l.period = time.Second
	}
	if l.doubling = helped || !p.routine(); l.doubling {
		next = 2 * float64(l.slots())
	}
	l.doubling, l.base = l.doubling || found.floor > l.base.floor+l.base.mean, found
	l.set(following, next, now)
	if l.phase == following {
		period := min(max(min(2*l.period, max(probeEvery, 32*found.mean)), 16*found.mean), rarestProbe)
		l.period = time.Second << (bits.Len64(uint64(period/time.Second)) - 1) // so that the periods in a fleet divide one another
		l.next = now.Add(l.period + l.period/4).Truncate(l.period)
	}
}
