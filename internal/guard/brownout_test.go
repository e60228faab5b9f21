package guard_test

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

const ms = time.Millisecond

// database has workers and a first-in, first-out queue. Each query in it beyond the workers slows the others by the share drag.
type database struct {
	workers chan struct{}
	drag    float64
	inside  atomic.Int64
}

func (d *database) query(takes time.Duration) {
	d.inside.Add(1)
	d.workers <- struct{}{}
	excess := max(d.inside.Load()-int64(cap(d.workers)), 0)
	time.Sleep(time.Duration(float64(takes) * (1 + d.drag*float64(excess))))
	d.inside.Add(-1)
	<-d.workers
}

// stage is a stretch of reads of new keys. takes gives a query's time from a number between 0 and 1, and the share of the stage that has passed.
type stage struct {
	lasts     time.Duration
	perSecond float64
	takes     func(random, progress float64) time.Duration
}

func always(d time.Duration) func(_, _ float64) time.Duration {
	return func(_, _ float64) time.Duration { return d }
}

func exponential(mean time.Duration) func(_, _ float64) time.Duration {
	return func(random, _ float64) time.Duration { return time.Duration(-math.Log(1-random) * float64(mean)) }
}

func between(low, high time.Duration) func(_, _ float64) time.Duration {
	return func(random, _ float64) time.Duration { return low + time.Duration(random*float64(high-low)) }
}

func slowShare(share float64) func(_, _ float64) time.Duration {
	return func(random, _ float64) time.Duration {
		if random < share {
			return time.Second
		}
		return 2 * ms
	}
}

// logUniform has as many queries between 2 and 20 ms as between 100 ms and a second.
func logUniform(random, _ float64) time.Duration {
	return time.Duration(math.Pow(500, random) * float64(2*ms))
}

// trial is a fleet in front of a database.
type trial struct {
	cfg                degrade.Config
	instances, workers int
	drag               float64
	deadline           time.Duration
	stages             []stage
	seed               uint64 // makes arrivals random too
}

type read struct {
	at, took time.Duration
	refused  bool
	inTime   bool
}

// reads is in the order of their arrival.
type reads []*read

func (tr trial) run(t *testing.T) (all reads) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{workers: make(chan struct{}, tr.workers), drag: tr.drag}
		random := rand.New(rand.NewPCG(tr.seed, 0))
		time.Sleep(time.Duration(random.Int64N(int64(time.Minute)))) // probes go by the wall clock
		var sources []*guard.Source
		for range tr.instances {
			sources = append(sources, newRig(t, tr.cfg, slog.DiscardHandler).core.Source)
		}
		var running sync.WaitGroup
		began := time.Now()
		for _, s := range tr.stages {
			for start := time.Now(); time.Since(start) < s.lasts; {
				r, gap, instance := &read{at: time.Since(began)}, 1.0, len(all)%tr.instances
				if tr.seed != 0 {
					gap, instance = random.ExpFloat64(), random.IntN(tr.instances)
				}
				takes := s.takes(random.Float64(), time.Since(start).Seconds()/s.lasts.Seconds())
				all = append(all, r)
				running.Go(func() { r.load(t, sources[instance], tr.deadline, func() { db.query(takes) }) })
				time.Sleep(time.Duration(gap / s.perSecond * float64(time.Second)))
			}
		}
		running.Wait()
		for db.inside.Load() > 0 { // queries whose loaders have timed out
			time.Sleep(time.Minute)
		}
	})
	return all
}

// load gives up on its query after 5 s, as a loader does at LoadTimeout.
func (r *read) load(t *testing.T, source *guard.Source, deadline time.Duration, query func()) {
	start := time.Now()
	req := patient(callers{deadline: start.Add(deadline)})
	err := source.Admit(req)
	var permit *guard.Permit
	if err == nil {
		permit, err = source.Acquire(t.Context(), req)
	}
	if r.refused = err != nil; r.refused {
		return
	}
	outcome, done := guard.Succeeded, make(chan struct{})
	time.Sleep(1 + r.at%(10*time.Microsecond)) // so that the seed, and not the scheduler, orders loads that start together
	go func() { query(); close(done) }()
	select {
	case <-done:
	case <-time.After(5 * time.Second):
		outcome = guard.Failed
	}
	permit.Release()
	permit.Record(outcome)
	r.took = time.Since(start)
	r.inTime = outcome == guard.Succeeded && r.took <= deadline
}

