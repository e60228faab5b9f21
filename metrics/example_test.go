package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

func ExampleNewCollector() {
	group, err := tiered.NewGroup(tiered.GroupConfig{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(group))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	squares, err := tiered.New(group, tiered.Config[int, int]{
		Name: "squares",
		Load: func(_ context.Context, n int) (int, error) { return n * n, nil },
		TTL:  time.Minute,
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		_, _ = squares.Get(context.Background(), 7)
	}

	reply := httptest.NewRecorder()
	mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(reply.Body.String()) {
		if strings.HasPrefix(line, "tiercache_answers_total") {
			fmt.Print(line)
		}
	}
	// Output:
	// tiercache_answers_total{cache="squares",group="shop",tier="fallback"} 0
	// tiercache_answers_total{cache="squares",group="shop",tier="l1"} 2
	// tiercache_answers_total{cache="squares",group="shop",tier="l2"} 0
	// tiercache_answers_total{cache="squares",group="shop",tier="source"} 1
}
