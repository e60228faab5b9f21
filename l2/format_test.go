package l2

import (
	"context"
	"crypto/rand"
	"crypto/sha1"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/l2/internal/fleet"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// These bytes are in users' Redis servers, and are read by other releases during a
// rolling deploy. To change them, give the format a new version.
const (
	// The epoch lies in 2096, so that the generations after it do not depend on the clock.
	goldenEpoch = "4000000000000000"
	noVersion   = "000000000000000000000"
	noLease     = "000000000000000000" + "0000000000000"
	writtenAt7  = "09223372036854775815" + "0"
	deletedAt7  = "09223372036854775815" + "1"
	goldenBody  = "\xec\x3f\x26\x3b" + "\x01\x02\x03\x04\x05\x06\x07\x08" + "\x00\x06\x0a\x24\x18\x1e\x40\x00" +
		"\x00\x06\x0a\x24\x1b\xb1\xc7\x00" + "\xff\x23\x40\x01\x00\xd4\x40\x00" + "\x00" + `"Ada"`
	goldenRecord = "tc1" + goldenEpoch + writtenAt7 + noLease + goldenBody
	goldenReport = "th1" + "\xac\x02\x02" + "42" + "\x01\x03" + "a b"
	goldenSwitch = "4000000000000005" + `{"reason":"drill"}`

	entryKey  = "shop:@users:42"
	logKey    = "shop:#{shop}:log"
	stateKey  = "shop:#{shop}:state"
	rosterKey = "shop:#{shop}:roster1"
	hotKey    = "shop:#hot:users"
)

var (
	ctx         = context.Background()
	goldenEntry = entryformat.Entry{
		Generation: transport.Number(goldenEpoch),
		Schema:     0x0102030405060708, Loaded: time.Unix(1_700_000_000, 0), Expires: time.Unix(1_700_000_060, 0), Value: []byte(`"Ada"`),
	}
	goldenHot = []wire.HotKey{{Key: "42", Heat: 300}, {Key: "a b", Heat: 1}}
)

// heard is a listener that passes on what it hears as text.
type heard chan string

func (h heard) Invalidation(cache, key string) func() {
	return func() { h <- fmt.Sprintf("invalidated %s %q", cache, key) }
}

func (h heard) Cleared(cache string)          { h <- "cleared " + cache }
func (h heard) Missed()                       { h <- "missed" }
func (h heard) Lost(since time.Time)          { h <- fmt.Sprint("lost, rewound: ", !since.IsZero()) }
func (h heard) Switched()                     { h <- "switched" }
func (heard) Feeds(map[string]feedlag.Report) {}
func (heard) Counted(int)                     {}
func (heard) Reachable(bool)                  {}

type fixture struct {
	remote
	store *tier
	t     *testing.T
	redis *redis.Client
	heard heard
	board *wire.Board
}

// newFixture opens a store on a Redis whose state has the golden epoch and the given fields.
func newFixture(t *testing.T, state ...string) *fixture {
	server := redistest.Start(t)
	f := &fixture{t: t, redis: server.Client(), heard: make(heard, 100), board: wire.NewBoard()}
	f.must(f.redis.HSet(ctx, stateKey, append([]string{"epoch", goldenEpoch, "rewound", "0", "top", goldenEpoch}, state...)).Err())
	f.log("1", "e "+goldenEpoch+" 0")
	cfg := wire.Config{URL: server.URL(), Prefix: "shop", Timeout: maxTimeout}
	store, err := open(cfg, wire.Instance{Name: "THISINSTANCE", Logger: slog.New(slog.DiscardHandler), Listener: f.heard, Board: f.board})
	f.must(err)
	t.Cleanup(func() { store.Close() })
	f.store, f.remote = store.(*tier), store.Cache("users", time.Minute, wire.DefaultSettle).(remote)
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) log(field, message string) {
	f.must(f.redis.XAdd(ctx, &redis.XAddArgs{Stream: logKey, Values: []string{field, message}}).Err())
}

func (f *fixture) wantStored(want string) {
	f.t.Helper()
	if got := f.redis.Get(ctx, entryKey).Val(); got != want {
		f.t.Fatalf("Redis has\n%q, want\n%q", got, want)
	}
}

func (f *fixture) wantHeard(events ...string) {
	f.t.Helper()
	for _, want := range events {
		select {
		case got := <-f.heard:
			if got != want {
				f.t.Fatalf("heard %q, want %q", got, want)
			}
		case <-time.After(20 * time.Second):
			f.t.Fatalf("never heard %q", want)
		}
	}
}

func (f *fixture) get() wire.Reply {
	reply := f.Lookup(ctx, new(wire.Attempt), []string{"42"})[0]
	f.must(reply.Err)
	return reply
}

func (f *fixture) acquire() wire.Reply {
	reply := f.Claim(ctx, new(wire.Attempt), []wire.Claim{{Key: "42"}}, time.Minute)[0]
	f.must(reply.Err)
	return reply
}

func TestRecordIsWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	before := f.redis.Time(ctx).Val().Add(time.Minute).UnixMilli()
	reply := f.acquire()
	after := f.redis.Time(ctx).Val().Add(time.Minute).UnixMilli()
	stored := f.redis.Get(ctx, entryKey).Val()
	lease := regexp.MustCompile(`^tc1` + goldenEpoch + noVersion + `(\d{18})(\d{13})$`).FindStringSubmatch(stored)
	if lease == nil || lease[1] != reply.Grant.ID {
		t.Fatalf("lease %q is stored as %q", reply.Grant.ID, stored)
	}
	if deadline, _ := strconv.ParseInt(lease[2], 10, 64); deadline < before || deadline > after {
		t.Errorf("the lease's deadline is %d, want %d to %d", deadline, before, after)
	}

	f.Commit(new(wire.Attempt), []wire.Fill{{Grant: reply.Grant, Value: &wire.Value{Body: goldenEntry.Body()}}})
	f.wantStored("tc1" + goldenEpoch + noVersion + noLease + goldenBody)
	f.must(f.Set(ctx, "42", &wire.Value{Body: goldenEntry.Body(), Version: entryformat.Written(7)}))
	f.wantStored(goldenRecord)
	f.SetSettle(0) // or the tombstone would have a mark
	f.must(f.Delete(ctx, entryformat.Deleted(7), "42"))
	f.wantStored("tc1" + goldenEpoch + deletedAt7 + noLease)
}

