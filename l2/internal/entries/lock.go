package entries

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	minLockLife = 3 * time.Second
	maxLockPoll = 20 * time.Millisecond
	// lockRenewals is how often a lock is renewed within its life.
	lockRenewals = 6
)

var lockScript = transport.NewScript(transport.Lua(lua, "lock"))

// Lock waits for the key's fleet-wide lock and keeps it until unlock is called.
// If it cannot be sure to hold the lock any longer, it calls lost, at the latest within unlock.
func (c *Cache) Lock(ctx context.Context, key string, lost func()) (unlock func(), err error) {
	l := newLock(c.t, c.sideKey("lock")+":"+key)
	for poll := time.Millisecond; err == nil; poll = min(2*poll, maxLockPoll) {
		if unlock, err = l.take(ctx, lost); unlock != nil {
			return unlock, nil
		} else if err == nil && !wait.Sleep(ctx, poll/2+mathrand.N(poll/2)) {
			err = ctx.Err()
		}
	}
	c.t.Post(l.command("free")) // the last request may be granted yet
	return nil, err
}

func newLock(t *transport.Transport, key string) *lock {
	return &lock{t: t, keys: []string{key}, id: rand.Text(), life: max(minLockLife, lockRenewals*t.Config.Timeout)}
}

// take asks once for the lock, and keeps it until unlock is called. unlock is nil if another has it.
func (l *lock) take(ctx context.Context, lost func()) (unlock func(), err error) {
	askedAt := time.Now()
	if granted, err := l.try(ctx, "take"); !granted {
		return nil, err
	}
	held, release := context.WithCancel(l.t.Life)
	var keeper sync.WaitGroup
	keeper.Go(func() {
		if !l.keep(held, askedAt) || l.t.Life.Err() != nil {
			lost()
		}
	})
	return func() {
		release()
		keeper.Wait()
		if !l.free() {
			lost()
		}
	}, nil
}

// free reports false if Redis says that the lock was no longer ours. It asks that before it frees the lock, because
// a command whose reply is lost is sent again, and a second "free" would find the lock gone.
func (l *lock) free() bool {
	held, err := l.try(context.Background(), "keep")
	if err != nil {
		l.t.Post(l.command("free")) // if this fails too, the lock expires
		return true
	}
	if held {
		_, _ = l.try(context.Background(), "free")
	}
	return held
}

type lock struct {
	t    *transport.Transport
	keys []string
	id   string
	life time.Duration
}

func (l *lock) command(action string) transport.Command {
	return lockScript.On(l.keys, action, l.id, transport.Millis(l.life))
}

func (l *lock) try(ctx context.Context, action string) (held bool, err error) {
	return l.t.Ask(ctx, l.command(action)).Bool()
}

// keep renews the lock until ctx ends, and reports false if it is lost first.
// It gives up well before another could take the lock.
func (l *lock) keep(ctx context.Context, askedAt time.Time) bool {
	for wait.Sleep(ctx, l.life/lockRenewals) {
		now := time.Now()
		// A renewal may queue, but not until another could take the lock.
		inTime, cancel := context.WithDeadline(ctx, askedAt.Add(l.life*2/3))
		held, err := l.try(inTime, "keep")
		cancel()
		switch {
		case held:
			askedAt = now
		case ctx.Err() != nil:
			return true
		case err == nil || time.Since(askedAt) > l.life/2:
			return false
		}
	}
	return true
}
