package l2

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Space is one cache's part of Redis.
type Space struct {
	store     *Store
	name      string
	keyPrefix string
	cleared   atomic.Uint64 // the generation that the last Clear began
	keepMarks atomic.Int64  // how long a tombstone lasts, in ms; 0 for a cache without versions
	unsent    unsentWrites
	sizes     valueSizes

	enrolSweep sync.Once
}

// Space returns the named cache's part of Redis. If the cache has versions,
// keepMarks is how long a deleted entry's version is remembered.
func (s *Store) Space(name string, keepMarks time.Duration) *Space {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	space := s.space(name)
	space.keepMarks.Store(transport.Millis(keepMarks))
	return space
}

// space needs history.mu.
func (s *Store) space(name string) *Space {
	space, ok := s.history.spaces[name]
	if !ok {
		space = &Space{store: s, name: name, keyPrefix: s.cfg.Prefix + ":@" + name + ":"}
		s.history.spaces[name] = space
	}
	return space
}

// generation is the oldest that an entry may have.
func (sp *Space) generation() uint64 { return max(sp.cleared.Load(), sp.store.history.epoch.Load()) }

// Readable reports whether reads use Redis at present, or at least one of its shards.
func (sp *Space) Readable() bool {
	return slices.ContainsFunc(sp.store.t.Shards(), (*transport.Shard).Up) && !sp.store.board.Bypass.Load()
}

// shardOf returns the shard that a write of the key changes. The record of tags is beside the log.
func (sp *Space) shardOf(key string) *transport.Shard {
	if sp.name == wire.TagSpace {
		return sp.store.t.LogShard()
	}
	return sp.store.t.ShardOf(sp.keyPrefix + key)
}

func (sp *Space) keys(key string) []string { return []string{sp.keyPrefix + key} }

// newNonce returns the twelve digits with which a lease token starts.
func newNonce() string { return strconv.FormatUint(1e11+rand.Uint64N(9e11), 10) }
