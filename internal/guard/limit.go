package guard

import "time"

const (
	// leastStall is the least time without a load starting after which one may pass a lowered limit.
	leastStall = 50 * time.Millisecond
	// A lowered limit opens once it has held no load back for idleLimitAfter.
	idleLimitAfter = 2 * time.Second
)

// limit is how many loads may run at once. gate.mu guards it.
//
// Slow queries are no overload, so latency alone never lowers it. It acts on one of two signs: latency
// climbs, or loads suffer and have been much quicker among fewer (onset.go). It then finds the latency
// without a queue by a probe (probe.go), and from there on it goes as TCP Vegas does.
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
	refusing       bool // when the last load ended, the queue for slots was losing loads

	climb   climb
	profile profile
	spread  spread
	probe   probe
	// next is when the phase ends by itself. For an open limit that is zero, unless loads are refused and nothing shows why.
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
	case l.phase == open && now.Sub(l.round.began) > idleLimitAfter+2*l.latest:
		l.next = time.Time{} // the loads that suffered are long past
	case l.phase == open && running > 1:
		l.beginProbe(float64(running)/4, probe{}, now)
	case l.phase == holding:
		l.loosen(now)
	case l.phase == following && !l.refusing: // a probe would be the only cause of refusals
		l.next = now.Add(l.period).Truncate(l.period)
	case l.phase == following:
		l.beginProbe(l.present/4, probe{until: l.next.Add(leastProbe)}, now)
	}
}

// skip is observe for a load whose latency says nothing.
func (l *limit) skip() { l.ended++ }

// observe takes a load's reading.
func (l *limit) observe(r reading, s state, now time.Time) {
	l.ended++
	l.refusing = s.standing
	r.overtook = int(int64(r.serial - l.ended))
	l.profile.add(r)
	l.spread.add(r.took)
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
		l.watchHarm(last, r.among, now)
	case probing:
		l.descend(last.latency(), now)
	case following:
		l.follow(last.latency(), now)
	}
}

// atMost allows for a round that happened to have quick queries. A base that is too low would shrink the limit for no reason.
func (l *limit) atMost(found latency) latency {
	return latency{found.floor, found.mean + l.spread.usual/2}
}

// follow ends a round of a lowered limit. It keeps the wait in the database's queue to about half of a query's own time.
func (l *limit) follow(found latency, now time.Time) {
	l.base = latency{min(l.base.floor, found.floor), min(l.base.mean, l.atMost(found).mean)}
	queued, usual, spread, next := found.floor-l.base.floor, l.base.mean, l.spread.usual, l.present
	if soon := now.Add(time.Second).Truncate(time.Second); queued > 4*usual+noise && soon.Before(l.next) {
		l.next = soon // the queries may have become slower
	}
	if l.refusing {
		l.doubling = l.doubling && (queued <= usual/4+noise || found.mean <= usual)
	} else { // the overload may be over
		l.doubling = queued <= usual/8+noise || found.mean <= usual+spread
	}
	switch {
	case queued > usual/2+noise && found.mean > usual+usual/4+spread/2:
		next *= max(0.5, min(0.9, 1.25*usual.Seconds()/(usual+queued).Seconds()))
	case l.pressed && l.doubling && spread > usual/4: // a queue takes longer to show among uneven queries
		next *= 1.5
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
	if next != probing && l.slots() == l.most && (before == l.most || !l.refusing || next == open) {
		l.phase, l.next, l.round.first = open, time.Time{}, 0
	}
}
