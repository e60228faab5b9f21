package l2

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

// These bytes are in users' Redis servers, and are read by other releases during a
// rolling deploy. To change them, give the format a new version.
const (
	// The epoch lies in 2096, so that the generations after it do not depend on the clock.
	goldenEpoch = "4000000000000000"
	noMark      = "000000000000000000000"
	noLease     = "000000000000000000" + "0000000000000"
	markOf7     = "09223372036854775815" + "0"
	deletedAt7  = "09223372036854775815" + "1"
	goldenBody  = "\xec\x3f\x26\x3b" + "\x01\x02\x03\x04\x05\x06\x07\x08" + "\x00\x06\x0a\x24\x18\x1e\x40\x00" +
		"\x00\x06\x0a\x24\x1b\xb1\xc7\x00" + "\xff\x23\x40\x01\x00\xd4\x40\x00" + "\x00" + `"Ada"`
	goldenRecord = "tc1" + goldenEpoch + markOf7 + noLease + goldenBody
	goldenReport = "th1" + "\xac\x02\x02" + "42" + "\x01\x03" + "a b"
	goldenSwitch = "4000000000000005" + `{"reason":"drill"}`

	entryKey = "shop:@users:42"
	logKey   = "shop:#{shop}:log"
	stateKey = "shop:#{shop}:state"
	hotKey   = "shop:#hot:users"
)

var (
	ctx         = context.Background()
	goldenEntry = record.Entry{
		Schema: 0x0102030405060708, Loaded: time.Unix(1_700_000_000, 0), Expires: time.Unix(1_700_000_060, 0), Value: []byte(`"Ada"`),
	}
	goldenHot = []wire.HotKey{{Key: "42", Heat: 300}, {Key: "a b", Heat: 1}}
)

// heard is a listener that passes on what it hears as text.
type heard chan string

func (h heard) Invalidated(cache, key string) { h <- fmt.Sprintf("invalidated %s %q", cache, key) }
func (h heard) Cleared(cache string)          { h <- "cleared " + cache }
func (h heard) Missed()                       { h <- "missed" }
func (h heard) Lost(since time.Time)          { h <- fmt.Sprint("lost, rewound: ", !since.IsZero()) }
func (h heard) Switched()                     { h <- "switched" }
func (heard) Counted(int)                     {}
func (heard) Reachable(bool)                  {}

type fixture struct {
	*Space
	t     *testing.T
	redis *redis.Client
	heard heard
}

// newFixture opens a store on a Redis whose state has the golden epoch and the given fields.
func newFixture(t *testing.T, state ...string) *fixture {
	server := redistest.Start(t)
	f := &fixture{t: t, redis: server.Client(), heard: make(heard, 100)}
	f.must(f.redis.HSet(ctx, stateKey, append([]string{"epoch", goldenEpoch, "rewound", "0", "top", goldenEpoch}, state...)).Err())
	f.log("1", "e "+goldenEpoch+" 0")
	store, err := Open(Config{URL: server.URL(), Prefix: "shop", Timeout: maxTimeout}, slog.New(slog.DiscardHandler), f.heard, wire.NewBoard())
	f.must(err)
	t.Cleanup(func() { store.Close() })
	f.Space = store.Space("users", time.Minute)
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

func (f *fixture) get() *wire.Slot {
	slot := &wire.Slot{Key: "42"}
	f.Get(ctx, new(wire.Budget), []*wire.Slot{slot})
	f.must(slot.Err)
	return slot
}

func (f *fixture) acquire() *wire.Slot {
	slot := &wire.Slot{Key: "42"}
	f.Acquire(ctx, new(wire.Budget), []*wire.Slot{slot}, time.Minute)
	f.must(slot.Err)
	return slot
}

func TestRecordIsWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	before := f.redis.Time(ctx).Val().Add(time.Minute).UnixMilli()
	slot := f.acquire()
	after := f.redis.Time(ctx).Val().Add(time.Minute).UnixMilli()
	stored := f.redis.Get(ctx, entryKey).Val()
	lease := regexp.MustCompile(`^tc1` + goldenEpoch + noMark + `(\d{18})(\d{13})$`).FindStringSubmatch(stored)
	if lease == nil || lease[1] != slot.Token {
		t.Fatalf("lease %q is stored as %q", slot.Token, stored)
	}
	if deadline, _ := strconv.ParseInt(lease[2], 10, 64); deadline < before || deadline > after {
		t.Errorf("the lease's deadline is %d, want %d to %d", deadline, before, after)
	}

	slot.Fill = &wire.Value{Body: goldenEntry.Body()}
	f.Fill(new(wire.Budget), []*wire.Slot{slot})
	f.wantStored("tc1" + goldenEpoch + noMark + noLease + goldenBody)
	f.must(f.Set(ctx, "42", &wire.Value{Body: goldenEntry.Body(), Mark: record.Written(7)}))
	f.wantStored(goldenRecord)
	f.must(f.Delete(ctx, record.Deleted(7), "42"))
	f.wantStored("tc1" + goldenEpoch + deletedAt7 + noLease)
}

