package tiered

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/backoff"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/inuse"
	"github.com/tiercache/tiercache/internal/keyfilter"
	"github.com/tiercache/tiercache/internal/local"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l1"
)

const (
	// MaxKeyBytes is the longest that a key's text may be.
	MaxKeyBytes = entry.MaxKeyBytes

	// minLeaseLife is the least time for which a lease on a key is taken. Its holder
	// renews it, so this is how long the others wait for a holder that has died.
	minLeaseLife = time.Second
	// A version is remembered beyond its entry for a TTL, within these bounds.
	minTombstoneTTL, maxTombstoneTTL = time.Minute, 24 * time.Hour
)

// Cache holds the values of one kind of row. It is safe for concurrent use, and lives until its group is closed.
type Cache[K comparable, V any] struct {
	reader reader[K, V]
	loader loader[K, V]
	writer writer[K, V]

	cfg   Config[K, V]
	group *Group
	// What the parts share.
	keys     entry.Keys[K]
	maker    *entry.Maker[K, V]
	local    *localCache[K, V]
	remote   wire.Remote
	marks    *keyMarks
	filter   *keyfilter.Filter // nil without one
	counters counters
	warnings warnings
	tracer   tracer

	cacheLink
	codecLink[V]
}

// New adds a cache to a group. K must be a string or integer kind, a type that
// marshals to and from text, or a struct of those and booleans.
func New[K comparable, V any](group *Group, cfg Config[K, V]) (*Cache[K, V], error) {
	if group == nil {
		return nil, fmt.Errorf("tiered: cache %.120q needs a group", cfg.Name)
	}
	cfg = cfg.withDefaults()
	keys, err := entry.KeysOf(cfg.Normalize)
	if err == nil {
		err = cfg.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("tiered.Config: %w", err)
	}
	c := &Cache[K, V]{cfg: cfg, group: group, keys: keys, maker: newMaker(cfg, keys), tracer: tracer{group.tracer.Tracer, group.name, cfg.Name}}
	c.warnings = warnings{cache: cfg.Name, logger: group.queuedLogger.With("cache", cfg.Name), queue: &group.logQueue, counters: &c.counters}
	c.cacheLink, c.codecLink = plumbing.LinkCache(cachePlumbing[K, V]{c}), plumbing.LinkCodec[V](cfg.Codec)
	if err := group.add(cfg.Name, c.assemble); err != nil {
		return nil, err
	}
	group.checks.add(c.reader.checker)
	if cfg.Tags != nil {
		group.redis.Declare(wire.TagSpace, wire.TagShape())
	}
	group.redis.Declare(cfg.Name, keys.Shape())
	// A Clear or a tag leaves no mark in Redis, and may have come just before this cache could hear of it.
	if at := group.redis.LastInvalidation(cfg.Name, cfg.Tags != nil); !at.IsZero() {
		c.marks.markAll(at)
	}
	// The filter reads its keys only once the cache hears of writes, or it could miss a new row.
	if c.filter != nil {
		group.life.spawn(func() { c.filter.KeepBuilt(group.life) })
	}
	if c.maker.Shared && cfg.HotKeys != Off {
		group.life.spawn(c.keepSharingHotKeys)
	}
	return c, nil
}

func newMaker[K comparable, V any](cfg Config[K, V], keys entry.Keys[K]) *entry.Maker[K, V] {
	m := &entry.Maker[K, V]{
		Values: entry.Values[V]{
			Encoding: entry.NewEncoding[V](cfg.Codec, Codec[V](JSON[V]{}), cfg.Schema), Immutable: cfg.Immutable, Clone: cfg.Clone, Cost: cfg.Cost,
		},
		Keys: keys, TTL: cfg.TTL, NotFoundTTL: cfg.NotFoundTTL, StaleFor: cfg.StaleFor, Jitter: max(cfg.Jitter, 0),
		TTLOf: cfg.TTLOf, Expiry: cfg.Expiry, Version: cfg.Version, Tags: cfg.Tags, Settle: max(cfg.Settle, 0),
		RenewAhead: max(cmp.Or(cfg.RenewAhead, defaultRenewAhead), 0),
	}
	if cfg.Version != nil {
		m.TombstoneTTL = min(max(cfg.TTL, minTombstoneTTL), maxTombstoneTTL)
	}
	return m
}

