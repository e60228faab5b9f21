package bench

import (
	"context"
	"testing"

	"github.com/tiercache/tiercache/internal/redistest"
)

// BenchmarkHundredKeysFromRedis goes round 20,000 keys with an L1 of 100, so that they come from Redis.
func BenchmarkHundredKeysFromRedis(b *testing.B) {
	cfg := new(table).config()
	cfg.MaxEntries = 100
	c := open(b, redistest.Start(b).URL(), cfg)
	keys := make([]int, 20_000)
	for i := range keys {
		keys[i] = i
		read(b, c, i)
	}
	next := 0
	run := func(name string, fetch func(*testing.B, []int)) {
		b.Run(name, func(b *testing.B) {
			before := c.Stats().Answers.L2
			for b.Loop() {
				fetch(b, keys[next:next+100])
				next = (next + 100) % len(keys)
			}
			b.ReportMetric(float64(c.Stats().Answers.L2-before)/float64(b.N), "redis-hits/op")
		})
	}
	run("Get", func(b *testing.B, keys []int) {
		for _, key := range keys {
			read(b, c, key)
		}
	})
	run("GetMany", func(b *testing.B, keys []int) {
		_, err := c.GetMany(context.Background(), keys)
		check(b, err)
	})
}
