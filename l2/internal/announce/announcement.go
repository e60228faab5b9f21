package announce

import (
	"context"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Announcement is one Write's part of the record. It is safe for concurrent use.
type Announcement struct {
	a     *Announcer
	items map[string]map[item]struct{} // by cache; nil once it has ended
}

func (a *Announcer) newAnnouncement() *Announcement {
	return &Announcement{a, map[string]map[item]struct{}{}}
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
	added := false
	for _, key := range keys {
		added = n.addLocked(cache, keyItem(cache, key)) || added
	}
	if n.a.mu.Unlock(); added {
		n.a.awaitSent(ctx)
	}
}

// AddClear is Add for all of a cache's keys.
func (n *Announcement) AddClear(ctx context.Context, cache string) {
	n.a.mu.Lock()
	added := n.addLocked(cache, clearItem(cache))
	if n.a.mu.Unlock(); added {
		n.a.awaitSent(ctx)
	}
}

func (a *Announcer) awaitSent(ctx context.Context) {
	if sent := make(chan struct{}); transport.Submit(ctx, a.t, a.waiters, sent, sent, false) != nil {
		a.wake.Ring()
	}
}

// addLocked reports false if the announcement covers the item already.
func (n *Announcement) addLocked(cache string, i item) bool {
	r, items, all := &n.a.record, n.items[cache], clearItem(cache)
	_, known := items[i]
	if _, cleared := items[all]; known || cleared || n.items == nil {
		return false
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
	return true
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
