package warmup_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

func TestTakesFromRedisWhatRedisHas(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), new(database)
	a, b := db.cache(t, on(server)), db.cache(t, on(server))
	warm(t, a, first(a, 700))
	wantCounts(t, warm(t, b, first(b, 1000)), counts{State: warmup.Done, Total: 1000, FromRedis: 700, Loaded: 300, Resident: 1000})
	equal(t, "rows read", db.rows.Load(), 1000)

	db.version.Store(1)
	p, err := newRunner(t, b, warmup.Config{}).Run(t.Context(), warmup.Request{Source: first(b, 1000), Reload: true})
	must(t, err)
	wantCounts(t, p, counts{State: warmup.Done, Total: 1000, Loaded: 1000, Resident: 1000})
	r, _ := a.Lookup(t.Context(), 999)
	equal(t, "value", r.Value, row(999, 1))
	equal(t, "tier", r.Tier, tiered.TierL2)
}

func TestEmptyRedisIsNotAskedTwiceForEachKey(t *testing.T) {
	t.Parallel()
	const keys = 5000
	server, db := redistest.Start(t), new(database)
	c := db.cache(t, on(server))
	wantCounts(t, warm(t, c, first(c, keys)), counts{State: warmup.Done, Total: keys, Loaded: keys, Resident: keys})
	var reads int // each fill has one, of its lease
	_, err := fmt.Sscanf(server.Client().InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_getrange"), "calls=%d", &reads)
	if must(t, err); reads > keys*3/2 {
		t.Errorf("%d reads for %d keys", reads, keys)
	}
}

func TestKeysInRedisAreFoundAfterKeysThatWereNot(t *testing.T) {
	t.Parallel()
	for name, busy := range map[string]bool{"the database has room": false, "it has none": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reached, resume := make(chan struct{}), make(chan struct{})
			defer close(resume)
			server, db := redistest.Start(t), &database{during: func(_ context.Context, _ int64, keys []int) error {
				if keys[0] == 9999 {
					close(reached)
					<-resume
				}
				return nil
			}}
			group := on(server)
			group.Degrade.MaxConcurrent = 1
			a, b := db.cache(t, group, patientLoads), db.cache(t, on(server))
			warm(t, b, first(b, 1000))
			wantCounts(t, warm(t, a, warmup.Slice(a, []int{5000, 5001})), counts{State: warmup.Done, Total: 2, Loaded: 2, Resident: 2})
			if busy {
				go func() { _, _ = a.Get(t.Context(), 9999) }()
				<-reached
			}
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			p, err := newRunner(t, a, warmup.Config{}).Run(ctx, warmup.Request{Source: first(a, 1000)})
			must(t, err)
			wantCounts(t, p, counts{State: warmup.Done, Total: 1000, FromRedis: 1000, Resident: 1000})
		})
	}
}

func TestEachKeyKeepsItsOutcomeOnCluster(t *testing.T) {
	t.Parallel()
	group, db := tiered.GroupConfig{Redis: l2.Config{Prefix: "tiercache", URL: redistest.StartCluster(t).URL(), Timeout: 5 * time.Second}}, new(database)
	a, b := db.cache(t, group), db.cache(t, group)
	warm(t, a, first(a, 300))
	var keys []int
	for key := range 1000 {
		keys = append(keys, key, -1-key)
	}
	wantCounts(t, warm(t, b, warmup.Slice(b, keys)), counts{State: warmup.Done, Total: 2000, FromRedis: 300, Loaded: 700, Absent: 1000, Resident: 1000})
	equal(t, "keys in Redis", warm(t, a, first(a, 1000)).FromRedis, 1000)
}

func zipf(seed uint64, reads int) []int {
	keys, popular := make([]int, reads), rand.NewZipf(rand.New(rand.NewPCG(seed, 0)), 1.01, 1, 9999)
	for i := range keys {
		keys[i] = int(popular.Uint64())
	}
	return keys
}

func hitRatio(t *testing.T, c *cache, keys []int) float64 {
	t.Helper()
	hits := 0
	for _, key := range keys {
		r, err := c.Lookup(t.Context(), key)
		must(t, err)
		if r.Tier == tiered.TierL1 {
			hits++
		}
	}
	return float64(hits) / float64(len(keys))
}

func TestNewInstanceWarmsItselfFromTheLearnedSet(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), new(database)
	running := db.cache(t, on(server), holding(3000))
	for keys := range slices.Chunk(zipf(1, 20_000), 500) {
		_, err := running.GetMany(t.Context(), keys)
		must(t, err)
	}
	want := 0.9 * hitRatio(t, running, zipf(2, 2000))
	must(t, running.Group().Close()) // which shares its hot keys a last time

	queries := db.queries.Load()
	warmed := db.cache(t, on(server), holding(3000))
	r := newRunner(t, warmed, warmup.Config{Source: warmup.Hot(), ReadyAfter: time.Minute})
	must(t, r.Wait(t.Context()))
	equal(t, "queries of the warm-up", db.queries.Load()-queries, 0)

	got, cold := hitRatio(t, warmed, zipf(3, 2000)), hitRatio(t, db.cache(t, on(server), holding(3000)), zipf(3, 2000))
	t.Logf("L1 hit ratios: running %.3f, warmed %.3f, cold %.3f", want/0.9, got, cold)
	if got < want || cold >= want {
		t.Fatalf("want the warmed instance, and not the cold one, to reach %.3f", want)
	}
}

