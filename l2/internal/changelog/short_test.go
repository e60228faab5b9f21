package changelog

import (
	"log/slog"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const logKey, stateKey = "shop:#{shop}:log", "shop:#{shop}:state"

// beater is an instance that does not follow the log, and so makes a heartbeat only when a test asks for one.
type beater struct {
	reader
	*testing.T
	server *redistest.Server
	found  *State
}

func newBeater(t *testing.T, serverArgs ...string) *beater {
	t.Parallel()
	b := &beater{T: t, server: redistest.Start(t, serverArgs...)}
	tr, err := transport.New(wire.Config{URL: b.server.URL(), Prefix: "shop", Timeout: 3 * time.Second, LogLength: 100}, slog.New(slog.DiscardHandler))
	succeed(t, err)
	t.Cleanup(tr.Close)
	b.Log = New(tr, "a", "local function clearDisputed() end\nlocal function isSource() end\n")
	const renew = "redis.call('HSET', roster, instance, digits(now + 60000))\n"
	b.Start(Hooks{Missed: func() {}, Applied: func([]Record, bool) {}, Heartbeat: func(c *Cursor) (_ bool, err error) {
		if b.found, err = c.ShortExchange(ShortHeartbeatScript(renew)); b.found == nil && err == nil {
			b.found, err = c.Exchange(HeartbeatScript(renew), Position{}, nil, nil)
		}
		if err == nil && b.found.Cursor != Lost {
			b.RaiseEpoch(b.found.Epoch)
			c.Adopt(b.found)
		}
		return true, err
	}})
	tr.Start(func(*transport.Shard) error { return b.Heartbeat() }, func(bool) {})
	redistest.Eventually(t, "Redis is in use", tr.Up)
	b.wantShort(true)
	return b
}

// wantShort makes a heartbeat as the reader does when one is due.
func (b *beater) wantShort(want bool) {
	b.Helper()
	if succeed(b.T, b.Do((*Cursor).routineHeartbeat)); b.found.short != want {
		b.Fatalf("the heartbeat was short: %t, want %t", b.found.short, want)
	}
}

func (b *beater) read() {
	b.Helper()
	from := b.Position()
	records, follows, err := b.readAfter(from, time.Millisecond)
	succeed(b.T, err)
	succeed(b.T, b.Do(func(c *Cursor) error {
		_, err := c.advance(from, records, make([]func(), len(records)), follows)
		return err
	}))
}

func (b *beater) do(args ...any) {
	b.Helper()
	succeed(b.T, b.server.Client().Do(ctx, args...).Err())
}

// snapshot returns a function that takes the log and the state back to now, and leaves all connections open, as a proxy may.
func (b *beater) snapshot() (goBack func()) {
	log, state := b.server.Client().Dump(ctx, logKey).Val(), b.server.Client().Dump(ctx, stateKey).Val()
	return func() {
		b.do("restore", logKey, 0, log, "replace")
		b.do("restore", stateKey, 0, state, "replace")
	}
}

func TestShortHeartbeatBringsChangesOfTheStateWithTheLogsEnd(t *testing.T) {
	b := newBeater(t)
	if b.wantShort(true); !b.found.unchanged || b.found.Fields["epoch"] == "" {
		t.Errorf("with nothing changed, it found %+v", b.found)
	}
	b.do("xadd", logKey, "4000000000000-0", "1", "w") // as by a script that cannot note the tip, because it may not run INFO
	b.do("hset", stateKey, "news", "1")
	if b.wantShort(true); b.found.Fields["news"] != "1" || b.found.Tip.ID.String() != "4000000000000-0" {
		t.Errorf("it found %+v", b.found)
	}
}

func TestLostWriteEndsTheShortHeartbeats(t *testing.T) {
	for name, serverArgs := range map[string][]string{"with INFO": nil, "without": {"--user", "default", "on", "nopass", "~*", "+@all", "-info"}} {
		t.Run(name+"/read", func(t *testing.T) {
			b := newBeater(t, serverArgs...)
			goBack := b.snapshot()
			succeed(t, b.write("1"))
			b.read()
			b.wantShort(true)
			goBack()
			if b.wantShort(false); b.found.Cursor != Lost {
				t.Errorf("the verdict is %c", b.found.Cursor)
			}
		})
		t.Run(name+"/unread", func(t *testing.T) {
			b := newBeater(t, serverArgs...)
			goBack := b.snapshot()
			succeed(t, b.write("1"))
			goBack()
			if b.wantShort(false); b.found.LastAppend != Lost {
				t.Errorf("the verdict is %c", b.found.LastAppend)
			}
		})
	}
}

func TestHeartbeatIsFullWhenAShortOneWouldNotDo(t *testing.T) {
	for name, cause := range map[string]func(*beater){
		"flushed":               func(b *beater) { b.do("flushall") },
		"another epoch":         func(b *beater) { b.do("hset", stateKey, "epoch", "4000000000000000") },
		"another server":        func(b *beater) { b.do("hset", stateKey, "tip1", "0123 "+b.Position().ID.String()) },
		"restarted":             func(b *beater) { b.do("hset", stateKey, "restarted1", "1") },
		"state of another type": func(b *beater) { b.do("set", stateKey, "x") },
		"full Redis":            func(b *beater) { b.do("config", "set", "maxmemory", "1") },
		"asked for":             func(b *beater) { b.cursor.HeartbeatSoon() },
		"recovering":            func(b *beater) { b.Recovering.Store(true) },
		"none for long":         func(b *beater) { b.cursor.fullAt = time.Now().Add(-FullHeartbeatEvery) },
		"out of use": func(b *beater) {
			b.do("acl", "setuser", "default", "-ping") // so that it stays so
			b.t.LogShard().Fail(transport.ErrTimeout)
		},
		"the last one failed": func(b *beater) {
			b.do("acl", "setuser", "default", "-xtrim")
			if b.Heartbeat() == nil {
				b.Fatal("the heartbeat did not fail")
			}
			b.do("acl", "setuser", "default", "+xtrim")
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBeater(t)
			cause(b)
			b.wantShort(false)
		})
	}
}