func TestGoldenRecordIsRead(t *testing.T) {
	f := newFixture(t)
	store := func(stored string) { f.must(f.redis.Set(ctx, entryKey, stored, 0).Err()) }
	set := func(version int64) error {
		return f.Set(ctx, "42", &wire.Value{Body: goldenEntry.Body(), Mark: record.Written(version)})
	}

	store(goldenRecord)
	for _, slot := range []*wire.Slot{f.get(), f.acquire()} {
		got := slot.Entry
		if got == nil || !got.Ends.IsZero() {
			t.Fatalf("got %+v", slot)
		}
		if got.Ends = (time.Time{}); !reflect.DeepEqual(*got, goldenEntry) {
			t.Errorf("got %+v, want %+v", *got, goldenEntry)
		}
	}
	if err := set(6); !errors.Is(err, wire.ErrOutdated) {
		t.Errorf("version 6 over 7: %v", err)
	}

	store("tc1" + goldenEpoch + deletedAt7 + noLease)
	if slot, err := f.get(), set(7); slot.Entry != nil || slot.Corrupt || !errors.Is(err, wire.ErrOutdated) {
		t.Errorf("a tombstone read as %+v, and its own version got %v", slot, err)
	}

	store(fmt.Sprint("tc1", goldenEpoch, noMark, "123456789012345678", f.redis.Time(ctx).Val().Add(50*time.Second).UnixMilli()))
	if slot := f.acquire(); slot.Token != "" {
		t.Errorf("another's lease was taken: %+v", slot)
	}

	store("tc1" + "3999999999999999" + markOf7 + noLease + goldenBody)
	if slot := f.get(); slot.Entry != nil || slot.Corrupt {
		t.Errorf("a record of an older generation read as %+v", slot)
	}

	store("tc2" + goldenRecord[3:])
	if slot := f.get(); slot.Entry != nil || !slot.Corrupt || f.acquire().Token == "" {
		t.Errorf("a record of another format must be a miss that can be replaced: %+v", slot)
	}
}

func TestLogAndStateAreWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	f.must(f.Delete(ctx, record.Mark{}, "a b"))
	f.must(f.Clear(ctx))
	f.store.board.Merge("static:users", goldenSwitch)
	f.must(f.store.ShareSwitches(ctx))
	// To lose an entry of its own is what a rewind looks like to a writer.
	f.store.history.appended(anchor{id: "9000000000000-0", epoch: number(goldenEpoch)})
	f.must(f.Delete(ctx, record.Mark{}, "42"))

	var got []string
	for _, entry := range f.redis.XRange(ctx, logKey, "-", "+").Val()[1:] {
		got = append(got, fmt.Sprint(entry.Values))
	}
	want := []string{
		"map[1:w]",
		"map[1:k " + f.store.instance + " users a b]",
		"map[1:c 4000000000000001 users]",
		"map[1:w]",
		"map[1:e 4000000000000002 4000000000000002]",
		"map[1:k " + f.store.instance + " users 42]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the log has\n%q, want\n%q", got, want)
	}
	wantState := map[string]string{
		"epoch": "4000000000000002", "rewound": "4000000000000002", "top": "4000000000000002",
		"cleared:users": "4000000000000001", "switch1:static:users": goldenSwitch,
	}
	if state := f.redis.HGetAll(ctx, stateKey).Val(); !maps.Equal(state, wantState) {
		t.Errorf("the state is\n%q, want\n%q", state, wantState)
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
	f.wantHeard("cleared users", "switched")
	want := map[string]wire.Switch{"static:users": {Stamp: 4000000000000005, Setting: `{"reason":"drill"}`, Shared: true}}
	if got := f.store.board.All(); !maps.Equal(got, want) || f.generation() != 4000000000000001 {
		t.Errorf("got switches %v and generation %d", got, f.generation())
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
	first := func() bool { return f.FirstToShed(new(wire.Budget), []string{"42"}, time.Minute) }
	if !first() || first() {
		t.Error("a key must be news once")
	}
	if got, want := f.redis.Get(ctx, "shop:#shed:users:45192").Val(), "ts1841265288"; got != want {
		t.Errorf("Redis has %q, want %q", got, want)
	}
}
