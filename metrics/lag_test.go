package metrics_test

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestReadsPastMaxLagAreCounted(t *testing.T) {
	server, registry := redistest.Start(t), prometheus.NewPedanticRegistry()
	c := addCache(t, watched(t, registry, onRedis(server, "g")), tiered.Config[string, string]{Name: "c", MaxLag: time.Second})
	await(t, registry, `cache_lag_seconds{cache="c",group="g"} 0`)
	server.Kill()
	time.Sleep(1100 * time.Millisecond)
	_, _, _ = c.GetIfPresent(t.Context(), "k")
	await(t, registry, `reads_past_max_lag_total{cache="c",group="g"} 1`)
}
