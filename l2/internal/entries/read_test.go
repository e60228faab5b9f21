package entries

import (
	"bytes"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// valueOf returns a value with the given payload, which Redis keeps for a time, or for ever if that is 0.
func valueOf(payload []byte, keep time.Duration) *wire.Value {
	return &wire.Value{Keep: keep, Body: entryformat.Entry{Value: payload}.Body()}
}

func (c *Cache) commit(lease wire.Grant, value *wire.Value) wire.FillOutcome {
	return c.Commit(new(wire.Attempt), []wire.Fill{{Grant: lease, Value: value}})[0]
}

func TestClaimWithoutALookupFindsTheEntry(t *testing.T) {
	t.Parallel()
	c := connect(t, redistest.Start(t).URL())
	for _, size := range []int{0, 10, transport.LargeValue - 200, transport.LargeValue, 3 * transport.LargeValue} {
		payload := bytes.Repeat([]byte("x"), size)
		succeed(t, c.set("1", valueOf(payload, time.Hour)))
		for _, got := range []wire.Reply{c.claim("1"), c.lookUp("1")} {
			if got.Outcome != wire.Hit || !bytes.Equal(got.Entry.Value, payload) {
				t.Errorf("%d bytes: outcome %d, error %v", size, got.Outcome, got.Err)
			}
		}
	}
}

func TestFullRedisRefusesOnlyAFillWhoseLeaseHolds(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c, value := connect(t, server.URL()), valueOf([]byte("row"), time.Hour)
	c.TombstoneMillis.Store(transport.Millis(time.Hour))
	succeed(t, c.delete("newer", entryformat.Written(2)))
	held, voided, newer := c.claim("held").Grant, c.claim("voided").Grant, c.claim("newer").Grant
	succeed(t, c.delete("voided", entryformat.Version{}))
	succeed(t, server.Client().ConfigSet(ctx, "maxmemory", "1").Err())
	if got := c.commit(held, value); got != wire.Refused {
		t.Errorf("under a lease: got outcome %d", got)
	}
	if got := c.commit(voided, value); got != wire.Lost {
		t.Errorf("after a write: got outcome %d", got)
	}
	value.Version = entryformat.Written(1)
	if got := c.commit(newer, value); got != wire.Outdated {
		t.Errorf("of an older version: got outcome %d", got)
	}
	succeed(t, server.Client().ConfigSet(ctx, "maxmemory", "0").Err())
	for _, key := range []string{"held", "newer"} {
		if got := c.claim(key); got.Outcome != wire.Lease {
			t.Errorf("the lease of %q has not ended: %+v", key, got)
		}
	}
}

func TestEntryIsNotReadBelowTheFloorOrBeforeItsWriteIsSent(t *testing.T) {
	t.Parallel()
	c := connect(t, redistest.Start(t).URL())
	succeed(t, c.set("1", valueOf(nil, time.Hour)))
	succeed(t, c.set("unsent", valueOf(nil, time.Hour)))
	if read, claim := c.lookUp("unsent"), c.claim("unsent"); read.Outcome != wire.Unavailable || claim.Outcome != wire.Unavailable {
		t.Errorf("a key with an unsent write gave %+v and %+v", read, claim)
	}
	c.floor.Store(1)
	if read, claim := c.lookUp("1"), c.claim("1"); read.Outcome != wire.Miss || claim.Outcome != wire.Lease {
		t.Errorf("an entry below the floor gave %+v and %+v", read, claim)
	}
}
