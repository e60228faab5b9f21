package tiered

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/pgfeed/feedstats"
)

// maxFaultBytes leaves room for the statements that mend a fault. Each heartbeat of each instance fetches it.
const maxFaultBytes = 1024

// FeedStats describes a feed of package pgfeed that some instance of the fleet runs, or has run within a day.
type FeedStats struct {
	Slot string `json:"slot"`
	// Reader is the instance that reads the slot. It is empty if none has said so in the last 15 s.
	Reader string `json:"reader,omitempty"`
	// Fault is what is wrong with the feed on this instance, or else the start of what another has reported.
	Fault string `json:"fault,omitempty"`
	// Lag is the longest of its caches' lags.
	Lag    time.Duration    `json:"lag_ns"`
	Caches []FeedCacheStats `json:"caches"`
	// Here is nil unless this instance runs the feed.
	Here *feedstats.Snapshot `json:"here"`
}

// FeedCacheStats is a cache that a feed's rules name.
type FeedCacheStats struct {
	Name string `json:"name"`
	// Lag is the feed's part in [Result.Lag].
	Lag time.Duration `json:"lag_ns"`
}

func (g *Group) feedStats() []FeedStats {
	all := []FeedStats{}
	for _, feed := range g.feeds.Feeds() {
		stats := FeedStats{Slot: feed.Slot, Reader: feed.Reader, Fault: feed.Fault, Caches: []FeedCacheStats{}}
		for _, cache := range slices.Sorted(maps.Keys(feed.Lags)) {
			stats.Caches, stats.Lag = append(stats.Caches, FeedCacheStats{cache, feed.Lags[cache]}), max(stats.Lag, feed.Lags[cache])
		}
		if feed.Stats != nil {
			stats.Here = new(feed.Stats())
			stats.Fault = cmp.Or(stats.Here.Fault, stats.Fault)
		}
		all = append(all, stats)
	}
	return all
}

// feedLag is for how long the feeds may have missed writes to the cache, or to any that its values have been built from.
func (c *Cache[K, V]) feedLag() time.Duration {
	feeds := &c.group.feeds
	if feeds.Quiet() {
		return 0
	}
	lag := feeds.Lag(c.cfg.Name)
	for _, source := range c.maker.BuiltFrom() {
		lag = max(lag, feeds.Lag(source))
	}
	return lag
}

// invalidateForFeed invalidates keys whose changes a feed has missed. Redis would otherwise go on giving out the old rows, and what was
// built from them. It does nothing while this instance cannot read the log either: the invalidation
// would probably not reach Redis, and would only take the rows that have just been loaded out of L1.
func (c *Cache[K, V]) invalidateForFeed(keys ...entry.Key[K]) {
	if len(keys) > 0 && c.maker.Shared && c.feedLag() > 0 && c.group.redis.Lag() == 0 {
		_ = c.writer.invalidate(c.group.life, noVersion, keys...) // what Redis does not confirm waits in the outbox
	}
}

// feedPlumbing implements [plumbing.Feeds].
type feedPlumbing struct{ g *Group }

func (p feedPlumbing) Attach(slot string, routes []string, stats func() feedstats.Snapshot) (detach func()) {
	p.g.checks.start(p.g.life, p.g.guard) // without Redis, only a feed can give lag
	return p.g.feeds.Attach(slot, routes, stats)
}

func (p feedPlumbing) Report(slot string) feedlag.Report { return p.g.feeds.Report(slot) }

func (p feedPlumbing) Share(ctx context.Context, slot string, report feedlag.Report, spare time.Duration) error {
	report.Fault = cutTo(maxFaultBytes, report.Fault)
	if spare == 0 {
		p.g.feeds.Put(slot, report)
	}
	return p.g.redis.ShareFeed(ctx, slot, report, spare)
}
