package entries

import (
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

// fillMany stores count entries under keys that start with prefix.
func fillMany(t *testing.T, c *Cache, prefix string, count int, value *wire.Value) {
	t.Helper()
	claims, fills := make([]wire.Claim, count), make([]wire.Fill, count)
	for i := range claims {
		claims[i].Key = prefix + strconv.Itoa(i)
	}
	for i, reply := range c.Claim(ctx, new(wire.Attempt), claims, time.Minute) {
		succeed(t, reply.Err)
		fills[i] = wire.Fill{Grant: reply.Grant, Value: value}
	}
	for i, outcome := range c.Commit(new(wire.Attempt), fills) {
		if outcome != wire.Stored {
			t.Fatalf("key %d: got outcome %d", i, outcome)
		}
	}
}

func TestClearedEntriesWithoutExpiryAreRemoved(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (string, []*redistest.Server){
		"one server": func(t *testing.T) (string, []*redistest.Server) {
			server := redistest.Start(t)
			return server.URL(), []*redistest.Server{server}
		},
		"Cluster": func(t *testing.T) (string, []*redistest.Server) {
			cluster := redistest.StartCluster(t)
			return cluster.URL(), cluster.Masters()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, masters := start(t)
			count := func(pattern string) (keys int) {
				for _, master := range masters {
					keys += len(master.Client().Keys(ctx, pattern).Val())
				}
				return keys
			}
			// As a pattern, the prefix would not match its own keys.
			c, forever := connectLogged(t, url, "s[h]op", slog.New(slog.DiscardHandler)), valueOf(nil, 0)
			c.SweepCleared()
			fillMany(t, c.Cache, "old", 2*sweepStep, forever)
			fillMany(t, c.Cache, "expiring", 10, valueOf(nil, time.Hour))
			fillMany(t, c.all.Named("other"), "neighbour", 10, forever)
			c.floor.Store(7)
			fillMany(t, c.Cache, "new", 10, forever)

			redistest.Eventually(t, "the old entries are gone", func() bool { return count("*:old*") == 0 })
			for _, kept := range []string{"expiring", "neighbour", "new"} {
				if got := count("*:" + kept + "*"); got != 10 {
					t.Errorf("%d of 10 entries %q are left", got, kept)
				}
			}
			want := "tw17"
			redistest.Eventually(t, "the sweep is noted", func() bool { return c.t.Config.Client.Get(ctx, "s[h]op:#swept:users").Val() == want })
		})
	}
}

// writerFunc is a log's destination.
type writerFunc func(line string)

func (f writerFunc) Write(line []byte) (int, error) {
	f(string(line))
	return len(line), nil
}

func TestSweepWithoutScanOnlyWarns(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--user", "default", "on", "nopass", "~*", "+@all", "-scan")
	var warned atomic.Bool
	c := connectLogged(t, server.URL(), "shop", slog.New(slog.NewTextHandler(writerFunc(func(line string) {
		if strings.Contains(line, "allow SCAN") && strings.Contains(line, "cache=users") {
			warned.Store(true)
		}
	}), nil)))
	c.SweepCleared()
	c.floor.Store(7)
	redistest.Eventually(t, "the log names the remedy", warned.Load)
	if s := c.t.Health(); !s.Up || s.Failures+s.Refusals != 0 {
		t.Errorf("got %+v", s)
	}
}
