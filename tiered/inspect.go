package tiered

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

// KeyStatus says where a key is cached.
type KeyStatus struct {
	// L1 and L2 are nil if that tier has nothing to answer with.
	L1, L2 *CopyStatus
	// L2Err is why Redis could not be asked, or why its entry cannot be used.
	L2Err error
}

// CopyStatus describes one tier's entry for a key.
type CopyStatus struct {
	// Age is the time since the load began.
	Age time.Duration
	// FreshFor is negative for a stale entry.
	FreshFor time.Duration
	// NotFound is set if the entry says that there is no such row.
	NotFound bool
	// Suspect is set if the entry must be checked before use, after a gap in the log.
	Suspect bool
}

func (c *Cache[K, V]) inspect(ctx context.Context, text string) (status KeyStatus, err error) {
	if c.group.isClosed() {
		return status, ErrClosed
	}
	r, err := c.refOfText(text)
	if err != nil {
		return status, err
	}
	if e := c.l1.Peek(r.key); e != nil && (e.Value.found || c.l1.Now() < e.Expires) {
		status.L1 = c.describe(e)
		status.L1.Suspect = e.Epoch != c.l1.Epoch()
	}
	if c.space == nil {
		return status, nil
	}
	slot := &wire.Slot{Key: r.text}
	c.space.Get(ctx, new(wire.Budget), []*wire.Slot{slot})
	if status.L2Err = slot.Err; slot.Entry != nil {
		var e *entry[V]
		if e, status.L2Err = c.decode(r, slot.Entry, c.now()); e != nil && c.l1.Now() < e.StaleUntil {
			status.L2 = c.describe(e)
		}
	}
	return status, nil
}

func (c *Cache[K, V]) describe(e *entry[V]) *CopyStatus {
	now := c.l1.Now()
	return &CopyStatus{Age: now - e.Value.loaded, FreshFor: e.Expires - now, NotFound: !e.Value.found}
}

func (c *Cache[K, V]) resident(text string) bool {
	key, err := c.ParseKey(text)
	if err != nil {
		return false
	}
	e := c.freshEntry(key)
	return e != nil && e.Value.found
}
