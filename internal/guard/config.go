package guard

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/units"
)

const maxWindow = 10 * time.Minute

func withDefaults(c degrade.Config) degrade.Config {
	c.Burst = cmp.Or(c.Burst, int(min(math.Ceil(c.Rate), math.MaxInt32)))
	c.Instances = cmp.Or(c.Instances, 1)
	c.MaxConcurrent = cmp.Or(c.MaxConcurrent, 64)
	c.MaxWait = cmp.Or(c.MaxWait, time.Second)
	c.MaxWaiting = cmp.Or(c.MaxWaiting, 4096)
	c.BreakerFailures = cmp.Or(c.BreakerFailures, 10)
	c.BreakerDelay = cmp.Or(c.BreakerDelay, time.Second)
	c.WarningBelow = cmp.Or(c.WarningBelow, 0.99)
	c.ErrorBelow = cmp.Or(c.ErrorBelow, min(0.9, c.WarningBelow))
	c.SevereBelow = cmp.Or(c.SevereBelow, min(0.5, c.ErrorBelow))
	c.MinSample = cmp.Or(c.MinSample, 20)
	c.Window = cmp.Or(c.Window, 10*time.Second)
	c.Calm = cmp.Or(c.Calm, 4*time.Second)
	return c
}

func validate(c degrade.Config) error {
	if err := units.CheckWait("MaxWait", c.MaxWait); err != nil {
		return fmt.Errorf("degrade.Config: %w", err)
	}
	return cmp.Or(
		within("Rate", c.Rate, 0, math.MaxInt32),
		within("Burst", c.Burst, 0, math.MaxInt32),
		within("Instances", c.Instances, 1, math.MaxInt32),
		within("MaxConcurrent", c.MaxConcurrent, 1, math.MaxInt32),
		within("MaxWaiting", c.MaxWaiting, 1, math.MaxInt32),
		within("BreakerFailures", c.BreakerFailures, 1, 1_000_000),
		within("BreakerDelay", c.BreakerDelay, time.Millisecond, 24*time.Hour),
		within("WarningBelow", c.WarningBelow, 0, 1),
		within("ErrorBelow", c.ErrorBelow, 0, c.WarningBelow),
		within("SevereBelow", c.SevereBelow, 0, c.ErrorBelow),
		within("MinSample", c.MinSample, 1, math.MaxInt32),
		within("Window", c.Window, holdTicks*tick, maxWindow),
		within("Calm", c.Calm, time.Millisecond, 24*time.Hour),
	)
}

func within[T cmp.Ordered](field string, value, low, high T) error {
	if value >= low && value <= high {
		return nil
	}
	return fmt.Errorf("degrade.Config: field %s is %v; it must be between %v and %v", field, value, low, high)
}
