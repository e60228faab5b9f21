package warmup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

const (
	// A chunk is what one call of Preload gets: enough for a round trip to Redis
	// to pay, and few enough queries for the progress to move.
	chunkKeys, chunkQueries = 500, 32
	// firstChunk is small because L1's capacity in keys shows only once it holds some.
	firstChunk = 10
	// assumedCapacity is how many keys L1 is taken to hold until it has an entry to estimate from.
	assumedCapacity = 10_000
	// hopelessChunks is how many chunks in a row may fail whole before the run gives up.
	hopelessChunks = 5
)

var errFull = errors.New("L1 is full")

// run is one pass over a source.
type run struct {
	runner     *Runner
	source     Source
	configured bool // the source is the Config's
	ctx        context.Context
	cancel     context.CancelCauseFunc
	ended      chan struct{}

	// The rest belongs to the run's goroutine until ended is closed.
	progress     Progress
	err          error
	firstErr     error // of a key
	example      key   // is shown if no key is found
	keys         keySet
	taken        int // from the source
	chunks       int // under way
	underWay     int // keys in those chunks
	results      chan chunk
	capacity     int
	failedInARow int
}

func (r *Runner) newRun(ctx context.Context, trigger string, req Request) *run {
	run := &run{
		runner:   r,
		source:   req.Source,
		ended:    make(chan struct{}),
		keys:     newKeySet(),
		results:  make(chan chunk, r.cfg.Concurrency),
		capacity: assumedCapacity,
	}
	if run.source.isZero() {
		run.source, run.configured = r.cfg.Source, !r.cfg.Source.isZero()
	}
	if run.source.isZero() {
		run.source = Hot()
	}
	run.ctx, run.cancel = context.WithCancelCause(ctx)
	run.progress = Progress{
		State: Running, Trigger: trigger, Source: run.source.kind, SourceName: run.source.describe(run.configured),
		Reload: req.Reload, StartedAt: time.Now(),
	}
	return run
}

func (r *run) execute() {
	defer r.cancel(nil)
	reading, stopReading := context.WithCancel(r.ctx)
	feed := r.runner.startFeed(reading, r.source)
	err := r.dispatch(feed)
	stopReading()
	for r.chunks > 0 {
		r.collect(<-r.results)
	}
	r.progress.Total = max(r.progress.Total, int(feed.total.Load()))
	r.conclude(err)
}

// dispatch hands the feed's keys out in chunks, and returns why it stopped before their end, if it did.
func (r *run) dispatch(feed *feed) error {
	var gathered []key
	for size := r.nextSize(); ; {
		if r.onTrial() && r.chunks == 0 {
			if len(gathered) == 0 {
				return errWrongFile
			}
			r.send(gathered)
			gathered = nil
		}
		// Even with no room left, read one more key: only that shows whether the run ends Full or Done.
		var keys <-chan key
		if !r.onTrial() && (r.chunks == 0 || len(gathered) < size) {
			keys = feed.keys
		}
		select {
		case <-r.ctx.Done():
			return context.Cause(r.ctx)
		case <-feed.counted:
			r.progress.Total = int(feed.total.Load())
			r.publish()
		case done := <-r.results:
			if r.collect(done); r.failedInARow >= hopelessChunks {
				return fmt.Errorf("warmup: gave up after %d keys had failed, the first with: %w", r.progress.Failed, r.firstErr)
			}
			size = r.nextSize()
		case k, open := <-keys:
			if !open {
				r.send(gathered)
				if feed.err == nil {
					r.progress.Total = r.taken
					feed.total.Store(int64(r.taken))
				}
				return feed.err
			}
			gathered = r.gather(slices.Grow(gathered, max(size-len(gathered), 1)), k)
			for len(gathered) < size && len(keys) > 0 && !r.onTrial() { // a select for each key would cost more than the key
				gathered = r.gather(gathered, <-keys)
			}
		}
		for size > 0 && len(gathered) >= size {
			r.send(gathered[:size])
			gathered, size = gathered[size:], r.nextSize()
		}
		if size <= 0 && r.chunks == 0 && len(gathered) > 0 {
			return errFull
		}
	}
}

