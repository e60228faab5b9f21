package tiered

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/entryformat"
)

// Set stores a copy of a value in both tiers and invalidates it on the other instances.
// Call it after the database write has committed, or within [Group.Write], where it only deletes. Without Version,
// writers of one key that may overlap must use [Cache.Delete] or [Cache.Update] instead.
//
// Whatever Set returns but [ErrOutdated] and [ErrClosed], no later read in this
// process gets the older value. The same holds for the other writes.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	if c.group.life.ended() {
		return ErrClosed
	}
	k, lossy, err := c.writer.keyOf(key)
	if err != nil {
		return err
	}
	ctx, span := c.tracer.start(ctx, "set")
	if tx := scopeOf(ctx).write; tx != nil {
		err = cmp.Or(c.writer.target().announce(ctx, tx, false, k), c.writer.checkKey(k, lossy))
	} else {
		err = c.writer.store(ctx, k, lossy, value, &entry.Origin{Moment: entry.Moment{Tags: c.local.TagClock()}})
	}
	span.end(1, k.Text, err)
	return err
}

// Delete invalidates keys in both tiers and on the other instances. Call it
// within [Group.Write], or else after the database write has committed.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	var bad error
	valid := make([]entry.Key[K], 0, len(keys))
	for _, key := range keys {
		k, _, err := c.writer.keyOf(key)
		if bad = cmp.Or(bad, err); err == nil {
			valid = append(valid, k)
		}
	}
	return cmp.Or(bad, c.delete(ctx, noVersion, valid...))
}

func (c *Cache[K, V]) delete(ctx context.Context, version entry.Version, keys ...entry.Key[K]) error {
	tx := scopeOf(ctx).write
	ctx, span := c.tracer.start(ctx, "delete")
	err, only := c.writer.delete(ctx, tx, version, keys...), ""
	if len(keys) == 1 {
		only = keys[0].Text
	}
	span.end(len(keys), only, err)
	return err
}

// DeleteVersion is [Cache.Delete] for a cache with Version, when the row is
// gone: from now on, values up to and including that version are outdated. Within [Group.Write] it is a plain Delete.
func (c *Cache[K, V]) DeleteVersion(ctx context.Context, key K, version int64) error {
	k, lossy, err := c.writer.keyOf(key)
	if err != nil {
		return err
	}
	if c.cfg.Version == nil {
		_ = c.delete(ctx, noVersion, k)
		return fmt.Errorf("tiered: DeleteVersion needs field Version, which cache %s lacks", c.cfg.Name)
	}
	if lossy { // the version may be another row's
		return c.delete(ctx, noVersion, k)
	}
	return c.delete(ctx, entryformat.Deleted(version), k)
}

// Clear invalidates the whole cache on every instance, and forgets its versions.
// It takes the same time whatever the cache's size.
func (c *Cache[K, V]) Clear(ctx context.Context) (err error) {
	ctx, span := c.tracer.start(ctx, "clear")
	defer func() { span.end(0, "", err) }()
	if tx := scopeOf(ctx).write; tx != nil {
		return c.writer.target().announce(ctx, tx, true)
	}
	return c.writer.clear(ctx)
}

// Update runs fn under the key's fleet-wide lock and caches what it returns. fn
// reads the row from the database, changes it and commits. Its context is
// cancelled if the lock is lost, and Update then returns [ErrLockLost].
//
// In a group without Redis the lock is the process's own. While Redis is down, or after
// waiting 30 s for the lock, fn does not run and Update returns [ErrUnavailable].
// With [ErrPending] and [ErrOutdated], fn has succeeded and the value is its own.
// If fn reads a cache with its context and gets a stale value or a fallback, the key is only invalidated.
// The lock is advisory: a failover of Redis can grant it twice.
// Let calls return before closing the group, which invalidates nothing for them.
func (c *Cache[K, V]) Update(ctx context.Context, key K, fn func(context.Context) (V, error)) (value V, err error) {
	if c.group.life.ended() {
		return value, ErrClosed
	}
	k, lossy, err := c.writer.keyOf(key)
	if err != nil {
		return value, err
	}
	ctx, span := c.tracer.start(ctx, "update")
	defer func() { span.end(1, k.Text, err) }()
	return c.writer.update(ctx, k, lossy, fn)
}
