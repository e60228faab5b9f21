package drill

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/tiercache/tiercache/degrade"
)

const (
	shortestStep = 250 * time.Millisecond
	mostSteps    = 300
	longestRead  = 5 * time.Minute
)

// durations is a histogram that is exact to 1%.
type durations struct{ micros *hdrhistogram.Histogram }

func newDurations() durations { return durations{hdrhistogram.New(1, longestRead.Microseconds(), 2)} }

func (h durations) add(d time.Duration) {
	_ = h.micros.RecordValue(min(max(d, 0), longestRead).Microseconds()) // fails only out of range
}

func (h durations) percentile(p float64) time.Duration {
	return time.Duration(h.micros.ValueAtPercentile(p)) * time.Microsecond
}

// tally sums up the reads of existing rows that were due in some period, and the database calls made in it.
type tally struct {
	reads, answered, calls int
	// delivered counts the answers that were given in the period, whenever their reads were due.
	delivered int
	latency   durations
	level     degrade.Level // the highest in the fleet
}

func (t *tally) addRead(v verdict, took time.Duration) {
	t.reads++
	if v == answered {
		t.answered++
	}
	t.latency.add(took)
}

func (t *tally) percentAnswered() float64 {
	return 100 * float64(t.answered) / float64(max(t.reads, 1))
}

// record is all that is measured in a run. Its size is fixed from the start, so that a soak sees only the caches grow.
type record struct {
	plan   plan
	step   time.Duration
	budget float64 // calls a second; 0 is no limit
	// capacity is the queries a second that the database can answer. It is set only in a brown-out.
	capacity float64

	mu       sync.Mutex // guards the rest during the run
	start    time.Time
	counting bool // whether database calls are counted; they are not during the warm-up
	steps    []tally
	inFault  tally
	verdicts [verdictCount]int
	// lateness is the time from when a read was due until it was handed to the cache. It shows how busy the machine
	// was.
	lateness durations
	// backlog is the level of a leaky bucket, which each database call raises by one and which drains at the budget's
	// rate. Its peak is the least Burst for which no t seconds had more than Rate*t + Burst calls.
	backlog, peakBacklog float64
	lastCall             time.Duration
	peakAtOnce           int
	// lastUnwell is when the last read was due that failed or took over promptRead.
	lastUnwell time.Duration

	rounds  []round
	samples []sample
	checks  []finding // the promises that only this scenario checks
}

func newRecord(s Settings, p plan) *record {
	r := &record{plan: p, budget: float64(s.Budget), lateness: newDurations(), inFault: tally{latency: newDurations()}}
	r.step = (p.length/mostSteps + shortestStep).Truncate(shortestStep)
	r.steps = make([]tally, (p.length+r.step-1)/r.step)
	for i := range r.steps {
		r.steps[i].latency = newDurations()
	}
	return r
}

func (r *record) begin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.start, r.counting = time.Now(), true
}

// finish stops counting database calls, since a cache may go on loading after the run.
func (r *record) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counting = false
}

// updateLocked applies change to each tally that covers a moment.
func (r *record) updateLocked(at time.Duration, change func(*tally)) {
	if i := int(at / r.step); i < len(r.steps) {
		change(&r.steps[i])
	}
	if r.plan.faultAt(at) != nil {
		change(&r.inFault)
	}
}

func (r *record) addRead(due, began, ended time.Duration, v verdict, exists bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v == answered {
		r.updateLocked(ended, func(t *tally) { t.delivered++ })
	}
	if v != answered || ended-due > promptRead {
		r.lastUnwell = max(r.lastUnwell, due)
	}
	r.verdicts[v]++
	r.lateness.add(began - due)
	if exists {
		r.updateLocked(due, func(t *tally) { t.addRead(v, ended-due) })
	}
}

func (r *record) addCall(atOnce int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.counting {
		return
	}
	now := time.Since(r.start)
	r.updateLocked(now, func(t *tally) { t.calls++ })
	r.backlog = max(0, r.backlog-r.budget*(now-r.lastCall).Seconds()) + 1
	r.lastCall = now
	r.peakBacklog = max(r.peakBacklog, r.backlog)
	r.peakAtOnce = max(r.peakAtOnce, atOnce)
}

func (r *record) addLevel(at time.Duration, level degrade.Level) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.updateLocked(at, func(t *tally) { t.level = max(t.level, level) })
}

// callRate is the database's calls a second over the whole steps between two moments.
func (r *record) callRate(from, to time.Duration) (perSecond float64, measured bool) {
	return r.rate(from, to, func(t tally) int { return t.calls })
}

func (r *record) rate(from, to time.Duration, count func(tally) int) (perSecond float64, measured bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first, end := int((max(from, 0)+r.step-1)/r.step), min(int(to/r.step), len(r.steps))
	if first >= end {
		return 0, false
	}
	sum := 0
	for _, t := range r.steps[first:end] {
		sum += count(t)
	}
	return float64(sum) / (float64(end-first) * r.step.Seconds()), true
}

// size is about how much of the heap the record takes.
func (r *record) size() int { return (len(r.steps) + 2) * r.lateness.micros.ByteSize() }
