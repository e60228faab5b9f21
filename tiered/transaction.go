package tiered

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/wire"
)

// Write runs fn, which makes a transaction on any database, and then invalidates what fn has named. With fn's context:
//
//   - Reads pass the caches by, as under [NoStore], so the transaction sees its own rows.
//   - Delete, DeleteVersion, Set, Update, Clear and Invalidate only announce their keys in Redis, in any group.
//     Call them before the commit. They store no value and no version, since the transaction may roll back.
//
// When fn returns, fails or panics, all that it has announced is invalidated, even if ctx has ended, and its
// context becomes an ordinary one. If the process dies first, another instance invalidates it within seconds.
//
// Write returns fn's error, and never [ErrPending]: what Redis does not confirm waits in the outbox. On a closed group it
// returns [ErrClosed] and does not run fn. If the group closes later, see [Group.Close].
// A Write within a Write joins it, so its keys are invalidated when the outer one ends.
func (g *Group) Write(ctx context.Context, fn func(ctx context.Context) error) (err error) {
	g.life.writes.Add(1)
	defer g.life.writes.Add(-1)
	if g.life.ended() {
		return ErrClosed
	}
	ctx, span := g.tracer.start(ctx, "write")
	s := scopeOf(ctx)
	tx := &transaction{outer: s.write}
	openScope()
	defer closeScope()
	defer func() {
		count, unconfirmed := tx.end(context.WithoutCancel(ctx))
		span.end(count, "", cmp.Or(err, unconfirmed))
	}()
	s.write = tx
	return fn(withScope(ctx, s))
}

// transaction is one call of Write. Its context may be used by several goroutines, and after it has ended.
type transaction struct {
	outer *transaction
	ended atomic.Bool // set under mu

	mu      sync.Mutex // guards changes
	changes map[space]changes
}

// space names a cache, or a group's tags.
type space struct {
	group *lifetime
	name  string
}

// target is a space and the way to write to it. T is its kind of key.
type target[T comparable] struct {
	space
	redis      wire.Tier
	text       func(T) string
	invalidate func(context.Context, []T) error
	clear      func(context.Context) error
}

// changes is a changeSet of any kind of key.
type changes interface {
	// moveLocked makes them part of a transaction whose lock the caller holds.
	moveLocked(*transaction)
	// invalidate returns how many keys there were.
	invalidate(context.Context) (int, error)
	// withdraw ends their announcements.
	withdraw()
}

// changeSet is what a transaction has announced in one space.
type changeSet[T comparable] struct {
	target[T]
	keys             map[T]struct{}
	all, invalidated bool
	announcements    []wire.Announcement // more than one after a Write has joined
}

// running returns the innermost transaction, from tx outwards, that has not ended. tx may be nil, and so may the result.
func (tx *transaction) running() *transaction {
	for tx != nil && tx.ended.Load() {
		tx = tx.outer
	}
	return tx
}

// change calls edit under the lock of the running transaction, and reports false if there is none.
func (tx *transaction) change(edit func(*transaction)) (changed bool) {
	for ; tx != nil && !changed; tx = tx.outer {
		tx.mu.Lock()
		if changed = !tx.ended.Load(); changed {
			edit(tx)
		}
		tx.mu.Unlock()
	}
	return changed
}

// announce adds keys, or with all the whole space, to the running transaction, and tells Redis.
// If the transaction has just ended, it invalidates them at once.
func (t target[T]) announce(ctx context.Context, tx *transaction, all bool, keys ...T) error {
	if !t.group.enter() {
		return ErrClosed
	}
	defer t.group.leave()
	var announcement wire.Announcement
	running := tx.change(func(tx *transaction) {
		set := t.changesLocked(tx)
		if len(set.announcements) == 0 {
			set.announcements = append(set.announcements, t.redis.BeginAnnouncement())
		}
		announcement = set.announcements[0]
		set.add(all, slices.Values(keys))
	})
	switch {
	case !running && all:
		return t.clear(ctx)
	case !running:
		return t.invalidate(ctx, keys)
	case all:
		announcement.AddClear(writeContext(ctx), t.name)
	case len(keys) > 0:
		texts := make([]string, len(keys))
		for i, key := range keys {
			texts[i] = t.text(key)
		}
		announcement.Add(writeContext(ctx), t.name, texts...)
	}
	return nil
}

func (t target[T]) changesLocked(tx *transaction) *changeSet[T] {
	set, known := tx.changes[t.space].(*changeSet[T])
	if !known {
		if set = (&changeSet[T]{target: t, keys: map[T]struct{}{}}); tx.changes == nil {
			tx.changes = map[space]changes{}
		}
		tx.changes[t.space] = set
		t.group.writes.Add(1) // the Write may be another group's
	}
	return set
}

// end invalidates what was announced, or leaves that to the Write that this one has joined, if that is still running.
func (tx *transaction) end(ctx context.Context) (count int, err error) {
	tx.mu.Lock()
	tx.ended.Store(true)
	sets := tx.changes
	tx.changes = nil
	tx.mu.Unlock()

	if tx.outer.change(func(outer *transaction) {
		for _, set := range sets {
			set.moveLocked(outer)
		}
	}) {
		return 0, nil
	}
	defer func() { // also if a tracer panics
		for _, set := range sets {
			set.withdraw()
		}
	}()
	for _, set := range sets {
		n, failed := set.invalidate(ctx)
		count, err = count+n, cmp.Or(err, failed)
	}
	return count, err
}

func (s *changeSet[T]) add(all bool, keys iter.Seq[T]) {
	if s.all = s.all || all; s.all {
		s.keys = nil
		return
	}
	for key := range keys {
		s.keys[key] = struct{}{}
	}
}

func (s *changeSet[T]) moveLocked(tx *transaction) {
	heir := s.changesLocked(tx)
	heir.add(s.all, maps.Keys(s.keys))
	heir.announcements = append(heir.announcements, s.announcements...)
	s.group.writes.Add(-1)
}

func (s *changeSet[T]) invalidate(ctx context.Context) (count int, err error) {
	if s.all {
		err = s.clear(ctx)
	} else if len(s.keys) > 0 {
		err = s.target.invalidate(ctx, slices.Collect(maps.Keys(s.keys)))
	}
	s.invalidated = !errors.Is(err, ErrClosed)
	return len(s.keys), err
}

func (s *changeSet[T]) withdraw() {
	for _, announcement := range s.announcements {
		announcement.End(s.invalidated)
	}
	s.group.writes.Add(-1)
}
