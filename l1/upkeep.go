package l1

import (
	"context"
	"time"
)

// sweepEvery is also the half-life of a key's heat.
const sweepEvery = 30 * time.Second

func (c *Cache[K, V]) keepTime(ctx context.Context) {
	every(ctx, tick, func() { c.coarse.Store(int64(c.Now())) })
}

// keepTidy frees what can no longer be served. It is apart from keepTime
// because sweeping a large cache must not hold up the clock.
func (c *Cache[K, V]) keepTidy(ctx context.Context) {
	var sweptAt time.Duration
	var sweptFloor uint64
	every(ctx, time.Second, func() {
		now, floor := c.Now(), c.floor.Load()
		if floor == sweptFloor && now-sweptAt < sweepEvery {
			return
		}
		sweptAt, sweptFloor = now, floor
		c.DeleteFunc(func(e *Entry[V]) bool { return !c.kept(e, now) })
		c.cool()
	})
}

func every(ctx context.Context, period time.Duration, fn func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			fn()
		}
	}
}
