// Package units refuses durations that were written without a unit, which Go takes for nanoseconds.
package units

import (
	"fmt"
	"time"
)

const (
	// shortestLife catches an hour written in milliseconds, or a month in seconds: both are less than this as
	// nanoseconds.
	shortestLife = 4 * time.Millisecond
	// shortestWait likewise catches a minute written in milliseconds, or a day in seconds.
	shortestWait = 100 * time.Microsecond
)

// CheckLife checks a field that says how long something lasts. A few whole milliseconds pass, as tests use those.
func CheckLife(field string, d time.Duration) error {
	if d%time.Millisecond == 0 {
		return nil
	}
	return check(field, d, shortestLife)
}

// CheckWait checks a timeout or a pause.
func CheckWait(field string, d time.Duration) error { return check(field, d, shortestWait) }

func check(field string, d, least time.Duration) error {
	if d <= 0 || d >= least {
		return nil
	}
	return fmt.Errorf("field %s is %v, since a bare number means nanoseconds; give it a unit, as in %d * time.Second", field, d, int64(d))
}
