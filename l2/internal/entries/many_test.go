package entries

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// claimExpectingAbsent claims the keys from "0" on.
func (c *Cache) claimExpectingAbsent(count int) []wire.Reply {
	claims := make([]wire.Claim, count)
	for i := range claims {
		claims[i] = wire.Claim{Key: strconv.Itoa(i), ExpectAbsent: true}
	}
	return c.Claim(ctx, new(wire.Attempt), claims, time.Minute)
}

func fillsOf(leases []wire.Reply) []wire.Fill {
	fills := make([]wire.Fill, len(leases))
	for i, lease := range leases {
		fills[i] = wire.Fill{Grant: lease.Grant, Value: valueOf([]byte("row "+lease.Grant.Key), time.Hour)}
	}
	return fills
}

func (c *Cache) wantRows(t *testing.T, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if got := c.lookUp(key); got.Outcome != wire.Hit || string(got.Entry.Value) != "row "+key {
			t.Fatalf("key %s: %+v", key, got)
		}
	}
}

func numbers(count int) (keys []string) {
	for i := range count {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

func scriptsRun(servers ...*redistest.Server) (scripts int) {
	for _, server := range servers {
		var calls int
		_, _ = fmt.Sscanf(server.Client().InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_evalsha"), "calls=%d", &calls)
		scripts += calls
	}
	return scripts
}

func TestAbsentKeysShareScripts(t *testing.T) {
	t.Parallel()
	const keys = 10*keysPerScript + 1
	server, cluster := redistest.Start(t), redistest.StartCluster(t)
	for url, masters := range map[string][]*redistest.Server{server.URL(): {server}, cluster.URL(): cluster.Masters()} {
		c := connect(t, url)
		c.Commit(new(wire.Attempt), fillsOf(c.claimExpectingAbsent(keys)))
		if scripts := scriptsRun(masters...); scripts == 0 || scripts > 2*(10+len(masters)) {
			t.Errorf("%s: %d scripts for %d keys", url, scripts, keys)
		}
		c.wantRows(t, numbers(keys)...)
	}
}

func TestSharedScriptsRunOnMiniredis(t *testing.T) {
	t.Parallel()
	c := connect(t, "redis://"+miniredis.RunT(t).Addr())
	fills := fillsOf(c.claimExpectingAbsent(3))
	if left := c.fillAbsent(new(wire.Attempt), fills, make([]wire.FillOutcome, len(fills))); len(left) > 0 {
		t.Errorf("the fills %v are left", left)
	}
	c.wantRows(t, numbers(3)...)
}

func TestReplicasGetWhatSharedScriptsStore(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	c := connect(t, cluster.URL())
	c.Commit(new(wire.Attempt), fillsOf(c.claimExpectingAbsent(300)))
	for _, master := range cluster.Masters() {
		master.WaitForReplica()
		succeed(t, cluster.ReplicaOf(master).Client().ClusterFailover(ctx).Err())
		cluster.WaitForPromotion(master)
	}
	connect(t, cluster.URL()).wantRows(t, numbers(300)...)
}

// The keys with the tag {m} are in the slot that migrates. One of them leads each script, and so decides where that goes.
func TestSharedScriptsWhileASlotMigrates(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	c := connect(t, cluster.URL())
	c.TombstoneMillis.Store(transport.Millis(time.Hour))
	claim := func(keys ...string) []wire.Fill {
		var claims []wire.Claim
		for _, key := range append(keys, numbers(30)...) {
			claims = append(claims, wire.Claim{Key: key, ExpectAbsent: true})
		}
		return fillsOf(c.Claim(ctx, new(wire.Attempt), claims, time.Minute))[:len(keys)]
	}
	fills := claim("{m}moves", "{m}stays", "{m}moves and is written", "{m}stays and is written")
	succeed(t, c.delete("{m}has a newer version", entryformat.Written(2)))

	migration := cluster.BeginMigration(c.keyPrefix + "{m}")
	migration.Move(c.keyPrefix+"{m}moves", c.keyPrefix+"{m}moves and is written")
	succeed(t, c.delete("{m}moves and is written", entryformat.Version{}))
	succeed(t, c.delete("{m}stays and is written", entryformat.Version{}))
	fills = append(fills, claim("{m}is new", "{m}has a newer version")...)
	fills[5].Value.Version = entryformat.Written(1)

	want := []wire.FillOutcome{wire.Stored, wire.Stored, wire.Lost, wire.Lost, wire.Stored, wire.Outdated}
	if got := c.Commit(new(wire.Attempt), fills); !slices.Equal(got, want) {
		t.Fatalf("got outcomes %v, want %v", got, want)
	}
	migration.Finish() // which fails if both masters have a key
	redistest.Eventually(t, "the slot is read", func() bool { return c.lookUp("{m}moves").Outcome == wire.Hit })
	c.wantRows(t, "{m}moves", "{m}stays", "{m}is new")
	if c.sharingRefused() {
		t.Error("the migration has ended the sharing of scripts")
	}
}

func TestKeysGetScriptsOfTheirOwnOnceASharedOneIsRefused(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c := connect(t, server.URL())
	// Redis refuses a script as a whole if it may not reach one of the declared keys.
	succeed(t, server.Client().Do(ctx, "acl", "setuser", "default", "resetkeys", "~shop:#*", "~shop:@users:[^0]*").Err())
	fills := fillsOf(c.claimExpectingAbsent(3))
	c.Commit(new(wire.Attempt), fills[1:])
	c.wantRows(t, "1", "2")

	before := c.t.Health().Refusals
	c.Claim(ctx, new(wire.Attempt), []wire.Claim{{Key: "0", ExpectAbsent: true}, {Key: "3", ExpectAbsent: true}}, time.Minute)
	if refusals := c.t.Health().Refusals - before; refusals != 1 {
		t.Errorf("%d refusals, want only that of the one key", refusals)
	}
	if c.all.sharingRefusedAt.Store(new(time.Now().Add(-time.Minute))); c.sharingRefused() {
		t.Error("a minute later, sharing is not tried again")
	}
}

func TestByShardKeepsEachShardsKeysTogether(t *testing.T) {
	t.Parallel()
	c, keys := connect(t, redistest.StartCluster(t).URL()), numbers(100)
	var ordered []string
	for _, i := range c.ByShard(keys) {
		ordered = append(ordered, keys[i])
	}
	if !slices.Equal(slices.Sorted(slices.Values(ordered)), slices.Sorted(slices.Values(keys))) {
		t.Fatalf("got %v", ordered)
	}
	if runs := slices.CompactFunc(ordered, func(a, b string) bool { return c.ShardOf(a) == c.ShardOf(b) }); len(runs) != 3 {
		t.Errorf("the keys of 3 shards come in %d runs", len(runs))
	}
}

func TestKeysThatAreNotAbsentAfterAllGetTheirOwnAnswers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c := connect(t, server.URL())
	c.TombstoneMillis.Store(transport.Millis(time.Hour))
	succeed(t, c.set("1", valueOf([]byte("written"), time.Hour)))
	c.claim("2")
	succeed(t, c.delete("3", entryformat.Written(2)))
	succeed(t, server.Client().LPush(ctx, c.keyPrefix+"4", "foreign").Err())

	replies := c.claimExpectingAbsent(6)
	for i, want := range []wire.Outcome{wire.Lease, wire.Hit, wire.Busy, wire.Lease, wire.Lease, wire.Lease} {
		if replies[i].Outcome != want {
			t.Errorf("key %d: got %+v, want outcome %d", i, replies[i], want)
		}
	}
	if got := c.claim("0"); got.Outcome != wire.Busy {
		t.Errorf("a second claim got %+v", got)
	}
	older := fillsOf(replies[3:4])
	older[0].Value.Version = entryformat.Written(1)
	if got := c.Commit(new(wire.Attempt), older)[0]; got != wire.Outdated {
		t.Errorf("an older version got outcome %d", got)
	}
}

func TestSharedFillStoresWhatASingleOneWould(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func() string{
		"server":  func() string { return redistest.Start(t).URL() },
		"cluster": func() string { return redistest.StartCluster(t).URL() },
	} {
		c := connect(t, url())
		c.TombstoneMillis.Store(transport.Millis(time.Hour))
		c.floor.Store(17e14)
		fills := fillsOf(c.claimExpectingAbsent(6))
		large := bytes.Repeat([]byte("x"), 2*transport.LargeValue)
		succeed(t, c.delete("0", entryformat.Version{}))
		fills[1].Value = nil
		fills[2].Value = valueOf(large, time.Hour)
		fills[3].Value.Keep = 0
		fills[4].Value.Version = entryformat.Written(2)

		outcomes := c.Commit(new(wire.Attempt), fills)
		for i, want := range []struct {
			fill  wire.FillOutcome
			claim wire.Outcome
		}{{wire.Lost, wire.Lease}, {wire.Unknown, wire.Lease}, {wire.Stored, wire.Hit}, {wire.Stored, wire.Hit}, {wire.Stored, wire.Hit}, {wire.Stored, wire.Hit}} {
			if after := c.claim(strconv.Itoa(i)); outcomes[i] != want.fill || after.Outcome != want.claim {
				t.Errorf("%s, key %d: outcomes %d and %d, want %v", name, i, outcomes[i], after.Outcome, want)
			}
		}
		if forEver, hour := c.t.Config.Client.PTTL(ctx, c.keyPrefix+"3").Val(), c.t.Config.Client.PTTL(ctx, c.keyPrefix+"5").Val(); forEver != -1 || hour < 30*time.Minute {
			t.Errorf("%s: the entries last %v and %v", name, forEver, hour)
		}
		if err := c.delete("4", entryformat.Written(1)); err == nil {
			t.Errorf("%s: the fill's version was not kept", name)
		}
	}
}

func TestFullRedisRefusesSharedClaimsAndFills(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c := connect(t, server.URL())
	fills := fillsOf(c.claimExpectingAbsent(3))
	succeed(t, server.Client().ConfigSet(ctx, "maxmemory", "1").Err())
	for i, got := range c.Commit(new(wire.Attempt), fills) {
		if got != wire.Refused {
			t.Errorf("fill %d: outcome %d", i, got)
		}
	}
	for i, got := range c.claimExpectingAbsent(3) {
		if got.Outcome != wire.Unavailable {
			t.Errorf("claim %d: %+v", i, got)
		}
	}
}
