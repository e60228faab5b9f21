package metrics_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestALoweredLimitIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		g := watched(t, registry, tiered.GroupConfig{Name: "g"})
		conns := make(chan struct{}, 2)
		c, err := tiered.New(g, tiered.Config[int, int]{Name: "c", TTL: time.Hour, Load: func(context.Context, int) (int, error) {
			conns <- struct{}{}
			defer func() { <-conns }()
			time.Sleep(20 * time.Millisecond)
			return 0, nil
		}})
		must(t, err)
		await(t, registry, `loads_limit{group="g"} 64`)
		var readers sync.WaitGroup
		for key := range 4000 {
			readers.Go(func() { _, _ = c.Get(t.Context(), key) })
			time.Sleep(5 * time.Millisecond)
		}
		synctest.Wait()
		limit := g.Stats().Guard.Limit
		if lacking := missing(t, registry, fmt.Sprintf("budget_slots{group=\"g\"} 64\nloads_limit{group=\"g\"} %d", limit)); limit >= 64 || lacking != nil {
			t.Errorf("the limit is %d, and the scrape lacks %q", limit, lacking)
		}
		readers.Wait()
		time.Sleep(time.Minute) // for loads that outlast their callers
	})
}

func TestAbandonedLoadsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		c := addCache(t, watched(t, registry, tiered.GroupConfig{Name: "g", Degrade: degrade.Config{MaxConcurrent: 1}}), tiered.Config[string, string]{Name: "c"})
		go read(t, c, "slow", 1)
		synctest.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		_, _ = c.Get(ctx, "other")
		await(t, registry, `
			load_refusals_total{cache="c",group="g",reason="abandoned"} 1
			loads_total{cache="c",group="g",outcome="found"} 1`)
	})
}

func TestTenantsAreCountedAndNotNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		c := addCache(t, watched(t, registry, tiered.GroupConfig{Name: "g"}), tiered.Config[string, string]{
			Name: "c", Tenant: func(key string) string { return "acme-" + strings.Fields(key)[1] },
		})
		series := func() int { return strings.Count(scrape(t, registry), "\n") }
		before := series()
		for n := range 1000 {
			read(t, c, fmt.Sprint("loads ", n), 1)
			read(t, c, fmt.Sprint("fails broken ", n), 1)
		}
		await(t, registry, `tenant_breakers_open{group="g"} 1`)
		if text := scrape(t, registry); strings.Contains(text, "acme") || series() != before {
			t.Errorf("tenants have added to the scrape:\n%s", text)
		}
	})
}

func TestASlowRedisIsShown(t *testing.T) {
	link, err := faultproxy.Start(redistest.Start(t).Addr())
	must(t, err)
	t.Cleanup(link.Close)
	registry := prometheus.NewPedanticRegistry()
	watched(t, registry, tiered.GroupConfig{Name: "g", Redis: l2.Config{Prefix: "tiercache", URL: "redis://" + link.Addr(), Timeout: time.Second}})
	labels := `{address="` + link.Addr() + `",group="g"} `
	await(t, registry, "redis_shard_up"+labels+"1\nredis_shard_slow"+labels+"0")
	link.Delay(300 * time.Millisecond)
	await(t, registry, "redis_shard_slow"+labels+"1")
	_, rest, _ := strings.Cut(scrape(t, registry), "tiercache_redis_shard_ping_seconds"+labels)
	var seconds float64
	if _, err := fmt.Sscan(rest, &seconds); err != nil || seconds < 0.3 {
		t.Errorf("a ping takes %v seconds; error %v", seconds, err)
	}
}
