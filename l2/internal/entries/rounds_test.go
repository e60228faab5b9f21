package entries

import (
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

const roundsKey = "shop:#rounds1:users:k"

// contender is an instance that claims the contended key k.
type contender struct {
	*rig
	t *testing.T
}

func contenders(t *testing.T) (server *redistest.Server, a, b contender) {
	server = redistest.Start(t)
	a, b = contender{connect(t, server.URL()), t}, contender{connect(t, server.URL()), t}
	a.all.roundLife, b.all.roundLife = time.Minute, time.Minute
	return server, a, b
}

func (c contender) ask(asked, wanted wire.Tick) wire.Reply {
	return c.Claim(ctx, new(wire.Attempt), []wire.Claim{{Key: "k", Asked: asked, Wanted: wanted}}, time.Minute)[0]
}

// lead begins a round, whose lease a write then voids.
func (c contender) lead() wire.Grant {
	c.t.Helper()
	reply := c.ask(1, 1<<40)
	if reply.Outcome != wire.Lease || reply.Grant.Round == "" {
		c.t.Fatalf("got %+v, want a lease and a round", reply)
	}
	succeed(c.t, c.delete("k", entryformat.Version{}))
	return reply.Grant
}

func (c contender) end(round wire.Grant, result string) {
	fill := wire.Fill{Grant: round, Asked: 1}
	if result != "" {
		fill.Result = entryformat.Entry{Value: []byte(result)}.Body()
	}
	c.Commit(new(wire.Attempt), []wire.Fill{fill})
}

func (c contender) wantWait(asked, wanted wire.Tick) {
	c.t.Helper()
	if reply := c.ask(asked, wanted); reply.Outcome != wire.Busy || reply.Result != nil || reply.Grant != (wire.Grant{}) {
		c.t.Fatalf("got %+v and %+v, want to wait", reply, reply.Result)
	}
}

func (c contender) wantResult(asked, wanted wire.Tick, value string, asOf wire.Tick) {
	c.t.Helper()
	if r := c.ask(asked, wanted).Result; r == nil || string(r.Entry.Value) != value || r.Asked != asOf {
		c.t.Fatalf("got %+v, want %q as of %d", r, value[:min(len(value), 20)], asOf)
	}
}

func TestRoundAnswersOnlyWhatWasAskedBeforeItBegan(t *testing.T) {
	for _, second := range []string{"second", strings.Repeat("large", 100_000)} {
		_, a, b := contenders(t)
		round := a.lead()
		b.wantWait(10, 10)
		b.wantWait(11, 10)
		a.end(round, "first")
		round = a.lead()
		b.wantWait(12, 10)
		a.end(round, second)
		round = a.lead()
		b.wantResult(13, 10, second, 11)
		b.wantWait(14, 12)
		a.end(round, "third")
		b.wantResult(15, 12, "third", 12)
		if got := b.lookUp("k"); got.Outcome != wire.Miss {
			t.Fatalf("a result has become an entry: %+v", got)
		}
	}
}

func TestRoundThatTakesTooLongHoldsNobodyUpAndStillAnswers(t *testing.T) {
	server, a, b := contenders(t)
	lapse := func() { succeed(t, server.Client().HSet(ctx, roundsKey, "deadline", 1).Err()) }
	first := a.lead()
	b.wantWait(10, 10)
	lapse()
	second := a.lead()
	b.wantWait(11, 10)
	lapse()
	third := a.lead()
	a.end(second, "second")
	a.end(first, "first")
	b.wantResult(12, 10, "second", 10)
	b.wantWait(13, 11)
	a.end(third, "third")
	b.wantResult(14, 11, "third", 11)
}

func TestRoundFromBeforeALossAnswersNobody(t *testing.T) {
	server, a, b := contenders(t)
	a.end(a.lead(), "first")
	old := a.lead()
	succeed(t, server.Client().Del(ctx, roundsKey).Err())
	first := a.lead()
	b.wantWait(10, 10)
	a.end(first, "first again")
	a.lead() // it has the number of old
	a.end(old, "old")
	b.wantWait(11, 10)
}

func TestClaimsGoOnWithoutRoundsThatAreOfNoUse(t *testing.T) {
	for name, spoil := range map[string]func(*redistest.Server, contender){
		"no results": func(_ *redistest.Server, a contender) { a.end(a.lead(), ""); a.end(a.lead(), "") },
		"denied": func(s *redistest.Server, a contender) {
			succeed(a.t, s.Client().Do(ctx, "acl", "setuser", "default", "-hmget").Err())
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, a, b := contenders(t)
			spoil(server, a)
			if reply := b.ask(1, 1); reply.Outcome != wire.Lease || reply.Grant.Round != "" {
				t.Fatalf("got %+v, want only a lease", reply)
			}
		})
	}
}

