package metrics_test

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestTagsAreCounted(t *testing.T) {
	registry, server := prometheus.NewPedanticRegistry(), redistest.Start(t)
	g, other := watched(t, registry, onRedis(server, "g")), watched(t, registry, onRedis(server, "other"))
	c := addCache(t, g, tiered.Config[string, string]{Name: "c", Tags: func(key, _ string) []string { return []string{key} }})
	read(t, c, "a", 1)
	read(t, c, "b", 1)
	must(t, other.Invalidate(t.Context(), "a", "b", "c"))
	must(t, g.WaitFor(t.Context(), other.Token()))
	read(t, c, "a", 2)
	server.Kill()
	_ = g.Invalidate(t.Context(), "d")
	read(t, c, "b", 2)
	await(t, registry, `
		invalidated_tags_total{by="self",group="other"} 3
		invalidated_tags_total{by="others",group="g"} 3
		invalidated_tags_total{by="self",group="g"} 1
		pending_tags_total{group="g"} 1
		pending_tags_total{group="other"} 0
		dropped_by_tag_total{cache="c",group="g",tier="l1"} 2
		dropped_by_tag_total{cache="c",group="g",tier="l2"} 1`)
}