// assemble makes the cache's L1, reader, loader and writer. It runs under Group.mu.
func (c *Cache[K, V]) assemble() (_ untypedCache, err error) {
	g, cfg := c.group, &c.cfg
	l1Config := l1.Config{MaxBytes: cfg.MaxBytes, MaxEntries: cfg.MaxEntries, OnHits: g.reporter.reads.Note}
	c.local, err = local.New[K, V, callState[V]](l1Config, c.maker.TombstoneTTL, &g.tags.table)
	if err != nil {
		return nil, err
	}
	c.marks, c.maker.TagMarks = newKeyMarks(c.maker.Settle), &g.tags.marks
	if cfg.Tags != nil {
		c.local.UseGenerations(func() uint64 { return g.redis.Generation(cfg.Name) })
	}
	if c.maker.Settle > 0 { // a value's tags and sources are known only once its load has ended
		g.tags.marks.KeepFor(entry.Plus(c.maker.Settle, cfg.LoadTimeout))
	}
	c.warnings.fitsL1 = c.local.Fits
	c.remote = g.redis.Cache(cfg.Name, c.maker.TombstoneTTL, c.maker.Settle)
	_, c.maker.Shared = g.redis.(wire.Redis)
	if cfg.StaleFor == Forever {
		c.remote.SweepCleared()
	}
	if c.maker.Shared && c.tracer.Tracer != nil {
		c.remote = tracedWrites{c.remote, &c.tracer}
	}
	if cfg.Filter != nil {
		c.filter = cfg.Filter.build(c.keys, g, c.feedLag, c.warnings.logger)
	}
	guard, redisTimeout := g.guard.Source(cfg.Name, cfg.Optional), g.redis.Config().Timeout
	revalidating := func() bool { return cfg.Revalidate || guard.Revalidating() }

	c.loader = loader[K, V]{
		local: c.local, remote: c.remote, redis: g.redis, maker: c.maker, life: g.life, counters: &c.counters, warnings: &c.warnings,
		tracer: &c.tracer, revalidating: revalidating, hasSoftTimeout: cfg.SoftTimeout > 0,
		database: &database[K, V]{
			name: cfg.Name, normalize: cfg.Normalize, tenant: cfg.Tenant, load: cfg.Load, loadMany: cfg.LoadMany, isFailure: cfg.IsFailure,
			batchSize: cfg.BatchSize, timeout: cfg.LoadTimeout, maker: c.maker, l1: c.local.View, marks: c.marks, sources: &g.sources,
			guard: guard, life: g.life, counters: &c.counters, warnings: &c.warnings, tracer: &c.tracer,
		},
		failing: new(backoff.Table[string]), failingAlone: new(backoff.Table[string]),
		shed: &shedKeys{ttl: func() time.Duration { return c.maker.Jittered(cfg.TTL) }, seed: maphash.MakeSeed()},
		// A dead holder's lease must run out while those who wait for it are still waiting.
		leaseLife: max(min(max(minLeaseLife, 3*redisTimeout), cfg.LoadTimeout/2), time.Millisecond),
	}
	c.loader.database.watchdog = newWatchdog(g.life, c.loader.abandon)
	c.reader = reader[K, V]{
		l1: c.local.View, tagged: cfg.Tags != nil, normalize: cfg.Normalize, validKey: cfg.ValidKey, copy: c.maker.Copier(),
		name: cfg.Name, keys: c.keys, filter: c.filter, local: c.local, sources: &g.sources, reads: g.reporter.reads,
		loader: &c.loader, life: g.life, counters: &c.counters, warnings: &c.warnings, tracer: &c.tracer,
		revalidating: revalidating, softTimeout: cfg.SoftTimeout, fallback: cfg.Fallback, maxLag: cfg.MaxLag, lag: c.lag,
	}
	c.reader.checker = &checker[K, V]{reader: &c.reader, used: inuse.New[K, firstHit[V]](), shareChanges: c.invalidateForFeed}
	c.loader.watching = &c.reader.checker.watching
	c.reader.renewer = &renewer[K, V]{
		loader: &c.loader, screen: c.reader.screen, anyLoader: cfg.RenewAhead > 0,
		healthy: func() bool { return g.guard.Level() == degrade.Normal && guard.Breaker() == "closed" },
	}
	c.writer = writer[K, V]{
		name: cfg.Name, redis: g.redis, marks: c.marks, sources: &g.sources, journal: g.journal, passThrough: &c.reader.passThrough,
		keys: c.keys, validKey: cfg.ValidKey, maker: c.maker, filter: c.filter, remote: c.remote, local: c.local,
		failing: c.loader.failing, life: g.life, counters: &c.counters, warnings: &c.warnings,
	}
	if cfg.Audit > 0 {
		c.reader.auditor = &auditor[K, V]{
			share: cfg.Audit, keys: c.keys, l1: c.local.View, loader: &c.loader, life: g.life,
			upToDate: g.upToDate, samples: map[*entry.Entry[V]]uint64{},
			repair: func(key entry.Key[K]) {
				_ = c.writer.invalidate(g.life, noVersion, key) // what Redis does not confirm waits in the outbox
				c.warnings.add(warnWrongEntry, key.Text, nil)
			},
		}
	}
	return c, nil
}

// Name returns the cache's name.
func (c *Cache[K, V]) Name() string { return c.cfg.Name }

// Group returns the cache's group.
func (c *Cache[K, V]) Group() *Group { return c.group }

// FormatKey returns the text under which Redis, the admin API and key files know a key, after Normalize.
// It returns [ErrInvalidKey] too if [Cache.ParseKey] would make another key of that text.
func (c *Cache[K, V]) FormatKey(key K) (text string, err error) { return c.keys.Format(key) }

// ParseKey undoes [Cache.FormatKey].
func (c *Cache[K, V]) ParseKey(text string) (key K, err error) { return c.keys.Parse(text) }

func (c *Cache[K, V]) follower() follower { return &c.writer }

func (c *Cache[K, V]) setMode(disabled, passThrough bool) { c.reader.setMode(disabled, passThrough) }

func (c *Cache[K, V]) close() { c.local.Close() }

// The compiler can inline a function of an internal package into a program's Cache[K, V] only if this
// package has inlined it itself. Without this instance, each hit would make five more calls.
var _ = New[string, int]
