package entries

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

func TestAMarkOutlastsLeasesAndClears(t *testing.T) {
	t.Parallel()
	for name, tombstoneMillis := range map[string]int64{"plain": 0, "versioned": 60_000} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			c := connect(t, server.URL())
			c.SetSettle(time.Hour)
			c.TombstoneMillis.Store(tombstoneMillis)
			want := func(what string, reply wire.Reply, outcome wire.Outcome) wire.Reply {
				t.Helper()
				life := server.Client().PTTL(ctx, "shop:@users:1").Val()
				if reply.Outcome != outcome || reply.Settles < 50*time.Minute || reply.Settles > time.Hour || life < 50*time.Minute {
					t.Fatalf("%s: got %+v, and the key lasts %v", what, reply, life)
				}
				return reply
			}
			if reply := c.claim("1"); reply.Outcome != wire.Lease || reply.Settles != 0 {
				t.Fatalf("a key that was never written: %+v", reply)
			}
			succeed(t, c.delete("1", entryformat.Version{}))
			if reply := c.lookUp("1"); reply.Outcome != wire.Miss || reply.Corrupt || reply.Seen != nil {
				t.Fatalf("a lookup of a mark: %+v", reply)
			}
			first := want("the first claim", c.claim("1"), wire.Lease)
			want("a claim of a held lease", c.claim("1"), wire.Busy)
			c.Commit(new(wire.Attempt), []wire.Fill{{Grant: first.Grant}})
			want("after a load has failed", c.claim("1"), wire.Lease)
			c.floor.Store(5)
			want("after a Clear", c.claim("1"), wire.Lease)
		})
	}
}

func TestWithoutSettlingADeleteLeavesNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c := connect(t, server.URL())
	c.SetSettle(0)
	for _, tombstoneMillis := range []int64{0, 60_000} {
		c.TombstoneMillis.Store(tombstoneMillis)
		c.claim("1")
		succeed(t, c.delete("1", entryformat.Version{}))
		if left := server.Client().Get(ctx, "shop:@users:1").Val(); left != "" {
			t.Errorf("Redis has %q", left)
		}
	}
}

func TestAFullRedisThatRefusesAMarkStillDeletes(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c := connect(t, server.URL())
	succeed(t, c.set("1", &wire.Value{Body: entryformat.Entry{Value: []byte("old")}.Body()}))
	succeed(t, server.Client().ConfigSet(ctx, "maxmemory", "1").Err())
	succeed(t, c.delete("1", entryformat.Version{}))
	if reply := c.lookUp("1"); reply.Outcome != wire.Miss {
		t.Errorf("got %+v", reply)
	}
}
