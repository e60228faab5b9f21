package guard

import (
	"math/bits"
	"time"
)

const (
	// leastHold is how many loads must be running for a climb in latency to be acted on.
	leastHold = 3
	// holdFor is the longest hold after a climb's first step. After later ones it is twice that.
	holdFor = 250 * time.Millisecond
	// leastStall is the least time without a load starting after which one may pass a lowered limit.
	leastStall = 50 * time.Millisecond
	// A lowered limit opens once it has held no load back for idleLimitAfter.
	idleLimitAfter = 2 * time.Second
	// Routine probes come after 2 s and then every probeEvery, or more rarely for slow queries, up to rarestProbe.
	probeEvery, rarestProbe = 4 * time.Second, 32 * time.Second
	// leastProbe is how long a routine probe lasts, so that those of a fleet overlap although its clocks differ a little.
	leastProbe = 200 * time.Millisecond
)

// limit is how many loads may run at once. gate.mu guards it.
//
// Slow queries are no overload, so latency alone never lowers it. It acts on one of two signs: latency
// climbs, or loads suffer and have been much quicker among fewer. It then finds the latency without a
// queue by a probe, and from there on it goes as TCP Vegas does.
//
// One instance of many cannot empty the database's queue alone. All see the first sign at about the
// same time, and later probes are timed by the wall clock, so that the fleet makes them together.
type limit struct {
	most    int
	present float64
	phase   phase

	started, ended uint64 // loads
	round          round
	latest         time.Duration // the floor of the last round, or the last latency from before a probe
	pressed        bool          // it has held a load back during this round or hold
	pressedAt      time.Time

	climb   climb
	profile profile
	probe   probe
	// next is when the phase ends by itself. For an open limit that is zero, unless loads suffer and nothing shows why.
	next time.Time

	base     latency       // without a queue in the database
	doubling bool          // latency has stayed at that since the last probe
	period   time.Duration // of routine probes
}

type phase uint8

const (
	// open is at MaxConcurrent.
	open phase = iota
	// holding keeps the number of loads where it is, until a climb is sure or has ended. That costs a healthy database a moment.
	holding
	// probing cuts the number of loads to a quarter or less, again and again while that halves their latency.
	probing
	// following grows while latency stays near the base, and shrinks when it does not.
	following
)

type latency struct{ floor, mean time.Duration }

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

// state is what the gate knows when a load ends.
type state struct {
	running, waiting int
	standing         bool // the queue for slots is losing loads
}

func (l *limit) slots() int { return int(l.present) }

// lowered reports whether the database is taken to be overloaded.
func (l *limit) lowered() bool { return l.phase >= probing }

// experimenting reports whether loads are held back only to see what that does.
func (l *limit) experimenting() bool { return l.phase == holding || l.phase == probing }

// reach is the most slots that there may soon be.
func (l *limit) reach() int {
	if l.phase == following && !l.doubling {
		return l.slots() + 1
	}
	return l.most
}

// stall is how long the loads that are running may keep all others waiting. A few slow queries would otherwise fill a low limit.
func (l *limit) stall() time.Duration { return max(leastStall, 2*l.latest) }

// start numbers a load.
func (l *limit) start() uint64 {
	l.started++
	return l.started
}

// press notes that the limit has held a load back.
func (l *limit) press(now time.Time) { l.pressed, l.pressedAt = true, now }

// advance makes the changes that are due with time.
func (l *limit) advance(running int, now time.Time) {
	switch {
	case l.lowered() && now.Sub(l.pressedAt) >= idleLimitAfter+2*l.latest:
		l.set(open, float64(l.most), now)
	case l.next.IsZero() || now.Before(l.next):
	case l.phase == open && running > 1:
		l.beginProbe(float64(running)/4, probe{}, now)
	case l.phase == holding:
		l.loosen(now)
	case l.phase == following:
		l.beginProbe(l.present/4, probe{until: l.next.Add(leastProbe)}, now)
	}
}

// skip is observe for a load whose latency says nothing.
func (l *limit) skip() { l.ended++ }

// observe takes a load's reading.
func (l *limit) observe(r reading, s state, now time.Time) {
	l.ended++
	r.overtook = int(int64(r.serial - l.ended))
	l.profile.add(r)
	if !l.lowered() {
		l.watchClimb(r, s, now)
	}
	if r.serial < l.round.first {
		if p := &l.probe; l.phase == probing && !p.routine() && !p.again {
			l.latest, p.before = r.took, max(p.before, r.took)
		}
		return
	}
	if l.round.add(r); !l.round.complete(now) {
		return
	}
	last := l.round
	l.latest, l.round = last.floor, round{first: last.first, began: now}
	switch l.phase {
	case open, holding:
		l.watchHarm(r.among, s.standing || 2*last.late > last.loads, now)
	case probing:
		l.descend(last.latency(), now)
	case following:
		l.follow(last.latency(), now)
	}
}

