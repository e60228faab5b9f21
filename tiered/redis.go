package tiered

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2"
)

// redisTier is a group's Redis, or the lack of one.
type redisTier interface {
	Config() l2.Config
	Following() bool
	ShareSwitches(context.Context) error
	Declare(cache string, keys wire.KeyShape)
	Token() string
	WaitFor(ctx context.Context, token string) error
	Close() (unsent int)
	Abort()

	Generation(cache string) uint64
	TagsHeard() uint64
	InvalidateTags(context.Context, []tags.Hash) error
	CheckTags(context.Context, *wire.Budget, []wire.Tagged) (hold []bool, err error)

	// remote returns a cache's part of the tier, and whether what is stored there reaches others.
	remote(cache string, tombstoneTTL time.Duration) (r wire.Remote, shared bool)
	stats(bypassed bool) *RedisStats
}

type realRedis struct{ *l2.Store }

func (r realRedis) remote(cache string, tombstoneTTL time.Duration) (wire.Remote, bool) {
	return r.Space(cache, tombstoneTTL), true
}

func (r realRedis) stats(bypassed bool) *RedisStats {
	s := r.Status()
	shards := make([]ShardStats, len(s.Shards))
	for i, shard := range s.Shards {
		shards[i] = ShardStats(shard)
	}
	return &RedisStats{
		Up: s.Up, Bypassed: bypassed, Following: s.Following, LogLag: s.Lag, Outbox: s.Outbox,
		Failures: s.Failures, Refusals: s.Refusals, Gaps: s.Gaps, Losses: s.Losses, Sent: s.Sent, Received: s.Received,
		OutboxBytes: s.OutboxBytes, Replays: s.Replays, Replayed: s.Replayed,
		LastError: s.LastError, LastErrorAt: s.LastErrorAt, Latency: histogramOf(s.Latency), Shards: shards,
	}
}

// noRedis is the tier of a group that is a fleet of one, and so misses no write.
type noRedis struct {
	listener wire.Listener
	token    string
}

func (noRedis) Config() l2.Config                   { return l2.Config{} }
func (noRedis) Following() bool                     { return true }
func (noRedis) ShareSwitches(context.Context) error { return nil }
func (noRedis) Declare(string, wire.KeyShape)       {}
func (noRedis) Close() int                          { return 0 }
func (noRedis) stats(bool) *RedisStats              { return nil }

func (noRedis) Generation(string) uint64 { return 0 }
func (noRedis) TagsHeard() uint64        { return 0 }

func (n noRedis) InvalidateTags(_ context.Context, hashes []tags.Hash) error {
	for _, tag := range hashes {
		n.listener.Invalidated(wire.TagSpace, wire.TagKey(tag))
	}
	return nil
}

func (noRedis) CheckTags(_ context.Context, _ *wire.Budget, entries []wire.Tagged) ([]bool, error) {
	return make([]bool, len(entries)), nil
}

func (n noRedis) remote(cache string, _ time.Duration) (wire.Remote, bool) {
	return &wire.NoRemote{Cleared: func() { n.listener.Cleared(cache) }}, false
}
