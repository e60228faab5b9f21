package tiered

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

const shutdownPoll = 5 * time.Millisecond

// Shutdown is [Group.Close], after the loads and the calls of [Cache.Update] and [Group.Write] under way have ended and
// Redis has confirmed the writes in the outbox.
// Meanwhile hits and writes go on, and a read that needs a new load is refused.
//
// If ctx ends first, the group closes all the same, and gives Redis one more Timeout at most. The error then
// wraps ctx's and says how many loads and updates it left, and wraps [ErrPending] and says how many writes are left.
func (g *Group) Shutdown(ctx context.Context) error {
	g.life.draining.Store(true)
	inWrite, loads, updates, writes := g.unfinished()
	for (inWrite || loads+updates+writes > 0) && !g.life.ended() && ctx.Err() == nil {
		wait.Sleep(ctx, shutdownPoll)
		inWrite, loads, updates, writes = g.unfinished()
	}
	closed := make(chan struct{})
	defer close(closed)
	defer context.AfterFunc(ctx, func() {
		if !wait.For(closed, g.redis.Config().Timeout) {
			g.redis.Abort()
		}
	})()
	err := g.Close()
	switch {
	case ctx.Err() == nil:
	case loads+updates > 0:
		err = errors.Join(fmt.Errorf("tiered: closed with %d loads and %d calls of Update under way: %w", loads, updates, ctx.Err()), err)
	case inWrite:
		err = errors.Join(fmt.Errorf("tiered: closed with a call of Write under way: %w", ctx.Err()), err)
	case err != nil:
		err = fmt.Errorf("%w: %w", err, ctx.Err())
	}
	return err
}

func (g *Group) unfinished() (inWrite bool, loads, updates, writes int) {
	inWrite, updates = g.life.writes.Load() > 0, int(g.life.updates.Load()) // first, since they may end by putting keys in the outbox
	for _, c := range g.allCaches() {
		loads += c.loadsUnderWay()
	}
	if stats := g.redisStats(false); stats != nil {
		writes = stats.Outbox
	}
	return inWrite, loads, updates, writes
}

func (c *Cache[K, V]) loadsUnderWay() int { return int(c.loader.batches.Load()) }
