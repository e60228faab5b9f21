package entries

import (
	"bytes"
	"fmt"
	"strconv"
	"testing"
	"time"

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

func TestAbsentKeysShareScripts(t *testing.T) {
	t.Parallel()
	const keys = 10*keysPerScript + 1
	server := redistest.Start(t)
	c := connect(t, server.URL())
	succeed(t, server.Client().ConfigResetStat(ctx).Err())
	c.Commit(new(wire.Attempt), fillsOf(c.claimExpectingAbsent(keys)))

	var scripts int
	_, err := fmt.Sscanf(server.Client().InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_evalsha"), "calls=%d", &scripts)
	if succeed(t, err); scripts > keys/2 {
		t.Errorf("%d scripts for %d keys", scripts, keys)
	}
	for i := range keys {
		key := strconv.Itoa(i)
		if got := c.lookUp(key); got.Outcome != wire.Hit || string(got.Entry.Value) != "row "+key {
			t.Fatalf("key %s: %+v", key, got)
		}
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