func TestHotSetIsWarmedAgainWhenRedisComesBackEmpty(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), new(database)
	group := on(server)
	group.Degrade.Calm = 10 * time.Minute // the outage's warning outlasts the test
	c := db.cache(t, group)
	r, off := newRunner(t, c, warmup.Config{}), newRunner(t, c, warmup.Config{RewarmKeys: tiered.Off})
	for key := range 200 {
		_, err := c.Get(t.Context(), key)
		must(t, err)
	}

	server.Kill()
	eventually(t, "the warning", func() bool { return c.Group().Level() == degrade.Warning })
	server.Restore(nil)
	eventually(t, "a run to end", func() bool { s := r.Status(); return s.Progress != nil && !s.Running })
	equal(t, "level", c.Group().Level(), degrade.Warning)
	equal(t, "trigger", r.Status().Progress.Trigger, "redis-loss")
	wantCounts(t, *r.Status().Progress, counts{State: warmup.Done, Total: 200, Loaded: 200, Resident: 200})

	other := db.cache(t, on(server))
	equal(t, "keys in Redis", warm(t, other, first(other, 200)).FromRedis, 200)
	equal(t, "run with RewarmKeys off", off.Status().Progress, nil)
}

func TestDeleteWinsOverAWarmUpUnderWay(t *testing.T) {
	t.Parallel()
	for _, deleter := range []string{"same instance", "other instance"} {
		t.Run(deleter, func(t *testing.T) {
			reached, resume := make(chan struct{}), make(chan struct{})
			server, db := redistest.Start(t), &database{during: func(_ context.Context, query int64, _ []int) error {
				if query == 1 {
					close(reached)
					<-resume
				}
				return nil
			}}
			a, b := db.cache(t, on(server), patientLoads), db.cache(t, on(server))
			r := newRunner(t, a, warmup.Config{Source: first(a, 3)})
			<-reached
			db.version.Store(1)
			must(t, map[string]*cache{"same instance": a, "other instance": b}[deleter].Delete(t.Context(), 1))
			close(resume)
			must(t, r.Wait(t.Context()))

			wantCounts(t, *r.Status().Progress, counts{State: warmup.Done, Total: 3, Loaded: 3, Resident: 2})
			for _, c := range []*cache{b, a} {
				values, err := c.GetMany(t.Context(), []int{0, 1})
				must(t, err)
				equal(t, "the deleted key", values[1], row(1, 1))
				equal(t, "its neighbour", values[0], row(0, 0))
			}
		})
	}
}

// patientLoads makes a lease that is not released outlast the test.
func patientLoads(c *config) { c.LoadTimeout = time.Minute }

func TestCrashingLoaderReleasesItsLeaseAndSlot(t *testing.T) {
	t.Parallel()
	for name, crash := range crashes {
		t.Run(name, func(t *testing.T) {
			server, db := redistest.Start(t), &database{during: func(_ context.Context, query int64, _ []int) error {
				if query == 1 {
					crash()
				}
				return nil
			}}
			group := on(server)
			group.Degrade.MaxConcurrent = 1
			a, b := db.cache(t, group, patientLoads), db.cache(t, on(server), patientLoads)
			r := newRunner(t, a, warmup.Config{Retries: tiered.Off})
			p, _ := r.Run(t.Context(), warmup.Request{Source: first(a, 3)})
			wantCounts(t, p, counts{State: warmup.Failed, Total: 3, Failed: 3})
			wantText(t, p.Error, name)

			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			_, err := b.Get(ctx, 0)
			must(t, err)
			p, err = r.Run(ctx, warmup.Request{Source: first(a, 3)})
			must(t, err)
			wantCounts(t, p, counts{State: warmup.Done, Total: 3, FromRedis: 1, Loaded: 2, Resident: 3})
		})
	}
}

func TestTwoInstancesWarmingTogetherLoadEachKeyOnce(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), new(database)
	group := on(server)
	group.Degrade = degrade.Config{Rate: 100, Burst: 20}
	a, b := db.cache(t, group), db.cache(t, group)
	runners := []*warmup.Runner{newRunner(t, a, warmup.Config{Source: first(a, 2000)}), newRunner(t, b, warmup.Config{Source: first(b, 2000)})}
	for i := range 10 {
		_, err := a.Get(t.Context(), 5000+i)
		must(t, err)
	}
	for _, r := range runners {
		must(t, r.Wait(t.Context()))
		equal(t, "resident", r.Status().Progress.Resident, 2000)
	}
	equal(t, "rows read", db.rows.Load(), 2010)
}

// A run that begins while its cache may not load fails, and nothing would repeat it.
func TestRewarmWaitsUntilTheCacheMayLoad(t *testing.T) {
	t.Parallel()
	for name, bar := range map[string]func(context.Context, *tiered.Group) error{
		"shed": func(ctx context.Context, g *tiered.Group) error {
			return g.SetLevel(ctx, degrade.Error, tiered.Switch{})
		},
		"static": func(ctx context.Context, g *tiered.Group) error { return g.SetStatic(ctx, "", tiered.Switch{}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			c := new(database).cache(t, on(server), func(c *config) { c.Optional = true })
			r, g := newRunner(t, c, warmup.Config{Retries: tiered.Off}), c.Group()
			_, err := c.GetMany(t.Context(), []int{1, 2, 3})
			must(t, err)
			must(t, bar(t.Context(), g))
			must(t, server.Client().FlushAll(t.Context()).Err())
			eventually(t, "the loss to be noticed", func() bool { return g.Stats().Redis.Losses > 0 })
			time.Sleep(1500 * time.Millisecond) // the runner looks twice a second

			must(t, errors.Join(g.LiftLevel(t.Context()), g.LiftStatic(t.Context(), "")))
			eventually(t, "a run to end", func() bool { s := r.Status(); return s.Progress != nil && !s.Running })
			wantCounts(t, *r.Status().Progress, counts{State: warmup.Done, Total: 3, Loaded: 3, Resident: 3})
		})
	}
}
