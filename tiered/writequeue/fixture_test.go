package writequeue_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tiered/writequeue"
)

type (
	testConfig = writequeue.Config[string, int]
	testWrite  = writequeue.Write[string, int]
)

const (
	patience = 30 * time.Second
	// The keys of a queue with one partition.
	waitingKey = "shop:#queue:{prices:0}:waiting"
	stateKey   = "shop:#queue:{prices:0}:state"
	// The group's invalidation log.
	logKey = "shop:#{shop}:log"
)

var errRejected = errors.New("the database rejects this row")

// database keeps rows, and the writes that it was given. It takes them in any order.
type database struct {
	mu     sync.Mutex
	rows   map[string]int
	writes []testWrite
	loads  int
}

func (d *database) apply(_ context.Context, w testWrite) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writes = append(d.writes, w)
	if w.Delete {
		delete(d.rows, w.Key)
	} else {
		d.rows[w.Key] = w.Value
	}
	return nil
}

func (d *database) load(_ context.Context, key string) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.loads++
	if value, ok := d.rows[key]; ok {
		return value, nil
	}
	return 0, tiered.ErrNotFound
}

func (d *database) loadCount() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.loads
}

func (d *database) history(key string) []testWrite {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(d.writes), func(w testWrite) bool { return w.Key != key })
}

func (d *database) values(key string) (values []int) {
	for _, w := range d.history(key) {
		values = append(values, w.Value)
	}
	return values
}

// fleet is the database and the Redis that instances share.
type fleet struct {
	*testing.T
	*database
	url    string
	server *redistest.Server // nil for Sentinel and Cluster
	codec  tiered.Codec[int] // for the caches of later instances
	log    io.Writer         // of later instances
}

func newFleet(t *testing.T, redisArgs ...string) *fleet {
	server := redistest.Start(t, redisArgs...)
	f := fleetOn(t, server.URL())
	f.server = server
	return f
}

func fleetOn(t *testing.T, url string) *fleet {
	return &fleet{T: t, database: &database{rows: map[string]int{}}, url: url, log: t.Output()}
}

func (f *fleet) newCache() *tiered.Cache[string, int] {
	f.Helper()
	config := tiered.GroupConfig{Logger: slog.New(slog.NewTextHandler(f.log, nil))}
	if f.url != "" {
		config.Redis = l2.Config{URL: f.url, Prefix: "shop", Timeout: time.Second}
	}
	group, err := tiered.NewGroup(config)
	f.must(err)
	f.Cleanup(func() { group.Close() })
	cache, err := tiered.New(group, tiered.Config[string, int]{Name: "prices", Load: f.load, TTL: time.Hour, Codec: f.codec})
	f.must(err)
	return cache
}

type instance struct {
	*writequeue.Queue[string, int]
	cache *tiered.Cache[string, int]
}

// start defaults to one partition and short waits.
func (f *fleet) start(config testConfig) instance {
	f.Helper()
	config.Partitions = max(config.Partitions, 1)
	if f.url == "" {
		config.Prefix = "shop" // as a group with Redis would give it
	}
	config.RetryDelay, config.PollInterval = time.Millisecond, 5*time.Millisecond
	cache := f.newCache()
	q, err := writequeue.New(cache, config)
	f.must(err)
	f.Cleanup(func() { f.must(q.Close()) })
	return instance{q, cache}
}

// proxy returns a link to the fleet's Redis that can be broken, and its URL.
func (f *fleet) proxy() (*faultproxy.Proxy, string) {
	f.Helper()
	proxy, err := faultproxy.Start(f.server.Addr())
	f.must(err)
	f.Cleanup(proxy.Close)
	return proxy, "redis://" + proxy.Addr()
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) wantError(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got error %v, want %v", err, want)
	}
}

func (f *fleet) eventually(what string, done func() bool) {
	f.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("waited %v for %s", patience, what)
		}
	}
}

func (f *fleet) set(in instance, key string, values ...int) {
	f.Helper()
	for _, value := range values {
		f.must(in.Set(f.Context(), key, value))
	}
}

func (f *fleet) drain(in instance) (stats writequeue.Stats) {
	f.Helper()
	f.eventually("the queue to drain", func() bool {
		var err error
		stats, err = in.Stats(f.Context())
		return err == nil && stats.Waiting == 0
	})
	return stats
}

func (f *fleet) wantApplied(key string, want ...int) {
	f.Helper()
	if got := f.values(key); !slices.Equal(got, want) {
		f.Fatalf("the database got %v for %q, want %v", got, key, want)
	}
}

func (f *fleet) wantCached(cache *tiered.Cache[string, int], key string, want int) {
	f.Helper()
	if got, err := cache.Get(f.Context(), key); got != want || err != nil {
		f.Fatalf("Get(%q) = %d, %v; want %d", key, got, err, want)
	}
}

func (f *fleet) setAside(in instance) (all []writequeue.Failed) {
	f.Helper()
	for failed, err := range in.SetAside(f.Context()) {
		f.must(err)
		all = append(all, failed)
	}
	return all
}

// gate holds the first goroutine that passes it, until it is opened.
type gate struct {
	first   sync.Once
	reached chan struct{}
	opened  chan struct{}
	open    func()
}

func (f *fleet) newGate() *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	context.AfterFunc(f.Context(), g.open) // before cleanup closes the queue
	return g
}

func (g *gate) pass() {
	g.first.Do(func() {
		close(g.reached)
		<-g.opened
	})
}
