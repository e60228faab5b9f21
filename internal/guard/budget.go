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

// oneTurn is a token, less what floating point may lose on the way to it.
const oneTurn = 1 - 1e-9

// budget is this instance's share of the fleet's rate: a token bucket with a queue.
// It books no turns ahead, as x/time/rate would, since those would outlive a share that is given up.
type budget struct {
	limited atomic.Bool  // rate is above 0
	wanted  atomic.Int64 // loads, since the last report of demand

	mu        sync.Mutex // guards the rest
	rate      float64    // 0 is no limit
	burst     int
	instances int
	weights   weights
	tokens    float64
	filledAt  time.Time
	queue     []chan struct{} // each is closed when its load has a turn
	timer     *time.Timer     // serves the queue
}

// weights are multiples of the equal share, as in wire.ShareGrant.
type weights struct {
	held, reach, fallback float64
	until                 time.Time // when the first two lapse; zero if they have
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
	b.tokens, b.filledAt = b.capacity(), time.Now()
	b.limited.Store(b.rate > 0)
}

// limit changes the fleet's rate and burst. Loads that are waiting go on at the new rate.
func (b *budget) limit(rate float64, burst int) {
	b.update(func() {
		b.rate, b.burst = rate, burst
		if wasLimited := b.limited.Swap(rate > 0); !wasLimited || rate == 0 {
			b.tokens = b.capacity() + float64(len(b.queue))
		}
	})
}

func (b *budget) want() {
	if b.limited.Load() {
		b.wanted.Add(1)
	}
}

func (b *budget) perSecond(weight float64) float64 { return b.rate * weight / float64(b.instances) }

// capacity is never lent, so that an instance can ride out the time until it has its share back.
func (b *budget) capacity() float64 { return float64(max(1, b.burst/b.instances)) }

// update runs change, if any, on a budget that is up to date, and gives out the turns that are due.
func (b *budget) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serve()
	if change != nil {
		change()
		b.serve()
	}
}

// serve needs b.mu. It returns the time up to which it has filled the bucket.
func (b *budget) serve() time.Time {
	now, w := time.Now(), &b.weights
	if !w.until.IsZero() && !now.Before(w.until) {
		b.fill(w.until)
		*w = weights{held: w.fallback, reach: w.fallback, fallback: w.fallback}
	}
	b.fill(now)
	for ; len(b.queue) > 0 && b.tokens >= oneTurn; b.queue = b.queue[1:] {
		b.tokens--
		close(b.queue[0])
	}
	if len(b.queue) > 0 {
		b.schedule(now)
	}
	return now
}

// fill lets the bucket overflow by the queue's turns, which a late timer must not cost.
func (b *budget) fill(upTo time.Time) {
	if upTo.After(b.filledAt) {
		b.tokens += b.perSecond(b.weights.held) * upTo.Sub(b.filledAt).Seconds()
		b.filledAt = upTo
	}
	b.tokens = min(b.tokens, b.capacity()+float64(len(b.queue)))
}

func (b *budget) schedule(now time.Time) {
	seconds := min((1-b.tokens)/b.perSecond(b.weights.held), time.Hour.Seconds())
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

// divide takes one of so many equal shares. An instance that joins a fleet
// starts with one turn, because the others may just have spent the whole burst.
func (b *budget) divide(instances int, joining bool) {
	b.update(func() {
		if b.instances = instances; joining {
			b.tokens = min(b.tokens, 1)
		}
	})
}

func (b *budget) share() (s share) {
	b.update(func() { s = share{b.perSecond(b.weights.held), b.perSecond(b.weights.reach), b.rate, b.instances} })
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
	now := b.serve()
	if b.tokens >= oneTurn || b.rate == 0 {
		b.tokens--
		return nil, true
	}
	if short := float64(len(b.queue)) + oneTurn - b.tokens; short > b.perSecond(b.weights.reach)*deadline.Sub(now).Seconds() {
		return nil, false
	}
	turn = make(chan struct{})
	b.queue = append(b.queue, turn)
	b.schedule(now)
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
	b.serve()
	return b.tokens >= math.Floor(b.capacity()/2)+oneTurn
}
