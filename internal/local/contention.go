package local

import (
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

// A read that follows a write normally begins a new call, and does not wait for the one that the write has overruled.
// If that went on, a key that is written all the time would have a load under way for each write. So once a call that
// replaced an overruled one is overruled too, later readers wait for it to end, and then share the next.

const (
	// contendedAfter is how many writes must have overruled a key's calls for it to be contended.
	contendedAfter = 2
	// maxContention is for how many keys a shard counts such writes. Any further key gets a new call after each write.
	maxContention = 256
)

// contention counts the writes that have overruled a key's calls. It is forgotten once none has for [wire.OverruledWait].
type contention struct {
	writes int
	forget *time.Timer
}

// Seat is one read's place among the readers of a key, over all the calls that it joins. The zero Seat has joined none.
type Seat struct {
	// Lapsed is set if the reader has joined a call that was overruled already. It is closed when the reader should wait no longer.
	Lapsed <-chan struct{}
	// StoresNothing is set by the reader if a call that it begins will fill no tier. Only other readers may join such a call.
	StoresNothing bool

	arrived wire.Tick
	last    wire.Tick // the id of the last call that it joined
}

// Joined reports whether the reader has been given a call before.
func (s *Seat) Joined() bool { return s.last != 0 }

// Answers reports whether the outcome of a call that is done is new enough for a reader. If not, the reader must join again.
func (call *Call[K, V, S]) Answers(seat *Seat) bool {
	return seat.arrived <= call.asOf || seat.Lapsed == nil && !call.borrowed
}

// Contended reports whether writes keep overruling the key's calls.
func (c *Cache[K, V, S]) Contended(key K) bool {
	if c.contendedKeys.Load() == 0 {
		return false
	}
	s := c.lock(key)
	defer s.mu.Unlock()
	return s.contendedLocked(key)
}

func (s *shard[K, V, S]) contendedLocked(key K) bool {
	return s.contention[key] != nil && s.contention[key].writes >= contendedAfter
}

// NoteOverruled counts a load of the key that the invalidation of a tag has made useless.
func (c *Cache[K, V, S]) NoteOverruled(key K) {
	s := c.lock(key)
	defer s.mu.Unlock()
	c.noteOverruledLocked(s, key)
}

// noteOverruledLocked keeps the key, so that must not be a writer's, who may reuse its bytes.
func (c *Cache[K, V, S]) noteOverruledLocked(s *shard[K, V, S], key K) {
	if known := s.contention[key]; known != nil {
		known.writes = min(known.writes+1, contendedAfter)
		known.forget.Reset(wire.OverruledWait)
		return
	}
	if len(s.contention) >= maxContention {
		return
	}
	if s.contention == nil {
		s.contention = map[K]*contention{}
	}
	noted := &contention{writes: 1}
	noted.forget = time.AfterFunc(wire.OverruledWait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.contention[key] == noted {
			delete(s.contention, key)
			c.contendedKeys.Add(-1)
		}
	})
	s.contention[key] = noted
	c.contendedKeys.Add(1)
}

// holdsUpLocked reports whether readers are to wait for a call that has been overruled, rather than begin another.
// A Clear visits no call, so this is where it is counted.
func (c *Cache[K, V, S]) holdsUpLocked(s *shard[K, V, S], call *Call[K, V, S]) bool {
	if resets := c.Resets(); call.noted != resets && !call.onlyLooks {
		call.noted = resets
		c.noteOverruledLocked(s, call.Key.Key)
	}
	return call.follows && call.Filled == nil && s.contendedLocked(call.Key.Key) && !wait.Closed(call.lapsed)
}

// lapseLocked returns the channel that is closed once the call has held readers up for long enough.
func (call *Call[K, V, S]) lapseLocked() <-chan struct{} {
	if call.lapsed == nil {
		lapsed := make(chan struct{})
		time.AfterFunc(wire.OverruledWait, func() { close(lapsed) })
		call.lapsed = lapsed
	}
	return call.lapsed
}

// Restart is for a call that has no lease and is about to ask Redis again. What it finds will be new enough for all
// who have joined so far, so the writes until now no longer count against it. It returns the present tick, and that at which the
// first of the call's readers arrived.
func (c *Cache[K, V, S]) Restart(call *Call[K, V, S]) (now, first wire.Tick) {
	s := c.lock(call.Key.Key)
	defer s.mu.Unlock()
	if call.Restarted.IsZero() {
		call.Restarted = time.Now()
	}
	call.asOf, call.Began = s.tickLocked(), c.Sequence()
	// A call that has left the map would not hear of the next write, and a fresh entry may be that of a Set.
	if resets := c.Resets(); s.calls[call.Key.Key] == call && c.FreshEntry(call.Key.Key) == nil {
		call.resets, call.noted = resets, resets
		call.invalidated.Store(false)
	}
	return call.asOf, call.first
}

// BeginQuery notes that a call is about to ask the database, whose answer will be new enough for all who have joined so far.
func (c *Cache[K, V, S]) BeginQuery(call *Call[K, V, S]) {
	if !c.IsCurrent(call) {
		s := c.lock(call.Key.Key)
		defer s.mu.Unlock()
		call.asOf = s.tickLocked()
	}
}

// Tick returns a tick that is later than the arrival of all who have read the key so far.
func (c *Cache[K, V, S]) Tick(key K) wire.Tick {
	s := c.lock(key)
	defer s.mu.Unlock()
	return s.tickLocked()
}

func (s *shard[K, V, S]) tickLocked() wire.Tick {
	s.tick++
	return s.tick
}

// CompleteBorrowed ends a call with the result of another instance's load, which answers only
// the readers who arrived up to asOf. It stores nothing, since that load may have been overruled.
func (c *Cache[K, V, S]) CompleteBorrowed(call *Call[K, V, S], asOf wire.Tick) {
	s := c.lock(call.Key.Key)
	call.asOf, call.borrowed = asOf, true
	c.endAndUnlock(s, call)
}
