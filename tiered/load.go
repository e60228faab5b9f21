package tiered

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/wire"
)

// permitKey finds, in a loader's context, the permit that its load runs under.
type permitKey struct{ group *Group }

func (c *Cache[K, V]) outerPermit(ctx context.Context) *degrade.Permit {
	permit, _ := ctx.Value(permitKey{c.group}).(*degrade.Permit)
	return permit
}

// priorityOf does not let a load queue if each of its keys has a stale value to answer with.
func (c *Cache[K, V]) priorityOf(j *job[K, V], flights []*flight[K, V]) degrade.Priority {
	for _, f := range flights {
		if f.usableStandIn() == nil && c.standIn(f.key) == nil {
			return j.priority
		}
	}
	return min(j.priority, degrade.Immediate)
}

// load passes the guard, calls the loader once for all flights, and lands them.
func (c *Cache[K, V]) load(j *job[K, V], flights []*flight[K, V]) {
	if len(flights) == 0 {
		return
	}
	if c.space != nil {
		defer c.space.Renew(slotsOf(flights), c.leaseLife)()
	}
	queued := sync.OnceFunc(func() {
		for _, f := range flights {
			if f.queued != nil {
				close(f.queued)
			}
		}
	})
	priority := c.priorityOf(j, flights)
	permit, err := c.source.Acquire(c.group.life, priority, j.inbox, queued)
	if err != nil {
		c.refuse(j, flights, priority, err)
		return
	}
	began := c.now()
	rows, err := c.query(j, flights, permit)
	if err != nil {
		c.landFailed(j, flights, err)
		return
	}
	c.store(j, flights, rows, began)
}

// loaded is what a loader returned.
type loaded[K comparable, V any] struct {
	rows    map[K]V
	err     error
	outcome degrade.Outcome
}

// query runs the loader on a goroutine of its own, so that one that hangs or
// exits strands nobody. The slot is held until the loader returns.
func (c *Cache[K, V]) query(j *job[K, V], flights []*flight[K, V], permit *degrade.Permit) (map[K]V, error) {
	ctx := context.WithValue(context.WithoutCancel(j.ctx), permitKey{c.group}, permit)
	ctx, cancel := context.WithTimeout(ctx, c.cfg.LoadTimeout)
	defer cancel()
	keys := make([]K, len(flights))
	for i, f := range flights {
		keys[i] = f.key
	}

	began, returned := time.Now(), make(chan loaded[K, V], 1)
	go func(batch bool) {
		result := loaded[K, V]{err: crash.ErrExited, outcome: degrade.Failed}
		defer func() {
			permit.Release()
			returned <- result
		}()
		defer crash.Catch(&result.err)
		rows, err := c.callLoader(ctx, keys, batch)
		result = loaded[K, V]{rows, err, c.outcomeOf(err)}
	}(j.batch)

	var result loaded[K, V]
	select {
	case result = <-returned:
	case <-ctx.Done():
		result.err = fmt.Errorf("no result within LoadTimeout (%v): %w", c.cfg.LoadTimeout, ctx.Err())
		result.outcome = degrade.Failed
	case <-c.group.life.Done():
		permit.Record(degrade.Inconclusive)
		return nil, ErrClosed
	}
	permit.Record(result.outcome)
	c.counters.countLoad(len(result.rows), result.err, time.Since(began))
	if result.err != nil {
		return nil, fmt.Errorf("tiered: loading from %s: %w", c.cfg.Name, result.err)
	}
	return result.rows, nil
}

// callLoader leaves absent rows out, whichever loader it calls.
func (c *Cache[K, V]) callLoader(ctx context.Context, keys []K, batch bool) (rows map[K]V, err error) {
	if batch && c.cfg.LoadMany != nil {
		// The error does not say which row is absent, and must not be taken for any key's answer.
		if rows, err = c.cfg.LoadMany(ctx, keys); len(keys) > 1 && errors.Is(err, ErrNotFound) {
			return nil, errors.New("LoadMany must leave absent rows out, but it returned: " + err.Error())
		}
	} else {
		var value V
		if value, err = c.cfg.Load(ctx, keys[0]); err == nil {
			rows = map[K]V{keys[0]: value}
		}
	}
	if errors.Is(err, ErrNotFound) {
		return rows, nil
	}
	return rows, err
}

