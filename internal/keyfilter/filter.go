// Package keyfilter is a Bloom filter of the keys that exist, and its rebuilds.
package keyfilter

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/wait"
)

// MaxCapacity is the most keys that a filter makes room for.
const MaxCapacity = 1 << 30

// Config describes a filter. The first three fields are those of tiered.Filter.
type Config struct {
	Capacity          int
	FalsePositiveRate float64
	RebuildEvery      time.Duration
	// List passes the text of every key to add.
	List func(ctx context.Context, add func(text string)) error
	// Following reports whether this instance is receiving the other instances' writes, and the feeds'. While it is not, the filter may
	// lack new keys, and rejects nothing.
	Following func() bool
	Level     func() degrade.Level
	Logger    *slog.Logger
}

// Filter holds keys by their text. A nil Filter ignores writes.
type Filter struct {
	cfg Config

	current, next atomic.Pointer[snapshot] // next is being built
	// doubts counts the events after which a write may have been missed.
	doubts             atomic.Uint64
	rejections, builds atomic.Uint64
	wake               wait.Bell

	mu        sync.Mutex // guards the rest
	capacity  int
	requests  []chan error // one for each Rebuild that waits for the next build
	lastError error
}

// snapshot is one build of a filter.
type snapshot struct {
	capacity int
	began    time.Time
	doubts   uint64 // Filter.doubts when the build began

	mu    sync.RWMutex // guards the rest
	bloom *bloom.BloomFilter
	keys  int
}

// New returns a filter that lets all keys through until [Filter.KeepBuilt] has built it.
func New(cfg Config) *Filter {
	return &Filter{cfg: cfg, capacity: cfg.Capacity, wake: wait.NewBell()}
}

// Add adds a key, and must be called after its row is committed. A build that begins later then finds the row in the
// database, and one that is under way gets the key here. Add reads next before current, because a build that finishes
// in between moves from next to current, and would be missed in the other order.
func (f *Filter) Add(text string) {
	if f == nil {
		return
	}
	if next := f.next.Load(); next != nil {
		next.add(text)
	}
	if current := f.current.Load(); current != nil && current.add(text) {
		f.wake.Ring()
	}
}

// add adds a key, and reports whether it is the first beyond the capacity.
func (s *snapshot) add(text string) (overflowed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bloom.TestOrAddString(text) {
		return false
	}
	s.keys++
	return s.keys == s.capacity+1
}

func (s *snapshot) size() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.keys
}

// Distrust lets all reads through until the filter has been built anew.
func (f *Filter) Distrust() {
	if f != nil {
		f.doubts.Add(1)
		f.wake.Ring()
	}
}

// Rejects reports whether the key is sure not to exist.
func (f *Filter) Rejects(text string) bool {
	if !f.RulesOut(text) {
		return false
	}
	f.rejections.Add(1)
	return true
}

// RulesOut is Rejects without counting. A nil filter rules nothing out.
func (f *Filter) RulesOut(text string) bool {
	if f == nil {
		return false
	}
	s := f.current.Load()
	if f.state(s) != filterReady {
		return false
	}
	s.mu.RLock()
	absent := !s.bloom.TestString(text)
	s.mu.RUnlock()
	// If a new build has replaced s meanwhile, recent keys went only to that build, and s cannot rule the key out.
	return absent && f.current.Load() == s
}

const (
	filterReady      = "ready"
	filterUnbuilt    = "unbuilt"
	filterIncomplete = "incomplete"
	filterCutOff     = "cut-off"
	filterTooOld     = "too-old"
)

func (f *Filter) state(s *snapshot) string {
	switch {
	case s == nil:
		return filterUnbuilt
	case s.doubts != f.doubts.Load():
		return filterIncomplete
	case !f.cfg.Following():
		return filterCutOff
	case time.Since(s.began)/2 > f.cfg.RebuildEvery:
		return filterTooOld
	}
	return filterReady
}

// Stats is tiered.FilterStats.
type Stats struct {
	State              string
	Building           bool
	Keys, Capacity     int
	Fill               float64
	Rejections, Builds uint64
	BuiltAt            time.Time
	LastError          string
}

// Stats returns nil for a nil Filter.
func (f *Filter) Stats() *Stats {
	if f == nil {
		return nil
	}
	s := f.current.Load()
	stats := &Stats{State: f.state(s), Building: f.next.Load() != nil, Rejections: f.rejections.Load(), Builds: f.builds.Load()}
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
