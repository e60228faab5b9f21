package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/tiercache/tiercache/internal/crash"
)

const maxFilterCapacity = 1 << 30

// Filter describes a Bloom filter of the keys that exist. Each instance builds
// its own in the background, and every write on any instance adds its key.
// Whenever it may be incomplete, it lets all reads through.
//
// A row that another program inserts stays hidden until the next rebuild,
// unless some instance calls Delete or Set for its key.
type Filter[K comparable] struct {
	// Keys lists every key in the database. It must see all committed rows, so it
	// must not read a lagging replica, and it must end when its context does.
	Keys func(context.Context) iter.Seq2[K, error]
	// Capacity is how many keys to make room for. The filter grows when it has more. The default is 100,000.
	Capacity int
	// FalsePositiveRate is the share of absent keys that get through at Capacity. The default is 0.01.
	FalsePositiveRate float64
	// RebuildEvery is how often Keys is read again. A filter twice as old lets all reads through. The default is 1 h.
	RebuildEvery time.Duration
}

func (f Filter[K]) withDefaults() Filter[K] {
	f.Capacity = cmp.Or(f.Capacity, 100_000)
	f.FalsePositiveRate = cmp.Or(f.FalsePositiveRate, 0.01)
	f.RebuildEvery = cmp.Or(f.RebuildEvery, time.Hour)
	return f
}

func (f Filter[K]) validate() error {
	switch {
	case f.Keys == nil:
		return errors.New("field Filter.Keys is required")
	case f.Capacity < 0 || f.Capacity > maxFilterCapacity:
		return fmt.Errorf("field Filter.Capacity is %d; it must be between 1 and %d", f.Capacity, maxFilterCapacity)
	case !(f.FalsePositiveRate >= 1e-9 && f.FalsePositiveRate < 1):
		return fmt.Errorf("field Filter.FalsePositiveRate is %v; it must be at least 1e-9 and below 1", f.FalsePositiveRate)
	case f.RebuildEvery < 0:
		return fmt.Errorf("field Filter.RebuildEvery is %v; it must be positive", f.RebuildEvery)
	}
	return nil
}

// filter is a cache's Bloom filter, over its keys' text. A nil filter ignores writes.
type filter struct {
	group        *Group
	logger       *slog.Logger
	list         func(ctx context.Context, add func(text string)) error
	rate         float64
	rebuildEvery time.Duration

	current, next atomic.Pointer[sieve] // next is being built
	// doubts counts the events after which a write may have been missed.
	doubts             atomic.Uint64
	rejections, builds atomic.Uint64
	wake               chan struct{}

	mu        sync.Mutex // guards the rest
	capacity  int
	requested *buildRequest
	lastError error
}

// sieve is one build of a filter.
type sieve struct {
	capacity int
	began    time.Time
	doubts   uint64 // the filter's, when the build began

	mu    sync.RWMutex // guards the rest
	bloom *bloom.BloomFilter
	keys  int
}

func (c *Cache[K, V]) newFilter() *filter {
	cfg := c.cfg.Filter.withDefaults()
	list := func(ctx context.Context, add func(string)) (err error) {
		defer crash.Catch(&err)
		for key, err := range cfg.Keys(ctx) {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			if r, err := c.refOf(key); err == nil { // a key without a text cannot be read either
				add(r.text)
			}
		}
		return ctx.Err()
	}
	return &filter{
		group:        c.group,
		logger:       c.logger,
		list:         list,
		rate:         cfg.FalsePositiveRate,
		rebuildEvery: cfg.RebuildEvery,
		capacity:     cfg.Capacity,
		wake:         make(chan struct{}, 1),
	}
}

// add is called after the row's commit. So a build that begins later finds the
// row, and one that has begun gets the key here: next is read before current
// because a finished build moves from the one to the other.
func (f *filter) add(text string) {
	if f == nil {
		return
	}
	if next := f.next.Load(); next != nil {
		next.add(text)
	}
	if current := f.current.Load(); current != nil && current.add(text) {
		f.signal()
	}
}

// add reports whether this key was the one too many.
func (s *sieve) add(text string) (overflowed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bloom.TestOrAddString(text) {
		return false
	}
	s.keys++
	return s.keys == s.capacity+1
}

func (s *sieve) size() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.keys
}

// distrust lets all reads through until the filter has been built anew.
func (f *filter) distrust() {
	if f != nil {
		f.doubts.Add(1)
		f.signal()
	}
}

func (f *filter) signal() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *filter) rejects(text string) bool {
	s := f.current.Load()
	if f.state(s) != filterReady {
		return false
	}
	s.mu.RLock()
	absent := !s.bloom.TestString(text)
	s.mu.RUnlock()
	// A build that has just replaced s gets later writes in its place.
	if !absent || f.current.Load() != s {
		return false
	}
	f.rejections.Add(1)
	return true
}

const (
	filterReady      = "ready"
	filterUnbuilt    = "unbuilt"
	filterIncomplete = "incomplete"
	filterCutOff     = "cut-off"
	filterTooOld     = "too-old"
)

func (f *filter) state(s *sieve) string {
	switch {
	case s == nil:
		return filterUnbuilt
	case s.doubts != f.doubts.Load():
		return filterIncomplete
	case f.group.store != nil && !f.group.store.Following():
		return filterCutOff
	case time.Since(s.began)/2 > f.rebuildEvery:
		return filterTooOld
	}
	return filterReady
}

func (f *filter) stats() *FilterStats {
	if f == nil {
		return nil
	}
	s := f.current.Load()
	stats := &FilterStats{State: f.state(s), Building: f.next.Load() != nil, Rejections: f.rejections.Load(), Builds: f.builds.Load()}
	f.mu.Lock()
	defer f.mu.Unlock()
	if stats.Capacity = f.capacity; s != nil {
		stats.Keys, stats.Capacity, stats.BuiltAt = s.size(), s.capacity, s.began
		stats.Fill = float64(stats.Keys) / float64(s.capacity)
	}
	if f.lastError != nil {
		stats.LastError = f.lastError.Error()
	}
	return stats
}
