package tiered

import (
	"context"

	"github.com/tiercache/tiercache/internal/plumbing"
)

// These aliases let the exported types embed the links under unexported names.
type (
	cacheLink        = plumbing.CacheLink
	groupLink        = plumbing.GroupLink
	codecLink[V any] = plumbing.CodecLink[V]
)

// untypedCache is a cache of any key and value type.
type untypedCache interface {
	Name() string
	Group() *Group
	Handle() Handle
	Stats() CacheStats
	Clear(context.Context) error
	RebuildFilter(context.Context) error
	Resize(int64) error

	deleteKey(ctx context.Context, text string) error
	inspect(ctx context.Context, text string) (KeyStatus, error)
	verify(ctx context.Context, text string) (Verdict, error)
	largestKeys(limit int) []KeySize
	loadsUnderWay() int

	follower() follower
	setMode(disabled, passThrough bool)
	close()
}

// Handle operates a cache without knowing its types, as packages admin and
// warmup do. It takes keys as text: see [Cache.FormatKey].
type Handle struct {
	cache untypedCache
	cacheLink
}

// Handle returns the cache's handle.
func (c *Cache[K, V]) Handle() Handle { return Handle{c, c.cacheLink} }

// Cache returns the handle of the named cache, if the group has it.
func (g *Group) Cache(name string) (h Handle, ok bool) {
	if c := g.cacheNamed(name); c != nil {
		return c.Handle(), true
	}
	return Handle{}, false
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

// Resize is [Cache.Resize].
func (h Handle) Resize(n int64) error { return h.cache.Resize(n) }

// Delete is [Cache.Delete].
func (h Handle) Delete(ctx context.Context, key string) error { return h.cache.deleteKey(ctx, key) }

// Inspect says where a key is cached and how old it is there. It loads and changes nothing.
func (h Handle) Inspect(ctx context.Context, key string) (KeyStatus, error) {
	return h.cache.inspect(ctx, key)
}

// Verify compares each tier's copy of a key with the loader's answer now, and finds the key's recent writes in the log.
// It stores and repairs nothing, and works while the cache is static or passed through too.
//
// It calls the loader as a read under [NoStore] does, so a Set that the loader itself makes only invalidates. The caches that
// the loader reads call their own loaders, so a value that was built from a wrong one differs too. Only this instance's L1
// is compared. If a copy differs, Verify waits a second for a write that may be under way, and after one compares again.
//
// The error is for a key that is not valid, a closed group or an ended context. The verdict has those of the loader and of Redis.
func (h Handle) Verify(ctx context.Context, key string) (Verdict, error) {
	return h.cache.verify(ctx, key)
}

func (c *Cache[K, V]) deleteKey(ctx context.Context, text string) error {
	key, err := c.ParseKey(text)
	if err != nil {
		return err
	}
	return c.Delete(ctx, key)
}

// cachePlumbing implements [plumbing.Cache]. It is a type of its own to keep those methods out of Cache's API.
type cachePlumbing[K comparable, V any] struct{ *Cache[K, V] }

func (c cachePlumbing[K, V]) NormalKey(text string) (string, error) {
	key, err := c.keys.OfText(text)
	if err != nil {
		return text, err
	}
	return key.Text, nil
}

func (c cachePlumbing[K, V]) Resident(text string) bool {
	key, err := c.keys.OfText(text)
	if err != nil {
		return false
	}
	e := c.local.FreshEntry(key.Key)
	return e != nil && e.Value.Found
}

func (c cachePlumbing[K, V]) Preload(ctx context.Context, texts []string, reload bool) []plumbing.Preloaded {
	return preloader[K, V]{c.keys, c.reader.screen, &c.loader}.run(ctx, texts, reload)
}

func (c cachePlumbing[K, V]) BatchSize() int { return c.loader.database.keysPerQuery(true) }

func (c cachePlumbing[K, V]) HotKeys(limit int) []plumbing.HotKey { return c.hotKeys(limit) }

func (c cachePlumbing[K, V]) FleetHotKeys(ctx context.Context) ([]plumbing.HotKey, error) {
	return c.fleetHotKeys(ctx)
}
