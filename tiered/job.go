package tiered

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// maxJobs bounds a cache's goroutines, which outlive callers that leave.
	maxJobs = 16_384
	// Those who wait for another's lease poll at a fiftieth of the time waited so far, within these bounds.
	minPoll, maxPoll = time.Millisecond, 50 * time.Millisecond
)

// request is how a caller wants its flights run.
type request struct {
	priority   degrade.Priority
	batch      bool            // use LoadMany
	background bool            // nobody waits, so a stale entry in Redis is no answer
	preload    bool            // look beyond L1 even if that is fresh
	redisOnly  bool            // yield in place of loading
	notBefore  time.Time       // entries loaded earlier are no answer
	outer      *degrade.Permit // of the load whose loader is the caller
}

// job takes flights through Redis, the lease, the guard and the loader.
type job[K comparable, V any] struct {
	request
	ctx     context.Context
	flights []*flight[K, V] // those that have not landed
	budget  wire.Budget
	inbox   chan *degrade.Permit
}

func slotsOf[K comparable, V any](flights []*flight[K, V]) []*wire.Slot {
	slots := make([]*wire.Slot, len(flights))
	for i, f := range flights {
		slots[i] = &f.slot
	}
	return slots
}

// launch asks Redis on the caller's goroutine, which is all that most misses
// need, and hands the rest to goroutines that do not depend on the caller staying.
func (c *Cache[K, V]) launch(j *job[K, V]) {
	if len(j.flights) == 0 {
		return
	}
	if c.space != nil {
		c.fetch(j)
	}
	if j.redisOnly {
		c.refuse(j, j.flights, j.priority, degrade.ErrOverloaded)
		return
	}
	for flights := range slices.Chunk(j.flights, c.chunkSize(j.batch)) {
		part := *j
		part.flights = flights
		c.start(&part)
	}
}

func (c *Cache[K, V]) fetch(j *job[K, V]) {
	returned := false
	defer func() {
		if !returned { // the codec has ended the caller's goroutine
			c.abort(j, crash.ErrExited)
		}
	}()
	c.space.Get(j.ctx, &j.budget, slotsOf(j.flights))
	c.takeFetched(j)
	returned = true
	for _, f := range j.flights {
		if left := j.ctx.Err(); left != nil && errors.Is(f.slot.Err, left) {
			f.slot.Err = nil // the caller left; Redis did not fail
		}
	}
}

func (c *Cache[K, V]) chunkSize(batch bool) int {
	if batch && c.cfg.LoadMany != nil {
		return c.cfg.BatchSize
	}
	return 1
}

func (c *Cache[K, V]) start(j *job[K, V]) {
	j.inbox = make(chan *degrade.Permit, 1)
	for _, f := range j.flights {
		f.inbox.Store(&j.inbox)
		f.lend()
	}
	run := func() {
		defer c.jobs.Add(-1)
		// The user's code may end this goroutine, and nobody must be left waiting.
		defer func() { c.abort(j, crash.ErrExited) }()
		c.work(j)
	}
	if c.jobs.Add(1) > maxJobs {
		c.jobs.Add(-1)
		c.refuse(j, j.flights, j.priority, degrade.ErrOverloaded)
	} else if !c.group.spawn(run) {
		c.jobs.Add(-1)
		c.abort(j, ErrClosed)
	}
}

