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
	askedAt, err := l.take(ctx)
	if err != nil {
		c.t.Post(l.command("free")) // the last request may be granted yet
		return nil, err
	}
	return l.hold(askedAt, lost), nil
}

func newLock(t *transport.Transport, key string) *lock {
	return &lock{t: t, keys: []string{key}, id: rand.Text(), life: max(minLockLife, lockRenewals*t.Config.Timeout)}
}

// hold keeps a lock that was granted, until unlock is called.
func (l *lock) hold(askedAt time.Time, lost func()) (unlock func()) {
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
		// If this fails, the lock expires.
		if held, err := l.try(context.Background(), "free"); err == nil && !held {
			lost()
		}
	}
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

func (l *lock) take(ctx context.Context) (askedAt time.Time, err error) {
	for poll := time.Millisecond; ; poll = min(2*poll, maxLockPoll) {
		askedAt = time.Now()
		if held, err := l.try(ctx, "take"); held || err != nil {
			return askedAt, err
		}
		if !wait.Sleep(ctx, poll/2+mathrand.N(poll/2)) {
			return askedAt, ctx.Err()
		}
	}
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
