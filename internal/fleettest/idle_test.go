package fleettest

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// An idle instance makes a full heartbeat only every 10 s. These are the faults that must not wait for that.

// goIdle waits until the fleet's heartbeats are short ones.
func goIdle() { time.Sleep(3 * time.Second) }

func TestInvalidatorFindsItsCacheThoughTheCatalogWasEvicted(t *testing.T) {
	t.Parallel()
	server, a, _ := pair(t, l2.Config{})
	job := startJob(t, a.db, server)
	a.wantCurrent(1)
	goIdle()
	must(t, server.Client().Del(ctx, catalogKey).Err())
	must(t, job.overwrite(1))
	eventually(t, func() error { return a.disagreement(1) })
}

func TestOtherKeyShapeIsNoticedThoughTheCatalogWasEvicted(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	old, in := byInt(t, db, l2.Config{URL: server.URL()}), join(t, db, l2.Config{URL: server.URL()})
	old.lookup(1)
	goIdle()
	must(t, server.Client().Del(ctx, catalogKey).Err())
	users, err := tiered.New(in.Group(), tiered.Config[string, row]{Name: "users", TTL: ttl})
	must(t, err)
	want := db.commit(1, true)
	must(t, users.Delete(ctx, "user:1"))
	for began := time.Now(); old.lookup(1).Value != want; time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > 6*time.Second {
			t.Fatal("the old row is served until the next full heartbeat")
		}
	}
}

func TestFailoverIsNoticedThoughAProxyKeepsTheConnections(t *testing.T) {
	t.Parallel()
	for _, scriptsMayAsk := range []bool{true, false} {
		t.Run(fmt.Sprint("scripts may ask: ", scriptsMayAsk), func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t, "--enable-debug-command", "yes"), newDatabase()
			var hooks []redis.Hook
			if !scriptsMayAsk {
				hooks = append(hooks, new(noInfoInScripts))
			}
			a, b := joinWithHooks(t, db, server, l2.Config{}, hooks...), joinWithHooks(t, db, server, l2.Config{}, hooks...)
			b.wantFrom(tiered.TierSource, 1)
			goIdle()
			a.link.Close()
			wantError(t, a.overwrite(1), tiered.ErrPending)
			must(t, server.Client().Do(ctx, "debug", "change-repl-id").Err())
			eventually(t, func() error { return b.disagreement(1) })
		})
	}
}
