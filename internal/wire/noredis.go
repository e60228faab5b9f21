package wire

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/tags"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/feedlag"
)

// NoRedis is the tier of a group without Redis. That is a fleet of one, and so misses no write.
type NoRedis struct {
	// Listener hears of the group's own Clears and tags, as it would from the log.
	Listener Listener
	// OwnToken is the one token that it gives and accepts.
	OwnToken string

	noReports
}

//revive:disable:exported // The methods are those of Tier.

func (NoRedis) Config() Config                            { return Config{} }
func (NoRedis) Declare(string, KeyShape)                  {}
func (NoRedis) ShareSwitches(context.Context) error       { return nil }
func (NoRedis) Following() bool                           { return true }
func (n NoRedis) Token() string                           { return n.OwnToken }
func (NoRedis) Generation(string) uint64                  { return 0 }
func (NoRedis) Lag() time.Duration                        { return 0 }
func (NoRedis) Applied(*Attempt, []string, uint64) uint64 { return 0 }
func (NoRedis) Known() uint64                             { return NoGeneration }
func (NoRedis) BeginWrite() uint64                        { return 0 }
func (NoRedis) EndWrite(uint64)                           {}
func (NoRedis) LastInvalidation(string, bool) time.Time   { return time.Time{} }
func (NoRedis) TagsHeard() uint64                         { return 0 }
func (NoRedis) Close() int                                { return 0 }
func (NoRedis) BeginAnnouncement() Announcement           { return noAnnouncement{} }
func (NoRedis) Abort()                                    {}

func (NoRedis) ShareFeed(context.Context, string, feedlag.Report, time.Duration) error { return nil }

func (n NoRedis) WaitFor(_ context.Context, token string) error {
	if token != n.OwnToken {
		return fmt.Errorf("%w: a group without Redis hears of no other's writes", ErrInvalidToken)
	}
	return nil
}

func (n NoRedis) InvalidateTags(_ context.Context, hashes []tags.Hash) error {
	for _, tag := range hashes {
		n.Listener.Invalidation(TagSpace, TagKey(tag))()
	}
	return nil
}

func (NoRedis) CheckTags(_ context.Context, _ *Attempt, entries []Tagged) ([]bool, error) {
	return make([]bool, len(entries)), nil
}

func (n NoRedis) Cache(name string, _, _ time.Duration) Remote {
	return &noRemote{cleared: func() { n.Listener.Cleared(name) }}
}

// noRemote is a cache's part of NoRedis. It is never readable, holds nothing, confirms every write, and keeps its locks in the process.
type noRemote struct {
	cleared func()

	mu    sync.Mutex               // guards locks
	locks map[string]chan struct{} // each is closed when its key is unlocked
}

func (*noRemote) Readable() bool { return false }

func (*noRemote) ByShard([]string) []int { return nil }

func (*noRemote) Lookup(_ context.Context, _ *Attempt, keys []string) []Reply {
	return make([]Reply, len(keys))
}

func (*noRemote) Claim(_ context.Context, _ *Attempt, claims []Claim, _ time.Duration) []Reply {
	return make([]Reply, len(claims))
}

func (*noRemote) Hold([]Grant, time.Duration) func() { return func() {} }

func (*noRemote) Commit(_ *Attempt, fills []Fill) []FillOutcome {
	return make([]FillOutcome, len(fills))
}

func (*noRemote) Set(context.Context, string, *Value) error { return nil }

func (*noRemote) Delete(context.Context, entryformat.Version, ...string) error { return nil }

func (n *noRemote) Clear(context.Context) error {
	n.cleared()
	return nil
}

func (*noRemote) SweepCleared() {}

func (n *noRemote) Lock(ctx context.Context, key string, _ func()) (func(), error) {
	ours := make(chan struct{})
	for {
		unlocked := n.tryLock(key, ours)
		if unlocked == ours {
			return func() {
				n.mu.Lock()
				defer n.mu.Unlock()
				delete(n.locks, key)
				close(ours)
			}, nil
		}
		select {
		case <-unlocked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tryLock returns the channel of whoever holds the lock afterwards.
func (n *noRemote) tryLock(key string, ours chan struct{}) chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.locks == nil {
		n.locks = map[string]chan struct{}{}
	}
	if n.locks[key] == nil {
		n.locks[key] = ours
	}
	return n.locks[key]
}

func (*noRemote) ShareHot([]HotKey) error { return nil }

func (*noRemote) FleetHot(context.Context) ([]HotKey, error) { return nil, nil }

func (*noRemote) FirstToShed(*Attempt, []string, time.Duration) bool { return true }
