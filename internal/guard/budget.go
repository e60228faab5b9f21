package guard

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/wait"
)

// oneTurn is 1, less what rounding may have lost while the bucket filled.
const oneTurn = 1 - 1e-9

// budget is this instance's share of the fleet's rate: a bucket that fills with turns, and a queue of loads that
// wait for one. x/time/rate would reserve turns ahead, and those would stay valid after the share was lowered.
type budget struct {
	limited atomic.Bool  // rate is above 0
	wanted  atomic.Int64 // loads, since the last report of demand

	mu        sync.Mutex // guards the rest
	rate      float64    // 0 is no limit
	burst     int
	instances int
	weights   weights
	turns     float64
	filledAt  time.Time
	queue     []chan struct{} // each is closed when its load has a turn
	timer     *time.Timer     // serves the queue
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

func (b *budget) init(cfg degrade.Config) {
	b.rate, b.burst, b.instances = cfg.Rate, cfg.Burst, cfg.Instances
	b.weights = weights{held: 1, reach: 1, fallback: 1}
	b.turns, b.filledAt = b.capacityLocked(), time.Now()
	b.limited.Store(b.rate > 0)
}

// limit changes the fleet's rate and burst. Loads that are waiting go on at the new rate.
func (b *budget) limit(rate float64, burst int) {
	b.update(func() {
		b.rate, b.burst = rate, burst
		if wasLimited := b.limited.Swap(rate > 0); !wasLimited || rate == 0 {
			b.turns = b.capacityLocked() + float64(len(b.queue))
		}
	})
}

func (b *budget) want() {
	if b.limited.Load() {
		b.wanted.Add(1)
	}
}

func (b *budget) perSecondLocked(weight float64) float64 {
	return b.rate * weight / float64(b.instances)
}

// capacityLocked is the size of the bucket: an equal share of the burst. It does not shrink with the share
// of the rate, so an instance whose demand returns has turns to use until its share grows again.
func (b *budget) capacityLocked() float64 { return float64(max(1, b.burst/b.instances)) }

// update runs change, if any, on a budget that is up to date, and gives out the turns that are due.
func (b *budget) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serveLocked()
	if change != nil {
		change()
		b.serveLocked()
	}
}

// serveLocked fills the bucket up to now, gives turns to the queue, and returns now.
func (b *budget) serveLocked() time.Time {
	now, w := time.Now(), &b.weights
	if !w.until.IsZero() && !now.Before(w.until) {
		b.fillLocked(w.until)
		*w = weights{held: w.fallback, reach: w.fallback, fallback: w.fallback}
	}
	b.fillLocked(now)
	for ; len(b.queue) > 0 && b.turns >= oneTurn; b.queue = b.queue[1:] {
		b.turns--
		close(b.queue[0])
	}
	if len(b.queue) > 0 {
		b.scheduleLocked(now)
	}
	return now
}

// fillLocked adds the turns earned up to a time. The bucket may hold one more for each
// load in the queue, so that those lose no turns if the timer fires late.
func (b *budget) fillLocked(upTo time.Time) {
	if upTo.After(b.filledAt) {
		b.turns += b.perSecondLocked(b.weights.held) * upTo.Sub(b.filledAt).Seconds()
		b.filledAt = upTo
	}
	b.turns = min(b.turns, b.capacityLocked()+float64(len(b.queue)))
}

func (b *budget) scheduleLocked(now time.Time) {
	seconds := min((1-b.turns)/b.perSecondLocked(b.weights.held), time.Hour.Seconds())
	next := time.Duration(math.Ceil(seconds * float64(time.Second)))
	if until := b.weights.until; !until.IsZero() {
		next = min(next, until.Sub(now))
	}
	if b.timer == nil {
		b.timer = time.AfterFunc(next, func() { b.update(nil) })
	} else {
		b.timer.Reset(next)
	}
}

// divide sets how many instances share the rate. An instance that joins a fleet
// starts with one turn, because the others may just have spent the whole burst.
func (b *budget) divide(instances int, joining bool) {
	b.update(func() {
		if b.instances = instances; joining {
			b.turns = min(b.turns, 1)
		}
	})
}

func (b *budget) share() (s share) {
	b.update(func() {
		s = share{b.perSecondLocked(b.weights.held), b.perSecondLocked(b.weights.reach), b.rate, b.instances}
	})
	return s
}

// ask takes a turn if there is one. If not it joins the queue, unless even
// the largest share within reach would have no turn by the deadline.
func (b *budget) ask(deadline time.Time) (turn chan struct{}, ok bool) {
	if !b.limited.Load() {
		return nil, true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.serveLocked()
	if b.turns >= oneTurn || b.rate == 0 {
		b.turns--
		return nil, true
	}
	if short := float64(len(b.queue)) + oneTurn - b.turns; short > b.perSecondLocked(b.weights.reach)*deadline.Sub(now).Seconds() {
		return nil, false
	}
	turn = make(chan struct{})
	b.queue = append(b.queue, turn)
	b.scheduleLocked(now)
	return turn, true
}

// await waits in the queue.
func (b *budget) await(ctx context.Context, turn chan struct{}, deadline time.Time) error {
	select {
	case <-turn:
	case <-ctx.Done():
	case <-time.After(time.Until(deadline)):
	}
	if !wait.Closed(turn) {
		b.update(func() { b.queue = slices.DeleteFunc(b.queue, func(c chan struct{}) bool { return c == turn }) })
	}
	if ctx.Err() == nil && !wait.Closed(turn) {
		return degrade.ErrRateLimited
	}
	return ctx.Err()
}

// ample reports whether a turn can be taken and leave live traffic half of the burst.
func (b *budget) ample() bool {
	if !b.limited.Load() {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serveLocked()
	return b.turns >= math.Floor(b.capacityLocked()/2)+oneTurn
}
