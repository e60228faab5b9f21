package tiered

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// sparePoll is how often a preload looks whether live traffic has left it room.
const sparePoll = 5 * time.Millisecond

// Preloaded is what became of one key in [Handle.Preload].
type Preloaded struct {
	// Tier is where the value was found.
	Tier Tier
	// Err is [ErrNotFound] for a row that does not exist.
	Err error
}

func (c *Cache[K, V]) preload(ctx context.Context, texts []string, reload bool) []Preloaded {
	req := request{priority: degrade.Spare, batch: true, background: true, preload: true}
	if reload {
		req.notBefore = time.Now().Truncate(time.Microsecond)
	}
	results := make([]Result[V], len(texts))
	var reads []read[K, V]
	for i, text := range texts {
		r := read[K, V]{result: &results[i]}
		if r.key, r.result.Err = c.ParseKey(text); r.result.Err == nil && c.needsPreload(&r, reload) {
			reads = append(reads, r)
		}
	}
	for window := range slices.Chunk(reads, readWindow) {
		if !reload && c.space != nil {
			lookOnly := req
			lookOnly.redisOnly = true
			window = c.preloadRound(ctx, window, lookOnly)
		}
		// Flights begin only once there is room, so that live readers do not find themselves waiting in one.
		for chunk := range slices.Chunk(window, c.chunkSize(true)) {
			for len(chunk) > 0 {
				c.awaitSpare(ctx)
				chunk = c.preloadRound(ctx, chunk, req)
			}
		}
	}
	outcomes := make([]Preloaded, len(texts))
	for i, r := range results {
		outcomes[i] = Preloaded{r.Tier, r.Err}
	}
	return outcomes
}

func (c *Cache[K, V]) needsPreload(r *read[K, V], reload bool) bool {
	if r.result.Err = c.screen(&r.ref); r.result.Err != nil {
		return false
	}
	// While Redis is in use it may lack what L1 has.
	if e := c.freshEntry(r.key); e != nil && !reload && (c.space == nil || !c.space.Readable()) {
		*r.result = preloadResult(e, TierL1)
		return false
	}
	return true
}

// preloadRound flies the reads once, and returns those that have to be tried again.
func (c *Cache[K, V]) preloadRound(ctx context.Context, reads []read[K, V], req request) (again []read[K, V]) {
	if err := ctx.Err(); err != nil || c.group.isClosed() {
		for _, r := range reads {
			r.result.Err = cmp.Or(err, ErrClosed)
		}
		return nil
	}
	c.fly(ctx, reads, req)
	for _, r := range reads {
		f := r.flight
		select {
		case <-f.done:
		case <-ctx.Done():
			r.result.Err = ctx.Err()
			continue
		}
		switch {
		case f.yielded, f.err == nil && !r.leads && (f.stale || !req.notBefore.IsZero() && f.tier != TierSource):
			again = append(again, r)
		case f.err != nil:
			r.result.Err = f.err
		default:
			*r.result = preloadResult(f.entry, f.tier)
		}
	}
	return again
}

func preloadResult[V any](e *entry[V], tier Tier) Result[V] {
	if !e.Value.found {
		return Result[V]{Tier: tier, Err: ErrNotFound}
	}
	return Result[V]{Tier: tier}
}

func (c *Cache[K, V]) awaitSpare(ctx context.Context) {
	for !c.source.HasSpare() && ctx.Err() == nil && c.group.pause(sparePoll) {
	}
}
