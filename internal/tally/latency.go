package tally

import (
	"slices"
	"sync/atomic"
	"time"
)

var bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

// Latency is a histogram of durations.
type Latency struct {
	sum    atomic.Int64
	counts [len(bounds) + 1]atomic.Uint64
}

// Observe records one duration.
func (l *Latency) Observe(d time.Duration) {
	bucket, _ := slices.BinarySearch(bounds[:], d)
	l.counts[bucket].Add(1)
	l.sum.Add(int64(d))
}

// Snapshot returns the buckets' upper bounds, their counts (one more, for what
// lies above the last bound) and the sum of all durations.
func (l *Latency) Snapshot() (upper []time.Duration, counts []uint64, sum time.Duration) {
	counts = make([]uint64, len(l.counts))
	for i := range counts {
		counts[i] = l.counts[i].Load()
	}
	return slices.Clone(bounds[:]), counts, time.Duration(l.sum.Load())
}
