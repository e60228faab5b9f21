package tiered

import "github.com/tiercache/tiercache/internal/wire"

// redisStats is nil for a group without Redis.
func (g *Group) redisStats(bypassed bool) *RedisStats {
	redis, ok := g.redis.(wire.Redis)
	if !ok {
		return nil
	}
	s := redis.Status()
	shards := make([]ShardStats, len(s.Shards))
	for i, shard := range s.Shards {
		shards[i] = ShardStats(shard)
	}
	return &RedisStats{
		Up: s.Up, Bypassed: bypassed, Following: s.Following, LogLag: s.Lag, Outbox: s.Outbox,
		Slow: s.Slow, RoundTrip: s.RoundTrip,
		Failures: s.Failures, Refusals: s.Refusals, Gaps: s.Gaps, Losses: s.Losses, Sent: s.Sent, Received: s.Received,
		OutboxBytes: s.OutboxBytes, Replays: s.Replays, Replayed: s.Replayed,
		LastError: s.LastError, LastErrorAt: s.LastErrorAt, Latency: histogramOf(s.Latency), Shards: shards,
	}
}
