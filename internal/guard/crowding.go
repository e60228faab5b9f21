package guard

import "time"

// backlogFor is how long the loads that queued for a larger share of the rate may take to clear once it has come.
const backlogFor = 3 * time.Second

// pressure is what loads have lacked during a tick.
type pressure struct {
	crowded, throttled bool // a slot; a turn
	// loudDemand is the demand of one tenant that has caused all of that.
	loudDemand int
	slots      int
	share      share
}

// crowding is the ticks in which loads have lacked room, as far as that is a reason to raise the level.
type crowding struct {
	past       series
	outgrownAt time.Time // when loads last lacked turns that a larger share would bring
}

func (c *crowding) add(p pressure, length int) {
	if p.throttled && p.share.canGrow() {
		c.outgrownAt = time.Now()
	}
	var one sample
	switch {
	case p.loudDemand > 0: // the queue keeps that tenant to its share, and a level would cost all the others
		one.demand = -p.loudDemand
	case p.throttled && time.Since(c.outgrownAt) < backlogFor: // demand has jumped, and this instance's share is following
	default:
		if p.crowded {
			one.crowded = 1
		}
		if p.throttled {
			one.throttled = 1
		}
	}
	c.past = c.past.push(one, length)
}