func TestGoldenRecordIsRead(t *testing.T) {
	f := newFixture(t)
	store := func(stored string) { f.must(f.redis.Set(ctx, entryKey, stored, 0).Err()) }
	set := func(version int64) error {
		return f.Set(ctx, "42", &wire.Value{Body: goldenEntry.Body(), Version: entryformat.Written(version)})
	}

	store(goldenRecord)
	for _, reply := range []wire.Reply{f.get(), f.acquire()} {
		got := reply.Entry
		if got == nil || !got.Ends.IsZero() {
			t.Fatalf("got %+v", reply)
		}
		if got.Ends = (time.Time{}); !reflect.DeepEqual(*got, goldenEntry) {
			t.Errorf("got %+v, want %+v", *got, goldenEntry)
		}
	}
	if err := set(6); !errors.Is(err, wire.ErrOutdated) {
		t.Errorf("version 6 over 7: %v", err)
	}

	store("tc1" + goldenEpoch + deletedAt7 + noLease)
	if reply, err := f.get(), set(7); reply.Entry != nil || reply.Corrupt || !errors.Is(err, wire.ErrOutdated) {
		t.Errorf("a tombstone read as %+v, and its own version got %v", reply, err)
	}

	store(fmt.Sprint("tc1", goldenEpoch, noVersion, "123456789012345678", f.redis.Time(ctx).Val().Add(50*time.Second).UnixMilli()))
	if reply := f.acquire(); reply.Grant.ID != "" {
		t.Errorf("another's lease was taken: %+v", reply)
	}

	store("tc1" + "3999999999999999" + writtenAt7 + noLease + goldenBody)
	if reply := f.get(); reply.Entry != nil || reply.Corrupt {
		t.Errorf("a record of an older generation read as %+v", reply)
	}

	store("tc2" + goldenRecord[3:])
	if reply := f.get(); reply.Entry != nil || !reply.Corrupt || f.acquire().Grant.ID == "" {
		t.Errorf("a record of another format must be a miss that can be replaced: %+v", reply)
	}
}

func TestLogAndStateAreWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	f.must(f.Delete(ctx, entryformat.Version{}, "a b"))
	f.must(f.Clear(ctx))
	f.board.Merge("static:users", goldenSwitch)
	f.must(f.store.ShareSwitches(ctx))
	// A recovery that is past its deadline has the next heartbeat begin an epoch.
	f.must(f.redis.HSet(ctx, stateKey, "recovery1", goldenEpoch+" 1-0 1 3999999999999999 -").Err())
	f.must(f.store.ShareSwitches(ctx))
	f.must(f.Delete(ctx, entryformat.Deleted(7), "42"))

	entries := f.redis.XRange(ctx, logKey, "-", "+").Val()
	var got []string
	for i, entry := range entries[1:] {
		if want := fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, entries[i].ID, " ", entries[i].Values["1"])))[:12]; entry.Values["p"] != want {
			t.Errorf("%v does not name the entry before it as %s", entry, want)
		}
		delete(entry.Values, "p")
		got = append(got, fmt.Sprint(entry.Values))
	}
	want := []string{
		"map[1:w]",
		"map[1:k " + f.store.Log.Instance + " users a b v:60000:]",
		"map[1:c 4000000000000001 users]",
		"map[1:w why:switch]",
		"map[1:e 4000000000000002 0 why:absent]",
		"map[1:k " + f.store.Log.Instance + " users 42 v:60000:" + deletedAt7 + "]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the log has\n%q, want\n%q", got, want)
	}
	wantState := map[string]string{
		"epoch": "4000000000000002", "rewound": "0", "top": "4000000000000002",
		"cleared:users": "4000000000000001", "switch1:static:users": goldenSwitch,
		"cause1": "4000000000000002 absent", "recovery1": "",
		"tip1": f.redis.InfoMap(ctx, "replication").Item("Replication", "master_replid") + " " + entries[len(entries)-1].ID,
	}
	state := f.redis.HGetAll(ctx, stateKey).Val()
	delete(state, "heard1") // it depends on when heartbeats fell
	if wantState["secret1"] = state["secret1"]; len(state["secret1"]) != len(rand.Text()) || !maps.Equal(state, wantState) {
		t.Errorf("the state is\n%q, want\n%q", state, wantState)
	}
	lapse := f.redis.HGet(ctx, rosterKey, f.store.Log.Instance).Val()
	if left := time.Until(time.UnixMilli(int64(transport.Number(lapse)))); left <= 0 || left > fleet.MemberLife {
		t.Errorf("the roster has %q", lapse)
	}
}

