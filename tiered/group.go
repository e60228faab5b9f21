package tiered

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/internal/logqueue"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/switches"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2"
)

// GroupConfig describes a group. The zero GroupConfig is L1 alone, with no rate limit.
type GroupConfig struct {
	// Name tells groups apart in metrics and logs. The default is "default".
	Name string
	// Redis is the second tier. Leave it zero for L1 alone.
	Redis l2.Config
	// Degrade is the database's budget, and when the level changes.
	Degrade degrade.Config
	// Logger gets a line for each change of state, from a goroutine of its own. The default is [slog.Default].
	Logger *slog.Logger
	// Tracer gets a span for each miss and write. See package tracing.
	Tracer Tracer
	// InstanceURL is where an operator finds more about this process, such as its own admin page, its logs or its pod.
	// The admin page of every instance links to it. It is optional, and must be an http or https URL of at most
	// 512 bytes, without a user name or a password.
	InstanceURL string
}

// Group is the caches that share one Redis and one guarded database. It is safe for concurrent use.
type Group struct {
	name     string
	instance string
	tracer   tracer
	guard    *guard.Guard
	redis    wire.Tier
	switches *switches.Set
	journal  *journal.Journal
	life     *lifetime
	tags     groupTags
	sources  sources
	checks   checks
	feeds    feedlag.Board
	once     sync.Once
	caches   atomic.Pointer[map[string]untypedCache] // replaced whole, under mu

	lastList listCache
	reporter reporter

	// The group's parts log through a queue, so that a slow log handler holds up no lock and no read.
	queuedLogger *slog.Logger
	logQueue     logqueue.Queue

	mu          sync.Mutex // guards unreachable, and orders what the guard is told of Redis
	unreachable bool

	groupLink
}

// NewGroup starts a group. It waits for Redis for up to half a second, or its
// Timeout if longer, and connects later by itself if that is not enough. If an instance has died
// within a [Group.Write], it also waits briefly to invalidate what that had announced. Close it when done.
func NewGroup(cfg GroupConfig) (*Group, error) {
	cfg.Name = cmp.Or(cfg.Name, "default")
	if !validName.MatchString(cfg.Name) {
		return nil, fmt.Errorf("tiered.GroupConfig: %w", badName(cfg.Name))
	}
	if err := checkInstanceURL(cfg.InstanceURL); err != nil {
		return nil, fmt.Errorf("tiered.GroupConfig: field InstanceURL %w", err)
	}
	g := &Group{name: cfg.Name, instance: newInstanceName(), life: newLifetime()}
	logger := cmp.Or(cfg.Logger, slog.Default()).With("group", cfg.Name, "instance", g.instance)
	g.reporter.init(cfg.InstanceURL)
	g.journal = journal.New(g.instance)
	g.sources.init(&g.tags)
	g.tracer = tracer{Tracer: cfg.Tracer, group: cfg.Name}
	g.queuedLogger = g.logQueue.Logger(logger)
	defer g.logQueue.Flush(logWait)
	g.caches.Store(&map[string]untypedCache{})
	g.switches, g.redis = switches.New(g.queuedLogger, g.applySwitches), wire.NoRedis{Listener: fleet{g}, OwnToken: rand.Text()}

	var err error
	if g.guard, err = guard.New(cfg.Degrade, g.queuedLogger); err != nil {
		return nil, err
	}
	if cfg.Redis != (l2.Config{}) {
		redis, err := wire.OpenRedis(wire.Config(cfg.Redis), wire.Instance{Name: g.instance, Logger: g.queuedLogger, Listener: fleet{g}, Board: g.switches.Board})
		if err != nil {
			g.guard.Close()
			return nil, err
		}
		g.redis = redis
		g.journal.Use(redis)
		g.life.spawn(func() { g.journal.KeepSending(g.life) })
		g.life.spawn(func() { g.guard.ShareBudget(g.life, redis.ExchangeShare) })
		g.checks.start(g.life, g.guard)
		g.life.spawn(g.keepReporting)
	} else {
		g.life.spawn(g.keepCountingReads)
	}
	g.groupLink = plumbing.LinkGroup(plumbing.Group{
		Logger: logger, Redis: l2.Config(g.redis.Config()), Done: g.life.Done(), Feeds: feedPlumbing{g}, Journal: journalPlumbing{g},
	})
	return g, nil
}

// Name returns the group's name.
func (g *Group) Name() string { return g.name }

// Level returns the level in force: the manual one if there is one, else the automatic one.
func (g *Group) Level() degrade.Level { return g.guard.Level() }

// Close cancels the loads under way, tries to give Redis the writes that it has
// missed, and stops the group's goroutines. If writes are left, it says how many
// in an error that wraps [ErrPending]; other instances may serve those keys' old
// values until they expire. A supplied client stays open. Closing again does nothing.
//
// It does not wait for an open [Group.Write]. One goroutine keeps that announced until it ends, and another instance then invalidates its keys.
func (g *Group) Close() (err error) {
	g.once.Do(func() {
		g.life.end()
		g.switches.Stop()
		g.life.work.Wait()
		if unsent := g.redis.Close(); unsent > 0 {
			err = fmt.Errorf("%w: closed with %d writes that Redis never confirmed", ErrPending, unsent)
			g.queuedLogger.Error("Closed with writes that Redis never confirmed", "writes", unsent)
		}
		g.guard.Close()
		for _, c := range g.allCaches() {
			c.close()
		}
		g.logQueue.Close()
	})
	return err
}

func (g *Group) cacheNamed(name string) untypedCache { return (*g.caches.Load())[name] }

func (g *Group) allCaches() []untypedCache {
	return slices.SortedFunc(maps.Values(*g.caches.Load()), func(a, b untypedCache) int { return cmp.Compare(a.Name(), b.Name()) })
}

// add builds and registers a cache, if the name is free.
func (g *Group) add(name string, build func() (untypedCache, error)) error {
	if !g.life.enter() {
		return ErrClosed
	}
	defer g.life.leave()
	defer g.switches.Apply()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cacheNamed(name) != nil {
		return fmt.Errorf("tiered.Config: field Name is %q, which another cache of the group has", name)
	}
	c, err := build()
	if err != nil {
		return err
	}
	caches := maps.Clone(*g.caches.Load())
	caches[name] = c
	g.caches.Store(&caches)
	return nil
}