// work loads the keys whose leases it gets, and waits for the others. It never
// waits while it holds a lease, so overlapping batches cannot wait in a circle.
func (c *Cache[K, V]) work(j *job[K, V]) {
	if err := c.source.Admit(j.outer != nil); err != nil {
		c.refuse(j, j.flights, j.priority, err)
		return
	}
	if c.space == nil {
		c.load(j, j.flights)
		return
	}
	began := time.Now()
	for polling := false; ; polling = true {
		waited, spent := time.Since(began), j.budget
		c.space.Acquire(c.group.life, &j.budget, slotsOf(j.flights), c.leaseLife)
		if polling && j.budget.Spent < c.group.store.Config().Timeout {
			j.budget = spent // waiting for another's load is not Redis's cost
		}
		c.takeFetched(j)

		var ours, theirs []*flight[K, V]
		for _, f := range j.flights {
			if f.slot.Token != "" || f.slot.Err != nil {
				ours = append(ours, f)
			} else {
				theirs = append(theirs, f)
			}
		}
		c.load(j, ours)
		j.flights = theirs
		switch {
		case len(theirs) == 0:
			return
		case waited >= c.cfg.LoadTimeout:
			c.refuse(j, theirs, j.priority, errLeaseWait)
			return
		case !c.group.pause(min(max(waited/50, minPoll), maxPoll, c.cfg.LoadTimeout-waited)):
			c.abort(j, ErrClosed)
			return
		}
	}
}

// takeFetched lands the flights for which Redis had an answer.
func (c *Cache[K, V]) takeFetched(j *job[K, V]) {
	now := c.now()
	for _, f := range j.flights {
		e := c.fetchedEntry(f, j.notBefore, now)
		if e == nil {
			continue
		}
		if stale := now.local >= e.Expires; stale && (j.background || !c.revalidating()) {
			c.keepStandIn(f, e)
		} else {
			f.entry, f.tier, f.stale = e, TierL2, stale
			c.land(f, e, false)
		}
	}
	j.flights = slices.DeleteFunc(j.flights, (*flight[K, V]).hasLanded)
	c.l1.Settle()
}

func (c *Cache[K, V]) fetchedEntry(f *flight[K, V], notBefore time.Time, now moment) *entry[V] {
	rec := f.slot.Entry
	if f.slot.Corrupt {
		c.counters.undecodable.Add(1)
	}
	if rec == nil || rec.Loaded.Before(notBefore) {
		return nil
	}
	e, err := c.decode(f.ref, rec, now)
	if err != nil {
		c.counters.undecodable.Add(1)
		return nil
	}
	if now.local >= e.StaleUntil {
		return nil
	}
	e.Epoch = f.epoch
	return e
}

// keepStandIn holds on to a stale value from Redis, unless L1 has a better one.
func (c *Cache[K, V]) keepStandIn(f *flight[K, V], e *entry[V]) {
	s := c.shardOf(f.key)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Redis keeps times to the microsecond, so L1's own copy can look a little older.
	if held := c.standIn(f.key); held == nil || held.Epoch != f.epoch || held.Value.loaded+time.Millisecond < e.Value.loaded {
		f.fetched = e
		c.fill(f, e, false)
	}
}

// refuse lands flights that may not load.
func (c *Cache[K, V]) refuse(j *job[K, V], flights []*flight[K, V], priority degrade.Priority, reason error) {
	if c.group.isClosed() {
		c.landFailed(j, flights, ErrClosed)
		return
	}
	noRoom := errors.Is(reason, degrade.ErrOverloaded) || errors.Is(reason, degrade.ErrRateLimited)
	if j.priority != degrade.Spare {
		c.counters.countRefusal(reason)
		if errors.Is(reason, degrade.ErrShed) {
			defer c.countShed(j, c.newlyShed(flights)) // once the readers have their answers
		}
	}
	for _, f := range flights {
		f.yielded, f.priority = noRoom && priority < degrade.Patient, priority
	}
	c.landFailed(j, flights, unavailable(reason))
}

// abort lands whichever of the job's flights have not landed.
func (c *Cache[K, V]) abort(j *job[K, V], err error) {
	c.landFailed(j, slices.DeleteFunc(slices.Clone(j.flights), (*flight[K, V]).hasLanded), err)
}

func (c *Cache[K, V]) landFailed(j *job[K, V], flights []*flight[K, V], err error) {
	if c.space != nil && len(flights) > 0 {
		for _, f := range flights {
			f.slot.Fill = nil
		}
		c.space.Fill(&j.budget, slotsOf(flights))
	}
	for _, f := range flights {
		f.err = err
		c.land(f, nil, false)
	}
}
