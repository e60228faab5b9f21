package tiered

import (
	"context"
	"errors"
	"slices"
	"time"
)

// readWindow is how many of a batch's L1 misses go to Redis at a time.
const readWindow = 1000

// Tier is where an answer came from.
type Tier uint8

// The tiers, in the order in which they are asked.
const (
	TierL1 Tier = iota + 1
	TierL2
	TierSource
	TierFallback
)

// String returns "l1", "l2", "source" or "fallback", or "none" for the zero Tier.
func (t Tier) String() string {
	if t > TierFallback {
		t = 0
	}
	return [...]string{"none", "l1", "l2", "source", "fallback"}[t]
}

// MarshalText returns what String does.
func (t Tier) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// Result is an answer and where it came from.
type Result[V any] struct {
	Value V
	// Tier is set for [ErrNotFound] too.
	Tier Tier
	// Stale is set if the value is past its TTL, or could not be checked after a gap in the log.
	Stale bool
	// Age is the time since the value's load began.
	Age time.Duration
	// Err is the key's error, the same that [Cache.Lookup] returns.
	Err error
}

// Get returns the key's value from L1, Redis or the loader. If none of them
// can give a fresh one, it returns a stale value or the fallback with a nil error.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	if e := c.hit(key); e != nil {
		return c.valueOf(e)
	}
	r := c.miss(ctx, key)
	return r.Value, r.Err
}

// Lookup is [Cache.Get], and also says where the answer came from and how old it is.
func (c *Cache[K, V]) Lookup(ctx context.Context, key K) (r Result[V], err error) {
	if e := c.hit(key); e != nil {
		r = c.resultOf(e, TierL1, false)
	} else {
		r = c.miss(ctx, key)
	}
	return r, r.Err
}

// GetMany is [Cache.Get] for several keys. Absent keys are left out. If some
// keys fail, it returns the others and the first error.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (values map[K]V, err error) {
	values = make(map[K]V, len(keys))
	for i, r := range c.LookupMany(ctx, keys) {
		if r.Err == nil {
			values[keys[i]] = r.Value
		} else if err == nil && !errors.Is(r.Err, ErrNotFound) {
			err = r.Err
		}
	}
	return values, err
}

// LookupMany is [Cache.Lookup] for several keys, with a result for each in the
// same order. Each 1,000 keys that L1 misses take one round trip to Redis, and
// each BatchSize that Redis misses one call of LoadMany.
func (c *Cache[K, V]) LookupMany(ctx context.Context, keys []K) []Result[V] {
	results := make([]Result[V], len(keys))
	var misses []read[K, V]
	for i, key := range keys {
		if e := c.hit(key); e != nil {
			results[i] = c.resultOf(e, TierL1, false)
		} else {
			misses = append(misses, read[K, V]{ref: ref[K]{key: key}, result: &results[i]})
		}
	}
	for window := range slices.Chunk(misses, readWindow) {
		c.serve(ctx, window, true)
	}
	return results
}

func (c *Cache[K, V]) hit(key K) *entry[V] {
	if c.barred.Load() || !c.mayExist(key) {
		return nil
	}
	return c.l1.Get(key)
}

func (c *Cache[K, V]) miss(ctx context.Context, key K) (result Result[V]) {
	c.serve(ctx, []read[K, V]{{ref: ref[K]{key: key}, result: &result}}, false)
	return result
}

func (c *Cache[K, V]) valueOf(e *entry[V]) (V, error) {
	switch {
	case !e.Value.found:
		return e.Value.value, ErrNotFound
	case c.cfg.Clone != nil:
		return c.cfg.Clone(e.Value.value), nil
	}
	return e.Value.value, nil
}

func (c *Cache[K, V]) resultOf(e *entry[V], tier Tier, stale bool) Result[V] {
	value, err := c.valueOf(e)
	return Result[V]{Value: value, Tier: tier, Stale: stale, Age: c.l1.Now() - e.Value.loaded, Err: err}
}
