package guard

import "time"

const (
	// leastHold is how many loads must be running for a climb in latency to be acted on.
	leastHold = 3
	// holdFor is the longest hold after a climb's first step. After later ones it is twice that.
	holdFor = 250 * time.Millisecond
)

// watchClimb holds the limit at each step of a climb, and begins a probe once that is sure.
func (l *limit) watchClimb(r reading, s state, now time.Time) {
	c := &l.climb
	switch stepped := c.add(r, l.phase == holding, l.spread.usual); {
	case c.steps == 0 && l.phase == holding:
		l.endHold()
	case !stepped || !c.high() || c.steps == 1 && r.took < 8*l.spread.usual || s.running < leastHold && l.phase == open:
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

// watchHarm begins a probe if loads are refused or late, and have been much quicker among fewer. If they have not, and
// some are refused, it sets a time for one all the same: those few may have been slow because of other instances' loads.
func (l *limit) watchHarm(last round, among int, now time.Time) {
	found, fewer, late := last.latency(), l.profile.withFewer(among), 2*last.late > last.loads && l.ended >= spreadLoads
	queued := fewer > 0 && found.floor > fewer+fewer/2 && found.mean > 2*fewer+noise
	switch {
	case among > 1 && queued && (l.refusing || late && found.floor > 2*fewer+3*l.spread.usual): // late loads may simply be slow
		l.beginProbe(float64(among)/4, probe{}, now)
	case l.phase == holding:
	case !l.refusing || among <= 1:
		l.next = time.Time{}
	case l.next.IsZero():
		l.next = now.Add(rarestProbe + rarestProbe/2).Truncate(rarestProbe)
	}
}
