package guard

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/degrade"
)

// budget is this instance's share of the fleet's rate. It takes turns from a bucket only when they are there, since one
// reserved ahead would stay valid after the share was lowered. It has no lock of its own: gate.mu guards it.
type budget struct {
	bucket    *rate.Limiter // nil while there is no limit
	rate      float64       // the fleet's
	burst     int
	instances int
	weights   weights
}

// weights are shares of the rate, as multiples of an equal share.
type weights struct {
	held     float64   // what this instance may use now
	reach    float64   // the most that it could get by asking
	fallback float64   // what both become if Redis grants nothing new
	until    time.Time // when that happens; zero if it has
}

// share is what this instance may load, in loads a second. 0 is no limit.
type share struct {
	held, reach float64
	fleet       float64 // the rate that it is a share of
	instances   int
}

// canGrow reports whether more demand would get a larger share.
func (s share) canGrow() bool { return s.reach > 1.1*s.held }

func newBudget(cfg degrade.Config) budget {
	b := budget{instances: cfg.Instances, weights: weights{held: 1, reach: 1, fallback: 1}}
	b.setRate(cfg.Rate, cfg.Burst, time.Now())
	return b
}

// setRate changes the fleet's rate and burst.
func (b *budget) setRate(perSecond float64, burst int, now time.Time) {
	switch b.rate, b.burst = perSecond, burst; {
	case perSecond == 0:
		b.bucket = nil
	case b.bucket == nil:
		b.bucket = rate.NewLimiter(rate.Limit(b.perSecond(b.weights.held)), b.capacity())
	default:
		b.weigh(b.weights, now)
	}
}

// divide sets how many instances share the rate. An instance that joins a fleet
// starts with one turn, because the others may just have spent the whole burst.
func (b *budget) divide(instances int, joining bool, now time.Time) {
	if b.instances = instances; joining && b.bucket != nil {
		b.bucket.SetBurstAt(now, 1) // until holdFor is next called
	}
	b.weigh(b.weights, now)
}

func (b *budget) weigh(w weights, now time.Time) {
	if b.weights = w; b.bucket != nil {
		b.bucket.SetLimitAt(now, rate.Limit(b.perSecond(w.held)))
	}
}

// advance ends a grant that has run out.
func (b *budget) advance(now time.Time) {
	if w := b.weights; !w.until.IsZero() && !now.Before(w.until) {
		b.weigh(weights{held: w.fallback, reach: w.fallback, fallback: w.fallback}, w.until)
	}
}

// holdFor lets the bucket hold a further turn for each load that lacks only that, so that none is lost if the timer fires late.
func (b *budget) holdFor(loads int, now time.Time) {
	if b.bucket != nil && b.bucket.Burst() != b.capacity()+loads {
		b.bucket.SetBurstAt(now, b.capacity()+loads)
	}
}

func (b *budget) perSecond(weight float64) float64 { return b.rate * weight / float64(b.instances) }

// capacity is the size of the bucket: an equal share of the burst. It does not shrink with the share
// of the rate, so an instance whose demand returns has turns to use until its share grows again.
func (b *budget) capacity() int { return max(1, b.burst/b.instances) }

func (b *budget) share() share {
	return share{b.perSecond(b.weights.held), b.perSecond(b.weights.reach), b.rate, b.instances}
}

func (b *budget) take(now time.Time) bool { return b.bucket == nil || b.bucket.AllowN(now, 1) }

// next returns how long it is until take may succeed, or the share changes.
func (b *budget) next(now time.Time) time.Duration {
	next := max(b.timeFor(1, b.weights.held, now), 1)
	if until := b.weights.until; !until.IsZero() {
		next = min(next, until.Sub(now))
	}
	return next
}

// soonest returns how long so many turns take to come, with the largest share within reach.
func (b *budget) soonest(turns int, now time.Time) time.Duration {
	return b.timeFor(turns, b.weights.reach, now)
}

func (b *budget) timeFor(turns int, weight float64, now time.Time) time.Duration {
	if b.bucket == nil {
		return 0
	}
	nanoseconds := (float64(turns) - b.bucket.TokensAt(now)) / b.perSecond(weight) * float64(time.Second)
	return time.Duration(max(0, min(nanoseconds, math.MaxInt64/2)))
}

// ample reports whether a turn can be taken and leave live traffic half of the burst.
func (b *budget) ample(now time.Time) bool { return b.soonest(b.capacity()/2+1, now) == 0 }
