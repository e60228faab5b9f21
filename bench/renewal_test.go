package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
)

// BenchmarkHitNearRenewal has the hits that RenewAhead could slow: those of entries that
// come due all the time, and of entries that stay due because they cannot be renewed.
func BenchmarkHitNearRenewal(b *testing.B) {
	const entries = 1000
	run := func(name string, cfg config, level degrade.Level) {
		b.Run(name, func(b *testing.B) {
			ctx, draws, c := context.Background(), zipf(entries), open(b, "", cfg)
			if level != degrade.Normal {
				check(b, c.Group().SetLevel(ctx, level, tiered.Switch{}))
			}
			for key := range entries {
				check(b, c.Set(ctx, key, row))
			}
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for i := rand.IntN(drawCount); pb.Next(); i++ {
					read(b, c, draws[i%drawCount])
				}
			})
		})
	}
	cfg := new(table).config()
	cfg.TTL = 2 * time.Second
	run("ttl=2s", cfg, degrade.Normal)
	cfg.TTL = time.Minute
	cfg.RenewAhead = 0.9999
	run("refused", cfg, degrade.Warning)
	cfg.Load = func(context.Context, int) (string, error) { return "", errors.New("down") }
	run("failing", cfg, degrade.Normal)
}
