package units

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Duration writes d for people to read, as in "450 ms", "1.5 s", "7 min" or "1 h 30 min".
// Below a minute it keeps up to three decimals, and above it whole seconds.
func Duration(d time.Duration) string {
	switch {
	case d == 0:
		return "0 s"
	case d < time.Second:
		return decimal(d, time.Millisecond) + " ms"
	case d < time.Minute:
		return decimal(d, time.Second) + " s"
	}
	d = d.Round(time.Second)
	var parts []string
	for _, unit := range []struct {
		name string
		size time.Duration
	}{{"h", time.Hour}, {"min", time.Minute}, {"s", time.Second}} {
		if d >= unit.size {
			parts = append(parts, fmt.Sprintf("%d %s", d/unit.size, unit.name))
		}
		d %= unit.size
	}
	return strings.Join(parts, " ")
}

func decimal(d, unit time.Duration) string {
	return strconv.FormatFloat(float64(d.Round(unit/1000))/float64(unit), 'f', -1, 64)
}
