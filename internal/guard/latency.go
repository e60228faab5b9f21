package guard

import (
	"math/bits"
	"time"
)

// noise is the least difference in latency that is taken to come from the database, and not from this process or the network.
const noise = 5 * time.Millisecond

// reading is what one load shows of the database's latency.
type reading struct {
	serial   uint64 // loads are numbered as they start
	among    int    // how many were running when it had started, itself included
	overtook int    // by how many places it ended before its turn, or if negative after
	start    time.Time
	took     time.Duration
	late     bool // all its callers had left by then, although it had not waited to start
}

// inOrder reports whether the load ended about in its turn, as loads do when they queue in the database.
func (r reading) inOrder() bool { return max(r.overtook, -r.overtook) < max(2, r.among/4) }

// round sums up the readings of the loads that have started since the limit last changed.
type round struct {
	first       uint64 // the serial of the first of them
	began       time.Time
	loads, late int
	// floor is the latency of the quickest. A queue in the database raises it, and a larger share of slow queries does not.
	floor, total time.Duration
}

func (r *round) add(one reading) {
	if r.loads++; r.loads == 1 || one.took < r.floor {
		r.floor = one.took
	}
	if r.total += one.took; one.late {
		r.late++
	}
}

// complete reports whether the round has enough readings. Where they are slow to come, it makes do with fewer.
func (r *round) complete(now time.Time) bool {
	age := now.Sub(r.began)
	return r.loads >= 8 && age >= 25*time.Millisecond || r.loads >= 3 && age >= 200*time.Millisecond
}

func (r *round) latency() latency { return latency{r.floor, r.total / time.Duration(r.loads)} }

// climb follows latency that rises steeply, step by step, as it does when loads start far faster than the database
// answers them. It needs only a handful of readings, since a database whose queries slow one another down stops
// answering within a second. Queries that simply become slower do so in one step, or gently, or end out of order.
type climb struct {
	foot, last reading // where the steps began, and where the last one ended
	steps      int
	level      int // readings since then that have not risen steeply
}

const (
	// stepFactor is how much slower a load must be to count as a step. One that is leapFactor times as slow is another kind of query.
	stepFactor, leapFactor = 1.2, 6
	// steepness is the least rise in latency for each unit of time between two loads' starts. At 0.5 the database answers two of three.
	steepness = 0.5
)

// add takes a reading, and reports whether it is a step. held says that the number
// of loads is kept from rising, here and perhaps in the fleet, so that latency may stay level or
// fall. A step must be larger than the spread of the queries' own times would explain.
func (c *climb) add(r reading, held bool, spread time.Duration) (stepped bool) {
	steep, quicker := r.took-c.last.took >= scale(r.start.Sub(c.last.start), steepness), scale(r.took, stepFactor) < c.last.took
	if !steep && !held {
		c.level++
	}
	switch {
	case !r.inOrder() && !quicker && c.steps > 0: // queries of unequal length overtake one another after the queue too
	case c.foot.serial == 0, !r.inOrder(), r.took > leapFactor*c.last.took+4*noise, quicker && (!held || r.took < 2*c.foot.took), c.level > max(1, c.last.among/8):
		*c = climb{foot: r, last: r}
	case quicker:
		c.last = r
	case steep && r.took >= scale(c.last.took, stepFactor)+spread+spread/2+noise:
		c.last, c.steps, c.level, stepped = r, c.steps+1, 0, true
	}
	return stepped
}

// high reports whether the climb has gone further than a database's latency usually wanders.
func (c *climb) high() bool { return c.last.took >= 2*c.foot.took }

// sure reports whether the climb is too long for chance. It may be shorter if it has gone with more loads running.
func (c *climb) sure() bool {
	return (c.steps >= 5 || c.steps >= 3 && c.last.among >= 2*c.foot.among+3) && c.last.took >= 3*c.foot.took
}

// spreadLoads is about how many loads the spread is an average of.
const spreadLoads = 16

// spread is the usual difference in latency between one load and the next. It comes of the queries, since a queue changes more slowly.
type spread struct{ usual, last time.Duration }

func (s *spread) add(took time.Duration) {
	s.usual += ((took - s.last).Abs() - s.usual) / spreadLoads
	s.last = took
}

// profile has the last four latencies at each concurrency, by powers of two.
type profile [32][4]time.Duration

func (p *profile) add(r reading) {
	last := &p[bits.Len(uint(r.among))]
	*last = [4]time.Duration{max(r.took, 1), last[0], last[1], last[2]}
}

// withFewer returns the mean latency among a quarter as many loads as this, or 0 if none has run among so few.
func (p *profile) withFewer(among int) time.Duration {
	for i := bits.Len(uint(max((among-1)/4, 1))); i > 0; i-- {
		var total, loads time.Duration
		for _, took := range p[i] {
			total, loads = total+took, loads+min(took, 1)
		}
		if loads > 0 {
			return total / loads
		}
	}
	return 0
}

// quickest is the least latency of the last 8 to 16 loads, and 0 until there have been 8.
type quickest struct {
	earlier, recent time.Duration
	loads           int
}

func (q *quickest) add(took time.Duration) {
	if q.loads == 8 {
		q.earlier, q.loads = q.recent, 0
	}
	if q.loads++; q.loads == 1 || took < q.recent {
		q.recent = took
	}
}

func (q *quickest) get() time.Duration { return min(q.earlier, q.recent) }

func scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }
