// Package tiered is a two-tier cache: Ristretto in the process, Redis behind
// it, and a guarded database behind both.
//
// A [Group] is one Redis and one database. Each [Cache] in it has a loader, and
// concurrent misses share one load across all instances. A write wins over any
// load that is under way. When Redis or the database fails, the cache goes on
// answering with what it has.
package tiered

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2"
)

// GroupConfig describes a group. The zero GroupConfig is L1 alone, with no rate limit.
type GroupConfig struct {
	// Name tells groups apart in metrics and logs. The default is "default".
	Name string
	// Redis is the second tier. With neither its URL nor its Client there is none.
	Redis l2.Config
	// Degrade is the database's budget, and when the level changes.
	Degrade degrade.Config
	// Logger gets a line for each change of state. The default is [slog.Default].
	Logger *slog.Logger
}

// Group is the caches that share one Redis and one guarded database. It is safe for concurrent use.
type Group struct {
	name   string
	logger *slog.Logger
	guard  *degrade.Guard
	store  *l2.Store // nil without Redis
	board  *wire.Board
	caches atomic.Pointer[map[string]member] // replaced whole, under mu

	life context.Context
	stop context.CancelFunc
	once sync.Once

	entering sync.RWMutex // guards closed, and orders work's Add before its Wait
	closed   bool
	work     sync.WaitGroup

	mu          sync.Mutex // guards the rest
	switches    map[string]SwitchStatus
	nextExpiry  *time.Timer
	unreachable bool
}

// NewGroup starts a group. It waits for Redis for up to half a second, or its
// Timeout if longer, and connects later by itself if that is not enough. Close it when done.
func NewGroup(cfg GroupConfig) (*Group, error) {
	cfg.Name = cmp.Or(cfg.Name, "default")
	if !validName.MatchString(cfg.Name) {
		return nil, fmt.Errorf("tiered.GroupConfig: %w", badName(cfg.Name))
	}
	g := &Group{name: cfg.Name, logger: cmp.Or(cfg.Logger, slog.Default()).With("group", cfg.Name), board: wire.NewBoard()}
	g.caches.Store(&map[string]member{})
	g.life, g.stop = context.WithCancel(context.Background())

	var err error
	if g.guard, err = degrade.NewGuard(cfg.Degrade, g.logger); err != nil {
		g.stop()
		return nil, err
	}
	if cfg.Redis.URL != "" || cfg.Redis.Client != nil {
		if g.store, err = l2.Open(cfg.Redis, g.logger, fleet{g}, g.board); err != nil {
			g.stop()
			g.guard.Close()
			return nil, err
		}
	}
	return g, nil
}

// Name returns the group's name.
func (g *Group) Name() string { return g.name }

// Level returns the level in force: the manual one if there is one, else the automatic one.
func (g *Group) Level() degrade.Level { return g.guard.Level() }

// Logger returns the group's logger, for packages that build on the group.
func (g *Group) Logger() *slog.Logger { return g.logger }

// Redis returns the group's Redis settings with defaults filled in and a Client
// in place of the URL. It is zero for L1 alone.
func (g *Group) Redis() l2.Config {
	if g.store == nil {
		return l2.Config{}
	}
	return g.store.Config()
}

// Done is closed when the group begins to close.
func (g *Group) Done() <-chan struct{} { return g.life.Done() }

// Close cancels the loads under way, tries to give Redis the writes that it has
// missed, and stops the group's goroutines. If writes are left, it says how many
// in an error that wraps [ErrPending]; other instances may serve those keys' old
// values until they expire. A supplied client stays open. Closing again does nothing.
func (g *Group) Close() (err error) {
	g.once.Do(func() {
		g.entering.Lock()
		g.closed = true
		g.entering.Unlock()
		g.stop()
		g.applySwitches()
		g.work.Wait()
		if g.store != nil {
			if unsent := g.store.Close(); unsent > 0 {
				err = fmt.Errorf("%w: closed with %d writes that Redis never confirmed", ErrPending, unsent)
				g.logger.Error("Closed with writes that Redis never confirmed", "writes", unsent)
			}
		}
		g.guard.Close()
		for _, c := range g.members() {
			c.close()
		}
	})
	return err
}

// enter makes Close wait for g.work.Done, unless it is too late.
func (g *Group) enter() bool {
	g.entering.RLock()
	defer g.entering.RUnlock()
	if !g.closed {
		g.work.Add(1)
	}
	return !g.closed
}

// spawn runs fn in a goroutine that Close waits for, unless it is too late.
func (g *Group) spawn(fn func()) bool {
	if !g.enter() {
		return false
	}
	go func() {
		defer g.work.Done()
		fn()
	}()
	return true
}

func (g *Group) isClosed() bool { return g.life.Err() != nil }

// pause reports false if the group was closed first.
func (g *Group) pause(d time.Duration) bool {
	select {
	case <-g.life.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (g *Group) member(name string) member { return (*g.caches.Load())[name] }

func (g *Group) members() []member {
	return slices.SortedFunc(maps.Values(*g.caches.Load()), func(a, b member) int { return cmp.Compare(a.Name(), b.Name()) })
}

// add builds and registers a cache, if the name is free.
func (g *Group) add(name string, build func() (member, error)) error {
	if !g.enter() {
		return ErrClosed
	}
	defer g.work.Done()
	defer g.applySwitches()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.member(name) != nil {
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
