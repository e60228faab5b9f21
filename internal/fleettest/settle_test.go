package fleettest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// longSettle outlasts any test, and is far below the TTL.
const longSettle = 10 * time.Minute

func settling(cfg *tiered.Config[int, row]) { cfg.Settle = longSettle }

// wantSettling reads a key, and requires that both tiers keep it only until its write has settled, or else for its TTL.
func (in *instance) wantSettling(key string, settling bool) {
	in.t.Helper()
	parsed, _ := in.ParseKey(key)
	in.wantCurrent(parsed)
	status, err := in.Handle().Inspect(ctx, key)
	must(in.t, err)
	for _, c := range []*tiered.CopyStatus{status.L1, status.L2} {
		if c == nil || c.FreshFor <= longSettle+time.Second != settling || c.FreshFor < longSettle-2*patience {
			in.t.Fatalf("key %s of %s: L1 has %+v, and Redis %+v; want settling: %t", key, in.Name(), status.L1, status.L2, settling)
		}
	}
}

func TestAnInstanceThatHasNotHeardAWriteStillLetsItSettle(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]option{"plain": {settling}, "versioned": {settling, versioned}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase()
			var recent atomic.Int64
			counting := func(cfg *tiered.Config[int, row]) {
				cfg.LoadMany, cfg.Load = nil, func(ctx context.Context, key int) (row, error) {
					if tiered.RecentlyWritten(ctx) {
						recent.Add(1)
					}
					return db.load(ctx, key)
				}
			}
			cfg := l2.Config{URL: server.URL()}
			a, b := join(t, db, cfg, options...), join(t, db, cfg, append(options, counting)...)
			redistest.Eventually(t, "Redis knows the Settle", func() bool { return server.Client().HGet(ctx, stateKey, "settle1:rows").Val() != "" })
			must(t, startJob(t, db, server).overwrite(2))
			late := join(t, db, cfg, options...) // it has only Redis's mark to go by
			denyTheLog(server, a, b)
			must(t, a.overwrite(1))
			b.wantSettling("1", true)
			b.wantSettling("3", false)
			late.wantSettling("2", true)
			if recent.Load() != 1 {
				t.Errorf("%d loads were of a recently written key, want 1", recent.Load())
			}
		})
	}
}

func TestWhatIsBuiltOnASettlingValueFromRedisSettlesToo(t *testing.T) {
	t.Parallel()
	db, cfg := newDatabase(), l2.Config{URL: startCluster(t).url}
	a := join(t, db, cfg, settling)
	must(t, a.overwrite(1))
	a.wantSettling("1", true)
	copies := join(t, db, cfg, settling).derive("copies")
	copies.wantSettling("1", true)
	copies.wantSettling("2", false)
}

func TestATagOrAClearSettlesOnInstancesThatStartJustAfterIt(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*instance) error{
		"a tag":   func(in *instance) error { return in.retag(1, 2) },
		"a Clear": func(in *instance) error { return in.Clear(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cfg := newDatabase(), l2.Config{URL: redistest.Start(t).URL()}
			a, b := join(t, db, cfg, settling, tagged), join(t, db, cfg, settling, tagged)
			b.derive("copies").wantCurrent(3)
			must(t, a.overwrite(3))
			join(t, db, cfg, settling, tagged).wantSettling("0", false)
			must(t, write(a))
			hearEachOther(a, b)
			b.wantSettling("1", true)
			join(t, db, cfg, settling, tagged).wantSettling("2", true)
		})
	}
}
