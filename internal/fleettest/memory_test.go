package fleettest

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestEvictionNeverBringsBackAnOldValue(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"allkeys-lru", "volatile-lru"} {
		t.Run(policy, func(t *testing.T) { testEviction(t, policy) })
	}
}

func testEviction(t *testing.T, policy string) {
	t.Parallel()
	server, db, keys := redistest.Start(t, "--maxmemory", "4mb", "--maxmemory-policy", policy), newDatabase(), span(0, 100)
	a, b := join(t, db, l2.Config{URL: server.URL()}), join(t, db, l2.Config{URL: server.URL()})
	stop := traffic(t, keys, a, b)
	ballast := strings.Repeat("x", 32<<10)
	for batch := range 30 {
		for i := range 20 {
			must(t, server.Client().Set(ctx, fmt.Sprint("ballast:", batch, ":", i), ballast, ttl).Err())
		}
		for range 2 {
			// This policy can evict the log too. A write that meets the new epoch is pending, and goes through the outbox.
			if err := a.overwrite(1000 + batch); policy == "allkeys-lru" && errors.Is(err, tiered.ErrPending) {
				a.wantLogged("a new epoch")
			} else {
				must(t, err)
			}
			converge([]int{1000 + batch}, b)
		}
	}
	stop()
	if evicted, _ := strconv.Atoi(server.Client().InfoMap(ctx, "stats").Item("Stats", "evicted_keys")); evicted < 400 {
		t.Fatalf("Redis evicted only %d keys", evicted)
	}
	settle(a, b)
	converge(keys, a, b)
	join(t, db, l2.Config{URL: server.URL()}).wantCurrent(keys...)
}

func TestFullRedisStillServesAndInvalidates(t *testing.T) {
	t.Parallel()
	for name, configure := range map[string][]option{"plain": nil, "versioned": {versioned}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{}, configure...)
			must(t, server.Client().ConfigSet(ctx, "maxmemory-policy", "noeviction").Err())
			must(t, server.Client().ConfigSet(ctx, "maxmemory", "1").Err())
			if err := server.Client().Set(ctx, "probe", "x", 0).Err(); !redis.IsOOMError(err) {
				t.Fatalf("Redis is not full: %v", err)
			}

			late := join(t, a.db, l2.Config{URL: server.URL()}, configure...)
			late.wantFrom(tiered.TierL2, span(0, 10)...)
			b.wantFrom(tiered.TierSource, span(10, 40)...)
			b.wantFrom(tiered.TierL1, span(10, 40)...)
			b.wantLogged("OOM")
			if s := b.redis(); !s.Up || s.Refusals == 0 || !strings.Contains(s.LastError, "OOM") {
				t.Errorf("want Redis in use, and its refusals shown: %+v", *s)
			}

			for _, write := range []func() error{
				func() error { return a.overwrite(1, 11) },
				func() error { return a.Set(ctx, 2, a.db.commit(2, true)) },
				func() error { return a.Set(ctx, 12, a.db.commit(12, true)) },
				func() error { a.db.commit(3, true); return a.Clear(ctx) },
			} {
				must(t, write())
				converge(span(0, 40), a, b, late)
			}
			_, err := a.Update(ctx, 4, func(context.Context) (row, error) { return a.db.commit(4, true), nil })
			wantError(t, err, tiered.ErrUnavailable)

			must(t, server.Client().ConfigSet(ctx, "maxmemory", "0").Err())
			a.wantFrom(tiered.TierSource, 50)
			b.wantFrom(tiered.TierL2, 50)
		})
	}
}
