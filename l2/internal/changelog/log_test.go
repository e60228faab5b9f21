package changelog

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

var ctx = context.Background()

// reader is an instance of the log alone, which passes on the keys that it reads and does nothing about a loss.
type reader struct {
	*Log
	keys       chan string
	misses     atomic.Int32
	lastCursor atomic.Uint32 // the verdict
}

func follow(t *testing.T, url, name string) *reader { return followWith(t, url, name, 10) }

func followWith(t *testing.T, url, name string, logLength int) *reader {
	tr, err := transport.New(wire.Config{URL: url, Prefix: "shop", Timeout: 3 * time.Second, LogLength: logLength}, slog.New(slog.DiscardHandler))
	succeed(t, err)
	t.Cleanup(tr.Close)
	r := &reader{Log: New(tr, name, "local function clearDisputed() end\nlocal function isSource() end\n"), keys: make(chan string)}
	script := HeartbeatScript("redis.call('HSET', roster, instance, digits(now + 60000))\n")
	r.Start(Hooks{
		Prepare: func(w Record) func() {
			if w.Kind == Write && w.Writer() != name {
				select {
				case r.keys <- w.Key():
				case <-tr.Life.Done():
				}
			}
			return nil
		},
		Applied: func([]Record, bool) {}, Missed: func() { r.misses.Add(1) }, Interrupted: func() {},
		Heartbeat: func(c *Cursor) (bool, error) {
			state, err := c.Exchange(script, Position{}, nil, nil)
			if err != nil {
				return false, err
			}
			if r.lastCursor.Store(uint32(state.Cursor)); state.Cursor != Lost {
				r.RaiseEpoch(state.Epoch)
				c.Adopt(state)
			}
			return true, nil
		},
	})
	tr.Start(func(*transport.Shard) error { return r.Heartbeat() }, func(bool) {})
	r.Follow()
	redistest.Eventually(t, "the log is followed", r.Following)
	return r
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *reader) write(key string) error {
	return r.Append(ctx, &Append{Server: r.Server(), Writes: []Record{r.NewWrite("users", key, entryformat.Version{}, 0, false)}})
}

func TestCursorPassesAWriteOnlyOnceItsHookHasReturned(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := follow(t, server.URL(), "a"), follow(t, server.URL()+"?protocol=2", "b")
	succeed(t, a.write("a key"))
	short, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if err := b.WaitFor(short, a.Token()); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("while the hook was waiting, WaitFor returned %v", err)
	}
	succeed(t, b.Sync(ctx)) // the hook holds up neither heartbeats nor appends
	succeed(t, b.write("another"))
	if got := <-b.keys; got != "a key" {
		t.Errorf("heard %q", got)
	}
	succeed(t, b.WaitFor(ctx, a.Token()))
}

func TestTrimmedRecordsAreAGap(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := follow(t, server.URL(), "a"), follow(t, server.URL(), "b")
	before := b.misses.Load()
	for i := range 30 { // b is held in its hook
		succeed(t, a.write(strconv.Itoa(i)))
	}
	heard := 0
	for <-b.keys != "29" {
		heard++
	}
	redistest.Eventually(t, "the gap is noticed", func() bool { return b.misses.Load() > before && b.Status().Gaps == 1 })
	if heard >= 29 {
		t.Errorf("all writes were heard, so the test made no gap")
	}
}

func TestRecordThatRedisNoLongerHasIsLost(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a := follow(t, server.URL(), "a")
	succeed(t, a.write("1"))
	redistest.Eventually(t, "the write is read", func() bool { return a.Status().Lag == 0 && a.Position() == *a.tokens.lastAppend.Load() })
	succeed(t, server.Client().XDel(ctx, a.Log.keys[0], a.Position().ID.String()).Err())
	if succeed(t, a.Heartbeat()); Verdict(a.lastCursor.Load()) != Lost {
		t.Errorf("the verdict is %c", a.lastCursor.Load())
	}
}

func TestMessageThatCannotBeReadIsAGap(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a := follow(t, server.URL(), "a")
	for i, message := range []string{"", "k", "k b", "k b users", "x 1 users 2"} {
		succeed(t, server.Client().XAdd(ctx, &redis.XAddArgs{Stream: a.Log.keys[0], Values: []string{"1", message}}).Err())
		redistest.Eventually(t, "a gap is counted for "+strconv.Quote(message), func() bool { return a.Status().Gaps == uint64(i+1) })
	}
}

func TestSnapshotOfATailStaysAsItWas(t *testing.T) {
	var tail Tail
	for i := range 3 {
		tail.add(Parse(strconv.Itoa(i+1)+"-0", "w"))
	}
	snapshot, last := tail, tail.Last().At(0, "")
	tail.CutAfter(1)
	tail.add(Parse("3-0", "c 1 users"))
	if !snapshot.Has(last) || tail.Has(last) {
		t.Errorf("the snapshot has %v, and the tail %v", snapshot.Records, tail.Records)
	}
}

func TestTailLetsGoOfLongKeysThatFollowManyShortOnes(t *testing.T) {
	var tail Tail
	for len(tail.Records) < 80_000 || cap(tail.Records)-len(tail.Records) < 5000 {
		tail.add(Parse("1-0", "k a users 1"))
	}
	var first weak.Pointer[byte]
	for i := range 4000 { // 64 MiB
		message := "k a users " + strings.Repeat("x", 16<<10)
		if tail.add(Parse("1-0", message)); i == 0 {
			first = weak.Make(unsafe.StringData(message))
		}
	}
	if runtime.GC(); first.Value() != nil {
		t.Errorf("a key from 64 MiB ago is still held, with %d MiB counted", tail.bytes>>20)
	}
}