// goodput is how many of the reads that arrived in a span were answered in time, for each second.
func (all reads) goodput(from, to time.Duration) float64 {
	n := 0
	for _, r := range all {
		if r.at >= from && r.at < to && r.inTime {
			n++
		}
	}
	return float64(n) / (to - from).Seconds()
}

// unwellUntil is when the last read arrived that failed, or took longer than this.
func (all reads) unwellUntil(slow time.Duration) (last time.Duration) {
	for _, r := range all {
		if !r.inTime || r.took > slow {
			last = r.at
		}
	}
	return last
}

func (all reads) refused() (n int) {
	for _, r := range all {
		if r.refused {
			n++
		}
	}
	return n
}

func TestDatabaseThatIsAskedForTwiceItsCapacityGoesOnAnswering(t *testing.T) {
	const high, calm = 12 * time.Second, 7 * time.Second
	for name, c := range map[string]struct {
		trial
		takes func(_, _ float64) time.Duration
	}{
		"impatient callers":               {trial: trial{instances: 8, deadline: 250 * ms}},
		"patient callers":                 {trial: trial{instances: 8, deadline: 3 * time.Second, seed: 1}},
		"contention":                      {trial: trial{instances: 8, deadline: 250 * ms, drag: 0.02, seed: 2}},
		"contention, patient":             {trial: trial{instances: 8, deadline: 3 * time.Second, drag: 0.05}},
		"one instance":                    {trial: trial{instances: 1, deadline: time.Second, drag: 0.02, seed: 3}},
		"more instances than workers":     {trial: trial{instances: 32, deadline: 500 * ms, seed: 4}},
		"uneven queries":                  {trial{instances: 8, deadline: time.Second, drag: 0.02, seed: 5}, exponential(20 * ms)},
		"heavy contention, quick queries": {trial{instances: 8, deadline: time.Second, drag: 0.05, seed: 1}, always(20*ms - 20*time.Microsecond)},
		"with a rate":                     {trial: trial{cfg: degrade.Config{Rate: 360, Burst: 16, Instances: 8}, instances: 8, deadline: 500 * ms}},
		"with few slots":                  {trial: trial{cfg: degrade.Config{MaxConcurrent: 2}, instances: 8, deadline: 500 * ms}},
	} {
		t.Run(name, func(t *testing.T) {
			if c.takes == nil {
				c.takes = always(20 * ms)
			}
			c.workers, c.stages = 8, []stage{{high, 800, c.takes}, {calm, 200, c.takes}}
			all := c.run(t)
			if got := all.goodput(high/2, high); got < 0.7*400 {
				t.Errorf("%.0f reads a second are answered in time, of the 400 that the database can", got)
			}
			if until := all.unwellUntil(250*ms) - high; until > 5*time.Second {
				t.Errorf("reads are slow or fail until %v after the load has fallen", until)
			}
		})
	}
}

func TestHealthyDatabaseWithSlowQueriesHasNothingRefused(t *testing.T) {
	ramp := func(_, progress float64) time.Duration { return 2*ms + time.Duration(progress*float64(998*ms)) }
	mixes := []func(_, _ float64) time.Duration{
		always(2 * ms), always(20 * ms), always(200 * ms), always(time.Second), slowShare(0.1), slowShare(0.5), slowShare(0.9),
		logUniform, between(2*ms, time.Second), between(100*ms, time.Second), between(500*ms, time.Second), ramp,
	}
	for seed := range uint64(4) {
		tr, random := trial{instances: 2, workers: 1000, deadline: 1500 * ms, seed: seed}, rand.New(rand.NewPCG(seed, 1))
		for range 30 {
			tr.stages = append(tr.stages, stage{3 * time.Second, 70, mixes[random.IntN(len(mixes))]})
		}
		if all := tr.run(t); all.refused() > 0 {
			t.Errorf("seed %d: %d of %d loads were refused", seed, all.refused(), len(all))
		}
	}
}

