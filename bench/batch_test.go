package bench

import (
	"context"
	"testing"

	"github.com/tiercache/tiercache/internal/redistest"
)

// BenchmarkHundredKeysFromRedis has an L1 of one entry, so that the keys come from Redis.
func BenchmarkHundredKeysFromRedis(b *testing.B) {
	cfg := new(table).config()
	cfg.MaxEntries = 1
	c := open(b, redistest.Start(b).URL(), cfg)
	keys := make([]int, 100)
	for i := range keys {
		keys[i] = i
		read(b, c, i)
	}
	run := func(name string, fetch func(*testing.B)) {
		b.Run(name, func(b *testing.B) {
			before := c.Stats().Answers.L2
			for b.Loop() {
				fetch(b)
			}
			b.ReportMetric(float64(c.Stats().Answers.L2-before)/float64(b.N), "redis-hits/op")
		})
	}
	run("Get", func(b *testing.B) {
		for _, key := range keys {
			read(b, c, key)
		}
	})
	run("GetMany", func(b *testing.B) {
		_, err := c.GetMany(context.Background(), keys)
		check(b, err)
	})
}
