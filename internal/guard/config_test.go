package guard_test

import (
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

func TestWrongSettingIsNamed(t *testing.T) {
	for field, configs := range map[string][]degrade.Config{
		"Rate":            {{Rate: -1}, {Rate: math.NaN()}, {Rate: math.Inf(1)}},
		"Burst":           {{Burst: -1}},
		"Instances":       {{Instances: -1}},
		"MaxConcurrent":   {{MaxConcurrent: -1}},
		"MaxWaiting":      {{MaxWaiting: -1}},
		"BreakerFailures": {{BreakerFailures: -1}},
		"BreakerDelay":    {{BreakerDelay: 5}},
		"WarningBelow":    {{WarningBelow: 99}, {WarningBelow: math.NaN()}},
		"ErrorBelow":      {{ErrorBelow: 0.995}},
		"SevereBelow":     {{SevereBelow: 0.95}, {SevereBelow: -0.1}},
		"MinSample":       {{MinSample: -1}},
		"Window":          {{Window: time.Second}, {Window: time.Hour}},
		"Calm":            {{Calm: -time.Second}},
	} {
		for _, cfg := range configs {
			if _, err := guard.New(cfg, slog.Default()); err == nil || !strings.Contains(err.Error(), "field "+field+" is") {
				t.Errorf("%+v: got error %v, want one about %s", cfg, err, field)
			}
		}
	}
}

func TestThresholdsAndWindowsAreSettings(t *testing.T) {
	simulate(t, degrade.Config{WarningBelow: 0.8, MinSample: 300, Window: 4 * time.Second, Calm: time.Second}, func(r *rig) {
		for _, harmless := range []pattern{{perSecond: 100, failing: 0.15}, {perSecond: 50, failing: 0.4}} {
			stop := r.core.run(harmless)
			time.Sleep(20 * time.Second)
			stop()
			time.Sleep(4 * time.Second)
		}
		r.wantLevels()
		stop := r.core.run(pattern{perSecond: 100, failing: 0.4})
		r.reaches(errorLevel, 4*time.Second)
		stop()
		r.reaches(normal, 7*time.Second)
	})
}
