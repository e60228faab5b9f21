package tiered

import (
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

// readSamples is how many reports back the rates of reads look. That makes ten seconds, as for the guard and the admin page.
const readSamples = 5

// outcomes counts how reads and loads have ended.
type outcomes struct{ reads, hits, errors, fallbacks, loads, failedLoads uint64 }

func outcomesOf(c CacheStats) outcomes {
	a, l := c.Answers, c.Loads
	return outcomes{
		reads: a.L1 + a.L2 + a.Source + a.Fallback + a.Errors + a.Misses, hits: a.L1 + a.L2, errors: a.Errors, fallbacks: a.Fallback,
		loads: l.Total(), failedLoads: l.Failed + l.TimedOut + l.Panicked,
	}
}

func (o outcomes) plus(p outcomes) outcomes {
	return outcomes{o.reads + p.reads, o.hits + p.hits, o.errors + p.errors, o.fallbacks + p.fallbacks, o.loads + p.loads, o.failedLoads + p.failedLoads}
}

func (o outcomes) minus(p outcomes) outcomes {
	return outcomes{o.reads - p.reads, o.hits - p.hits, o.errors - p.errors, o.fallbacks - p.fallbacks, o.loads - p.loads, o.failedLoads - p.failedLoads}
}

func ratio(part, whole uint64) float64 { return float64(part) / float64(max(whole, 1)) }

// readCount is the outcomes of each of a group's caches up to a time.
type readCount struct {
	at      time.Time
	byCache map[string]outcomes
}

func (g *Group) cacheStats() (stats []CacheStats) {
	for _, c := range g.allCaches() {
		stats = append(stats, c.Stats())
	}
	return stats
}

func countReads(caches []CacheStats) readCount {
	now := readCount{at: time.Now(), byCache: make(map[string]outcomes, len(caches))}
	for _, c := range caches {
		now.byCache[c.Name] = outcomesOf(c)
	}
	return now
}

func (c readCount) total() (sum outcomes) {
	for _, one := range c.byCache {
		sum = sum.plus(one)
	}
	return sum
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
			r.keep(countReads(g.cacheStats()))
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
