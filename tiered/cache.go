package tiered

import (
	"fmt"
	"hash/fnv"
	"hash/maphash"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
)

const (
	// maxRefreshes bounds a cache's background renewals. A read that finds them
	// all taken starts none, and a later read tries again.
	maxRefreshes = 256
	// minLeaseLife is how long others wait for a holder that has died. A live one renews it.
	minLeaseLife = time.Second
	// minMarkLife is how long a version is remembered beyond its entry, at least.
	minMarkLife = time.Minute
	maxMarkLife = 24 * time.Hour
)

// Cache holds the values of one kind of row. It is safe for concurrent use, and lives until its group is closed.
type Cache[K comparable, V any] struct {
	l1     *l1.Cache[K, item[V]]
	barred atomic.Bool // static or closed: no tier may answer
	cfg    Config[K, V]

	group     *Group
	logger    *slog.Logger
	space     *l2.Space // nil without Redis
	source    *degrade.Source
	filter    *filter // nil without one
	keyForm   keyForm
	schema    uint64
	leaseLife time.Duration
	markLife  time.Duration // 0 without Version

	seed          maphash.Seed
	shards        [shardCount]shard[K, V]
	refreshes     chan struct{} // holds one value for each background renewal
	jobs          atomic.Int64
	counters      counters
	unstorableLog rate.Sometimes
}

// New adds a cache to a group. K must be a string or integer kind, or a type
// that marshals to and from text.
func New[K comparable, V any](group *Group, cfg Config[K, V]) (*Cache[K, V], error) {
	if group == nil {
		return nil, fmt.Errorf("tiered: cache %.120q needs a group", cfg.Name)
	}
	cfg = cfg.withDefaults()
	form, err := keyFormOf[K]()
	if err == nil {
		err = cfg.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("tiered.Config: %w", err)
	}
	schema := fnv.New64a()
	_, _ = schema.Write([]byte(cfg.Schema))
	c := &Cache[K, V]{
		cfg:           cfg,
		group:         group,
		logger:        group.logger.With("cache", cfg.Name),
		keyForm:       form,
		schema:        schema.Sum64(),
		seed:          maphash.MakeSeed(),
		unstorableLog: rate.Sometimes{Interval: time.Minute},
		refreshes:     make(chan struct{}, maxRefreshes),
	}
	if cfg.Version != nil {
		c.markLife = min(max(cfg.TTL, minMarkLife), maxMarkLife)
	}
	if err := group.add(cfg.Name, c.attach); err != nil {
		return nil, err
	}
	// Only now does the cache hear of writes, so only now may the filter read its keys.
	if c.filter != nil {
		group.spawn(c.filter.keepBuilt)
	}
	if c.space != nil && cfg.HotKeys != Off {
		group.spawn(c.keepSharingHotKeys)
	}
	return c, nil
}

func (c *Cache[K, V]) attach() (_ member, err error) {
	g := c.group
	if c.l1, err = l1.New[K, item[V]](l1.Config{MaxBytes: c.cfg.MaxBytes, MaxEntries: c.cfg.MaxEntries}); err != nil {
		return nil, err
	}
	c.source = g.guard.Source(c.cfg.Name, c.cfg.Optional)
	if g.store != nil {
		c.space = g.store.Space(c.cfg.Name, c.markLife)
		// A dead holder's lease must run out while those who wait for it are still waiting.
		c.leaseLife = max(min(max(minLeaseLife, 3*g.store.Config().Timeout), c.cfg.LoadTimeout/2), time.Millisecond)
	}
	if c.cfg.Filter != nil {
		c.filter = c.newFilter()
	}
	return c, nil
}

// Name returns the cache's name.
func (c *Cache[K, V]) Name() string { return c.cfg.Name }

// Group returns the cache's group.
func (c *Cache[K, V]) Group() *Group { return c.group }

// Codec returns the cache's codec, for packages that store its values elsewhere.
func (c *Cache[K, V]) Codec() Codec[V] { return c.cfg.Codec }

func (c *Cache[K, V]) bar(barred bool) { c.barred.Store(barred) }

func (c *Cache[K, V]) close() { c.l1.Close() }

func (c *Cache[K, V]) mayExist(key K) bool { return c.cfg.ValidKey == nil || c.cfg.ValidKey(key) }

func (c *Cache[K, V]) revalidating() bool { return c.cfg.Revalidate || c.source.Revalidating() }
