package outbox

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

var ctx = context.Background()

// rig is an outbox with room for three keys, on a Redis that refuses all writes until allow is called.
type rig struct {
	*Outbox
	redis      *redis.Client
	heartbeats *atomic.Int32
}

func refusing(t *testing.T) rig {
	server := redistest.Start(t)
	cfg := wire.Config{URL: server.URL(), Prefix: "shop", Timeout: 3 * time.Second, LogLength: 100, OutboxSize: 3, OutboxBytes: math.MaxInt64}
	tr, err := transport.New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tr.Close)
	log := changelog.New(tr, "a", entries.InvalidateLua+"local function clearDisputed() end\nlocal function isSource() end\n")
	script := changelog.HeartbeatScript("redis.call('HSET', roster, instance, digits(now + 60000))\n")
	heartbeats := new(atomic.Int32)
	log.Start(changelog.Hooks{Cleared: func(string) {}, Heartbeat: func(c *changelog.Cursor) (bool, error) {
		heartbeats.Add(1)
		state, err := c.Exchange(script, changelog.Position{}, nil, nil)
		if err == nil {
			log.RaiseEpoch(state.Epoch)
		}
		return true, err
	}})
	tr.Start(func(*transport.Shard) error { return log.Heartbeat() }, func(bool) {})
	redistest.Eventually(t, "Redis is in use", tr.Up)
	r := rig{New(tr, log, entries.New(tr, entries.Rules{Floor: log.Floor}), wire.NoListener{}), server.Client(), heartbeats}
	r.redis.ACLSetUser(ctx, "default", "-evalsha")
	return r
}

// allow returns the records that the outbox has sent once it is empty.
func (r rig) allow(t *testing.T) (sent []string) {
	r.redis.ACLSetUser(ctx, "default", "+evalsha")
	redistest.Eventually(t, "the outbox is empty", func() bool { return r.Size.Load() == 0 && r.Bytes.Load() == 0 })
	records, _ := r.log.Range("xrange", "-", "+", 100)
	for _, record := range records {
		switch record.Kind {
		case changelog.Write:
			sent = append(sent, record.Cache()+" "+record.Key())
		case changelog.Clear:
			sent = append(sent, "clear "+record.Cache())
		}
	}
	slices.Sort(sent)
	return sent
}

func TestUnconfirmedWriteIsSentAgainAsADelete(t *testing.T) {
	t.Parallel()
	r := refusing(t)
	r.redis.Set(ctx, "shop:@users:1", "old", 0)
	users := r.Writer("users")
	users.cache.SetSettle(0) // so that a delete leaves nothing
	if err := users.Set(ctx, "1", &wire.Value{Body: []byte("new"), Version: entryformat.Written(2)}); !transport.IsRefusal(err) {
		t.Fatalf("Set returned %v", err)
	}
	if err := users.Delete(ctx, entryformat.Written(1), "1"); !errors.Is(err, wire.ErrOutdated) {
		t.Errorf("an older version got %v", err)
	}
	if got := [...]bool{r.Unsent("users", "1"), r.Unsent("users", "2"), r.Unsent("orders", "1")}; got != [...]bool{true, false, false} {
		t.Errorf("whether the key, another key and another cache's are unsent: %v", got)
	}
	if sent := r.allow(t); !slices.Equal(sent, []string{"users 1"}) || r.redis.Exists(ctx, "shop:@users:1").Val() != 0 {
		t.Errorf("sent %q, and Redis has %q", sent, r.redis.Get(ctx, "shop:@users:1").Val())
	}
}

func TestWriteThatCannotBeSentLeadsToAHeartbeat(t *testing.T) {
	t.Parallel()
	r := refusing(t) // it does not follow the log, so nothing else makes one
	before := r.heartbeats.Load()
	_ = r.Writer("users").Delete(ctx, entryformat.Version{}, "1")
	redistest.Eventually(t, "a heartbeat", func() bool { return r.heartbeats.Load() > before })
}

func TestFullOutboxClearsTheCacheWithTheMostKeys(t *testing.T) {
	t.Parallel()
	r := refusing(t)
	r.log.Recovering.Store(true) // or a flush could have the keys in hand when the Clear replaces them, and send them too
	_ = r.Writer("users").Delete(ctx, entryformat.Version{}, "1", "2", "3")
	_ = r.Writer("orders").Delete(ctx, entryformat.Version{}, "1")
	r.log.Recovering.Store(false)
	r.Wake.Ring()
	if !r.Unsent("users", "any") {
		t.Error("a cache with an unsent Clear may be read")
	}
	if sent := r.allow(t); !slices.Equal(sent, []string{"clear users", "orders 1"}) {
		t.Errorf("sent %q", sent)
	}
}
