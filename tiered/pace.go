package tiered

import (
	"sync/atomic"
	"time"
)

const (
	// claimCost is how much longer Redis takes to find an entry by a claim than by a lookup, roughly.
	claimCost = 20 * time.Microsecond
	// slowFill is the average time of a fill from which readers no longer wait for one.
	slowFill = 10 * time.Millisecond
	// keysPerRoundTrip is how many keys of a batch are taken to cost as much as the round trip itself.
	keysPerRoundTrip = 50
)

// redisPace is what a cache's recent fills say about how to use Redis. Its updates may race, since it only guides.
type redisPace struct {
	claimCredit atomic.Int64 // how many more keys may be claimed without a lookup first
	average     atomic.Int64 // of the time that a fill takes
	cold        atomic.Bool  // Redis had none of the keys that a preload last asked for
}

// timeFill is called when Redis has answered a fill, or has had its time to.
func (p *redisPace) timeFill(keys int, took time.Duration) {
	// One stall, however long, must not pass for a slow Redis: it takes three.
	sample, average := min(took/time.Duration(1+keys/keysPerRoundTrip), 4*slowFill), time.Duration(p.average.Load())
	p.average.Store(int64(average + (sample-average)/8))
}

// earnCredit follows a fill that was stored. It allows as many claims as together cost the one round trip that a claim would have saved.
func (p *redisPace) earnCredit(took time.Duration) {
	p.claimCredit.Store(min(max(int64(took/claimCost), 1), readWindow))
}

// slow reports whether fills take long enough for a reader to notice. While they do not, readers
// wait for them, so that a value is in both tiers by the time that its read returns.
func (p *redisPace) slow() bool { return time.Duration(p.average.Load()) >= slowFill }

// unfilled is called when calls have ended without a value. A lease would have
// been wasted on them, but that costs little beside a slow round trip.
func (p *redisPace) unfilled() {
	if !p.slow() {
		p.claimCredit.Store(0)
	}
}

// spendCredit reports whether recent loads suggest that keys are missing, so that they are better claimed than looked up.
func (p *redisPace) spendCredit(keys int) bool {
	if p.claimCredit.Load() < int64(keys) {
		return false
	}
	p.claimCredit.Add(-int64(keys))
	return true
}
