package l2

import (
	"bytes"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// valueOf returns a value with the given payload, which Redis keeps for a time, or for ever if that is 0.
func valueOf(payload []byte, keep time.Duration) *wire.Value {
	return &wire.Value{Keep: keep, Body: record.Entry{Value: payload}.Body()}
}

func (sp *Space) commit(lease wire.Grant, value *wire.Value) wire.FillOutcome {
	return sp.Commit(new(wire.Budget), []wire.Fill{{Grant: lease, Value: value}})[0]
}

func TestClaimWithoutALookupFindsTheEntry(t *testing.T) {
	t.Parallel()
	sp := connect(t, Config{URL: redistest.Start(t).URL()})
	for _, size := range []int{0, 10, transport.LargeValue - 200, transport.LargeValue, 3 * transport.LargeValue} {
		payload := bytes.Repeat([]byte("x"), size)
		succeed(t, sp.Set(ctx, "1", valueOf(payload, time.Hour)))
		for _, got := range []wire.Reply{sp.claim("1"), sp.lookUp("1")} {
			if got.Outcome != wire.Hit || !bytes.Equal(got.Entry.Value, payload) {
				t.Errorf("%d bytes: outcome %d, error %v", size, got.Outcome, got.Err)
			}
		}
	}
}

func TestFullRedisRefusesOnlyAFillWhoseLeaseHolds(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	sp, value := connect(t, Config{URL: server.URL()}), valueOf([]byte("row"), time.Hour)
	sp.keepMarks.Store(transport.Millis(time.Hour))
	succeed(t, sp.Delete(ctx, record.Written(2), "newer"))
	held, voided, newer := sp.claim("held").Grant, sp.claim("voided").Grant, sp.claim("newer").Grant
	succeed(t, sp.Delete(ctx, record.Mark{}, "voided"))
	succeed(t, server.Client().ConfigSet(ctx, "maxmemory", "1").Err())
	if got := sp.commit(held, value); got != wire.Refused {
		t.Errorf("under a lease: got outcome %d", got)
	}
	if got := sp.commit(voided, value); got != wire.Lost {
		t.Errorf("after a write: got outcome %d", got)
	}
	value.Mark = record.Written(1)
	if got := sp.commit(newer, value); got != wire.Outdated {
		t.Errorf("of an older version: got outcome %d", got)
	}
	succeed(t, server.Client().ConfigSet(ctx, "maxmemory", "0").Err())
	for _, key := range []string{"held", "newer"} {
		if got := sp.claim(key); got.Outcome != wire.Lease {
			t.Errorf("the lease of %q has not ended: %+v", key, got)
		}
	}
}
