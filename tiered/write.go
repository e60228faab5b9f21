package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/wire"
)

// Set stores a value in both tiers and invalidates it on the other instances.
// Call it after the database write has committed. Without Version, writers of
// one key that may overlap must use [Cache.Delete] or [Cache.Update] instead.
//
// Whatever Set returns but [ErrOutdated] and [ErrClosed], no later read in this
// process gets the older value. The same holds for the other writes.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	if c.group.isClosed() {
		return ErrClosed
	}
	r, err := c.refOf(key)
	if err != nil {
		return err
	}
	epoch, now := c.l1.Epoch(), c.now()
	e, fill, err := c.prepare(r, value, now)
	switch {
	case err != nil:
		c.counters.unstorable.Add(1)
		_ = c.invalidate(ctx, noMark, r)
		return fmt.Errorf("%w: %w", ErrInvalidValue, err)
	case !c.mayExist(key):
		_ = c.invalidate(ctx, noMark, r)
		return fmt.Errorf("%w: ValidKey turns down %.100q", ErrInvalidKey, r.text)
	case now.local >= e.StaleUntil || c.space != nil && fill == nil:
		return c.invalidate(ctx, e.Value.mark, r) // past its own Expiry already
	}
	e.Epoch = epoch
	c.filter.add(r.text)
	if c.space == nil {
		return c.counters.countWrite(&c.counters.sets, c.commit(r.key, e, nil))
	}
	return c.counters.countWrite(&c.counters.sets, c.setEverywhere(ctx, r, e, fill))
}

func (c *Cache[K, V]) setEverywhere(ctx context.Context, r ref[K], e *entry[V], fill *wire.Value) error {
	if !c.group.enter() {
		return ErrClosed
	}
	defer c.group.work.Done()
	if e.Value.mark.Below(c.newestMark(r.key)) {
		return ErrOutdated
	}
	w := c.beginWrite(r.key)
	defer c.endWrite(r.key)
	switch err := c.space.Set(writeContext(ctx), r.text, fill); {
	case errors.Is(err, ErrOutdated):
		c.drop(r.key, e.Value.mark) // what L1 has is older still
		return err
	case errors.Is(err, wire.ErrVoided):
		c.drop(r.key, e.Value.mark)
		return nil
	default:
		_ = c.commit(r.key, e, &w) // if it is outdated by now, it was not when Redis took it
		return pending(err)
	}
}

// Delete invalidates keys in both tiers and on the other instances. Call it
// after the database write has committed.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	var bad error
	refs := make([]ref[K], 0, len(keys))
	for _, key := range keys {
		r, err := c.refOf(key)
		if bad = cmp.Or(bad, err); err == nil {
			refs = append(refs, r)
		}
	}
	return cmp.Or(bad, c.invalidate(ctx, noMark, refs...))
}

// DeleteVersion is [Cache.Delete] for a cache with Version, when the row is
// gone: from now on, values up to and including that version are outdated.
func (c *Cache[K, V]) DeleteVersion(ctx context.Context, key K, version int64) error {
	r, err := c.refOf(key)
	if err != nil {
		return err
	}
	if c.cfg.Version == nil {
		_ = c.invalidate(ctx, noMark, r)
		return fmt.Errorf("tiered: DeleteVersion needs field Version, which cache %s lacks", c.cfg.Name)
	}
	return c.invalidate(ctx, record.Deleted(version), r)
}

// invalidate changes Redis first: once L1 is empty, readers go there.
func (c *Cache[K, V]) invalidate(ctx context.Context, mark record.Mark, refs ...ref[K]) (err error) {
	if !c.group.enter() {
		return ErrClosed
	}
	defer c.group.work.Done()
	defer func() { err = c.counters.countWrite(&c.counters.deletes, err) }()
	texts := make([]string, len(refs))
	for i, r := range refs {
		if mark.Below(c.newestMark(r.key)) {
			return ErrOutdated
		}
		texts[i] = r.text
		c.filter.add(r.text)
	}
	if c.space != nil {
		err = c.space.Delete(writeContext(ctx), mark, texts...)
	}
	for _, r := range refs {
		c.drop(r.key, mark)
	}
	if errors.Is(err, ErrOutdated) {
		return err
	}
	return pending(err)
}

// Clear invalidates the whole cache on every instance, and forgets its versions.
// It takes the same time whatever the cache's size.
func (c *Cache[K, V]) Clear(ctx context.Context) (err error) {
	if !c.group.enter() {
		return ErrClosed
	}
	defer c.group.work.Done()
	if c.space != nil {
		err = c.space.Clear(writeContext(ctx)) // clears L1 too, if it succeeds
	}
	if c.space == nil || err != nil {
		c.cleared()
	}
	return c.counters.countWrite(&c.counters.clears, pending(err))
}

// writeContext lets a write reach Redis even if its context ended while the
// database was committing. Redis's time budget still bounds it.
func writeContext(ctx context.Context) context.Context {
	if ctx.Err() != nil {
		return context.WithoutCancel(ctx)
	}
	return ctx
}
