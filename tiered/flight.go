package tiered

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/wire"
)

const shardCount = 64

// shard orders the fills and writes of its keys. L1 changes only under its lock,
// which is how a write wins over a load that was under way.
type shard[K comparable, V any] struct {
	mu      sync.Mutex // guards the maps
	flights map[K]*flight[K, V]
	writers map[K]*writers
	shed    map[uint64]time.Duration // by hash, when a shed key next counts as demand
	_       [32]byte
}

// flight is the one attempt under way to get a key's value, which all its readers share.
type flight[K comparable, V any] struct {
	ref[K]
	cache *Cache[K, V]
	epoch uint64      // L1's, from before anything was read
	void  atomic.Bool // a write has overruled it: it may answer those who wait, but not store
	slot  wire.Slot

	// queued is closed if the load has to wait for the guard. It is nil unless L1 has a stale value.
	queued chan struct{}
	// A reader that is itself a loader lends its slot, through the inbox of the flight's job.
	lender atomic.Pointer[degrade.Permit]
	inbox  atomic.Pointer[chan *degrade.Permit]

	done chan struct{}
	// The rest belongs to the flight's job until done is closed.
	entry    *entry[V]
	tier     Tier
	stale    bool
	err      error
	fetched  *entry[V] // a stale value from Redis
	yielded  bool      // err is a refusal that a more patient caller might not get
	priority degrade.Priority
}

func (c *Cache[K, V]) shardOf(key K) *shard[K, V] {
	return &c.shards[c.hash(key)%shardCount]
}

func (c *Cache[K, V]) hash(key K) uint64 { return maphash.Comparable(c.seed, key) }

func (c *Cache[K, V]) inFlight(key K) bool {
	s := c.shardOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.flights[key]
	return f != nil && f.current()
}

// fly gives each read a flight, and starts those that are new.
func (c *Cache[K, V]) fly(ctx context.Context, reads []read[K, V], req request) {
	j := c.board(ctx, reads, req)
	c.launch(&j)
}

// board gives each read a flight, and returns the job of running those that are new.
func (c *Cache[K, V]) board(ctx context.Context, reads []read[K, V], req request) job[K, V] {
	j := job[K, V]{ctx: ctx, request: req, flights: make([]*flight[K, V], 0, len(reads))}
	for i := range reads {
		r := &reads[i]
		previous := r.flight
		if r.flight, r.leads = c.join(r.ref, req.preload); r.leads {
			if previous != nil {
				r.flight.slot.Err = previous.slot.Err // a second try gets no second time budget
			}
			j.flights = append(j.flights, r.flight)
		} else if !r.flight.hasLanded() {
			c.counters.shared.Add(1)
		}
		if req.outer != nil {
			r.flight.lender.Store(req.outer)
			r.flight.lend()
		}
	}
	return j
}

func (c *Cache[K, V]) join(r ref[K], evenIfFresh bool) (f *flight[K, V], leads bool) {
	s := c.shardOf(r.key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.flights[r.key]; f != nil && f.current() {
		return f, false
	}
	f = &flight[K, V]{ref: r, cache: c, epoch: c.l1.Epoch(), slot: wire.Slot{Key: r.text}, done: make(chan struct{})}
	e := c.l1.Peek(r.key)
	// Another flight may have landed since this caller missed L1.
	if e != nil && e.Epoch == f.epoch && c.l1.Now() < e.Expires && !evenIfFresh {
		f.entry, f.tier = e, TierL1
		close(f.done)
		return f, false
	}
	if e != nil && e.Value.found {
		f.queued = make(chan struct{})
	}
	if s.flights == nil {
		s.flights = map[K]*flight[K, V]{}
	}
	s.flights[r.key] = f
	return f, true
}

// current reports whether nothing has happened to the key since the flight began.
func (f *flight[K, V]) current() bool { return !f.void.Load() && f.epoch == f.cache.l1.Epoch() }

func (f *flight[K, V]) hasLanded() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (f *flight[K, V]) usableStandIn() *entry[V] {
	if f.fetched != nil && f.current() && f.cache.l1.Now() < f.fetched.StaleUntil {
		return f.fetched
	}
	return nil
}

// lend is called after either lender or inbox is set, so whichever comes second sees both.
func (f *flight[K, V]) lend() {
	if permit, inbox := f.lender.Load(), f.inbox.Load(); permit != nil && inbox != nil {
		select {
		case *inbox <- permit:
		default:
		}
	}
}

// land ends a flight. e becomes the key's entry in L1; with replace, a nil e removes it.
func (c *Cache[K, V]) land(f *flight[K, V], e *entry[V], replace bool) {
	s := c.shardOf(f.key)
	s.mu.Lock()
	c.fill(f, e, replace)
	if s.flights[f.key] == f {
		delete(s.flights, f.key)
	}
	s.mu.Unlock()
	close(f.done)
}

// fill needs the key's shard locked.
func (c *Cache[K, V]) fill(f *flight[K, V], e *entry[V], replace bool) {
	switch {
	case !f.current():
		// If only the epoch has moved and every write would have reached the flight,
		// what it loaded is no worse than the other suspect entries.
		if e != nil && !e.Value.fromRedis && c.shardOf(f.key).flights[f.key] == f {
			c.l1.Put(f.key, e, e.Value.size)
		}
	case e != nil:
		c.l1.Put(f.key, e, e.Value.size)
	case replace:
		c.remove(f.key, noMark)
	}
}

// remove deletes the key's entry and keeps its newest version. It needs the key's shard locked.
func (c *Cache[K, V]) remove(key K, mark record.Mark) {
	if mark = mark.Max(c.newestMark(key)); mark == noMark {
		c.l1.Delete(key)
		return
	}
	text, _ := c.FormatKey(key)
	tombstone := &entry[V]{Epoch: c.l1.Epoch(), Value: item[V]{mark: mark}, StaleUntil: c.l1.Now() + c.markLife}
	c.l1.Put(key, tombstone, int64(len(text)))
}

// awaitFills returns when every fill that began before the call has ended.
func (c *Cache[K, V]) awaitFills() {
	for i := range c.shards {
		c.shards[i].mu.Lock()
		c.shards[i].mu.Unlock() //nolint:staticcheck // getting the lock is the point
	}
}
