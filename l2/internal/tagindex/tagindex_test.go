package tagindex

import (
	"log/slog"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// An index whose log is not followed has to ask Redis about every entry.
func TestRedisIndexFailsOnlyWhatItCannotShowToHold(t *testing.T) {
	const tag, other tags.Hash = 1 << 60, 2 << 60
	server, ctx := redistest.Start(t), t.Context()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	tr, err := transport.New(wire.Config{URL: server.URL(), Prefix: "shop", Timeout: 3 * time.Second, LogLength: 100}, slog.New(slog.DiscardHandler))
	must(err)
	defer tr.Close()
	log := changelog.New(tr, "a", AppendLua+"local function clearDisputed() end\n")
	x, script := New(tr, log, wire.NoListener{}), changelog.HeartbeatScript("redis.call('HSET', roster, instance, digits(now + 60000))\n")
	log.Start(changelog.Hooks{AppendedTags: x.Appended, Heartbeat: func(c *changelog.Cursor) (bool, error) {
		state, err := c.Exchange(script, changelog.Position{}, nil, nil)
		if err == nil {
			log.RaiseEpoch(state.Epoch)
		}
		return true, err
	}})
	tr.Start(func(*transport.Shard) error { return log.Heartbeat() }, func(bool) {})
	redistest.Eventually(t, "Redis is in use", tr.Up)
	holds := func(tag tags.Hash, generation uint64, unsent bool) bool {
		hold, err := x.Check(ctx, new(wire.Attempt), []wire.Tagged{{Tags: []tags.Hash{tag}, Generation: generation}}, func(wire.Tagged) bool { return unsent })
		must(err)
		return hold[0]
	}

	before := x.Generation("users")
	must(log.Append(ctx, &changelog.Append{Writes: []changelog.Record{log.NewWrite(wire.TagSpace, wire.TagKey(tag), entryformat.Version{}, 0, false)}}))
	after := x.Generation("users")
	if got := [...]bool{holds(tag, before, false), holds(tag, after, false), holds(other, before, false), holds(other, after, true)}; got != [...]bool{false, true, true, false} {
		t.Errorf("whether an older, a newer, an unrelated and an unsent one hold: %v", got)
	}
	must(server.Client().Del(ctx, tr.ControlKey("tags1")).Err())
	if holds(tag, before, false) || !holds(tag, after, false) {
		t.Error("after an eviction, only entries as new as the last generation may hold")
	}
}

func TestGenerationStaysBelowOneThatIsPartlyRead(t *testing.T) {
	tr := new(transport.Transport)
	x := New(tr, changelog.New(tr, "a", ""), wire.NoListener{})
	invalidation := changelog.Parse("1-0", "k b #tags1 1")
	invalidation.Generation = 9
	for _, c := range []struct {
		toEnd bool
		want  uint64
	}{{false, 8}, {true, 9}} {
		if x.Applied([]changelog.Record{invalidation}, c.toEnd); x.Generation("users") != c.want {
			t.Errorf("read to the end: %t; the generation is %d, want %d", c.toEnd, x.Generation("users"), c.want)
		}
	}
}
