package writequeue

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/tiered"
)

type outcome struct {
	err       error // nil if the database has the write
	transient bool
	cacheErr  error // the cache is closed, so another instance must do the write again
}

// attempt takes one write to the database and then to the cache.
func (c *consumer[K, V]) attempt(ctx context.Context, m message) (o outcome) {
	var write Write[K, V]
	if o.err = crash.Contain(func() (err error) { write, err = c.queue.decode(m); return err }); o.err != nil {
		return o
	}
	applyErr := crash.Contain(func() error {
		ctx, cancel := context.WithTimeout(ctx, c.config.ApplyTimeout)
		defer cancel()
		err := c.config.Apply(ctx, write)
		o.transient = err != nil && c.config.IsTransient != nil && c.config.IsTransient(err)
		return err
	})
	// Storing can panic too, since the cache calls the user's codec, Version, Clone and Cost.
	stored := applyErr == nil && !write.Delete && crash.Contain(func() error { return c.store(ctx, write) }) == nil
	if !stored {
		// The key is invalidated even if Apply failed, because the database may have committed all the same.
		o.cacheErr = c.invalidate(m)
	}
	if !errors.Is(applyErr, tiered.ErrOutdated) {
		o.err = applyErr
	}
	return o
}

// store puts the written value in the cache. It renews the lease first, because a consumer that was paused in Apply may
// have been replaced without noticing, and would overwrite its successor's newer value.
func (c *consumer[K, V]) store(ctx context.Context, write Write[K, V]) error {
	if err := c.lease.renew(ctx); err != nil {
		return err
	}
	if err := c.queue.cache.Set(ctx, write.Key, write.Value); !errors.Is(err, tiered.ErrPending) {
		return err
	}
	return nil
}

// invalidate deletes the write's key from the cache. It needs no lease, because a late delete only costs a load. It
// fails only if the cache is closed.
func (c *consumer[K, V]) invalidate(m message) error {
	err := crash.Contain(func() error {
		key, err := c.queue.cache.ParseKey(m.key)
		if err != nil {
			return err
		}
		return c.queue.cache.Delete(context.Background(), key)
	})
	if errors.Is(err, tiered.ErrClosed) {
		return err
	}
	return nil
}
