package tiered

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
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
	if c.group.life.ended() {
		return status, ErrClosed
	}
	key, err := c.keys.OfText(text)
	if err != nil {
		return status, err
	}
	if e := c.local.Peek(key.Key); e != nil && (e.Value.Found || c.local.Now() < e.Expires) {
		status.L1 = c.describe(e)
		status.L1.Suspect = c.local.IsSuspect(e)
	}
	reply := c.remote.Lookup(ctx, new(wire.Attempt), []string{key.Text})[0]
	if status.L2Err = reply.Err; reply.Outcome == wire.Hit {
		var d entry.Draft[V]
		status.L2Err = c.maker.Decode(&d, key, reply.Entry, c.local.Moment())
		hold := []bool{status.L2Err == nil}
		if hold[0] && d.Value.Tagged() {
			hold, status.L2Err = c.group.redis.CheckTags(ctx, new(wire.Attempt), []wire.Tagged{taggedOf(&d, reply.Entry)})
		}
		if hold[0] && c.local.Now() < d.StaleUntil {
			status.L2 = c.describe(&d.Entry)
		}
	}
	return status, nil
}

func (c *Cache[K, V]) describe(e *entry.Entry[V]) *CopyStatus {
	now := c.local.Now()
	return &CopyStatus{Age: now - e.Value.Loaded, FreshFor: e.Expires - now, NotFound: !e.Value.Found}
}