// nextSize is how many keys the next chunk may have. It is zero or negative if the chunk has to wait.
func (r *run) nextSize() int {
	if r.chunks == r.runner.cfg.Concurrency {
		return 0
	}
	cache, p := r.runner.cache, &r.progress
	// Only the run's own keys count against the capacity, so that it still works on an L1 that traffic has filled.
	if l1 := cache.Stats().L1; l1.Entries > 0 && l1.Fill > 0 {
		r.capacity = int(float64(l1.Entries)/l1.Fill + 1e-6)
	}
	batch := plumbing.CacheOf(cache).BatchSize()
	size := batch * min(max(chunkKeys/batch, 1), chunkQueries)
	// The capacity is estimated from the keys so far, so at most ten times as many may be under way.
	trusted := max(firstChunk, 10*(p.Found+p.Absent+p.Failed)) - r.underWay
	room := r.capacity - p.Found - r.underWay
	if allowed := min(trusted, room); allowed >= size || r.chunks == 0 {
		return min(size, allowed)
	}
	return 0
}

func (r *run) gather(gathered []key, k key) []key {
	if r.take(k) {
		return append(gathered, k)
	}
	return gathered
}

// take counts a key from the source, and reports whether it needs warming.
func (r *run) take(k key) bool {
	r.taken++
	r.keepExample(k)
	if k.unrelated() {
		r.progress.Unrelated++
		return false
	}
	if k.err != nil {
		r.progress.Invalid++
		r.note(k, k.err)
		return false
	}
	if !r.keys.add(k.text) {
		r.progress.Repeated++
		return false
	}
	return true
}

func (r *run) send(keys []key) {
	if len(keys) == 0 {
		return
	}
	r.chunks++
	r.underWay += len(keys)
	go func(reload bool) { r.results <- r.runner.preload(r.ctx, keys, reload) }(r.progress.Reload)
}

func (r *run) collect(c chunk) {
	r.chunks--
	r.underWay -= len(c.keys)
	p := &r.progress
	failedBefore := p.Failed
	for i, outcome := range c.outcomes {
		switch err := outcome.Err; {
		case err == nil && outcome.From == plumbing.FromDatabase:
			p.Loaded++
		case err == nil && outcome.From == plumbing.FromRedis:
			p.FromRedis++
		case err == nil:
			p.Cached++
		case errors.Is(err, tiered.ErrNotFound):
			p.Absent++
		case r.runner.groupClosed() || r.ctx.Err() != nil && errors.Is(err, r.ctx.Err()):
			// The run is stopping, and conclude counts this key among those that are left.
		default:
			p.Failed++
			r.firstErr = cmp.Or(r.firstErr, err)
			r.note(c.keys[i], err)
		}
		if outcome.Err != nil {
			r.keys.noteNotFound(c.keys[i].text)
		} else {
			r.keys.noteFound(c.keys[i].text)
		}
	}
	p.Found = p.Loaded + p.FromRedis + p.Cached
	if r.failedInARow++; p.Failed-failedBefore < len(c.keys) {
		r.failedInARow = 0
	}
	r.publish()
}

func (r *run) note(k key, err error) {
	if p := &r.progress; len(p.Problems) < maxProblems {
		p.Problems = append(p.Problems, Problem{k.line, fmt.Sprintf("%.100s", k.text), fmt.Sprintf("%.1000s", err.Error())})
	}
}

func (r *run) publish() {
	r.progress.Done = r.progress.sum()
	r.runner.publish(r.progress)
}

// conclude turns the progress into the result. stopped is what dispatch returned.
func (r *run) conclude(stopped error) {
	p := &r.progress
	p.Done = p.sum()
	p.Skipped = max(p.Total, r.taken) - p.Done
	crashed := crash.Contain(func() error {
		for text := range r.keys.allFound() {
			if plumbing.CacheOf(r.runner.cache).Resident(text) {
				p.Resident++
			}
		}
		return nil
	})

	switch {
	case r.runner.groupClosed():
		p.State, r.err = Cancelled, tiered.ErrClosed
		p.Resident = 0 // L1 is about to be emptied, if it is not yet
	case r.ctx.Err() != nil:
		p.State, r.err = Cancelled, context.Cause(r.ctx)
	case stopped != nil && !errors.Is(stopped, errFull) && !errors.Is(stopped, errWrongFile):
		p.State, r.err = Failed, stopped
	case p.Failed > 0:
		p.State, r.err = Failed, fmt.Errorf("warmup: %d keys failed, the first with: %w", p.Failed, r.firstErr)
	case errors.Is(stopped, errWrongFile):
		p.State, r.err = Failed, fmt.Errorf("%w; %s", stopped, r.example.whyNotFound())
	case r.foundNothing():
		p.State, r.err = Failed, fmt.Errorf("warmup: found nothing in the source; %s", r.example.whyNotFound())
	case crashed != nil:
		p.State, r.err = Failed, fmt.Errorf("warmup: parsing a key %w", crashed)
	case stopped != nil:
		p.State = Full
	default:
		p.State = Done
	}
	if r.err != nil {
		p.Error = r.err.Error()
	}
	p.EndedAt = time.Now()
}
