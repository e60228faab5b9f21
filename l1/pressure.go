package l1

import (
	"math"
	"math/bits"
	"time"

	"github.com/tiercache/tiercache/internal/tally"
)

const (
	// Evictions are measured over the present period and the one before it.
	periodLength = 30 * time.Second
	// The cache is too small if the misses that more room would have saved are these shares of
	// the misses and of the reads, or more. At least minSampled of them must have been in the sample.
	shareOfMisses, shareOfReads, minSampled = 0.2, 0.01, 8
	// ageBuckets has room for each power of two of milliseconds that a Duration can hold.
	ageBuckets = 45
)

// pressure measures how young the evicted entries are, and whether that costs hits. Age alone cannot tell: a scan
// evicts very young entries that nobody wants again. So a miss counts only if its key keeps being evicted before
// it expires, and keeps coming back. It needs no timer, and is not safe for concurrent use.
type pressure[V any] struct {
	clock *clock
	hits  *tally.Striped
	ageOf func(value *V, now time.Duration) time.Duration // may be nil

	evicted       evictedKeys
	present, past period
}

type period struct {
	began      time.Duration
	hitsBefore uint64
	evictions  int64
	reclaimed  int64   // the evictions of unused entries
	misses     int64   // that have brought a new key into the cache
	avoidable  float64 // an estimate of the misses that more room would have saved
	variance   float64 // of that estimate
	sampled    int64   // the misses on which that estimate rests
	ages       [ageBuckets]ageBucket
}

type ageBucket struct {
	entries int64
	seconds float64 // the sum of their ages
}

// advance starts a new period if it is time to, and returns the time.
func (p *pressure[V]) advance() time.Duration {
	now := p.clock.now()
	switch elapsed := now - p.present.began; {
	case elapsed >= 2*periodLength:
		p.restart(now)
	case elapsed >= periodLength:
		p.past, p.present = p.present, period{began: p.present.began + periodLength, hitsBefore: p.hits.Load()}
	}
	return now
}

func (p *pressure[V]) restart(now time.Duration) {
	p.present = period{began: now, hitsBefore: p.hits.Load()}
	p.past = p.present
}

func (p *pressure[V]) reset() {
	p.evicted = evictedKeys{}
	p.restart(p.clock.now())
}

// noteEviction takes unused for an entry that had a place beyond the window, though its key was asked for only once.
func (p *pressure[V]) noteEviction(hash uint64, e *Entry[V], unused bool) {
	now := p.advance()
	if p.present.evictions++; unused {
		p.present.reclaimed++
	}
	if now < e.Expires {
		p.evicted.add(hash, e.Resets, e.Expires)
	}
	if p.ageOf != nil && e.Expires > 0 { // an entry that was never fresh holds no value
		age := max(p.ageOf(&e.Value, now), 0)
		bucket := &p.present.ages[bits.Len64(uint64(age.Milliseconds()))]
		bucket.entries, bucket.seconds = bucket.entries+1, bucket.seconds+age.Seconds()
	}
}

// noteStore is for an entry that takes new room in the cache.
func (p *pressure[V]) noteStore(hash uint64, e *Entry[V]) {
	if e.Foreseen || e.Expires == 0 { // no read has missed it
		p.evicted.forget(hash)
		return
	}
	if k := p.evicted.find(hash); k != nil {
		if misses := p.evicted.noteReturn(k, e.Resets, p.advance()); misses > 0 {
			p.present.avoidable += misses
			p.present.variance += misses * (misses - 1)
			p.present.sampled++
		}
	}
	p.present.misses++
}

// measure returns [Stats.EvictedAge] and [Stats.TooSmall].
func (p *pressure[V]) measure() (evictedAge time.Duration, tooSmall bool) {
	p.advance()
	a, b := &p.past, &p.present
	misses := float64(a.misses + b.misses)
	reads := misses + float64(p.hits.Load()-a.hitsBefore)
	// One key of the sample can stand for very many. Less its standard error, the estimate cannot rest on that one.
	avoidable := min(a.avoidable+b.avoidable-math.Sqrt(a.variance+b.variance), float64(a.evictions+b.evictions))
	// While keys win back their places from what a scan has left, their misses will end without more room.
	avoidable -= float64(a.reclaimed + b.reclaimed)
	return medianAge(a, b), a.sampled+b.sampled >= minSampled && avoidable >= max(shareOfMisses*misses, shareOfReads*reads)
}

// medianAge is the mean of the bucket that has the median. It is zero only if both periods are empty.
func medianAge(a, b *period) time.Duration {
	var total, below int64
	for i := range ageBuckets {
		total += a.ages[i].entries + b.ages[i].entries
	}
	for i := range ageBuckets {
		entries, seconds := a.ages[i].entries+b.ages[i].entries, a.ages[i].seconds+b.ages[i].seconds
		if below += entries; 2*below > total {
			return max(time.Duration(seconds/float64(entries)*float64(time.Second)).Round(time.Microsecond), time.Microsecond)
		}
	}
	return 0
}
