package tiered

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

// An instance shares its hot keys soon after it starts, and then less often.
const firstShare, lastShare = time.Second, 10 * time.Second

func (c *Cache[K, V]) hotKeys(limit int) []plumbing.HotKey {
	hottest := c.local.Hottest(limit)
	keys := make([]plumbing.HotKey, 0, len(hottest))
	for _, hot := range hottest {
		if text, err := c.FormatKey(hot.Key); err == nil {
			keys = append(keys, plumbing.HotKey{Key: text, Heat: uint64(hot.Heat)})
		}
	}
	return keys
}

func (c *Cache[K, V]) fleetHotKeys(ctx context.Context) ([]plumbing.HotKey, error) {
	if c.group.life.ended() {
		return nil, ErrClosed
	}
	shared, err := c.remote.FleetHot(ctx)
	if err != nil {
		return nil, unavailable(err)
	}
	var keys []plumbing.HotKey
	for _, key := range shared {
		keys = append(keys, plumbing.HotKey(key))
	}
	return keys, nil
}

// keepSharingHotKeys shares once more when the group closes, for the instance that replaces this one.
func (c *Cache[K, V]) keepSharingHotKeys() {
	var sharedAt uint64
	for pause, open := firstShare, true; open; pause = min(2*pause, lastShare) {
		open = wait.Sleep(c.group.life, pause)
		// Redis keeps only the latest reports, so an idle instance sends none, which would push out a busy one's.
		answers := c.Stats().Answers
		reads := answers.L1 + answers.L2 + answers.Source
		if reads == sharedAt || !c.remote.Readable() {
			continue
		}
		var report []wire.HotKey
		for _, key := range c.hotKeys(c.cfg.HotKeys) {
			report = append(report, wire.HotKey(key))
		}
		if len(report) > 0 && c.remote.ShareHot(report) == nil {
			sharedAt = reads
		}
	}
}
