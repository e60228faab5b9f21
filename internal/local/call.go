package local

import (
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
)

// Call is the one attempt under way to get a key's value, which all its readers share.
type Call[K comparable, V, S any] struct {
	Key   entry.Key[K]
	State S
	// Done is closed when the call has its outcome.
	Done chan struct{}
	// Filled is nil unless Done was closed before the tiers had the outcome. It is closed once they have. Read it after Done.
	Filled chan struct{}
	// Began is the number of the last invalidation of a tag before anything was read.
	Began tags.Sequence
	// Restarted is when [Cache.Restart] was first called, if it has been. It is for the goroutine that runs the call.
	Restarted time.Time
	// Preloads is set by the goroutine that runs the call if it is for reads that are yet to come.
	Preloads bool

	resets        uint64      // L1's count of Suspect and Clear, from before anything was read
	invalidated   atomic.Bool // by a write: it may answer those who wait, but not store
	onlyLooks     bool        // it asks Redis and will not load, so nobody may join it
	storesNothing bool        // as in the seat of the reader that began it
	follows       bool        // a write had just overruled another call of the key when it began
	borrowed      bool        // its outcome is that of another instance's load

	id         wire.Tick
	first      wire.Tick     // when the first of its readers arrived
	asOf       wire.Tick     // its outcome is new enough for whoever arrived up to then, whatever was written
	freshUntil time.Duration // with Filled, until when more readers may take its outcome
	noted      uint64        // the count of Suspect and Clear up to which they have been noted as overruling it
	lapsed     chan struct{} // nil until a reader waits for it though it is overruled
}

// Invalidated reports whether the key has been written since the call began.
func (call *Call[K, V, S]) Invalidated() bool { return call.invalidated.Load() }

// Discard keeps the call from storing anything, as a write would, and leaves the key's entry alone.
func (call *Call[K, V, S]) Discard() { call.invalidated.Store(true) }

// Join returns the key's call, and whether that is new and the caller must complete it.
// Before others can see a new call, init gets it and the key's stale entry, if any.
// Unless evenIfFresh is set, Join returns no call but the entry if one has just been stored.
//
// A caller with a seat may get a call that is too old for it, and so must ask [Call.Answers]. seat may be nil.
func (c *Cache[K, V, S]) Join(key entry.Key[K], seat *Seat, evenIfFresh bool, init func(*S, *entry.Entry[V])) (call *Call[K, V, S], leads bool, fresh *entry.Entry[V]) {
	s := c.lock(key.Key)
	defer s.mu.Unlock()
	if seat != nil {
		if seat.Lapsed = nil; seat.arrived == 0 {
			seat.arrived = s.tickLocked()
		}
	}
	if call = s.calls[key.Key]; !c.admitLocked(s, call, seat) {
		var held *entry.Entry[V]
		if call, held = c.beginLocked(s, key, evenIfFresh); call == nil {
			return nil, false, held
		}
		init(&call.State, held)
		leads, call.storesNothing = true, seat != nil && seat.StoresNothing
	}
	if seat != nil {
		seat.last, call.first = call.id, min(call.first, seat.arrived)
	}
	return call, leads, nil
}

// admitLocked reports whether a caller is to wait for the call in the map, which may be nil.
func (c *Cache[K, V, S]) admitLocked(s *shard[K, V, S], call *Call[K, V, S], seat *Seat) bool {
	switch {
	case call == nil, call.onlyLooks, seat == nil && call.storesNothing:
		return false
	case call.Filled != nil && (!c.hasFreshAnswerLocked(call) || seat != nil && seat.last == call.id):
		return false // its outcome has expired, or this reader has had it and could not use it
	case c.IsCurrent(call):
		return true
	case seat == nil, c.FreshEntry(call.Key.Key) != nil:
		return false
	case seat.arrived <= call.asOf:
		return true
	case !c.holdsUpLocked(s, call):
		return false
	}
	seat.Lapsed = call.lapseLocked()
	return true
}

// Answered returns the key's call if [Cache.Answer] has given it an outcome that a read which arrives now may take, and else nil.
// As after Join, the caller must check that no tag of that outcome has been invalidated.
func (c *Cache[K, V, S]) Answered(key K) *Call[K, V, S] {
	s := c.lock(key)
	defer s.mu.Unlock()
	if call := s.calls[key]; call != nil && c.hasFreshAnswerLocked(call) && c.IsCurrent(call) {
		return call
	}
	return nil
}

func (c *Cache[K, V, S]) hasFreshAnswerLocked(call *Call[K, V, S]) bool {
	return call.Filled != nil && c.Now() < call.freshUntil
}

// Look begins a call that only asks Redis, or returns the key's entry if that is fresh.
// Nobody can join the call: a reader who did would have to begin again after a miss, and on a
// key that is polled might never get to load. It stores only while the key has no other call.
func (c *Cache[K, V, S]) Look(key entry.Key[K]) (call *Call[K, V, S], fresh *entry.Entry[V]) {
	s := c.lock(key.Key)
	defer s.mu.Unlock()
	if other := s.calls[key.Key]; other != nil && (c.IsCurrent(other) || c.holdsUpLocked(s, other)) {
		return c.Detach(key), nil
	}
	call, held := c.beginLocked(s, key, false)
	if call == nil {
		return nil, held
	}
	call.onlyLooks, call.follows = true, false
	return call, nil
}