func TestDatabaseWithSlowAndUnevenQueriesGoesOnAnsweringAndRecovers(t *testing.T) {
	const high, workers, runs = 40 * time.Second, 16, 4
	for _, longest := range []time.Duration{400 * ms, time.Second} {
		capacity, takes := 2*workers/longest.Seconds(), between(0, longest)
		share := 0.0 // a mean, since one run has few enough queries for the luck of a probe to move it by a third
		for seed := range uint64(runs) {
			all := trial{instances: 1, workers: workers, deadline: 2 * longest, seed: seed + 1,
				stages: []stage{{high, 2.5 * capacity, takes}, {high / 4, capacity / 2, takes}}}.run(t)
			share += all.goodput(high/2, high) / capacity / runs
			if until := all.unwellUntil(2*longest) - high; until > 5*time.Second {
				t.Errorf("queries of up to %v: reads fail until %v after the load has fallen", longest, until)
			}
		}
		if share < 0.7 {
			t.Errorf("queries of up to %v: %.0f%% of the capacity is answered in time", longest, 100*share)
		}
	}
}

func TestOverloadTooSlightForLatencyToClimbSteeplyIsFound(t *testing.T) {
	all := trial{instances: 8, workers: 8, deadline: 250 * ms, stages: []stage{{12 * time.Second, 460, always(20 * ms)}}}.run(t)
	if got := all.goodput(6*time.Second, 12*time.Second); got < 0.7*400 {
		t.Errorf("%.0f reads a second are answered in time, of the 400 that the database can", got)
	}
}

func TestLoadJustOverTheRateIsAnsweredInTime(t *testing.T) {
	all := trial{cfg: degrade.Config{Rate: 300, Burst: 10}, instances: 1, workers: 1000, deadline: 250 * ms, seed: 1,
		stages: []stage{{30 * time.Second, 320, between(2*ms, 200*ms)}}}.run(t)
	if got := all.goodput(10*time.Second, 30*time.Second); got < 0.95*300 {
		t.Errorf("%.0f reads a second are answered in time, of the 300 that Rate allows", got)
	}
}

func TestQueriesThatAreSimplySlowerThanTheDeadlineAreNoOverload(t *testing.T) {
	for i, takes := range []func(_, _ float64) time.Duration{
		always(time.Second), between(100*ms, time.Second), between(500*ms, time.Second), slowShare(0.5), logUniform,
	} {
		for _, deadline := range []time.Duration{100 * ms, 500 * ms} {
			tr := trial{instances: 1, workers: 1000, deadline: deadline, seed: uint64(i + 1), stages: []stage{{2 * time.Minute, 30, takes}}}
			if refused := tr.run(t).refused(); refused > 0 {
				t.Errorf("mix %d with a deadline of %v: %d loads were refused", i, deadline, refused)
			}
		}
	}
}

func TestLoweredLimitLetsALoadPassStuckQueriesAndOpensWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, db := newRig(t, degrade.Config{}, slog.DiscardHandler), &database{workers: make(chan struct{}, 2)}
		var running sync.WaitGroup
		for range 600 {
			running.Go(func() { new(read).load(t, r.core.Source, 250*ms, func() { db.query(20 * ms) }) })
			time.Sleep(5 * ms)
		}
		running.Wait()
		limit := r.Stats().Limit
		if limit > 8 {
			t.Fatalf("the limit is %d, for a database with 2 workers", limit)
		}
		var stuck []*guard.Permit
		for range limit + 1 {
			stuck = append(stuck, r.core.mustAcquire())
		}
		for _, permit := range stuck {
			permit.Release()
			permit.Record(guard.Inconclusive)
		}
		if time.Sleep(3 * time.Second); r.Stats().Limit != 64 {
			t.Errorf("the limit stays at %d", r.Stats().Limit)
		}
	})
}
