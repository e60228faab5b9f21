package tiered

import (
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

// readSamples is how many reports back the rates of reads look.
const readSamples = 15

// readCount is the reads of all a group's caches up to a time.
type readCount struct {
	at                time.Time
	all, hits, errors uint64
}

func (g *Group) countReads() readCount {
	now := readCount{at: time.Now()}
	for _, c := range g.allCaches() {
		a := c.Stats().Answers
		now.all += a.L1 + a.L2 + a.Source + a.Fallback + a.Errors + a.Misses
		now.hits += a.L1 + a.L2
		now.errors += a.Errors
	}
	return now
}

// reporter describes this instance.
type reporter struct {
	started time.Time
	url     string
	reads   *wait.Activity

	mu     sync.Mutex  // guards counts
	counts []readCount // oldest first; never empty
}

func (r *reporter) init(url string) {
	r.started, r.url, r.reads = time.Now(), url, wait.NewActivity()
	r.counts = []readCount{{at: r.started}}
}

// keep saves a count for later reports to measure from.
func (r *reporter) keep(count readCount) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts = append(r.counts[max(0, len(r.counts)+1-readSamples):], count)
}

// keepCountingReads stands in for keepReporting in a group without Redis. It sleeps while all the saved counts would be the same.
func (g *Group) keepCountingReads() {
	r := &g.reporter
	for wait.Until(g.life, r.reads.Began()) {
		r.fillPause()
		for quiet := 0; quiet < readSamples && wait.Sleep(g.life, reportEvery); quiet++ {
			if r.reads.Take() {
				quiet = 0
			}
			r.keep(g.countReads())
		}
	}
}

// fillPause saves the counts that a pause without reads would have had.
func (r *reporter) fillPause() {
	r.mu.Lock()
	last := r.counts[len(r.counts)-1]
	r.mu.Unlock()
	for ago := min(time.Since(last.at).Truncate(reportEvery), readSamples*reportEvery) - reportEvery; ago >= 0; ago -= reportEvery {
		last.at = time.Now().Add(-ago)
		r.keep(last)
	}
}
