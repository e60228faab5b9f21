package tiered

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// maxLockWait bounds the wait for a key's lock when the context does not.
const maxLockWait = 30 * time.Second

// Update runs fn under the key's fleet-wide lock and caches what it returns. fn
// reads the row from the database, changes it and commits. Its context is
// cancelled if the lock is lost, and Update then returns [ErrLockLost].
//
// Without Redis, or after waiting 30 s for the lock, fn does not run and Update
// returns [ErrUnavailable]. With [ErrPending] and [ErrOutdated], fn has succeeded
// and the value is its own. The lock is advisory: a failover of Redis can grant it twice.
// Let calls return before closing the group, which invalidates nothing for them.
func (c *Cache[K, V]) Update(ctx context.Context, key K, fn func(context.Context) (V, error)) (value V, err error) {
	if c.group.isClosed() {
		return value, ErrClosed
	}
	r, err := c.refOf(key)
	if err != nil {
		return value, err
	}
	locked, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var lost atomic.Bool // locked keeps only its first cause, which may be the caller's
	unlock, err := c.lock(ctx, r, func() {
		lost.Store(true)
		cancel(ErrLockLost)
	})
	if err != nil {
		_ = c.invalidate(ctx, noMark, r)
		return value, err
	}

	// A function that fails or panics may have committed all the same.
	sure := false
	defer func() {
		if !sure && errors.Is(c.invalidate(ctx, noMark, r), ErrClosed) {
			err = errors.Join(ErrClosed, err)
		}
		unlock()
		// The lock went after its last renewal, so the value may have replaced a later one.
		if sure && lost.Load() && !errors.Is(c.invalidate(ctx, noMark, r), ErrClosed) {
			err = ErrLockLost
		}
	}()
	value, err = fn(locked)
	if lost.Load() && !errors.Is(err, ErrLockLost) {
		return value, errors.Join(ErrLockLost, err)
	}
	if err != nil {
		return value, err
	}
	sure = true
	return value, c.Set(ctx, key, value)
}

func (c *Cache[K, V]) lock(ctx context.Context, r ref[K], lost func()) (unlock func(), err error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if c.space == nil {
		return nil, unavailable(errNoRedis)
	}
	wait, cancel := context.WithTimeout(ctx, maxLockWait)
	defer cancel()
	unlock, err = c.space.Lock(wait, r.text, lost)
	switch {
	case err == nil:
		return unlock, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case c.group.isClosed():
		return nil, ErrClosed
	}
	return nil, unavailable(fmt.Errorf("taking the key's lock: %w", err))
}
