package fleettest

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// tripCounter is a go-redis hook that counts the round trips about key 4242, and those that check the log.
type tripCounter struct {
	callCounter
	writes, ranges atomic.Int64
}

func (c *tripCounter) count(cmds ...redis.Cmder) {
	var args []any
	for _, cmd := range cmds {
		args = append(args, cmd.Args()...)
	}
	if slices.ContainsFunc(args, func(arg any) bool {
		text, _ := arg.(string)
		return text == entryKey(4242) || strings.HasSuffix(text, " rows 4242")
	}) {
		c.writes.Add(1)
	}
	if slices.Contains(args, "xrange") {
		c.ranges.Add(1)
	}
}

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { c.count(cmd); return next(ctx, cmd) }
}

func (c *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { c.count(cmds...); return next(ctx, cmds) }
}

func TestWritesTakeFewRoundTrips(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]option{"plain": nil, "versioned": {versioned}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, trips := redistest.Start(t), new(tripCounter)
			client := redis.NewClient(&redis.Options{Addr: server.Addr()})
			defer client.Close()
			client.AddHook(trips)
			db := newDatabase()
			a, b := join(t, db, l2.Config{URL: server.URL()}, options...), join(t, db, l2.Config{Client: client}, options...)
			must(t, a.Set(ctx, 1, db.commit(1, true))) // Redis now knows the scripts

			must(t, b.Set(ctx, 4242, db.commit(4242, true)))
			if got := trips.writes.Swap(0); got != 2 {
				t.Errorf("Set took %d round trips, want 2", got)
			}
			must(t, b.overwrite(4242))
			if got := trips.writes.Swap(0); got != 1 {
				t.Errorf("Delete took %d round trips, want 1", got)
			}
			for i := range uint64(20) {
				must(t, a.overwrite(1))
				b.await("the write", func(s *tiered.RedisStats) bool { return s.Received == 2+i })
			}
			if got := trips.ranges.Load(); got != 0 {
				t.Errorf("following 20 writes took %d requests beside the reads of the log", got)
			}
		})
	}
}

// A Cluster node behind a plain client turns down a script on keys of two slots, as a sharded service does.
func TestShardsBehindOneAddressAreWrittenInTwoSteps(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t, "--cluster-enabled", "yes", "--cluster-port", "0"), newDatabase()
	must(t, server.Client().ClusterAddSlotsRange(ctx, 0, 16383).Err())
	a, b := join(t, db, l2.Config{URL: server.URL()}), join(t, db, l2.Config{URL: server.URL()})
	converge([]int{1}, a, b)
	must(t, a.overwrite(1))
	converge([]int{1}, a, b)
}

func TestWarmUpLearnsOnceThatThereAreShardsBehindOneAddress(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--cluster-enabled", "yes", "--cluster-port", "0")
	must(t, server.Client().ClusterAddSlotsRange(ctx, 0, 16383).Err())
	in := join(t, newDatabase(), l2.Config{URL: server.URL()})
	warm := func(keys []int) {
		runner, err := warmup.New(in.Handle(), warmup.Config{Source: warmup.Slice(in.Cache, keys)})
		must(t, err)
		defer runner.Close()
		must(t, runner.Wait(ctx))
	}
	warm(span(0, 10))
	before := in.redis().Refusals
	warm(span(10, 1000))
	must(t, in.overwrite(1))
	if s := in.redis(); before == 0 || s.Refusals != before {
		t.Errorf("the first batch had %d refusals, and now: %+v", before, *s)
	}
	join(t, in.db, l2.Config{URL: server.URL()}).wantFrom(tiered.TierL2, span(2, 1000)...)
}