func TestForeignDataUnderTheKeyOfRoundsIsReplaced(t *testing.T) {
	for _, command := range [][]any{{"set", roundsKey, "text"}, {"hset", roundsKey, "count", "1e99", "empty", 9}} {
		server, a, _ := contenders(t)
		succeed(t, server.Client().Do(ctx, command...).Err())
		a.lead()
	}
}

func TestContendedClaimWaitsForASetUntilItIsImpatient(t *testing.T) {
	_, a, b := contenders(t)
	succeed(t, a.Cache.t.Run(a.DeletionWithLease("k", entryformat.Version{})))
	if reply := b.ask(1, 1); reply.Outcome != wire.Busy || !reply.Writing || reply.Holder[0] != '0' || reply.Grant.Round != "" {
		t.Fatalf("got %+v, want to wait for the Set", reply)
	}
	reply := b.Claim(ctx, new(wire.Attempt), []wire.Claim{{Key: "k", Asked: 2, Wanted: 1, Impatient: true}}, time.Minute)[0]
	if reply.Grant.Round == "" || reply.Grant.ID != "" {
		t.Fatalf("got %+v, want only a round", reply)
	}
	if a.claim("other"); b.claim("other").Writing {
		t.Fatal("a load's lease passes for a Set's")
	}
}

func TestBatchMixesContendedKeysWithOthers(t *testing.T) {
	_, a, b := contenders(t)
	a.lead()
	succeed(t, a.set("stored", &wire.Value{Body: entryformat.Entry{}.Body()}))
	replies := b.Claim(ctx, new(wire.Attempt), []wire.Claim{
		{Key: "unsent", Asked: 1}, {Key: "stored", Asked: 1}, {Key: "plain"}, {Key: "k", Asked: 1}, {Key: "free", Asked: 1},
	}, time.Minute)
	for i, want := range []wire.Outcome{wire.Unavailable, wire.Hit, wire.Lease, wire.Busy, wire.Lease} {
		if got := replies[i]; got.Outcome != want || (got.Grant.Round != "") != (i == 4) {
			t.Errorf("claim %d: got %+v, want outcome %d", i, got, want)
		}
	}
}

// Other releases read these fields during a rolling deploy. To change them, give the key a new version.
func TestRoundsHaveTheGoldenFormat(t *testing.T) {
	server, a, b := contenders(t)
	a.all.asker, b.all.asker = "a", "b"
	first := a.lead()
	b.wantWait(10, 10)
	a.end(first, "v")
	a.lead()
	b.wantWait(11, 10)
	got := server.Client().HGetAll(ctx, roundsKey).Val()
	got["deadline"] = regexp.MustCompile(`^\d{13}$`).ReplaceAllString(got["deadline"], "ms")
	got["id:2"] = regexp.MustCompile(`^\d{13,18}$`).ReplaceAllString(got["id:2"], "digits")
	want := map[string]string{
		"count": "2", "deadline": "ms", "id:2": "digits", "empty": "0", "last": "1", "asked:a": "0:1 1:1", "asked:b": "1:10 2:11",
		"body": string(entryformat.Entry{Value: []byte("v")}.Body()),
	}
	if !maps.Equal(got, want) || server.Client().PTTL(ctx, roundsKey).Val() <= 0 {
		t.Fatalf("Redis has\n%q, want\n%q, and an expiry", got, want)
	}
}
