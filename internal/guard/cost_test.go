package guard_test

import (
	"context"
	"log/slog"
	"math"
	"testing"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

func healthyLoad(tb testing.TB, rate float64) func() {
	g, err := guard.New(degrade.Config{Rate: rate}, slog.New(slog.DiscardHandler))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(g.Close)
	source := g.Source("rows", false)
	return func() {
		if err := source.Admit(guard.Request{}); err != nil {
			tb.Error(err)
		}
		permit, err := source.Acquire(context.Background(), guard.Request{Priority: guard.Patient})
		if err != nil {
			tb.Error(err)
			return
		}
		permit.Release()
		permit.Record(guard.Succeeded)
	}
}

func TestHealthyLoadAllocatesOnlyItsPermit(t *testing.T) {
	for _, rate := range []float64{0, math.MaxInt32} {
		if allocations := testing.AllocsPerRun(1000, healthyLoad(t, rate)); allocations > 2 {
			t.Errorf("%v allocations with a Rate of %v, want at most 2", allocations, rate)
		}
	}
}

func BenchmarkHealthyLoad(b *testing.B) {
	for name, rate := range map[string]float64{"unlimited": 0, "limited": math.MaxInt32} {
		b.Run(name, func(b *testing.B) {
			load := healthyLoad(b, rate)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					load()
				}
			})
		})
	}
}
