package tiered

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l1"
)

type entry[V any] = l1.Entry[item[V]]

// item is what L1 holds for a key: a value, "no such row", or a tombstone,
// which is never fresh and only keeps a version.
type item[V any] struct {
	value          V
	found          bool
	fromRedis      bool
	size           int64
	loaded, stored time.Duration // on L1's clock
	mark           record.Mark
}

var noMark record.Mark

// moment is one instant on both clocks: L1's, and the wall clock that instances share.
type moment struct {
	local time.Duration
	wall  time.Time
}

func (c *Cache[K, V]) now() moment {
	wall := time.Now()
	return moment{c.l1.At(wall), wall}
}

func (m moment) localOf(t time.Time) time.Duration { return plus(m.local, t.Sub(m.wall)) }

// plus adds without overflowing.
func plus(a, b time.Duration) time.Duration {
	sum := a + b
	switch {
	case b > 0 && sum < a:
		return Forever
	case b < 0 && sum > a:
		return math.MinInt64
	}
	return sum
}

// prepare makes what the tiers store of a value that was true at the given
// moment. The wire value is nil without Redis, or if the entry is already dead.
func (c *Cache[K, V]) prepare(r ref[K], value V, at moment) (e *entry[V], w *wire.Value, err error) {
	defer crash.Catch(&err)
	rec := record.Entry{Loaded: at.wall, Expires: at.wall.Add(c.jittered(c.cfg.TTL))}
	if c.cfg.Expiry != nil {
		rec.Ends = c.cfg.Expiry(r.key, value)
	}
	mark := c.markOf(value)
	if c.space != nil || c.cfg.Cost == nil {
		if rec.Value, value, err = c.roundTrip(value); err != nil {
			return nil, nil, err
		}
	} else if c.cfg.Clone != nil {
		value = c.cfg.Clone(value)
	}
	e = c.entryOf(r, &rec, value, at)
	e.Value.mark = mark
	return e, c.wireOf(&rec, e), nil
}

func (c *Cache[K, V]) prepareNotFound(r ref[K], at moment) (*entry[V], *wire.Value) {
	var none V
	rec := record.Entry{Loaded: at.wall, Expires: at.wall.Add(c.jittered(c.cfg.NotFoundTTL)), NotFound: true}
	e := c.entryOf(r, &rec, none, at)
	return e, c.wireOf(&rec, e)
}

// roundTrip returns the value as other instances will read it, so that all tiers give one answer.
func (c *Cache[K, V]) roundTrip(value V) (data []byte, decoded V, err error) {
	if data, err = c.cfg.Codec.Marshal(value); err != nil {
		return nil, value, fmt.Errorf("cannot encode it: %w", err)
	}
	if len(data) > MaxValueBytes {
		return nil, value, fmt.Errorf("it has %d bytes encoded and the limit is %d", len(data), MaxValueBytes)
	}
	if decoded, err = c.cfg.Codec.Unmarshal(bytes.Clone(data)); err != nil {
		return nil, value, fmt.Errorf("cannot decode what was encoded: %w", err)
	}
	return data, decoded, nil
}

// decode makes an L1 entry of one from Redis.
func (c *Cache[K, V]) decode(r ref[K], rec *record.Entry, now moment) (e *entry[V], err error) {
	defer crash.Catch(&err)
	if rec.Schema != c.schema {
		return nil, errOtherSchema
	}
	var value V
	var mark record.Mark
	if !rec.NotFound {
		if value, err = c.cfg.Codec.Unmarshal(rec.Value); err != nil {
			return nil, err
		}
		mark = c.markOf(value)
	}
	e = c.entryOf(r, rec, value, now)
	e.Value.mark, e.Value.fromRedis = mark, true
	return e, nil
}

// entryOf sets the deadlines. Neither a clock that runs ahead nor a longer TTL
// on the writer's side makes an entry last longer than this cache allows.
func (c *Cache[K, V]) entryOf(r ref[K], rec *record.Entry, value V, now moment) *entry[V] {
	e := &entry[V]{Value: item[V]{value: value, found: !rec.NotFound, stored: now.local}}
	e.Value.loaded = min(now.localOf(rec.Loaded), now.local)
	e.Value.size = int64(len(r.text))
	ttl, staleFor := c.cfg.NotFoundTTL, time.Duration(0)
	if !rec.NotFound {
		ttl, staleFor = c.cfg.TTL, c.cfg.StaleFor
		if c.cfg.Cost != nil {
			e.Value.size += min(max(c.cfg.Cost(value), 0), math.MaxInt64/2)
		} else {
			e.Value.size += int64(len(rec.Value))
		}
	}
	e.Expires = plus(e.Value.loaded, min(ttl, rec.Expires.Sub(rec.Loaded)))
	e.StaleUntil = plus(e.Expires, staleFor)
	if staleFor == Forever {
		e.StaleUntil = Forever
	}
	if !rec.Ends.IsZero() {
		ends := now.localOf(rec.Ends)
		e.Expires, e.StaleUntil, e.Exact = min(e.Expires, ends), min(e.StaleUntil, ends), true
	}
	return e
}

func (c *Cache[K, V]) wireOf(rec *record.Entry, e *entry[V]) *wire.Value {
	if c.space == nil {
		return nil
	}
	now := c.l1.Now()
	if e.StaleUntil <= now {
		return nil
	}
	rec.Schema = c.schema
	w := &wire.Value{Body: rec.Body(), Mark: e.Value.mark}
	if e.StaleUntil != Forever {
		w.Keep = plus(e.StaleUntil-now, c.markLife)
	}
	return w
}

func (c *Cache[K, V]) jittered(ttl time.Duration) time.Duration {
	if c.cfg.Jitter == Off {
		return ttl
	}
	return ttl - time.Duration(float64(ttl)*c.cfg.Jitter*rand.Float64())
}

func (c *Cache[K, V]) markOf(value V) record.Mark {
	if c.cfg.Version == nil {
		return noMark
	}
	return record.Written(c.cfg.Version(value))
}

// newestMark is the newest version of the key that L1 knows.
func (c *Cache[K, V]) newestMark(key K) record.Mark {
	if c.cfg.Version != nil {
		if e := c.l1.Peek(key); e != nil {
			return e.Value.mark
		}
	}
	return noMark
}

// standIn returns the key's value if L1 has one that may be served as stale.
func (c *Cache[K, V]) standIn(key K) *entry[V] {
	if e := c.l1.Peek(key); e != nil && e.Value.found {
		return e
	}
	return nil
}

// freshEntry is what a read would hit, without counting as one.
func (c *Cache[K, V]) freshEntry(key K) *entry[V] {
	if e := c.l1.Peek(key); e != nil && e.Epoch == c.l1.Epoch() && c.l1.Now() < e.Expires {
		return e
	}
	return nil
}