// watchClimb holds the limit at each step of a climb, and begins a probe once that is sure.
func (l *limit) watchClimb(r reading, s state, now time.Time) {
	c := &l.climb
	switch stepped := c.add(r, l.phase == holding); {
	case c.steps == 0 && l.phase == holding:
		l.endHold()
	case !stepped || !c.high() || s.running < leastHold && l.phase == open:
	case c.sure() && s.running+s.waiting >= r.among:
		l.latest = r.took
		l.beginProbe(float64(s.running)*min(0.25, c.foot.took.Seconds()/r.took.Seconds()), probe{foot: c.foot.took}, now)
	case l.phase == holding:
		l.hold(l.present, now)
	case s.running+1 < l.most:
		l.hold(float64(s.running+1), now)
	}
}

func (l *limit) hold(at float64, now time.Time) {
	lasts := min(max(leastStall, 3*l.climb.last.took), holdFor*time.Duration(min(l.climb.steps, 2)))
	l.phase, l.present, l.next, l.pressed = holding, at, now.Add(lasts), false
}

func (l *limit) endHold() { l.phase, l.present, l.next = open, float64(l.most), time.Time{} }

// loosen ends a hold in which the climb has gone no further. If loads are waiting,
// it lets twice as many run: in an overloaded database they make the next step.
func (l *limit) loosen(now time.Time) {
	if !l.pressed || 2*l.slots() >= l.most {
		l.endHold()
		return
	}
	l.climb.last.start = now // latency could not rise with time during the hold
	l.hold(2*l.present, now)
}

// watchHarm begins a probe if loads suffer and have been much quicker among fewer. If they have not, it
// sets a time for one all the same: those few may have been slow because of other instances' loads.
func (l *limit) watchHarm(among int, suffering bool, now time.Time) {
	switch suffering = suffering && among > 1; {
	case suffering && l.latest > 2*l.profile.withFewer(among)+noise:
		l.beginProbe(float64(among)/4, probe{}, now)
	case l.phase == holding:
	case !suffering:
		l.next = time.Time{}
	case l.next.IsZero():
		l.next = now.Add(rarestProbe + rarestProbe/2).Truncate(rarestProbe)
	}
}

func (l *limit) beginProbe(to float64, p probe, now time.Time) {
	p.before, p.resume = l.latest, l.present
	l.probe, l.pressedAt = p, now
	l.set(probing, to, now)
}

// descend ends a round of a probe.
func (l *limit) descend(found latency, now time.Time) {
	p := &l.probe
	helped := found.floor+found.mean+noise < p.before
	if helped && l.slots() > 1 {
		l.beginProbe(l.present/4, probe{until: p.until, foot: p.foot, again: true}, now)
		return
	}
	// Until two rounds agree, other instances may still be filling or draining the database's queue.
	if p.steady == 0 || (found.floor-p.steady).Abs() > found.mean/4+noise || now.Before(p.until) {
		p.steady = max(found.floor, 1)
		return
	}
	if p.foot > 0 && p.foot < found.floor { // only a probe that the fleet makes together can show that queries have become slower
		found = latency{p.foot, p.foot}
	}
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

// follow ends a round of a lowered limit. It keeps the wait in the database's queue to about half of a query's own time.
func (l *limit) follow(found latency, now time.Time) {
	l.base = latency{min(l.base.floor, found.floor), min(l.base.mean, found.mean)}
	queued, usual, next := found.floor-l.base.floor, l.base.mean, l.present
	if soon := now.Add(time.Second).Truncate(time.Second); queued > 4*usual+noise && soon.Before(l.next) {
		l.next = soon // the queries may have become slower
	}
	switch l.doubling = l.doubling && queued <= usual/4+noise; {
	case queued > usual/2+noise && found.mean > usual+usual/4:
		next *= max(0.5, min(0.9, 1.25*usual.Seconds()/(usual+queued).Seconds()))
	case l.pressed && l.doubling:
		next *= 2
	case l.pressed:
		next += max(0.25, next/8)
	}
	l.set(following, next, now)
}

// set begins a round at a new limit.
func (l *limit) set(next phase, to float64, now time.Time) {
	before := l.slots()
	l.phase, l.present, l.climb, l.pressed = next, max(1, min(to, float64(l.most))), climb{}, false
	// The loads that fill new slots start together, and the first of them meet no queue yet.
	l.round = round{first: l.started + 1 + uint64(max(l.slots()-before-1, 0)), began: now}
	if next != probing && l.slots() == l.most {
		l.phase, l.next, l.round.first = open, time.Time{}, 0
	}
}
