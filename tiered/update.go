package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
)

// maxLockWait bounds the wait for a key's lock when the context does not.
const maxLockWait = 30 * time.Second

func (w *writer[K, V]) update(ctx context.Context, key entry.Key[K], lossy bool, fn func(context.Context) (V, error)) (value V, err error) {
	w.life.updates.Add(1)
	defer w.life.updates.Add(-1)
	// If the caller is a loader, the function's reads go to its notes, since its result is built on them too.
	s := scopeOf(ctx)
	if s.notes == nil {
		s.notes = new(notes)
		s.notes.begin(w.sources)
		ctx = withScope(ctx, s)
	}
	openScope()
	defer closeScope()
	locked, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var lost atomic.Bool // locked keeps only its first cause, which may be the caller's
	unlock, err := w.lock(ctx, key.Text, func() {
		lost.Store(true)
		cancel(ErrLockLost)
	})
	if err != nil {
		_ = w.delete(ctx, s.write, noVersion, key)
		return value, err
	}
	if s.write != nil {
		defer unlock()
		return w.updateInWrite(locked, s.write, key, lossy, fn, &lost)
	}

	// A function that fails or panics may have committed all the same.
	sure := false
	defer func() {
		if !sure && errors.Is(w.invalidate(ctx, noVersion, key), ErrClosed) {
			err = errors.Join(ErrClosed, err)
		}
		unlock()
		// The lock was lost while the value was being stored, so that may have replaced a later Update's.
		if sure && lost.Load() && !errors.Is(w.invalidate(ctx, noVersion, key), ErrClosed) {
			err = ErrLockLost
		}
	}()
	from := &entry.Origin{Moment: entry.Moment{Tags: w.local.TagClock()}}
	value, err = fn(locked)
	if lost.Load() && !errors.Is(err, ErrLockLost) {
		return value, errors.Join(ErrLockLost, err)
	}
	if err != nil {
		return value, err
	}
	sure = true
	if n := s.notes.within(w.sources); n != nil && n.derived() {
		// The result replaces the key's own value, and so does not depend on that.
		own := tags.OfKey(w.name, key.Text)
		from.Basis, from.Tags.Sequence = n.basis(), n.began
		from.Sources.Tags = slices.DeleteFunc(from.Sources.Tags, func(tag tags.Hash) bool { return tag == own })
		if from.Generation = w.redis.Applied(new(wire.Attempt), from.Caches, wire.NoGeneration); n.spansGap() {
			return value, w.invalidate(ctx, noVersion, key)
		}
	}
	return value, w.store(ctx, key, lossy, value, from)
}

// updateInWrite announces the key before fn runs, since fn may commit. If the Write has ended first, it invalidates the key itself.
func (w *writer[K, V]) updateInWrite(
	ctx context.Context, tx *transaction, key entry.Key[K], lossy bool, fn func(context.Context) (V, error), lost *atomic.Bool,
) (value V, err error) {
	if err := w.delete(ctx, tx, noVersion, key); errors.Is(err, ErrClosed) {
		return value, err
	}
	defer func() {
		if tx.running() == nil {
			err = cmp.Or(err, w.invalidate(ctx, noVersion, key))
		}
	}()
	if value, err = fn(ctx); lost.Load() && !errors.Is(err, ErrLockLost) {
		return value, errors.Join(ErrLockLost, err)
	}
	return value, cmp.Or(err, w.checkKey(key, lossy))
}

func (w *writer[K, V]) lock(ctx context.Context, key string, lost func()) (unlock func(), err error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	wait, cancel := context.WithTimeout(ctx, maxLockWait)
	defer cancel()
	unlock, err = w.remote.Lock(wait, key, lost)
	switch {
	case err == nil:
		return unlock, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case w.life.ended():
		return nil, ErrClosed
	}
	return nil, unavailable(fmt.Errorf("taking the key's lock: %w", err))
}
