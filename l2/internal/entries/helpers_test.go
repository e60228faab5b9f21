package entries

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

var ctx = context.Background()

// rig is a cache on a real Redis, whose floor a test sets.
type rig struct {
	*Cache
	floor atomic.Uint64
}

func connect(t *testing.T, url string) *rig {
	t.Helper()
	return connectLogged(t, url, "shop", slog.New(slog.DiscardHandler))
}

func connectLogged(t *testing.T, url, prefix string, logger *slog.Logger) *rig {
	t.Helper()
	tr, err := transport.New(wire.Config{URL: url, Prefix: prefix, Timeout: 2 * time.Second}, logger)
	succeed(t, err)
	t.Cleanup(tr.Close)
	tr.Start(func(*transport.Shard) error { return nil }, func(bool) {})
	redistest.Eventually(t, "every shard is in use", tr.AllUp)
	r := new(rig)
	r.Cache = New(tr, Rules{
		Floor:  func(string) func() uint64 { return r.floor.Load },
		Unsent: func(_, key string) bool { return key == "unsent" },
		Bypass: new(atomic.Bool),
	}).Named("users")
	return r
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c *Cache) lookUp(key string) wire.Reply {
	return c.Lookup(ctx, new(wire.Attempt), []string{key})[0]
}

func (c *Cache) claim(key string) wire.Reply {
	return c.Claim(ctx, new(wire.Attempt), []wire.Claim{{Key: key}}, time.Minute)[0]
}

func (c *Cache) delete(key string, version entryformat.Version) error {
	deletion := c.Deletion(key, version, false)
	if err := c.t.Run(deletion); err != nil || !Outdated(deletion) {
		return err
	}
	return wire.ErrOutdated
}

func (c *Cache) set(key string, value *wire.Value) error {
	deletion := c.DeletionWithLease(key, value.Version)
	if err := c.t.Run(deletion); err != nil {
		return err
	}
	_, err := c.Replace(ctx, deletion, key, c.Floor(), value)
	return err
}
