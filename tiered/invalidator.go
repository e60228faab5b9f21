package tiered

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/internal/logqueue"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2"
)

// ErrUnknownCache means that no instance of the fleet has declared a cache of that name, or one with tags.
var ErrUnknownCache = wire.ErrUnknownCache

// Invalidator invalidates a fleet's entries for a program that writes rows and reads none: a job, a
// migration, a script. It is not counted in the fleet and takes no part of the database's budget.
// It is safe for concurrent use.
//
// Its writes return nil only once Redis has confirmed them. After [ErrPending] it keeps trying until
// it is closed. After [ErrUnavailable] nothing was sent, so repeat the call.
type Invalidator struct {
	redis    wire.Redis
	life     *lifetime
	journal  *journal.Journal
	logQueue logqueue.Queue
	once     sync.Once
	heard    atomic.Bool // a member has heard that it has joined, or has been waited for
	caches   sync.Map    // of declaredCache, by name
}

type declaredCache struct {
	remote   wire.DeclaredCache
	keyShape string
	readAt   time.Time
}

// NewInvalidator connects to the fleet that has cfg's Redis and Prefix, and logs to [slog.Default]. An unreachable
// Redis is no error yet. Close it when done: for 30 s after an invalidator has vanished, lost writes cannot be replayed.
func NewInvalidator(cfg l2.Config) (*Invalidator, error) {
	inv := &Invalidator{life: newLifetime(), journal: journal.New(newInstanceName())}
	var err error
	instance := wire.Instance{Logger: inv.logQueue.Logger(slog.Default()), Listener: wire.NoListener{}, Board: wire.NewBoard()}
	if inv.redis, err = wire.OpenRedis(wire.Config(cfg), instance); err != nil {
		return nil, err
	}
	inv.journal.Use(inv.redis)
	inv.life.spawn(func() { inv.journal.KeepSending(inv.life) })
	return inv, nil
}

// Delete invalidates keys of a cache in Redis and on every instance. If it can tell that a text is no
// key's, it invalidates the others and returns [ErrInvalidKey]. It returns [ErrUnknownCache] unless an
// instance has declared the cache, as [New] does.
//
// Give keys in their normal spelling, as [Cache.FormatKey] writes them: an Invalidator has neither the key's
// type nor [Config.Normalize]. Another spelling is only repaired afterwards, by the running instances when
// they read it in the log. So a nil error does not cover it, and if no instance is running its entry stays.
func (inv *Invalidator) Delete(ctx context.Context, cache string, keys ...string) error {
	return inv.withCache(ctx, cache, func(ctx context.Context, c declaredCache) error {
		var bad error
		valid := make([]string, 0, len(keys))
		for _, key := range keys {
			if err := entry.CheckText(c.keyShape, key); err == nil {
				valid = append(valid, key)
			} else if bad == nil {
				bad = err
			}
		}
		if others := len(keys) - len(valid) - 1; others > 0 {
			bad = fmt.Errorf("%w (and %d more)", bad, others)
		}
		return errors.Join(bad, pending(c.remote.Delete(ctx, noVersion, valid...)))
	})
}

// CheckKey returns the error that [Invalidator.Delete] would have for a key before it sends anything.
func (inv *Invalidator) CheckKey(ctx context.Context, cache, key string) error {
	return inv.withCache(ctx, cache, func(_ context.Context, c declaredCache) error { return entry.CheckText(c.keyShape, key) })
}

// Count returns for how many of the keys Redis has a value, fresh or not. Called before [Invalidator.Delete],
// it shows whether the keys are real ones. Delete the others too: an instance may hold or be loading them.
func (inv *Invalidator) Count(ctx context.Context, cache string, keys ...string) (n int, err error) {
	err = inv.withCache(ctx, cache, func(ctx context.Context, c declaredCache) (err error) {
		if n, err = c.remote.Count(ctx, keys); err != nil {
			return unavailable(err)
		}
		return nil
	})
	return n, err
}

// Clear invalidates a whole cache, as [Cache.Clear] does.
func (inv *Invalidator) Clear(ctx context.Context, cache string) error {
	return inv.withCache(ctx, cache, func(ctx context.Context, c declaredCache) error {
		err, noted := pending(c.remote.Clear(ctx)), clearEntry(cache)
		noted.Message += " by an Invalidator"
		noteWrite(ctx, inv.journal, inv.redis, noted, err)
		inv.journal.Send(ctx) // a short program may end before the background does it
		return err
	})
}

// Invalidate drops every entry that has one of the named tags, as [Group.Invalidate] does. It returns
// [ErrUnknownCache] unless an instance has declared a cache with [Config.Tags].
func (inv *Invalidator) Invalidate(ctx context.Context, names ...string) error {
	hashes, bad := tags.Hashes(names)
	return inv.withSpace(ctx, wire.TagSpace, func(ctx context.Context, _ declaredCache) error {
		return errors.Join(bad, pending(inv.redis.InvalidateTags(ctx, hashes)))
	})
}

func (inv *Invalidator) withCache(ctx context.Context, cache string, send func(context.Context, declaredCache) error) error {
	if !validName.MatchString(cache) {
		return fmt.Errorf("%w %.120q: no cache can have that name", ErrUnknownCache, cache)
	}
	return inv.withSpace(ctx, cache, send)
}

func (inv *Invalidator) withSpace(ctx context.Context, name string, send func(context.Context, declaredCache) error) error {
	if !inv.life.enter() {
		return ErrClosed
	}
	defer inv.life.leave()
	ctx = writeContext(ctx)
	if !inv.heard.Load() {
		if err := inv.redis.AwaitHeard(ctx); err != nil {
			return unavailable(err)
		}
		inv.heard.Store(true)
	}
	c, err := inv.declared(ctx, name)
	if err != nil {
		return err
	}
	return send(ctx, c)
}

func (inv *Invalidator) declared(ctx context.Context, name string) (declaredCache, error) {
	stored, _ := inv.caches.Load(name)
	c, known := stored.(declaredCache)
	if known && time.Since(c.readAt) < wire.DeclarationLife {
		return c, nil
	}
	switch remote, keyShape, err := inv.redis.Declared(ctx, name); {
	case err == nil:
		c.remote, c.keyShape = remote, keyShape
	case known: // what was read before serves, and the write can wait in the outbox
	case errors.Is(err, ErrUnknownCache):
		return c, err
	default:
		return c, unavailable(err)
	}
	c.readAt = time.Now()
	inv.caches.Store(name, c)
	return c, nil
}

// Close waits for the calls under way, and tries once more to give Redis the writes that returned [ErrPending].
// If some are left, it says how many in an error that wraps ErrPending. Closing again does nothing.
func (inv *Invalidator) Close() (err error) {
	inv.once.Do(func() {
		inv.life.end()
		inv.life.work.Wait()
		if unsent := inv.redis.Close(); unsent > 0 {
			err = fmt.Errorf("%w: closed with %d writes that Redis never confirmed", ErrPending, unsent)
		}
		inv.logQueue.Close()
	})
	return err
}
