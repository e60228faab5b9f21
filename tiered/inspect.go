package tiered

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/entryformat"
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

// copies are the entries that the tiers could answer with. Each is nil if its tier has none.
type copies[V any] struct {
	l1, l2 *entry.Entry[V]
	stored entryformat.Entry // that l2 was decoded from
	l2Err  error
}

func (c *Cache[K, V]) inspect(ctx context.Context, text string) (KeyStatus, error) {
	key, err := c.keyToInspect(text)
	if err != nil {
		return KeyStatus{}, err
	}
	held := c.copiesOf(ctx, key)
	return KeyStatus{L1: c.describe(held.l1, TierL1), L2: c.describe(held.l2, TierL2), L2Err: held.l2Err}, nil
}

func (c *Cache[K, V]) keyToInspect(text string) (key entry.Key[K], err error) {
	if c.group.life.ended() {
		return key, ErrClosed
	}
	return c.keys.OfText(text)
}

// copiesOf counts as no read, and changes neither tier.
func (c *Cache[K, V]) copiesOf(ctx context.Context, key entry.Key[K]) (held copies[V]) {
	if e := c.local.Peek(key.Key); e != nil && (e.Value.Found || c.local.Now() < e.Expires) {
		held.l1 = e
	}
	reply := c.remote.Lookup(ctx, new(wire.Attempt), []string{key.Text})[0]
	if held.l2Err = reply.Err; reply.Outcome == wire.Hit {
		var d entry.Draft[V]
		held.l2Err = c.maker.Decode(&d, key, reply.Entry, c.local.Moment())
		hold := []bool{held.l2Err == nil}
		if hold[0] && d.Value.Tagged() {
			hold, held.l2Err = c.group.redis.CheckTags(ctx, new(wire.Attempt), []wire.Tagged{taggedOf(&d, reply.Entry)})
		}
		if hold[0] && c.local.Now() < d.StaleUntil {
			held.l2, held.stored = &d.Entry, *reply.Entry
		}
	}
	return held
}

// describe returns nil for no entry.
func (c *Cache[K, V]) describe(e *entry.Entry[V], tier Tier) *CopyStatus {
	if e == nil {
		return nil
	}
	now := c.local.Now()
	return &CopyStatus{Age: now - e.Value.Loaded, FreshFor: e.Expires - now, NotFound: !e.Value.Found, Suspect: tier == TierL1 && c.local.IsSuspect(e)}
}
