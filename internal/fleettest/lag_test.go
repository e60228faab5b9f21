package fleettest

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func maxLag(d time.Duration) option { return func(cfg *tiered.Config[int, row]) { cfg.MaxLag = d } }

// awaitLag waits until a read has a lag that is wanted, and returns that read.
func (in *instance) awaitLag(key int, wanted func(time.Duration) bool) (r tiered.Result[row]) {
	in.t.Helper()
	eventually(in.t, func() error {
		if r, _ = in.Lookup(ctx, key); !wanted(r.Lag) {
			return fmt.Errorf("the read is %+v", r)
		}
		return nil
	})
	return r
}

func noLag(lag time.Duration) bool { return lag == 0 }

// With -v the test prints the time from the fault to the new value.
func TestAnInstanceThatCannotHearSaysSoAndChecksWhatItServes(t *testing.T) {
	t.Parallel()
	acl := func(rule string) func(*instance, *redistest.Server) {
		return func(in *instance, server *redistest.Server) {
			must(in.t, server.Client().Do(ctx, "acl", "setuser", "default", rule).Err())
		}
	}
	for name, fault := range map[string]struct {
		begin, end func(*instance, *redistest.Server)
	}{
		"cut":         {func(in *instance, _ *redistest.Server) { in.disconnect() }, func(in *instance, _ *redistest.Server) { in.link.Accept() }},
		"frozen":      {func(in *instance, _ *redistest.Server) { in.link.Stall() }, func(in *instance, _ *redistest.Server) { in.link.Resume() }},
		"log refused": {acl("-xread"), acl("+xread")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase()
			in := joinByProxy(t, db, server, l2.Config{})
			in.wantFrom(tiered.TierSource, 1)
			in.awaitLag(1, noLag)
			began := time.Now()
			fault.begin(in, server)
			in.awaitLag(1, func(lag time.Duration) bool { return lag > time.Second })
			want, committed := db.commit(1, true), time.Now() // Redis keeps the old row, so only the database can show the new one
			eventually(t, func() error {
				unheard := time.Since(committed)
				r, err := in.Lookup(ctx, 1)
				if err != nil || r.Tier != tiered.TierL1 || r.Lag < unheard {
					t.Fatalf("%v after the write, the read is %+v", unheard, r)
				} else if r.Value != want {
					return errors.New("the old row is still served")
				}
				return nil
			})
			t.Logf("the new row was served %v after the fault", time.Since(began).Round(10*time.Millisecond))
			fault.end(in, server)
			in.awaitLag(1, noLag)
		})
	}
}

func TestPastMaxLagRedisDoesNotAnswer(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	db.commit(2, false)
	in := join(t, db, l2.Config{URL: server.URL()}, maxLag(time.Second))
	in.wantCurrent(1, 2)
	must(t, server.Client().Do(ctx, "acl", "setuser", "default", "-xread").Err())
	in.awaitLag(1, func(lag time.Duration) bool { return lag > time.Second })
	db.commit(1, true)
	db.commit(2, true)
	in.wantFrom(tiered.TierSource, 1, 2)
	_, _, err := in.GetIfPresent(ctx, 1)
	wantError(t, err, tiered.ErrUnavailable)

	must(t, server.Client().Do(ctx, "acl", "setuser", "default", "+xread").Err())
	eventually(t, func() error {
		if r, _ := in.Lookup(ctx, 1); r.Lag != 0 || r.Tier != tiered.TierL1 {
			return fmt.Errorf("the read is %+v", r)
		}
		return nil
	})
}

func TestAnIdleInstanceHasNoLag(t *testing.T) {
	t.Parallel()
	in := join(t, newDatabase(), l2.Config{URL: redistest.Start(t).URL()}, maxLag(time.Second))
	in.wantCurrent(1)
	// A starved process does lag, so the test looks for three quiet seconds in a row.
	eventually(t, func() error {
		for end := time.Now().Add(3 * time.Second); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
			if r, _ := in.Lookup(ctx, 1); r.Lag != 0 || r.Tier != tiered.TierL1 {
				return fmt.Errorf("the read is %+v", r)
			}
		}
		return nil
	})
}

func TestLagGrowsWhileTheShardWithTheLogIsAway(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, "--cluster-require-full-coverage", "no", "--cluster-replica-no-failover", "yes")
	in := join(t, newDatabase(), l2.Config{URL: cluster.URL()})
	in.awaitLag(1, noLag)
	cluster.MasterOf(logKey).Kill()
	killed := time.Now()
	time.Sleep(2 * time.Second)
	unheard := time.Since(killed)
	if r, _ := in.Lookup(ctx, 1); r.Lag < unheard {
		t.Errorf("after %v the read is %+v", unheard, r)
	}
}
