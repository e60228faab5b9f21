package announce

import (
	"context"
	"sync/atomic"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Announcement is one Write's part of the record. It is safe for concurrent use.
type Announcement struct {
	a     *Announcer
	items map[string]map[item]struct{} // by cache; nil once it has ended
	// added counts the items that it has been given, and sent is a count up to which a caller has waited for their request.
	added, sent atomic.Uint64
}

func (a *Announcer) newAnnouncement() *Announcement {
	return &Announcement{a: a, items: map[string]map[item]struct{}{}}
}

// Begin returns an empty announcement, and sends nothing. Call End on it.
func (a *Announcer) Begin() *Announcement {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open++
	return a.newAnnouncement()
}

// Add announces keys of a cache, and waits for Redis as a write does. What Redis does not confirm is sent again until End.
func (n *Announcement) Add(ctx context.Context, cache string, keys ...string) {
	n.a.mu.Lock()
	for _, key := range keys {
		n.addLocked(cache, keyItem(cache, key))
	}
	n.a.mu.Unlock()
	n.awaitSent(ctx)
}

// AddClear is Add for all of a cache's keys.
func (n *Announcement) AddClear(ctx context.Context, cache string) {
	n.a.mu.Lock()
	n.addLocked(cache, clearItem(cache))
	n.a.mu.Unlock()
	n.awaitSent(ctx)
}

// awaitSent waits even if the caller has added nothing new, as long as another's request for the same keys is under way.
func (n *Announcement) awaitSent(ctx context.Context) {
	added := n.added.Load()
	if n.sent.Load() == added {
		return
	}
	if done := make(chan struct{}); transport.Submit(ctx, n.a.t, n.a.waiters, done, done, false) != nil {
		n.a.wake.Ring()
		return
	}
	n.sent.Store(added)
}

func (n *Announcement) addLocked(cache string, i item) {
	r, items, all := &n.a.record, n.items[cache], clearItem(cache)
	_, known := items[i]
	if _, cleared := items[all]; known || cleared || n.items == nil {
		return
	}
	if i == all || len(items) >= maxKeys || r.holders[i] == 0 && r.bytes+i.size() > maxBytes {
		for key := range items {
			r.release(cache, key)
		}
		i, items = all, nil
	}
	if items == nil {
		items = map[item]struct{}{}
		n.items[cache] = items
	}
	items[i] = struct{}{}
	r.hold(cache, i)
	n.added.Add(1)
}

// End takes the announcement out of the record, except for what is still in the outbox. Unless the caller has invalidated
// all that it announced, everything stays, and another instance carries it out once this one has closed.
func (n *Announcement) End(invalidated bool) {
	a := n.a
	a.mu.Lock()
	items := n.items
	n.items = nil
	a.mu.Unlock()
	if items == nil {
		return
	}
	if invalidated {
		a.release(items, a.unconfirmed, a.unsent)
	} else {
		a.release(items, a.abandoned, func(item) bool { return true })
	}
	a.wake.Ring()

	a.mu.Lock()
	a.open--
	last, outlived := a.open == 0, a.outlived
	a.mu.Unlock()
	if last && outlived != nil {
		outlived()
	}
}

// release gives up items, and passes those that must stay on to heir. It takes the lock for each, so that other Writes can go on.
func (a *Announcer) release(items map[string]map[item]struct{}, heir *Announcement, stays func(item) bool) {
	for cache, items := range items {
		for i := range items {
			keep := stays(i)
			a.mu.Lock()
			if keep {
				heir.addLocked(cache, i)
			}
			a.record.release(cache, i)
			a.mu.Unlock()
		}
	}
}

// unsent reports whether Redis has yet to confirm an item's invalidation. A Clear may stand for keys.
func (a *Announcer) unsent(i item) bool {
	cache, key, isClear := i.parse()
	return isClear && a.outbox.HasKeys(cache) || a.outbox.Unsent(cache, key)
}

// releaseConfirmed gives up what the outbox has sent since its announcement ended.
func (a *Announcer) releaseConfirmed() {
	a.mu.Lock()
	items := a.unconfirmed.items
	a.unconfirmed.items = map[string]map[item]struct{}{}
	a.mu.Unlock()
	a.release(items, a.unconfirmed, a.unsent)
}
