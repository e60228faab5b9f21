package guard_test

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

func TestASleepingGuardWakesForWhatRaisesTheLevel(t *testing.T) {
	fail := func(f *feed) {
		for range 100 {
			_ = f.load(0, guard.Failed)
		}
	}
	for name, cause := range map[string]func(*rig){
		"failures":      func(r *rig) { fail(r.core) },
		"Redis is down": func(r *rig) { r.SetRedis(guard.RedisDown) },
		"loads that hung for an hour": func(r *rig) {
			for range 40 {
				r.traffic.Go(func() { _ = r.core.load(time.Hour, guard.Failed) })
			}
			time.Sleep(time.Hour)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, degrade.Config{}, func(r *rig) {
				time.Sleep(time.Hour + 100*time.Millisecond)
				cause(r)
				if time.Sleep(time.Second); r.Level() == degrade.Normal {
					r.Fatal("the level has not risen within a second")
				}
				r.SetRedis(guard.RedisInUse)
				time.Sleep(time.Hour)
				if r.core.wantBreaker("closed"); r.Level() != degrade.Normal {
					r.Errorf("an hour later the level is still %v", r.Level())
				}
			})
		})
	}
}
