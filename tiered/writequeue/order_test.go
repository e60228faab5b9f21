package writequeue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tiered/writequeue"
)

func count(first, last int) (values []int) {
	for n := first; n <= last; n++ {
		values = append(values, n)
	}
	return values
}

func TestEachKeysWritesAreAppliedInOrderAndCached(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	config := testConfig{Apply: f.apply, Partitions: 4}
	instances := []instance{f.start(config), f.start(config), f.start(testConfig{Partitions: 4})}
	keys := []string{"a", "b", "c", "d", "", "{\x00\xff}"}
	want := count(1, 30)

	var writers sync.WaitGroup
	for _, key := range keys {
		writers.Go(func() {
			for _, n := range want {
				if err := instances[n%len(instances)].Set(t.Context(), key, n); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	if stats := f.drain(instances[0]); stats != (writequeue.Stats{}) {
		t.Errorf("a drained queue has %+v", stats)
	}
	for _, key := range keys {
		f.wantApplied(key, want...)
		history := f.history(key)
		for i := 1; i < len(history); i++ {
			if history[i].Sequence <= history[i-1].Sequence {
				t.Fatalf("Sequence went from %d to %d", history[i-1].Sequence, history[i].Sequence)
			}
		}
		f.wantCached(instances[2].cache, key, 30)
	}
	if loads := f.loadCount(); loads != 0 {
		t.Errorf("%d loads, though the queue had cached every key", loads)
	}
}

func TestDeleteReachesDatabaseAndCache(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a := f.start(testConfig{Apply: f.apply})
	f.set(a, "tea", 1)
	f.must(a.Delete(t.Context(), "tea"))
	f.drain(a)
	_, err := a.cache.Get(t.Context(), "tea")
	f.wantError(err, tiered.ErrNotFound)
	f.set(a, "tea", 2)
	f.drain(a)
	f.wantCached(a.cache, "tea", 2)
}

func TestOutdatedWriteIsDoneButNotCached(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.rows["tea"] = 9
	a := f.start(testConfig{Apply: func(context.Context, testWrite) error {
		return fmt.Errorf("no row changed: %w", tiered.ErrOutdated)
	}})
	f.set(a, "tea", 1)
	if stats := f.drain(a); stats.SetAside != 0 {
		t.Errorf("got %+v, want nothing set aside", stats)
	}
	f.wantCached(a.cache, "tea", 9)
}

func TestSequenceGrowsPastAFlushAndAClockThatFellBack(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a := f.start(testConfig{Apply: f.apply, Lease: time.Second})
	f.set(a, "tea", 1)
	f.drain(a)
	f.must(f.server.Client().FlushAll(t.Context()).Err())
	f.set(a, "tea", 2)
	f.drain(a)
	ahead := time.Now().Add(time.Hour).Truncate(time.Second).UnixMicro() - 2
	f.must(f.server.Client().HSet(t.Context(), stateKey, "sequence", ahead).Err())
	f.set(a, "tea", 3, 4)
	f.drain(a)
	h := f.history("tea")
	if len(h) != 4 || h[0].Sequence >= h[1].Sequence || h[2].Sequence != ahead+1 || h[3].Sequence != ahead+2 {
		t.Fatalf("got %+v, want growing sequences that end in %d and %d", h, ahead+1, ahead+2)
	}
}

func TestRepeatedRequestIsQueuedOnce(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	for key, maxRetries := range map[string]int{"retried by go-redis": 3, "retried by the queue": -1} {
		proxy, _ := f.proxy()
		client := redis.NewClient(&redis.Options{Addr: proxy.Addr(), MaxRetries: maxRetries})
		defer client.Close()
		a := f.start(testConfig{Client: client, Timeout: patience})
		f.set(a, key, 1)
		queued := func() int64 { return f.server.Client().XLen(t.Context(), waitingKey).Val() }
		before := queued()

		proxy.StallReplies()
		result := make(chan error, 1)
		go func() { result <- a.Set(t.Context(), key, 2) }()
		f.eventually("the first request to land", func() bool { return queued() > before })
		proxy.Cut()
		proxy.Resume()
		f.must(<-result)
		if got := queued(); got != before+1 {
			t.Errorf("%s: one Set queued %d writes", key, got-before)
		}
	}
}

func TestWriteThatTimedOutCannotLandBehindALaterOne(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	proxy, url := f.proxy()
	a, b := f.start(testConfig{URL: url}), f.start(testConfig{Apply: f.apply})
	f.set(a, "tea", 0)

	release := proxy.HoldExisting()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	f.wantError(a.Set(ctx, "tea", 1), context.DeadlineExceeded)
	f.set(b, "tea", 2)
	release()
	f.drain(b)
	f.wantApplied("tea", 0, 2)
}

func TestStragglingCopyCannotLandBehindALaterWrite(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	proxy, url := f.proxy()
	// The client gives up on a connection long before the write's deadline.
	a := f.start(testConfig{URL: url + "?read_timeout=200ms", Timeout: patience})
	b := f.start(testConfig{Apply: f.apply})
	f.eventually("a first write", func() bool { return a.Set(t.Context(), "tea", 0) == nil })

	release := proxy.HoldExisting()
	f.set(a, "tea", 1, 2)
	release()
	f.drain(b)
	f.wantApplied("tea", 0, 1, 2)
}

// topology is a replicated Redis, seen from the shard that holds partition 0.
type topology struct {
	url              string
	master           *redistest.Server
	waitForPromotion func(*redistest.Server) *redistest.Server
}

func TestQueueSurvivesAFailover(t *testing.T) {
	t.Parallel()
	sentinel := func(t *testing.T) topology {
		s := redistest.StartSentinel(t)
		return topology{s.URL(), s.Master(), s.WaitForPromotion}
	}
	cluster := func(t *testing.T) topology {
		c := redistest.StartCluster(t)
		return topology{c.URL(), c.MasterOf(waitingKey), c.WaitForPromotion}
	}
	for _, tc := range []struct {
		name  string
		start func(*testing.T) topology
		fault func(*redistest.Server)
	}{
		{"Sentinel killed", sentinel, (*redistest.Server).Kill},
		{"Sentinel frozen", sentinel, (*redistest.Server).Freeze},
		{"Cluster killed", cluster, (*redistest.Server).Kill},
		{"Cluster frozen", cluster, (*redistest.Server).Freeze},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			testFailover(t, tc.start(t), tc.fault)
		})
	}
}

func testFailover(t *testing.T, redis topology, fault func(*redistest.Server)) {
	f := fleetOn(t, redis.url)
	backlog := f.newGate()
	config := testConfig{Partitions: 4, Lease: 2 * time.Second, Timeout: time.Second, Apply: func(ctx context.Context, w testWrite) error {
		select {
		case <-backlog.opened:
			return f.apply(ctx, w)
		case <-ctx.Done():
			return ctx.Err()
		}
	}}
	a, b := f.start(config), f.start(config)
	keys := []string{"a", "b", "c", "d", "e"} // at least one in each partition
	write := func(values []int) {
		for _, n := range values {
			for _, key := range keys {
				f.eventually("a write to be confirmed", func() bool { return a.Set(t.Context(), key, n) == nil })
			}
		}
	}
	write(count(1, 5))
	redis.master.WaitForReplica()
	fault(redis.master)
	backlog.open()
	write(count(6, 10))
	redis.waitForPromotion(redis.master)

	if stats := f.drain(b); stats.SetAside != 0 {
		t.Errorf("got %+v, want nothing set aside", stats)
	}
	for _, key := range keys {
		if got := slices.Compact(f.values(key)); !slices.Equal(got, count(1, 10)) {
			t.Errorf("the database got %v for %q, want 1 to 10, repeats aside", f.values(key), key)
		}
		for _, in := range []instance{a, b} {
			f.eventually("the caches to agree with the database", func() bool {
				got, err := in.cache.Get(t.Context(), key)
				return got == 10 && err == nil
			})
		}
	}
}

func TestClusterIsRefusedIfAnyMasterEvicts(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	f := fleetOn(t, cluster.URL())
	cache := f.newCache()
	for _, master := range cluster.Masters() {
		f.must(master.Client().ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lfu").Err())
		if _, err := writequeue.New(cache, testConfig{}); !errors.Is(err, writequeue.ErrEvictable) {
			t.Errorf("with %s evicting: %v", master.Addr(), err)
		}
		f.must(master.Client().ConfigSet(t.Context(), "maxmemory-policy", "noeviction").Err())
	}
}
