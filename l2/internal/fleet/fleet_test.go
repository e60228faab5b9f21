package fleet

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const rosterKey = "shop:#{shop}:roster1"

var ctx = context.Background()

// instance does not follow the log, so it makes a heartbeat only when a test asks for one.
type instance struct {
	*testing.T
	*Fleet
}

func join(t *testing.T, url, name string) instance {
	tr, err := transport.New(wire.Config{URL: url, Prefix: "shop", Timeout: 3 * time.Second, LogLength: 100}, slog.New(slog.DiscardHandler))
	in := instance{T: t}
	in.must(err)
	t.Cleanup(tr.Close)
	log, script := changelog.New(tr, name, ""), changelog.HeartbeatScript(HeartbeatLua)
	in.Fleet = New(tr, log, wire.NoListener{}, wire.NewBoard())
	log.Start(changelog.Hooks{Missed: func() {}, Heartbeat: func(c *changelog.Cursor) (bool, error) {
		keys, args := in.HeartbeatArgs(func(string) bool { return false })
		state, err := c.Exchange(script, changelog.Position{}, keys, args)
		if err == nil {
			log.RaiseEpoch(state.Epoch)
			c.Adopt(state)
			in.Adopt(state)
		}
		return true, err
	}})
	tr.Start(func(*transport.Shard) error { return nil }, func(bool) {})
	redistest.Eventually(t, "every shard is in use", tr.AllUp)
	in.must(log.Heartbeat())
	return in
}

func (in instance) must(err error) {
	in.Helper()
	if err != nil {
		in.Fatal(err)
	}
}

func (in instance) listed() map[string]wire.Member {
	in.Helper()
	members, err := in.Members(ctx)
	in.must(err)
	byName := map[string]wire.Member{}
	for _, m := range members {
		byName[m.Name] = m
	}
	return byName
}

func (in instance) wantRoster(want ...string) {
	in.Helper()
	if in.must(in.log.Heartbeat()); !slices.Equal(in.Roster.Names, want) {
		in.Errorf("the roster has %q, want %q", in.Roster.Names, want)
	}
}

func TestRosterHasThoseWhoMayWrite(t *testing.T) {
	server := redistest.Start(t)
	job, b, a := join(t, server.URL(), "+job"), join(t, server.URL(), "b"), join(t, server.URL(), "a")
	a.wantRoster("+job", "a", "b")
	if a.size != 2 {
		t.Errorf("%d instances share the budget", a.size)
	}
	b.Leave(ctx, false)
	a.wantRoster("+job", "a")
	a.must(server.Client().HSet(ctx, rosterKey, job.log.Instance, 1).Err()) // it has lapsed
	a.wantRoster("a")
	if stored := server.Client().HKeys(ctx, rosterKey).Val(); !slices.Equal(stored, []string{"a"}) {
		t.Errorf("Redis still has %q", stored)
	}
}

func TestMemberThatIsNoLongerCountedStillLapsesFromTheRoster(t *testing.T) {
	server := redistest.Start(t)
	_, a := join(t, server.URL(), "b"), join(t, server.URL(), "a")
	a.must(server.Client().ZRem(ctx, ledgerMembers, "b").Err())
	a.wantRoster("a", "b")
	a.must(server.Client().HSet(ctx, rosterKey, "b", 1).Err())
	a.wantRoster("a")
}

func TestFullHeartbeatIsNeededUntilOneHasCarriedTheNews(t *testing.T) {
	server := redistest.Start(t)
	a := join(t, server.URL(), "a")
	for name, news := range map[string]func(){
		"cache":  func() { a.Declare("users", "string", 0) },
		"switch": func() { a.board.Flip("level", "{}") },
		"gap":    a.Missed,
		"unsent": func() { a.HasUnsent = func() bool { return true } },
	} {
		if a.NeedsFullHeartbeat() {
			t.Fatalf("one is needed before the %s", name)
		}
		if news(); !a.NeedsFullHeartbeat() {
			t.Errorf("none is needed for the %s", name)
		}
		a.HasUnsent = func() bool { return false }
		a.must(a.log.Heartbeat())
	}
	join(t, server.URL(), "+job")
	a.Missed()
	if a.must(a.log.Heartbeat()); !a.NeedsFullHeartbeat() {
		t.Error("none is needed to answer a new invalidator")
	}
}

func TestCallForReportsReachesAnotherInstance(t *testing.T) {
	server := redistest.Start(t)
	a, b := join(t, server.URL(), "a"), join(t, server.URL(), "b")
	report := func(in instance, serial uint64, wanted float64) (sent bool) {
		grant, err := in.ExchangeShare(ctx, wire.ShareReport{Serial: serial, Held: 1, Wanted: wanted, Instances: 2})
		in.must(err)
		return grant.Serial == serial
	}
	if !report(b, 1, 0) || report(b, 2, 0) {
		t.Fatal("a calm instance must send its first report and no other")
	}
	report(a, 1, 2)
	redistest.Eventually(t, "the call is in the log", func() bool {
		last, _ := b.log.Range("xrevrange", "+", "-", 1)
		b.Applied(last[0])
		return last[0].Kind == changelog.Switching
	})
	if !report(b, 3, 0) {
		t.Error("the report after the call was not sent")
	}
}

func TestLeavingIsWrittenAsGolden(t *testing.T) {
	server := redistest.Start(t)
	join(t, server.URL(), "a").Leave(ctx, false)
	const key = "shop:#{shop}:left1:a"
	if note, life := server.Client().Get(ctx, key).Val(), server.Client().PTTL(ctx, key).Val(); note != "1" || life < 9*time.Minute {
		t.Errorf("the note is %q, and lasts %v", note, life)
	}
}
