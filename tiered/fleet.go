package tiered

import (
	"time"

	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/wire"
)

// follower is the part of a cache that hears of the fleet's writes.
type follower interface {
	invalidation(key string) func()
	cleared()
	suspect(since time.Time)
}

// fleet passes what the Redis tier hears on to the group's caches.
type fleet struct{ g *Group }

func (f fleet) Invalidation(cache, key string) func() {
	if cache == wire.TagSpace {
		return func() { f.g.tags.hear(key) }
	} else if c := f.g.cacheNamed(cache); c != nil {
		return c.follower().invalidation(key)
	}
	return func() { f.g.sources.written(cache, key) } // Redis may have given us a value that was built from it
}

func (f fleet) Cleared(cache string) {
	if cache == wire.TagSpace {
		f.g.tags.hearAll()
	} else if c := f.g.cacheNamed(cache); c != nil {
		c.follower().cleared()
	} else {
		f.g.sources.cleared(cache)
	}
}

func (f fleet) Missed() { f.Lost(time.Time{}) }

func (f fleet) Lost(since time.Time) {
	f.g.journal.Resend()
	f.g.sources.gaps.Add(1)
	defer f.g.sources.gaps.Add(1)
	for _, c := range f.g.allCaches() {
		c.follower().suspect(since)
	}
	if !since.IsZero() { // nobody can tell which values were built on overwritten ones, and those must not even be stale answers
		f.g.sources.allCleared()
	}
}

func (f fleet) Switched() { f.g.switches.Apply() }

func (f fleet) Feeds(reports map[string]feedlag.Report) { f.g.feeds.Adopt(reports) }

func (f fleet) Counted(instances int) { f.g.guard.SetInstances(instances) }

func (f fleet) Reachable(up bool) {
	if up {
		f.g.journal.Resend()
	}
	f.g.mu.Lock()
	defer f.g.mu.Unlock()
	f.g.unreachable = !up
	f.g.reportRedisLocked()
}

// reportRedisLocked tells the guard whether Redis is in use. The caller holds g.mu.
func (g *Group) reportRedisLocked() {
	switch {
	case g.unreachable:
		g.guard.SetRedis(guard.RedisDown)
	case g.switches.Bypass.Load():
		g.guard.SetRedis(guard.RedisBypassed)
	default:
		g.guard.SetRedis(guard.RedisInUse)
	}
}
