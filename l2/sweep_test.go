package l2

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
func fillMany(t *testing.T, sp *Space, prefix string, count int, value *wire.Value) {
	t.Helper()
	claims, fills := make([]wire.Claim, count), make([]wire.Fill, count)
	for i := range claims {
		claims[i].Key = prefix + strconv.Itoa(i)
	}
	for i, reply := range sp.Claim(ctx, new(wire.Budget), claims, time.Minute) {
		succeed(t, reply.Err)
		fills[i] = wire.Fill{Grant: reply.Grant, Value: value}
	}
	for i, outcome := range sp.Commit(new(wire.Budget), fills) {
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
			sp, forever := connect(t, Config{URL: url, Prefix: "s[h]op"}), valueOf(nil, 0)
			sp.SweepDisowned()
			fillMany(t, sp, "old", 2*sweepStep, forever)
			fillMany(t, sp, "expiring", 10, valueOf(nil, time.Hour))
			fillMany(t, sp.store.Space("other", 0), "neighbour", 10, forever)
			succeed(t, sp.Clear(ctx))
			fillMany(t, sp, "new", 10, forever)

			redistest.Eventually(t, "the old entries are gone", func() bool { return count("*:old*") == 0 })
			for _, kept := range []string{"expiring", "neighbour", "new"} {
				if got := count("*:" + kept + "*"); got != 10 {
					t.Errorf("%d of 10 entries %q are left", got, kept)
				}
			}
			want := "tw1" + strconv.FormatUint(sp.generation(), 10)
			redistest.Eventually(t, "the sweep is noted", func() bool { return sp.store.t.Config.Client.Get(ctx, "s[h]op:#swept:users").Val() == want })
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
	sp := connectLogged(t, Config{URL: server.URL()}, slog.New(slog.NewTextHandler(writerFunc(func(line string) {
		if strings.Contains(line, "allow SCAN") && strings.Contains(line, "cache=users") {
			warned.Store(true)
		}
	}), nil)))
	sp.SweepDisowned()
	succeed(t, sp.Clear(ctx))
	redistest.Eventually(t, "the log names the remedy", warned.Load)
	if s := sp.store.Status(); !s.Up || s.Failures+s.Refusals != 0 {
		t.Errorf("got %+v", s.Health)
	}
}
