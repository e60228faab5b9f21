package guard_test

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

// turns counts the loads, up to 1,000, that can begin at this instant.
func (f *feed) turns() (n int) {
	for ; n < 1000; n++ {
		permit, err := f.acquire(guard.Immediate)
		if err != nil {
			break
		}
		permit.Release()
	}
	return n
}

func TestSetRateReplacesRateAndScalesBurst(t *testing.T) {
	for name, c := range map[string]struct {
		cfg           degrade.Config
		rate          float64
		burst, lifted int
	}{
		"lower":       {degrade.Config{Rate: 100, Burst: 200}, 10, 20, 200},
		"higher":      {degrade.Config{Rate: 100, Burst: 200}, 300, 600, 200},
		"no limit":    {degrade.Config{}, 50, 50, 1000},
		"only Burst":  {degrade.Config{Burst: 70}, 50, 70, 1000},
		"two sharing": {degrade.Config{Rate: 100, Instances: 2}, 40, 20, 50},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, c.cfg, func(r *rig) {
				wantTurns := func(after time.Duration, want int) {
					r.Helper()
					time.Sleep(after)
					if got := r.core.turns(); got != want {
						r.Fatalf("%d turns after %v, want %d", got, after, want)
					}
				}
				r.SetRate(c.rate)
				wantTurns(time.Minute, c.burst)
				r.SetRate(c.rate) // the same again refills nothing
				stats := r.Stats()
				if stats.Rate != c.rate || stats.ConfiguredRate != c.cfg.Rate {
					r.Fatalf("stats: %+v", stats)
				}
				wantTurns(time.Second/2, int(c.rate)/2/stats.Instances)
				r.SetRate(0)
				wantTurns(time.Minute, c.lifted)
			})
		})
	}
}

func TestWaitingLoadGoesOnAtTheNewRate(t *testing.T) {
	for rate, want := range map[float64]time.Duration{0: time.Second, 0.9: 2 * time.Second} {
		simulate(t, degrade.Config{MaxWait: time.Minute}, func(r *rig) {
			r.SetRate(0.1)
			r.core.turns()
			start := time.Now()
			time.AfterFunc(time.Second, func() { r.SetRate(rate) })
			r.wantErr(r.core.load(0, guard.Succeeded), nil)
			if took := time.Since(start).Round(time.Millisecond); took != want {
				r.Fatalf("at a rate of %v the load waited %v, want %v", rate, took, want)
			}
		})
	}
}
