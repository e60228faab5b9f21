package fleettest

import (
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// deployment is a Sentinel set or a Cluster.
type deployment struct {
	url              string
	masterOfLog      func() *redistest.Server
	masters          func() []*redistest.Server
	replicaOf        func(master *redistest.Server) *redistest.Server
	waitForPromotion func(old *redistest.Server) *redistest.Server
}

func startSentinel(t testing.TB, args ...string) deployment {
	s := redistest.StartSentinel(t, args...)
	return deployment{
		url: s.URL(), masterOfLog: s.Master, waitForPromotion: s.WaitForPromotion,
		masters:   func() []*redistest.Server { return []*redistest.Server{s.Master()} },
		replicaOf: func(*redistest.Server) *redistest.Server { return s.Replica() },
	}
}

func startCluster(t testing.TB, args ...string) deployment {
	c := redistest.StartCluster(t, args...)
	return deployment{
		url: c.URL(), masters: c.Masters, replicaOf: c.ReplicaOf, waitForPromotion: c.WaitForPromotion,
		masterOfLog: func() *redistest.Server { return c.MasterOf(logKey) },
	}
}

var (
	topologies = map[string]func(testing.TB, ...string) deployment{"sentinel": startSentinel, "cluster": startCluster}
	deaths     = map[string]func(*redistest.Server){"killed": (*redistest.Server).Kill, "frozen": (*redistest.Server).Freeze}
)

// onEachTopology gives test a fleet of two with keys 0 to 49 in both tiers, and in the replicas.
func onEachTopology(t *testing.T, test func(t *testing.T, d deployment, a, b *instance)) {
	for name, deploy := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, db := deploy(t), newDatabase()
			a, b := join(t, db, l2.Config{URL: d.url}, versioned), join(t, db, l2.Config{URL: d.url}, versioned)
			useEveryOperation(t, a, b)
			for _, master := range d.masters() {
				master.WaitForReplica()
			}
			test(t, d, a, b)
		})
	}
}

// traffic reads and deletes keys on each instance until stop is called. No read may fail.
func traffic(t testing.TB, keys []int, fleet ...*instance) (stop func()) {
	var actors sync.WaitGroup
	stopped := make(chan struct{})
	repeat := func(act func(some []int)) {
		actors.Go(func() {
			for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); {
				select {
				case <-stopped:
					return
				case <-time.After(10 * time.Millisecond):
					first := rand.IntN(len(keys) - 2)
					act(keys[first : first+1+rand.IntN(3)])
				}
			}
		})
	}
	for _, in := range fleet {
		repeat(func(some []int) {
			if rows, err := in.GetMany(ctx, some); err != nil || len(rows) != len(some) {
				t.Errorf("reading %v: %v, %v", some, rows, err)
			}
		})
		repeat(func(some []int) {
			if err := in.overwrite(some...); err != nil && !errors.Is(err, tiered.ErrPending) {
				t.Errorf("deleting %v: %v", some, err)
			}
		})
	}
	stop = sync.OnceFunc(func() { close(stopped); actors.Wait() })
	t.Cleanup(stop)
	return stop
}

func TestFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	for name, die := range deaths {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEachTopology(t, func(t *testing.T, d deployment, a, b *instance) {
				keys, old := span(100, 130), d.masterOfLog()
				stop := traffic(t, keys, a, b)
				b.await("traffic", func(s *tiered.RedisStats) bool { return s.Received > 150 })
				die(old)
				a.awaitDown()
				d.waitForPromotion(old)
				stop()

				settle(a, b)
				converge(keys, a, b)
				late := join(t, a.db, l2.Config{URL: d.url}, versioned)
				late.wantCurrent(keys...)
				a.wantFrom(tiered.TierSource, span(200, 230)...)
				late.wantFrom(tiered.TierL2, span(200, 230)...)
				eventually(t, func() error { return a.overwrite(keys...) })
				converge(keys, b, late)
			})
		})
	}
}

func TestFailoverThatLostNothingKeepsTheEntries(t *testing.T) {
	t.Parallel()
	onEachTopology(t, func(_ *testing.T, d deployment, a, b *instance) {
		old := d.masterOfLog()
		old.Kill()
		a.awaitDown()
		b.awaitDown()
		d.waitForPromotion(old)
		wantNothingLost(d.url, span(5, 50), a, b)
	})
}

func TestFailoverToALaggingReplicaIsNoticed(t *testing.T) {
	t.Parallel()
	onEachTopology(t, func(t *testing.T, d deployment, a, b *instance) {
		keys, old := span(5, 50), d.masterOfLog()
		cutReplica(t, old, d.replicaOf(old))
		must(t, a.overwrite(keys...))
		converge(keys, b)
		old.Kill()
		d.waitForPromotion(old)

		wantLossNoticed(keys, a, b)
		join(t, a.db, l2.Config{URL: d.url}, versioned).wantCurrent(keys...)
	})
}

func TestClusterSpreadsKeysAndSurvivesTheLossOfAnotherShardsMaster(t *testing.T) {
	t.Parallel()
	// With partial coverage the log's shard goes on working, so nothing but the failed writes tells of the failover.
	cluster, db, keys := redistest.StartCluster(t, "--cluster-require-full-coverage", "no"), newDatabase(), span(0, 600)
	a, b := join(t, db, l2.Config{URL: cluster.URL()}), join(t, db, l2.Config{URL: cluster.URL()})
	wantStored := func(least, most int) {
		t.Helper()
		for _, master := range cluster.Masters() {
			if stored := len(master.Client().Keys(ctx, "tiercache:@rows:*").Val()); stored < least || stored > most {
				t.Fatalf("%s has %d entries, want %d to %d", master.Addr(), stored, least, most)
			}
		}
	}
	a.wantFrom(tiered.TierSource, keys...)
	b.wantFrom(tiered.TierL2, keys...)
	wantStored(150, 250)
	must(t, a.overwrite(keys...))
	wantStored(0, 0)
	converge(keys, b)
	newcomer := join(t, db, l2.Config{URL: cluster.URL()})
	warmer, err := warmup.New(newcomer.Handle(), warmup.Config{Source: warmup.Slice(newcomer.Cache, span(0, 1200))})
	must(t, err)
	must(t, warmer.Wait(ctx))
	newcomer.wantFrom(tiered.TierL1, span(0, 1200)...)
	wantStored(300, 500)
	must(t, newcomer.Group().Close())
	if s := a.redis(); s.Refusals != 0 {
		t.Fatalf("Redis refused a batch: %+v", *s)
	}

	old := cluster.Masters()[0]
	if old == cluster.MasterOf(logKey) {
		old = cluster.Masters()[1]
	}
	old.Freeze()
	wantError(t, a.overwrite(keys...), tiered.ErrPending)
	a.wantCurrent(keys...)
	cluster.WaitForPromotion(old)
	settle(a, b)
	converge(keys, b)
	join(t, db, l2.Config{URL: cluster.URL()}).wantCurrent(keys...)
}