// beginLocked gives the key a new call, unless its entry is fresh. The caller holds s.mu.
func (c *Cache[K, V, S]) beginLocked(s *shard[K, V, S], key entry.Key[K], evenIfFresh bool) (call *Call[K, V, S], held *entry.Entry[V]) {
	resets, held := c.Resets(), c.Peek(key.Key)
	if held != nil && !evenIfFresh && c.IsFresh(held) {
		return nil, held
	}
	if s.calls == nil {
		s.calls = map[K]*Call[K, V, S]{}
	} else if replaced := s.calls[key.Key]; replaced != nil {
		replaced.invalidated.Store(true) // it leaves the map, so a write could no longer invalidate it
	}
	now := s.tickLocked()
	call = &Call[K, V, S]{
		Key: key, Began: c.Sequence(), resets: resets, noted: resets, Done: make(chan struct{}),
		follows: s.contention[key.Key] != nil, id: now, first: now, asOf: now,
	}
	s.calls[key.Key] = call
	return call, held
}

// Detach returns a call that nobody else can join, and that stores nothing.
func (c *Cache[K, V, S]) Detach(key entry.Key[K]) *Call[K, V, S] {
	call := &Call[K, V, S]{Key: key, Done: make(chan struct{})}
	call.invalidated.Store(true)
	return call
}

// CallOf returns the call under way that a reader of the key would join, or nil.
func (c *Cache[K, V, S]) CallOf(key K) *Call[K, V, S] {
	s := c.lock(key)
	defer s.mu.Unlock()
	if call := s.calls[key]; call != nil && !call.onlyLooks && c.IsCurrent(call) {
		return call
	}
	return nil
}

// IsCurrent reports whether there has been no write of the key, Suspect or Clear since the call began.
func (c *Cache[K, V, S]) IsCurrent(call *Call[K, V, S]) bool {
	return !call.Invalidated() && call.resets == c.Resets()
}

// unwrittenLocked reports whether no write of the key has come since the call began, though a Suspect or Clear may have.
func (s *shard[K, V, S]) unwrittenLocked(call *Call[K, V, S]) bool {
	return s.calls[call.Key.Key] == call && !call.Invalidated()
}

// Answer gives a call's readers its outcome ahead of Complete. Until then, and until freshUntil, later readers get it too.
func (c *Cache[K, V, S]) Answer(call *Call[K, V, S], freshUntil time.Duration) {
	s := c.lock(call.Key.Key)
	call.Filled, call.freshUntil = make(chan struct{}), freshUntil
	s.mu.Unlock()
	close(call.Done)
}

// Complete ends a call. Unless e is nil or a write has come between, it becomes the key's entry.
func (c *Cache[K, V, S]) Complete(call *Call[K, V, S], e *entry.Draft[V]) {
	s := c.lock(call.Key.Key)
	// After a Suspect, a value from the database is still stored if no write of the key
	// was seen. It is stored as suspect, and is no worse than the other suspect entries.
	if e != nil && (c.IsCurrent(call) || !e.Value.FromRedis() && s.unwrittenLocked(call)) {
		c.fillLocked(call, e)
	}
	c.endAndUnlock(s, call)
}

// CompleteEmpty ends a call whose answer is not stored. It removes the key's entry, which is older than that answer.
func (c *Cache[K, V, S]) CompleteEmpty(call *Call[K, V, S]) {
	s := c.lock(call.Key.Key)
	if s.unwrittenLocked(call) {
		c.removeLocked(call.Key, entry.Version{})
	}
	c.endAndUnlock(s, call)
}

// CompleteInPlace ends a call, and stores e only in place of a value that L1 holds. If that value was suspect, so is e.
func (c *Cache[K, V, S]) CompleteInPlace(call *Call[K, V, S], e *entry.Draft[V]) {
	s := c.lock(call.Key.Key)
	if held := c.StaleEntry(call.Key.Key); held != nil && s.unwrittenLocked(call) {
		e.Resets = min(held.Resets, call.resets)
		c.l1.Store(call.Key.Key, e.Entry, e.Size)
	} else if c.IsCurrent(call) {
		c.removeLocked(call.Key, entry.Version{})
	}
	c.endAndUnlock(s, call)
}

// KeepStale stores a stale entry that a call has found in Redis, and reports false if L1 has a better one.
func (c *Cache[K, V, S]) KeepStale(call *Call[K, V, S], e *entry.Draft[V]) bool {
	defer c.l1.Settle()
	s := c.lock(call.Key.Key)
	defer s.mu.Unlock()
	if c.FreshEntry(call.Key.Key) != nil {
		return false
	}
	// Redis keeps times to the microsecond, so L1's own copy can look a little older.
	if held := c.StaleEntry(call.Key.Key); held != nil && held.Resets == call.resets && held.Value.Loaded+time.Millisecond >= e.Value.Loaded {
		return false
	}
	if c.IsCurrent(call) {
		c.fillLocked(call, e)
	}
	return true
}

func (c *Cache[K, V, S]) fillLocked(call *Call[K, V, S], e *entry.Draft[V]) {
	e.Resets, e.Foreseen = call.resets, call.Preloads
	c.l1.Store(call.Key.Key, e.Entry, e.Size)
}

// endAndUnlock takes a call out of the map, unlocks the shard, makes room in L1 and wakes the call's readers. Readers who
// were woken first could hand the processor from one load to the next, while L1's own goroutine waited for it.
func (c *Cache[K, V, S]) endAndUnlock(s *shard[K, V, S], call *Call[K, V, S]) {
	if s.calls[call.Key.Key] == call {
		delete(s.calls, call.Key.Key)
	}
	s.mu.Unlock()
	c.l1.Settle()
	if call.Filled != nil {
		close(call.Filled)
	} else {
		close(call.Done)
	}
}
