package guard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

func (r *rig) wantCause(level degrade.Level, cause degrade.Cause, recovering bool, reason string) {
	r.Helper()
	s := r.Stats()
	if got, want := fmt.Sprint(s.Automatic, s.Cause, s.Recovering), fmt.Sprint(level, cause, recovering); got != want || !strings.Contains(s.AutomaticReason, reason) {
		r.Fatalf("got %s (%s), want %s (%s)", got, s.AutomaticReason, want, reason)
	}
}

func TestTheCauseShowsUnderAHeldLevelUntilTheLevelIsNormal(t *testing.T) {
	for cause, traffic := range map[degrade.Cause]pattern{
		degrade.CauseFailures: {perSecond: 200, failing: 0.3},
		degrade.CauseOverload: {perSecond: 400},
	} {
		simulate(t, degrade.Config{Rate: 300, Calm: 7 * time.Minute}, func(r *rig) {
			r.SetManual(new(normal), "a drill")
			stop := r.core.run(traffic)
			time.Sleep(20 * time.Second)
			r.wantCause(errorLevel, cause, false, "loads")
			stop()
			time.Sleep(time.Minute)
			r.wantCause(errorLevel, cause, true, "loads")
			time.Sleep(7 * time.Minute)
			r.wantCause(warning, cause, true, "calm for 7 min after error")
			time.Sleep(7 * time.Minute)
			r.wantCause(normal, "", false, "")
		})
	}
}

func TestRedisIsNotCalledDownOnceItIsBack(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		r.SetRedis(guard.RedisDown)
		time.Sleep(5 * time.Second)
		r.wantCause(warning, degrade.CauseRedis, false, "Redis is down")
		r.SetRedis(guard.RedisInUse)
		r.wantCause(warning, degrade.CauseRedis, true, "Redis is in use again")

		// These failures are too few to raise the level, and enough to hold it.
		r.core.run(pattern{perSecond: 2, failing: 0.5})
		time.Sleep(8 * time.Second)
		r.wantCause(warning, degrade.CauseFailures, false, "some loads are failing")
	})
}

func TestReasonsGiveRatesInPlainFigures(t *testing.T) {
	for rate, want := range map[float64]string{0.00001: "0.00001", 0.01: "0.01", 100.0 / 3: "33.3", 12345.6: "12346"} {
		simulate(t, degrade.Config{Rate: rate, Burst: 1, MaxWait: -1}, func(r *rig) {
			for range 30 {
				for range 20 + int(rate/2) {
					r.core.CountDemand("")
				}
				time.Sleep(100 * time.Millisecond)
			}
			if reason := r.Stats().Reason; !strings.HasSuffix(reason, "this instance's "+want) {
				r.Errorf("at a rate of %v the reason is %q", rate, reason)
			}
		})
	}
}