func TestTokenIsGolden(t *testing.T) {
	f := newFixture(t, "secret1", "open sesame")
	// Another release's instance has written this token, for an entry from before this one joined.
	f.must(f.store.WaitFor(ctx, "t1.ABCDEFGHIJKL.1700000000000-0.0123456789ab.J6JD0Cr4Wkr27sBs"))
	tip := f.redis.XRevRangeN(ctx, logKey, "+", "-", 1).Val()[0]
	want := fmt.Sprintf("t1.%s.%s.%.6x.", strings.Split(f.store.Token(), ".")[1], tip.ID, sha1.Sum([]byte(tip.ID+" w")))
	if got := f.store.Token(); len(got) != len(want)+16 || got[:len(want)] != want {
		t.Errorf("got %q, want %q and a signature", got, want)
	}
}

func TestCatalogIsGolden(t *testing.T) {
	f := newFixture(t)
	f.store.Declare("users", wire.KeyShape{Text: "int64"})
	f.must(f.store.ShareSwitches(ctx))
	got, length := f.redis.HGetAll(ctx, "shop:#{shop}:caches1").Val(), f.redis.HGet(ctx, stateKey, "length1").Val()
	if !maps.Equal(got, map[string]string{"users": "60000 int64"}) || length != "100000" {
		t.Errorf("Redis has %q and the length %q", got, length)
	}
}

func TestGoldenLogIsRead(t *testing.T) {
	f := newFixture(t)
	f.wantHeard("missed") // the first contact
	for _, c := range []struct{ field, message, want string }{
		{"1", "k ABCDEFGHIJKL users a b", `invalidated users "a b"`},
		{"1", "k ABCDEFGHIJKL users ", `invalidated users ""`},
		{"1", "c 4000000000000001 users", "cleared users"},
		{"1", "x of a later release", "missed"},
		{"2", "k ABCDEFGHIJKL users 42", "missed"},
	} {
		f.log(c.field, c.message)
		f.wantHeard(c.want)
	}
	// The state goes with the message, or a heartbeat would take it for a rewind.
	for _, c := range []struct{ epoch, rewound, want string }{
		{"4000000000000002", "0", "lost, rewound: false"},
		{"4000000000000003", "4000000000000003", "lost, rewound: true"},
	} {
		f.must(f.redis.HSet(ctx, stateKey, "epoch", c.epoch, "rewound", c.rewound).Err())
		f.log("1", "e "+c.epoch+" "+c.rewound)
		f.wantHeard(c.want)
	}
}

func TestGoldenStateIsRead(t *testing.T) {
	f := newFixture(t, "cleared:users", "4000000000000001", "switch1:static:users", goldenSwitch, "switch2:later", goldenSwitch)
	f.wantHeard("cleared users", "missed", "switched")
	want := map[string]wire.Switch{"static:users": {SetAt: 4000000000000005, Setting: `{"reason":"drill"}`, Shared: true}}
	if got := f.board.All(); !maps.Equal(got, want) || f.Floor() != 4000000000000001 {
		t.Errorf("got switches %v and generation %d", got, f.Floor())
	}
}

func TestHotReportIsGolden(t *testing.T) {
	f := newFixture(t)
	f.must(f.ShareHot(goldenHot))
	if got := f.redis.LRange(ctx, hotKey, 0, -1).Val(); !slices.Equal(got, []string{goldenReport}) {
		t.Errorf("Redis has %q, want %q", got, goldenReport)
	}

	f.must(f.redis.Del(ctx, hotKey).Err())
	f.must(f.redis.LPush(ctx, hotKey, goldenReport, "th1\x02\x03a b", "th2 of a later release").Err())
	got, err := f.FleetHot(ctx)
	if want := []wire.HotKey{{Key: "42", Heat: 300}, {Key: "a b", Heat: 3}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v (%v), want %v", got, err, want)
	}
}

func TestShedNoteIsGolden(t *testing.T) {
	f := newFixture(t)
	first := func() bool { return f.FirstToShed(new(wire.Attempt), []string{"42"}, time.Minute) }
	if !first() || first() {
		t.Error("a key must be news once")
	}
	if got, want := f.redis.Get(ctx, "shop:#shed:users:45192").Val(), "ts1841265288"; got != want {
		t.Errorf("Redis has %q, want %q", got, want)
	}
}
