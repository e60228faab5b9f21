package drill

import (
	"fmt"
	"math"
	"time"
)

// In a brown-out every read is of a new key. The load is half of the database's capacity, then twice it, then half again.

const (
	overloadLength = 12 * time.Second
	// leastGoodput is the share of the capacity that must be answered in time.
	leastGoodput = 0.7
	// wellWithin of the load falling, no read may fail any more, or take over promptRead.
	wellWithin, promptRead = 5 * time.Second, 200 * time.Millisecond
	mostNewKeys            = 200_000
)

var overload = fault{extra: 3}

// withLibraryDefaults sets no Rate and the default MaxConcurrent, on a database that can answer 400 queries a second.
func withLibraryDefaults(s *Settings) {
	withoutOtherLoads(s)
	unlessGiven(s, "budget", &s.Budget, 0)
	unlessGiven(s, "concurrency", &s.Concurrency, 64)
	unlessGiven(s, "db-conns", &s.DBConns, 8)
	unlessGiven(s, "db-latency", &s.DBLatency, 20*time.Millisecond)
	unlessGiven(s, "recovery", &s.Recovery, 2*wellWithin)
}

// fitLoadTo sets the rate for a database's capacity, and enough keys for each read to have its own.
func (s *Settings) fitLoadTo(capacity float64, p plan) error {
	const margin = 1.2 // reads arrive at random
	keys := 100 + margin*capacity/2*(p.length.Seconds()+overload.extra*p.timeInFault().Seconds())
	if capacity < 2 || keys > mostNewKeys {
		return fmt.Errorf("the database can answer %.0f queries a second; want 2 or more, and few enough for %d keys to last the run", capacity, mostNewKeys)
	}
	s.Rate, s.Keys = int(math.Round(capacity/2)), int(keys)
	return nil
}

// goodput is the reads that ended in time in the whole steps between two moments, as a share of the capacity.
func (r result) goodput(from, to time.Duration) float64 {
	perSecond, _ := r.rate(from, to, func(t tally) int { return t.delivered })
	return perSecond / r.capacity
}

// survivesOverload judges the second half of the overload, by which time the queues have filled, and the time after it.
func (r result) survivesOverload() []finding {
	if r.capacity == 0 {
		return nil
	}
	e := r.plan.episodes[0]
	goodput := r.goodput((e.from+e.to)/2, e.to)
	unwellFor := max(0, r.lastUnwell-e.to)
	recovery := findingf(unwellFor <= wellWithin, "well %.1f s after the load fell, where the limit is %v", unwellFor.Seconds(), wellWithin)
	if r.lastUnwell > r.plan.length-time.Second {
		recovery = findingf(false, "not well by the end, %v after the load fell", r.plan.length-e.to)
	}
	return []finding{
		findingf(goodput >= leastGoodput, "%.0f%% of the capacity of %.0f a second answered in time, where the least is %.0f%%",
			math.Floor(100*goodput), r.capacity, 100*leastGoodput),
		recovery,
	}
}
