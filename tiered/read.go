package tiered

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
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
	// Stale is set if the value is past its TTL, or could not be checked after a gap
	// in the log, or was loaded with the help of another cache's stale value or fallback.
	Stale bool
	// Cause is why a stale value or the fallback has stood in, such as the loader's error. It is nil for a fresh answer.
	Cause error
	// Age is the time since the value's load began.
	Age time.Duration
	// Lag is for how long writes to this cache may have gone unheard here, so that the answer may lack them.
	// It covers the log in Redis and the feeds of package pgfeed, and is 0 while all is well. See [Config.MaxLag].
	Lag time.Duration
	// Err is the key's error, the same that [Cache.Lookup] returns.
	Err error
}

// Get returns the key's value from L1, Redis or the loader. If none of them
// can give a fresh one, it returns a stale value or the fallback with a nil error.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	r := &c.reader
	if !r.plain.Load() || scoped(ctx) || r.validKey != nil && !r.validKey(key) {
		return r.get(ctx, key)
	}
	switch e := r.l1.Get(key); {
	case e == nil || e.Value.Tagged() && !r.l1.Confirm(e):
		return r.getMissed(ctx, key)
	case e.Due():
		r.renewer.renewOneEarly(ctx, key, e, nil)
		return r.valueOf(e)
	case e.Value.Found:
		return e.Value.Row, nil
	default:
		return e.Value.Row, ErrNotFound
	}
}

// Lookup is [Cache.Get], and also says where the answer came from and how old it is.
func (c *Cache[K, V]) Lookup(ctx context.Context, key K) (r Result[V], err error) {
	lag := c.lag() // before the entry is read, since the lag may end with a write that removes it
	if !c.loader.database.hasLoader() {
		r.Err, r.Lag = ErrNoLoader, lag
	} else if e := c.reader.hit(ctx, key, nil); e != nil {
		if e.Due() {
			c.reader.renewer.renewOneEarly(ctx, key, e, nil)
		}
		r = c.reader.resultOf(e, TierL1)
		r.Lag = lag
	} else {
		r = c.reader.miss(ctx, key, request[K, V]{})
	}
	return r, r.Err
}

// GetOrLoad is [Cache.Get] with a loader for this call. Callers share a load whichever of them
// gave the loader, so its result must depend on the key alone. It runs on another goroutine, and
// may run after the call has returned: when the caller leaves first, to renew a stale value,
// or to renew or check a fresh one if [Config.RenewAhead] is set. Without that and without a Load, a few hits
// wait up to 100 ms for a check while writes go unheard: see [Result.Lag]. The loader's context is then cancelled.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (value V, err error) {
	if load == nil {
		return value, errors.New("tiered: GetOrLoad needs a loader")
	}
	e := c.reader.hit(ctx, key, load)
	if checker := c.reader.checker; e != nil && checker.checking.Load() && checker.checkWith(ctx, key, e, load) {
		e = c.reader.hit(ctx, key, load)
	}
	if e != nil {
		if e.Due() {
			c.reader.renewer.renewOneEarly(ctx, key, e, load)
		}
		return c.reader.valueOf(e)
	}
	r := c.reader.miss(ctx, key, request[K, V]{loadOne: load})
	return r.Value, r.Err
}

// GetIfPresent returns the key's value if L1 or Redis has a fresh one. It never loads or waits for a load,
// and gives no stand-in. A miss is no error, but a row that is known to be absent is [ErrNotFound].
// Past [Config.MaxLag] it returns [ErrUnavailable].
func (c *Cache[K, V]) GetIfPresent(ctx context.Context, key K) (value V, ok bool, err error) {
	if e := c.reader.hit(ctx, key, nil); e != nil {
		value, err = c.reader.valueOf(e)
		return value, err == nil, err
	}
	r := c.reader.present(ctx, key)
	return r.Value, r.Tier != 0 && r.Err == nil, r.Err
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
	var misses []waiter[K, V]
	anyDue, lag := false, c.lag()
	for i, key := range keys {
		if !c.loader.database.hasLoader() {
			results[i].Err, results[i].Lag = ErrNoLoader, lag
		} else if e := c.reader.hit(ctx, key, nil); e != nil {
			results[i], anyDue = c.reader.resultOf(e, TierL1), anyDue || e.Due()
			results[i].Lag = lag
		} else {
			misses = append(misses, waiter[K, V]{key: entry.Key[K]{Key: key}, place: i})
		}
	}
	req := request[K, V]{batch: true}
	if len(misses) > readWindow {
		req.began = time.Now()
	}
	for window := range slices.Chunk(misses, readWindow) {
		c.reader.serve(ctx, window, req)
	}
	if anyDue { // after the misses, whose loads must not find the room taken
		c.reader.renewer.renewEarly(ctx, c.reader.dueAmong(keys, results), request[K, V]{batch: true})
	}
	for i := range misses {
		results[misses[i].place] = misses[i].result
	}
	return results
}
