package l2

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

// Lock waits for the key's fleet-wide lock and keeps it until unlock is called.
// If it cannot be sure to hold the lock any longer, it calls lost, at the latest within unlock.
func (sp *Space) Lock(ctx context.Context, key string, lost func()) (unlock func(), err error) {
	s := sp.store
	l := s.newLock(s.cfg.Prefix + ":#lock:" + sp.name + ":" + key)
	askedAt, err := l.take(ctx)
	if err != nil {
		s.t.Post(l.command("free")) // the last request may be granted yet
		return nil, err
	}
	return l.hold(askedAt, lost), nil
}

func (s *Store) newLock(key string) *lock {
	return &lock{store: s, keys: []string{key}, token: rand.Text(), life: max(minLockLife, lockRenewals*s.cfg.Timeout)}
}

// hold keeps a lock that was granted, until unlock is called.
func (l *lock) hold(askedAt time.Time, lost func()) (unlock func()) {
	s := l.store
	held, release := context.WithCancel(s.t.Life)
	var keeper sync.WaitGroup
	keeper.Go(func() {
		if !l.keep(held, askedAt) || s.t.Life.Err() != nil {
			lost()
		}
	})
	return func() {
		release()
		keeper.Wait()
		free := l.command("free")
		// If this fails, the lock expires.
		if s.t.Do(context.Background(), free) == nil {
			if held, err := free.Bool(); err == nil && !held {
				lost()
			}
		}
	}
}

type lock struct {
	store *Store
	keys  []string
	token string
	life  time.Duration
}

func (l *lock) command(action string) transport.Command {
	return lockScript.On(l.keys, action, l.token, transport.Millis(l.life))
}

func (l *lock) try(ctx context.Context, action string) (held bool, err error) {
	c := l.command(action)
	if err := l.store.t.Do(ctx, c).First(); err != nil {
		return false, err
	}
	return c.Bool()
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
