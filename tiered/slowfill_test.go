package tiered_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// slowFills is a cache that has found Redis slow, and whose fill of k with the value "41" does not leave before release is called.
type slowFills struct {
	*cache
	server  *redistest.Server
	db      *database
	release func()
	lookups atomic.Int64
}

func newSlowFills(t *testing.T, changes ...func(*config)) *slowFills {
	s, released := &slowFills{server: redistest.Start(t), db: newDatabase("k", "41")}, make(chan struct{})
	s.release = sync.OnceFunc(func() { close(released) })
	client := hookedClient(t, s.server.Addr(), func(commands string) error {
		switch {
		case strings.Contains(commands, `"41"`):
			<-released
		case strings.HasPrefix(commands, "getrange"):
			s.lookups.Add(1)
		case strings.Contains(commands, ":@rows:slow"):
			time.Sleep(40 * time.Millisecond)
		}
		return nil
	})
	s.cache = instanceWith(t, l2.Config{Prefix: "tiercache", Timeout: 10 * time.Second, Client: client}, s.db.config(changes...))
	t.Cleanup(s.release)
	for i := range 5 {
		lookup(t, s.cache, "slow"+strconv.Itoa(i))
	}
	eventually(t, "the fills", func() bool { return tiered.LoadsUnderWay(s.cache) == 0 })
	s.db.loads.Store(0)
	s.lookups.Store(0)
	return s
}

// read requires an answer well before the fill would time out.
func (s *slowFills) read(t *testing.T, want string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if r, err := s.Lookup(ctx, "k"); err != nil || r.Value != want || r.Stale {
		t.Fatalf("got %+v, want %s", r, want)
	}
}

// present returns what GetIfPresent has for k, or "" for a miss.
func (s *slowFills) present(t *testing.T) string {
	t.Helper()
	value, _, err := s.GetIfPresent(t.Context(), "k")
	must(t, err)
	return value
}

// settle lets the fill go, and waits for its end.
func (s *slowFills) settle(t *testing.T) {
	s.release()
	eventually(t, "the fill", func() bool { return tiered.LoadsUnderWay(s.cache) == 0 })
}

func TestReadersDoNotWaitForASlowFill(t *testing.T) {
	t.Parallel()
	s := newSlowFills(t)
	s.read(t, "41")
	s.read(t, "41")
	equal(t, "GetIfPresent", s.present(t), "41")
	equal(t, "in L1 before Redis has answered", plumbing.CacheOf(s.cache).Resident("k"), false)
	equal(t, "loads", s.db.loads.Load(), 1)
	equal(t, "lookups ahead of the claim", s.lookups.Load(), 0)
	s.settle(t)
	expect(t, s.cache, "k", "41", tiered.TierL1)
	expect(t, instance(t, s.server.Addr(), s.db.config()), "k", "41", tiered.TierL2)
}

func TestWriteWinsOverASlowFill(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(context.Context, *cache) error{
		"Set": writes["Set"], "Delete": writes["Delete"], "Clear": writes["Clear"],
		"Invalidate": func(ctx context.Context, c *cache) error { return c.Group().Invalidate(ctx, "tag") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSlowFills(t, func(c *config) { c.Tags = func(string, string) []string { return []string{"tag"} } })
			s.read(t, "41")
			s.db.put("k", "v2")
			must(t, write(t.Context(), s.cache))
			equal(t, "GetIfPresent has the older value", s.present(t) == "41", false)
			during := inBackground(t.Context(), s.cache, "k")
			eventually(t, "the read to find the fill", func() bool { return len(during) > 0 || tiered.LoadsUnderWay(s.cache) > 1 })
			s.settle(t)
			equal(t, "a read during the fill", (<-during).Value, "v2")
			s.read(t, "v2")
		})
	}
}

func TestValueThatExpiresDuringASlowFillAnswersNoLaterRead(t *testing.T) {
	t.Parallel()
	const ttl = 200 * time.Millisecond
	s := newSlowFills(t, func(c *config) { c.TTL, c.StaleFor = ttl, time.Hour })
	s.read(t, "41")
	time.Sleep(ttl)
	equal(t, "GetIfPresent", s.present(t), "")
	s.db.put("k", "42")
	during := inBackground(t.Context(), s.cache, "k")
	eventually(t, "the read to find the fill", func() bool { return len(during) > 0 || tiered.LoadsUnderWay(s.cache) > 1 })
	s.settle(t)
	equal(t, "value", (<-during).Value, "42")
}

func TestSlowFillThatRedisFindsOutdatedIsNotKept(t *testing.T) {
	t.Parallel()
	s := newSlowFills(t, versioned)
	hear(t, s.Group(), func() error {
		return instance(t, s.server.Addr(), s.db.config(versioned)).DeleteVersion(t.Context(), "k", 42)
	})
	s.read(t, "41")
	s.settle(t)
	equal(t, "in L1", plumbing.CacheOf(s.cache).Resident("k"), false)
}

func TestWarmUpAndShutdownWaitForASlowFill(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]func(context.Context, *cache){
		"warm-up":  func(ctx context.Context, c *cache) { plumbing.CacheOf(c).Preload(ctx, []string{"k"}, false) },
		"Shutdown": func(ctx context.Context, c *cache) { _ = c.Group().Shutdown(ctx) },
		"Close":    func(_ context.Context, c *cache) { _ = c.Group().Close() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSlowFills(t)
			s.read(t, "41")
			finished := make(chan struct{})
			go func() { defer close(finished); finish(t.Context(), s.cache) }()
			equal(t, "it ended before the fill", wait.For(finished, 100*time.Millisecond), false)
			s.release()
			<-finished
			expect(t, instance(t, s.server.Addr(), s.db.config()), "k", "41", tiered.TierL2)
		})
	}
}

func TestFailedReadDoesNotWaitForASlowRedisToTakeItsLeaseBack(t *testing.T) {
	t.Parallel()
	server, db, released := redistest.Start(t), newDatabase(), make(chan struct{})
	var failed atomic.Bool
	c := instanceWith(t, l2.Config{Prefix: "tiercache", Timeout: 10 * time.Second, Client: hookedClient(t, server.Addr(), func(commands string) error {
		if strings.Contains(commands, ":@rows:slow") {
			time.Sleep(40 * time.Millisecond)
		} else if strings.Contains(commands, redisKeyOfK) && failed.Load() {
			<-released
		}
		return nil
	})}, db.config(func(c *config) {
		c.Load = func(_ context.Context, key string) (string, error) {
			if failed.Store(key == "k"); key == "k" {
				return "", errDatabase
			}
			return "v", nil
		}
	}))
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	for i := range 5 {
		lookup(t, c, "slow"+strconv.Itoa(i))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	_, err := c.Get(ctx, "k")
	wantErr(t, err, errDatabase)
	release()
	eventually(t, "the lease to end", func() bool { return server.Client().Exists(t.Context(), redisKeyOfK).Val() == 0 })
}