func (c *Cache[K, V]) outcomeOf(err error) degrade.Outcome {
	switch {
	case err == nil:
		return degrade.Succeeded
	case errors.Is(err, ErrUnavailable):
		return degrade.Inconclusive // the loader read another cache, which was refused
	case c.cfg.IsFailure != nil && !c.cfg.IsFailure(err):
		return degrade.Succeeded
	}
	return degrade.Failed
}

// store fills Redis and then L1, since only Redis can tell whether another instance has written meanwhile.
func (c *Cache[K, V]) store(j *job[K, V], flights []*flight[K, V], rows map[K]V, began moment) {
	verdicts := make([]error, len(flights))
	for i, f := range flights {
		verdicts[i] = c.prepareFill(f, rows, began)
	}
	if c.space != nil {
		c.space.Fill(&j.budget, slotsOf(flights))
	}
	for i, f := range flights {
		switch verdict := errors.Join(verdicts[i], f.slot.Err); {
		case errors.Is(verdict, ErrOutdated):
			c.counters.outdated.Add(1)
			// The database is behind what was written. A stale value that is newer is the better answer.
			if e := c.standIn(f.key); e != nil && f.entry.Value.mark.Below(e.Value.mark) {
				f.err = unavailable(ErrOutdated)
			}
			c.land(f, nil, false)
		case verdicts[i] != nil || c.l1.Now() >= f.entry.StaleUntil:
			c.land(f, nil, true)
		case errors.Is(verdict, wire.ErrVoided):
			c.land(f, c.onlyAsStandIn(f.entry), true)
		default:
			c.land(f, f.entry, false)
		}
	}
	c.l1.Settle()
}

// onlyAsStandIn is what L1 may keep of a load whose lease was lost. If a write took
// the lease, the log removes it; if Redis did, the key still has a value for an outage.
// A versioned value is dropped, since Redis compares versions only under a lease.
func (c *Cache[K, V]) onlyAsStandIn(e *entry[V]) *entry[V] {
	if !e.Value.found || c.cfg.StaleFor == 0 || c.cfg.Version != nil {
		return nil
	}
	e.Expires, e.Exact = min(e.Expires, c.l1.Now()), true
	return e
}

// prepareFill sets a flight's answer, and returns why it must not be stored, if so.
func (c *Cache[K, V]) prepareFill(f *flight[K, V], rows map[K]V, began moment) (err error) {
	f.tier = TierSource
	var fill *wire.Value
	if value, found := rows[f.key]; !found {
		f.entry, fill = c.prepareNotFound(f.ref, began)
		f.entry.Value.mark = c.newestMark(f.key)
	} else if f.entry, fill, err = c.prepare(f.ref, value, began); err != nil {
		// The value is right, only not storable: its readers get it, and the log says why they wait.
		f.entry = &entry[V]{Value: item[V]{value: value, found: true, loaded: began.local}}
		c.reportUnstorable(f.text, err)
		f.slot.Fill = c.erasure(f)
		return err
	}
	f.entry.Epoch = f.epoch
	if f.entry.Value.mark.Below(c.newestMark(f.key)) {
		return ErrOutdated
	}
	if fill == nil {
		fill = c.erasure(f)
	}
	if !f.void.Load() {
		f.slot.Fill = fill
	}
	return nil
}

// erasure is the fill for an answer that is not stored. It removes the older
// entry that Redis has, if any, which would otherwise go on standing in.
func (c *Cache[K, V]) erasure(f *flight[K, V]) *wire.Value {
	if len(f.slot.Seen) == 0 {
		return nil
	}
	w := &wire.Value{Keep: max(c.markLife, time.Millisecond)}
	if f.entry.Value.found {
		w.Mark = f.entry.Value.mark
	}
	return w
}

func (c *Cache[K, V]) reportUnstorable(key string, err error) {
	c.counters.unstorable.Add(1)
	c.unstorableLog.Do(func() {
		c.logger.Error("A loaded value cannot be cached, so each read of it reaches the database",
			"key", fmt.Sprintf("%.100s", key), "error", err)
	})
}
