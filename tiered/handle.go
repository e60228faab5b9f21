package tiered

import (
	"context"
)

// member is a cache of any key and value type.
type member interface {
	Name() string
	Group() *Group
	Stats() CacheStats
	Clear(context.Context) error
	RebuildFilter(context.Context) error

	checkKey(text string) error
	deleteKey(ctx context.Context, text string) error
	resident(text string) bool
	inspect(ctx context.Context, text string) (KeyStatus, error)
	preload(ctx context.Context, texts []string, reload bool) []Preloaded
	hotKeys(limit int) []HotKey
	fleetHotKeys(context.Context) ([]HotKey, error)
	batchSize() int
	loadsUnderWay() int

	follower() follower
	disable(bool)
	close()
}

// Handle operates a cache without knowing its types, as packages admin and
// warmup do. It takes keys as text: see [Cache.FormatKey].
type Handle struct{ cache member }

// Handle returns the cache's handle.
func (c *Cache[K, V]) Handle() Handle { return Handle{c} }

// Cache returns the handle of the named cache, if the group has it.
func (g *Group) Cache(name string) (h Handle, ok bool) {
	c := g.member(name)
	return Handle{c}, c != nil
}

// Name returns the cache's name.
func (h Handle) Name() string { return h.cache.Name() }

// Group returns the cache's group.
func (h Handle) Group() *Group { return h.cache.Group() }

// Stats is [Cache.Stats].
func (h Handle) Stats() CacheStats { return h.cache.Stats() }

// Clear is [Cache.Clear].
func (h Handle) Clear(ctx context.Context) error { return h.cache.Clear(ctx) }

// RebuildFilter is [Cache.RebuildFilter].
func (h Handle) RebuildFilter(ctx context.Context) error { return h.cache.RebuildFilter(ctx) }

// CheckKey returns an error that wraps [ErrInvalidKey] if the text is no key of this cache.
func (h Handle) CheckKey(key string) error { return h.cache.checkKey(key) }

// Delete is [Cache.Delete].
func (h Handle) Delete(ctx context.Context, key string) error { return h.cache.deleteKey(ctx, key) }

// Resident reports whether L1 holds a fresh value for the key. It does not count as a read.
func (h Handle) Resident(key string) bool { return h.cache.resident(key) }

// Inspect says where a key is cached and how old it is there. It loads and changes nothing.
func (h Handle) Inspect(ctx context.Context, key string) (KeyStatus, error) {
	return h.cache.inspect(ctx, key)
}

// Preload fills both tiers and returns what became of each key, in order. It
// takes from Redis what Redis has, unless reload is set. It loads the rest one
// query at a time, each when live traffic leaves room in the budget, and waits
// for that until ctx ends. It counts as no read.
func (h Handle) Preload(ctx context.Context, keys []string, reload bool) []Preloaded {
	return h.cache.preload(ctx, keys, reload)
}

// BatchSize is how many keys one query loads: 1 without LoadMany.
func (h Handle) BatchSize() int { return h.cache.batchSize() }

// HotKeys returns the keys that this instance has read most of late, hottest
// first. It visits all of L1, so call it seconds apart.
func (h Handle) HotKeys(limit int) []HotKey { return h.cache.hotKeys(limit) }

// FleetHotKeys returns the hot keys that instances have last shared, hottest
// first. It returns none without Redis, and [ErrUnavailable] while that is down.
func (h Handle) FleetHotKeys(ctx context.Context) ([]HotKey, error) { return h.cache.fleetHotKeys(ctx) }

func (c *Cache[K, V]) checkKey(text string) error {
	_, err := c.keys.OfText(text)
	return err
}

func (c *Cache[K, V]) deleteKey(ctx context.Context, text string) error {
	key, err := c.ParseKey(text)
	if err != nil {
		return err
	}
	return c.Delete(ctx, key)
}

func (c *Cache[K, V]) batchSize() int { return c.loader.database.keysPerQuery(true) }
