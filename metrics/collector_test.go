package metrics_test

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func watched(t *testing.T, registry *prometheus.Registry, cfg tiered.GroupConfig) *tiered.Group {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	g, err := tiered.NewGroup(cfg)
	must(t, err)
	t.Cleanup(func() { _ = g.Close() })
	must(t, registry.Register(metrics.NewCollector(g)))
	return g
}

// addCache adds a cache whose keys say how their loads end.
func addCache(t *testing.T, g *tiered.Group, cfg tiered.Config[string, string]) *tiered.Cache[string, string] {
	t.Helper()
	cfg.TTL, cfg.StaleFor = time.Minute, time.Hour
	cfg.Load = func(_ context.Context, key string) (string, error) {
		switch kind, _, _ := strings.Cut(key, " "); kind {
		case "absent":
			return "", tiered.ErrNotFound
		case "fails":
			return "", errors.New("no connection")
		case "hangs":
			time.Sleep(time.Minute)
		case "panics":
			panic(key)
		case "slow":
			time.Sleep(30 * time.Millisecond)
		}
		return key, nil
	}
	c, err := tiered.New(g, cfg)
	must(t, err)
	return c
}

func filterOf(key string) *tiered.Filter[string] {
	return &tiered.Filter[string]{Capacity: 100, Keys: func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) { yield(key, nil) }
	}}
}

func read(t *testing.T, c *tiered.Cache[string, string], key string, times int) {
	for range times {
		_, _ = c.Get(t.Context(), key)
	}
}

func scrape(t *testing.T, registry *prometheus.Registry) string {
	t.Helper()
	reply := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	if reply.Code != http.StatusOK {
		t.Fatalf("the scrape failed: %s", reply.Body)
	}
	return reply.Body.String()
}

// missing returns those of the lines, each given without "tiercache_", that a scrape lacks.
func missing(t *testing.T, registry *prometheus.Registry, lines string) (lacking []string) {
	text := scrape(t, registry)
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		if line = strings.TrimSpace(line); !strings.Contains(text, "\ntiercache_"+line+"\n") {
			lacking = append(lacking, line)
		}
	}
	return lacking
}

// await scrapes until the lines are there.
func await(t *testing.T, registry *prometheus.Registry, lines string) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); missing(t, registry, lines) != nil; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the scrape lacks %q:\n%s", missing(t, registry, lines), scrape(t, registry))
		}
	}
}

func onRedis(server *redistest.Server, name string) tiered.GroupConfig {
	return tiered.GroupConfig{Name: name, Redis: l2.Config{Prefix: "tiercache", URL: "redis://" + server.Addr(), Timeout: 3 * time.Second}}
}

// costOf makes a value of "huge" too large for L1.
func costOf(value string) int64 { return int64(strings.Count(value, "huge")) << 40 }

// warn gives a cache that has costOf a warning.
func warn(t *testing.T, c *tiered.Cache[string, string]) {
	must(t, c.Set(t.Context(), "other", "huge"))
}

// everyMetric is a registry with a group that has Redis and a filter.
func everyMetric(t *testing.T) *prometheus.Registry {
	registry := prometheus.NewPedanticRegistry()
	g := watched(t, registry, onRedis(redistest.Start(t), "g"))
	warn(t, addCache(t, g, tiered.Config[string, string]{Name: "c", Filter: filterOf("k"), Audit: 0.1, Cost: costOf}))
	must(t, registry.Register(metrics.NewFeedCollector(&feed{Group: "g", Slot: "s"})))
	return registry
}

func TestNamesPassTheLinter(t *testing.T) {
	problems, err := testutil.GatherAndLint(everyMetric(t))
	if err != nil || len(problems) > 0 {
		t.Fatalf("problems: %+v, error: %v", problems, err)
	}
}

func TestWarningsAndTheAuditAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		g := watched(t, registry, tiered.GroupConfig{Name: "g"})
		c := addCache(t, g, tiered.Config[string, string]{Name: "c", Cost: costOf, Audit: 1})
		read(t, c, "k", 4)
		warn(t, c)
		await(t, registry, `
			warnings_total{cache="c",group="g",kind="too-large"} 1
			audited_answers_total{cache="c",group="g",verdict="right"} 3
			audited_answers_total{cache="c",group="g",verdict="wrong"} 0`)
	})
}

func TestReadsAndLoadsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		g := watched(t, registry, tiered.GroupConfig{Name: "g", Degrade: degrade.Config{Rate: 90, Instances: 3, MaxConcurrent: 7}})
		c := addCache(t, g, tiered.Config[string, string]{Name: "c", ValidKey: func(key string) bool { return key != "" }})
		read(t, c, "slow", 10)
		read(t, c, "absent", 1)
		read(t, c, "fails", 4)
		read(t, c, "panics", 3)
		read(t, c, "hangs", 2)
		read(t, c, "", 5)
		must(t, errors.Join(c.Set(t.Context(), "a", "a"), c.Set(t.Context(), "b", "b"), c.Delete(t.Context(), "b")))
		await(t, registry, `
			answers_total{cache="c",group="g",tier="l1"} 9
			answers_total{cache="c",group="g",tier="source"} 2
			read_errors_total{cache="c",group="g"} 9
			invalid_keys_total{cache="c",group="g"} 5
			loads_total{cache="c",group="g",outcome="found"} 1
			loads_total{cache="c",group="g",outcome="not_found"} 1
			loads_total{cache="c",group="g",outcome="failed"} 4
			loads_total{cache="c",group="g",outcome="panicked"} 3
			loads_total{cache="c",group="g",outcome="timed_out"} 2
			load_duration_seconds_bucket{cache="c",group="g",le="0.025"} 8
			load_duration_seconds_bucket{cache="c",group="g",le="0.05"} 9
			load_duration_seconds_bucket{cache="c",group="g",le="5"} 11
			load_duration_seconds_sum{cache="c",group="g"} 10.03
			load_duration_seconds_count{cache="c",group="g"} 11
			writes_total{cache="c",group="g",kind="set"} 2
			writes_total{cache="c",group="g",kind="delete"} 1
			breaker_state{cache="c",group="g",state="closed"} 1
			budget_fleet_loads_per_second{group="g"} 90
			budget_share_loads_per_second{group="g"} 30
			budget_instances{group="g"} 3
			budget_slots{group="g"} 7
			loads_running{group="g"} 2`)

		time.Sleep(2 * time.Minute)
		for _, row := range "abcdefghij" { // the seventh is the tenth key to fail
			read(t, c, "fails "+string(row), 1)
		}
		read(t, c, "slow", 6)
		await(t, registry, `
			breaker_state{cache="c",group="g",state="closed"} 0
			breaker_state{cache="c",group="g",state="open"} 1
			load_refusals_total{cache="c",group="g",reason="breaker"} 9
			stale_answers_total{cache="c",group="g"} 6`)
		if text := scrape(t, registry); strings.Contains(text, "tiercache_redis") || strings.Contains(text, "tiercache_filter") {
			t.Errorf("there are metrics of parts that the group lacks:\n%s", text)
		}
	})
}

func TestKeysThatBackOffAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		c := addCache(t, watched(t, registry, tiered.GroupConfig{Name: "g"}), tiered.Config[string, string]{Name: "c"})
		read(t, c, "fails", 1)
		read(t, c, "loads", 1)
		read(t, c, "fails", 4)
		await(t, registry, `
			keys_backing_off{cache="c",group="g"} 1
			load_refusals_total{cache="c",group="g",reason="backoff"} 3`)
		await(t, registry, `keys_backing_off{cache="c",group="g"} 0`)
	})
}

func TestSwitchesAndFiltersAreShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		g := watched(t, registry, tiered.GroupConfig{Name: "g"})
		c := addCache(t, g, tiered.Config[string, string]{
			Name: "c", Optional: true, Filter: filterOf("k"),
			Fallback: func(context.Context, string, error) (string, error) { return "", nil },
		})
		await(t, registry, `filter_state{cache="c",group="g",state="ready"} 1`)
		read(t, c, "unknown", 4)
		must(t, g.SetLevel(t.Context(), degrade.Error, tiered.Switch{}))
		read(t, c, "k", 2)
		must(t, errors.Join(g.SetStatic(t.Context(), "c", tiered.Switch{}), g.SetStatic(t.Context(), "", tiered.Switch{})))
		read(t, c, "k", 3)
		await(t, registry, `
			level{group="g"} 2
			automatic_level{group="g"} 0
			switch_on{group="g",switch="level"} 1
			switch_on{group="g",switch="static"} 1
			switch_on{group="g",switch="bypass-redis"} 0
			switch_on{group="g",switch="pass-through"} 0
			switches_unshared{group="g"} 0
			cache_static{cache="c",group="g"} 1
			cache_optional{cache="c",group="g"} 1
			answers_total{cache="c",group="g",tier="fallback"} 5
			load_refusals_total{cache="c",group="g",reason="level"} 2
			load_refusals_total{cache="c",group="g",reason="static"} 3
			filter_state{cache="c",group="g",state="unbuilt"} 0
			filter_rejections_total{cache="c",group="g"} 4
			filter_builds_total{cache="c",group="g"} 1
			filter_fill_ratio{cache="c",group="g"} 0.01`)
	})
}

func TestRedisTroubleIsShown(t *testing.T) {
	server, registry := redistest.Start(t), prometheus.NewPedanticRegistry()
	g := watched(t, registry, onRedis(server, "g"))
	c := addCache(t, g, tiered.Config[string, string]{Name: "c"})
	const well = `
		redis_up{group="g"} 1
		log_following{group="g"} 1
		outbox_writes{group="g"} 0
		switches_unshared{group="g"} 0
		`
	await(t, registry, well+`redis_losses_total{group="g"} 0`)
	must(t, c.Delete(t.Context(), "k"))
	await(t, registry, `invalidations_total{direction="sent",group="g"} 1`)

	server.Kill()
	await(t, registry, `redis_up{group="g"} 0
		redis_shard_up{address="`+server.Addr()+`",group="g"} 0`)
	for _, err := range []error{c.Delete(t.Context(), "k"), g.SetLevel(t.Context(), degrade.Warning, tiered.Switch{})} {
		if !errors.Is(err, tiered.ErrPending) {
			t.Fatalf("got error %v, want ErrPending", err)
		}
	}
	await(t, registry, `
		log_following{group="g"} 0
		outbox_writes{group="g"} 1
		outbox_bytes{group="g"} 129
		pending_writes_total{cache="c",group="g"} 1
		switches_unshared{group="g"} 1`)

	server.Restart()
	await(t, registry, well+`redis_losses_total{group="g"} 1`)
}

func TestGroupsAndCachesShareARegistryAndShowNoKey(t *testing.T) {
	const secret = "alice@example.com"
	registry := prometheus.NewPedanticRegistry()
	for name, orders := range map[string]int{"one": 4, "two": 3} {
		g := watched(t, registry, tiered.GroupConfig{Name: name})
		read(t, addCache(t, g, tiered.Config[string, string]{Name: "users"}), secret, 2)
		read(t, addCache(t, g, tiered.Config[string, string]{Name: "orders"}), secret, orders)
		must(t, g.SetLevel(t.Context(), degrade.Warning, tiered.Switch{Reason: secret}))
		must(t, g.Close())
		if err := registry.Register(metrics.NewCollector(g)); !errors.As(err, new(prometheus.AlreadyRegisteredError)) {
			t.Errorf("a second group named %s: got error %v", name, err)
		}
	}
	await(t, registry, `
		answers_total{cache="users",group="one",tier="l1"} 1
		answers_total{cache="users",group="two",tier="l1"} 1
		answers_total{cache="orders",group="one",tier="l1"} 3
		answers_total{cache="orders",group="two",tier="l1"} 2`)
	if text := scrape(t, registry); strings.Contains(text, secret) {
		t.Errorf("a key is in the scrape:\n%s", text)
	}
}
