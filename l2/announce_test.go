package l2

import (
	"testing"

	"github.com/tiercache/tiercache/internal/redistest"
)

// The carrier drops the key when Redis has confirmed, as for a write of its own, and again when it reads the log.
func TestCarriedWriteIsLoggedAsGoldenAndDroppedByItsCarrier(t *testing.T) {
	f := newFixture(t)
	f.wantHeard("missed")
	f.must(f.redis.HSet(ctx, "shop:#{shop}:announced1:DEAD", "revision", "7", "k orders 42", "60000").Err())
	f.must(f.redis.HSet(ctx, stateKey, "announced1:DEAD", "1700000000000 7 orders").Err())
	f.wantHeard(`invalidated orders "42"`, `invalidated orders "42"`)
	redistest.Eventually(t, "the record is removed", func() bool { return !f.redis.HExists(ctx, stateKey, "announced1:DEAD").Val() })
	last := f.redis.XRevRangeN(ctx, logKey, "+", "-", 1).Val()[0].Values
	if last["1"] != "k DEAD~THISINSTANCE orders 42" || last["v"] != "60000:" {
		t.Errorf("the log has %q", last)
	}
}
