package tiered

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
)

// shortDuration is below any that is meant, and above a day's seconds or an hour's milliseconds taken for nanoseconds.
const shortDuration = 4 * time.Millisecond

// warnOfSettings warns of what validate accepts, but is unlikely to be meant.
func warnOfSettings[K comparable, V any](cfg *Config[K, V], values *entry.Values[V], w *warnings) {
	var short []string
	check := func(field string, d, least time.Duration) {
		if d > 0 && d < least {
			short = append(short, fmt.Sprintf("%s is %v", field, d))
		}
	}
	check("TTL", cfg.TTL, shortDuration)
	if cfg.NotFoundTTL != cfg.TTL {
		check("NotFoundTTL", cfg.NotFoundTTL, shortDuration)
	}
	check("StaleFor", cfg.StaleFor, shortDuration)
	check("LoadTimeout", cfg.LoadTimeout, time.Millisecond)
	check("SoftTimeout", cfg.SoftTimeout, 100*time.Microsecond)
	if cfg.Filter != nil {
		check("Filter.RebuildEvery", cfg.Filter.RebuildEvery, shortDuration)
	}
	if len(short) > 0 {
		w.add(warnShortDuration, "", errors.New(strings.Join(short, ", ")))
	}
	var dropped []string
	if values.JSON {
		dropped = values.Type.DroppedFields()
	} else if codec, ok := entry.Innermost(cfg.Codec).(interface{ DroppedFields() []string }); ok {
		dropped = codec.DroppedFields()
	}
	if len(dropped) > 0 && values.Encoded() {
		w.add(warnDroppedFields, "", errors.New(strings.Join(dropped, ", ")))
	}
}
